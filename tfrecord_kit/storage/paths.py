"""Path arithmetic that treats local paths and URLs alike. No character is a wildcard."""

import os
import posixpath
import re


def is_remote(path: str) -> bool:
    """Whether it is on a server, where requests are slow and retried, and no folder is real."""
    return "://" in path


def is_bucket(path: str) -> bool:
    """Whether it is in a remote store that can also be listed and written."""
    return path.startswith(("gs://", "s3://"))


def absolute(path: str | os.PathLike[str]) -> str:
    """The path as other processes can use it, with no slash at the end."""
    path = re.sub("^(gs|s3|https?):/(?!/)", r"\1://", os.fspath(path))  # As pathlib leaves it.
    return path.rstrip("/") if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *filter(None, names))


def parent(path: str) -> str:
    """The folder above. A bucket, like the root of a disk, is its own parent."""
    path = path.rstrip("/") or path
    return path if is_remote(path) and path.count("/") == 2 else posixpath.dirname(path)


def base_name(path: str) -> str:
    return posixpath.basename(path.rstrip("/"))
