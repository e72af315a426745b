"""Storage on a local or mounted disk."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage.base import Entry, Storage

TEMPORARY_PREFIX = ".tfrk-partial-"

_FIXES = {
    errno.ENOSPC: "Free some space, then run the same command again.",
    errno.EDQUOT: "Free some space, then run the same command again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Write somewhere else.",
}


class LocalStorage(Storage):
    parallel_requests = 1

    def stat(self, path: str) -> Entry | None:
        with _explained(path):
            try:
                status = os.stat(path)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise
                return Entry(path, is_broken_link=True) if os.path.islink(path) else None
        if stat.S_ISDIR(status.st_mode):
            return Entry(path, is_dir=True)
        return Entry(path, status.st_size, str(status.st_mtime_ns))

    def list_dir(self, folder: str) -> Iterator[Entry]:
        missing = suppress(FileNotFoundError, NotADirectoryError)
        with _explained(folder), missing, os.scandir(folder) as children:
            yield from filter(None, (self.stat(child.path) for child in children))

    def walk(self, folder: str) -> Iterator[Entry]:
        return self._walk(folder, frozenset())

    def _walk(self, folder: str, ancestors: frozenset[str]) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        for entry in self.list_dir(folder):
            if entry.is_dir:
                yield from self._walk(entry.path, ancestors | {real})
            else:
                yield entry

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        with _explained(path), open(path, "rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def open(self, path: str) -> BinaryIO:
        with _explained(path):
            return open(path, "rb", buffering=1 << 20)

    @contextmanager
    def writer(self, path: str) -> Iterator[BinaryIO]:
        with _temporary_beside(path) as temporary:
            with _durable(temporary) as stream:
                yield stream
            os.replace(temporary, path)

    def create(self, path: str, data: bytes) -> bool:
        with _temporary_beside(path) as temporary:
            with _durable(temporary) as stream:
                stream.write(data)
            try:
                os.link(temporary, path)  # Unlike O_EXCL, nobody can see it half written.
            except FileExistsError:
                return False
        return True

    def delete(self, path: str) -> None:
        with _explained(path), suppress(FileNotFoundError):
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        with _explained(folder), suppress(FileNotFoundError):
            shutil.rmtree(folder)


@contextmanager
def _durable(path: str) -> Iterator[BinaryIO]:
    with open(path, "wb", buffering=1 << 20) as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _temporary_beside(path: str) -> Iterator[str]:
    folder = os.path.dirname(path) or "."
    temporary = os.path.join(folder, TEMPORARY_PREFIX + uuid.uuid4().hex)
    with _explained(path):
        os.makedirs(folder, exist_ok=True)
        try:
            yield temporary
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "Check the path and the disk, then try again.")
        raise StorageError(f"{path}: {error.strerror or error}. {fix}") from error
