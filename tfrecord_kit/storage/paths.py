"""Path arithmetic that treats local paths and gs:// alike. No character is a wildcard."""

import os
import posixpath
import re


def is_gcs(path: str) -> bool:
    return path.startswith("gs://")


def absolute(path: str | os.PathLike[str]) -> str:
    """The path as other processes can use it, with no slash at the end."""
    path = re.sub("^gs:/(?!/)", "gs://", os.fspath(path))  # What pathlib makes of gs://.
    return path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *filter(None, names))


def parent(path: str) -> str:
    """The folder above. A bucket, like the root of a disk, is its own parent."""
    path = path.rstrip("/") or path
    return path if is_gcs(path) and path.count("/") == 2 else posixpath.dirname(path)


def base_name(path: str) -> str:
    return posixpath.basename(path.rstrip("/"))
