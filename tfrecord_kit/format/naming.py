"""The one owner of the file names in a dataset."""

import re
import unicodedata

MANIFEST = "manifest.json"
REJECTS = "rejects.jsonl"
WORK_FOLDER = "_work"
TFDS_INFO = "dataset_info.json"
TFDS_FEATURES = "features.json"
TFDS_LABELS = "label.labels.txt"

_SHARD = re.compile(r"\w+-[\w-]+\.tfrecord-\d{5,}-of-\d{5,}-([0-9a-f]{8})")
_INDEX = re.compile(r"blocks-([0-9a-f]{8})\.npy")
_ORIGINS = re.compile(r"origins-([0-9a-f]{8})\.jsonl\.gz")
_PLAIN_KEY = re.compile(r"\w[\w .()-]{0,99}", re.ASCII)


def shard_name(name: str, split: str, number: int, count: int, build: str) -> str:
    return f"{name}-{split}.tfrecord-{number:05d}-of-{count:05d}-{build}"


def index_name(build: str) -> str:
    return f"blocks-{build}.npy"


def origins_name(build: str) -> str:
    return f"origins-{build}.jsonl.gz"


def tfds_names_file(key: str) -> str | None:
    """Where TFDS looks for the names of a feature's classes. None if no file can be so named."""
    return f"{name}.labels.txt" if _PLAIN_KEY.fullmatch(name := key.replace("/", ".")) else None


def build_of(file_name: str) -> str | None:
    """The build that wrote a file, or None if the name isn't one of ours, or names no build."""
    matches = (pattern.fullmatch(file_name) for pattern in (_SHARD, _INDEX, _ORIGINS))
    return next((match[1] for match in matches if match), None)


def dataset_name(text: str) -> str:
    """Makes any text fit for TFDS: a letter, then ASCII letters, digits and underscores."""
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", unaccented).strip("_")
    return name if name[:1].isalpha() else f"images_{name}".rstrip("_")
