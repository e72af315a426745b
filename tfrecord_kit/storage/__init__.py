"""Disks, buckets and web servers behind one small interface: `storage_for(path).read(path)`."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import OptionError, missing_extra
from tfrecord_kit.storage.base import Entry, Storage
from tfrecord_kit.storage.local import LocalStorage
from tfrecord_kit.storage.paths import absolute, base_name, is_bucket, is_remote, join, parent

__all__ = [
    "Entry",
    "Storage",
    "absolute",
    "base_name",
    "is_bucket",
    "is_remote",
    "join",
    "map_requests",
    "parent",
    "storage_for",
]

_T = TypeVar("_T")
_R = TypeVar("_R")


def storage_for(path: str) -> Storage:
    return _remote(path) if is_remote(path) else LocalStorage()


def map_requests(
    function: Callable[[_T], _R], items: Iterable[_T], *, near: str, only_reads: bool = True
) -> Generator[_R, None, None]:
    """Maps small requests in order, with as many in flight as suits the storage of `near`.

    On Ctrl-C or an error, stalled reads are left behind. Writes are waited for.
    """
    threads = storage_for(near).parallel_requests
    yield from (
        ordered_map(function, items, threads=threads, may_stall=only_reads)
        if threads > 1
        else map(function, items)
    )


def _remote(path: str) -> Storage:
    """Each client is imported late, because that is slow."""
    scheme = path.partition("://")[0]
    if scheme == "gs":
        from tfrecord_kit.storage.gcs.bucket import GcsStorage

        return GcsStorage()
    if scheme == "s3":
        try:
            from tfrecord_kit.storage.s3.bucket import S3Storage
        except ModuleNotFoundError as error:
            raise missing_extra(f"{path}: S3 needs boto3, which isn't installed", "s3") from error
        return S3Storage()
    if scheme in ("https", "http"):
        from tfrecord_kit.storage.web import WebStorage

        return WebStorage()
    raise OptionError(f"{path}: only local paths, gs://, s3:// and https:// are supported.")
