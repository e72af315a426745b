"""Local paths and gs:// behind one small interface: `storage_for(path).read(path)`."""

import functools
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import OptionError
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
    if is_bucket(path):
        return _gcs()
    if is_remote(path):
        raise OptionError(f"{path}: only local paths and gs:// are supported.")
    return LocalStorage()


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


@functools.cache
def _gcs() -> Storage:
    from tfrecord_kit.storage.gcs.bucket import GcsStorage  # Late: Google's client imports slowly.

    return GcsStorage()
