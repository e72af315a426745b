"""Path arithmetic that treats local paths and gs:// alike. No character is a wildcard."""

import os
import posixpath


def is_gcs(path: str) -> bool:
    return path.startswith("gs://")


def absolute(path: str | os.PathLike[str]) -> str:
    """The path as other processes can use it, with no slash at the end."""
    path = os.fspath(path)
    return path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *filter(None, names))


def parent(path: str) -> str:
    return posixpath.dirname(path.rstrip("/"))


def base_name(path: str) -> str:
    return posixpath.basename(path.rstrip("/"))
