"""What the stores behind a network have in common."""

import functools
import io
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

from tfrecord_kit.storage.base import Entry, Storage

_T = TypeVar("_T")

PARALLEL_REQUESTS = 32
_FIRST_READ_BYTES = 256 << 10
_LONGEST_READ_BYTES = 16 << 20

Download = Callable[[int, int | None], bytes]
"""Fetches a range of one version of a file, given its offset and its length."""


class RemoteStorage(Storage):
    parallel_requests = PARALLEL_REQUESTS

    @abstractmethod
    def _files_under(self, folder: str) -> Iterator[Entry]: ...

    def walk(self, folder: str, leave_out: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        for entry in self._files_under(folder):
            if not (leave_out and any(map(leave_out, entry.path[len(folder) :].split("/")))):
                yield entry


def per_process(
    connect: Callable[..., _T], *variables: str
) -> tuple[Callable[[], _T], Callable[[], None]]:
    """Functions to get and to forget a connection, made from environment variables' values.

    A forked child starts afresh, since it must not share its parent's sockets or lock.
    """
    cached, connecting = functools.cache(connect), threading.Lock()

    def get() -> _T:
        with connecting:
            return cached(*map(os.environ.get, variables))

    def forget() -> None:
        nonlocal connecting
        connecting = threading.Lock()
        cached.cache_clear()

    os.register_at_fork(after_in_child=forget)
    return get, forget


def range_header(offset: int, length: int | None) -> str:
    return f"bytes={offset}-{offset + length - 1 if length else ''}"


def open_in_ranges(download: Download, size: int) -> BinaryIO:
    return io.BufferedReader(_RangeReader(download, size))


class _RangeReader(io.RawIOBase):
    """Reads a file, in ranges that grow for as long as it is read in order."""

    def __init__(self, download: Download, size: int) -> None:
        self._download, self._size = download, size
        self._position = self._start = 0
        self._fetched = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        rest = self._download(self._position, None)
        self._position += len(rest)
        return rest

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        skip = self._position - self._start
        if not 0 <= skip < len(self._fetched):
            ahead = 4 * skip if skip == len(self._fetched) else 0
            length = min(max(ahead, len(buffer), _FIRST_READ_BYTES), _LONGEST_READ_BYTES)
            data = self._download(self._position, length)
            self._fetched, self._start, skip = memoryview(data), self._position, 0
        part = self._fetched[skip : skip + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)
