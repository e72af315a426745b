"""Tells this release from any other that might store an image differently."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path

import tfrecord_kit

CODECS = ("opencv-python-headless", "pillow", "pillow-heif", "simplejpeg")
_LIBRARY = Path(tfrecord_kit.__file__).parent
_WRITING_CODE = (Path(__file__).parents[1], _LIBRARY / "images", _LIBRARY / "format")


@functools.cache
def writer_fingerprint() -> str:
    """A hash of the code itself, since the version number needn't change when the code does."""
    versions = [tfrecord_kit.__version__, *map(installed_version, CODECS)]
    digest = hashlib.blake2b(repr(versions).encode(), digest_size=8)
    for folder in _WRITING_CODE:
        for file in sorted(folder.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def rewriting(fingerprint: str, build: str) -> str:
    """The `writer` of a job that replaces its own `build`, and so needs another name for it."""
    return f"{fingerprint}+{build}"


def fingerprint_in(writer: str | None) -> str | None:
    return writer and writer.partition("+")[0]


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # Another build stands in, as opencv-python may.
        return None
