"""Storage on a local or mounted disk."""

import errno
import io
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage.base import Entry, Storage
from tfrecord_kit.storage.streaming_file import UNSUPPORTED, StreamingFile

TEMPORARY_PREFIX = ".tfrk-partial-"

_FIXES = {
    errno.ENOSPC: "Free some space, then run the same command again.",
    errno.EDQUOT: "Free some space, then run the same command again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Write somewhere else.",
    errno.EMFILE: "Raise the limit with `ulimit -n`.",
}
_MISSING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class LocalStorage(Storage):
    parallel_requests = 1

    def stat(self, path: str) -> Entry | None:
        try:
            return _entry(path, os.stat(path))
        except ValueError:  # No file's name holds a null character.
            return None
        except OSError as error:
            if error.errno not in _MISSING:
                raise _storage_error(path, error) from error
            return Entry(path, is_broken_link=True) if os.path.islink(path) else None

    def list_dir(self, folder: str) -> Iterator[Entry]:
        missing = suppress(FileNotFoundError, NotADirectoryError)
        with _explained(folder), missing, os.scandir(folder) as children:
            yield from filter(None, (self.stat(child.path) for child in children))

    def walk(self, folder: str, leave_out: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        def files(folder: str, ancestors: frozenset[str]) -> Iterator[Entry]:
            real = os.path.realpath(folder)
            if real in ancestors:
                return
            for entry in self.list_dir(folder):
                if leave_out and leave_out(os.path.basename(entry.path)):
                    continue  # Unopened, since another user's trash can't be.
                if entry.is_dir:
                    yield from files(entry.path, ancestors | {real})
                else:
                    yield entry

        return files(folder, frozenset())

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        with _explained(path), _open_regular(path) as stream:
            # A length from a damaged header must not decide how much memory is taken.
            left = os.fstat(stream.fileno()).st_size - offset
            if left <= 0:
                return b""
            stream.seek(offset)
            return stream.read(left if length is None else min(left, length))

    def read_into(self, path: str, offset: int, buffer: memoryview) -> int:
        with _explained(path):
            descriptor, done = os.open(path, os.O_RDONLY | os.O_NONBLOCK), 0  # It may be a pipe.
            try:
                while done < len(buffer) and (
                    more := os.preadv(descriptor, [buffer[done:]], offset + done)
                ):
                    done += more
            finally:
                os.close(descriptor)
        return done

    def read_unchanged(self, entry: Entry) -> bytes | None:
        if not entry.size:
            return b"" if self.stat(entry.path) == entry else None
        try:
            descriptor = os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK)  # It may be a pipe now.
            try:
                data = os.read(descriptor, entry.size)
                while len(data) < entry.size and (more := os.read(descriptor, entry.size)):
                    data += more
                now = _entry(entry.path, os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno in (*_MISSING, errno.EISDIR):
                return None
            raise _storage_error(entry.path, error) from error
        return data if now == entry and len(data) == entry.size else None

    def open(self, path: str) -> BinaryIO:
        with _explained(path):
            return _open_regular(path, buffering=1 << 20)

    @contextmanager
    def writer(self, path: str) -> Iterator[BinaryIO]:
        with _temporary_beside(path) as temporary:
            with _durable(temporary) as stream:
                yield stream
            with _removal_explained(path):
                os.replace(temporary, path)

    def create(self, path: str, data: bytes) -> bool:
        with _temporary_beside(path) as temporary:
            with _durable(temporary) as stream:
                stream.write(data)
            try:
                with _removal_explained(path):
                    _publish_if_absent(temporary, path)
            except FileExistsError:
                return False
        return True

    def copy(self, source: str, path: str) -> None:
        with _temporary_beside(path) as temporary:
            try:
                os.link(os.path.realpath(source), temporary)
            except OSError as error:
                if error.errno not in (*UNSUPPORTED, errno.EXDEV, errno.EMLINK):
                    raise
                with self.open(source) as original, _durable(temporary) as stream:
                    shutil.copyfileobj(original, stream)
            with _removal_explained(path):
                os.replace(temporary, path)

    def delete(self, path: str) -> None:
        with _explained(path), suppress(FileNotFoundError, NotADirectoryError):
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        while os.path.isdir(folder):  # rmtree gives up at a file that someone else has removed.
            with _explained(folder), suppress(FileNotFoundError):
                shutil.rmtree(folder)


def _entry(path: str, status: os.stat_result) -> Entry:
    if stat.S_ISREG(status.st_mode):
        return Entry(path, status.st_size, str(status.st_mtime_ns))
    return Entry(path, is_dir=stat.S_ISDIR(status.st_mode))


def _open_regular(path: str, buffering: int = -1) -> BinaryIO:
    try:
        mode = os.stat(path).st_mode
    except NotADirectoryError as error:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from error
    if stat.S_ISDIR(mode):
        raise StorageError(f"{path}: this is a folder, and a file is needed. Check the path.")
    if not stat.S_ISREG(mode):
        raise StorageError(f"{path}: this is a pipe or a device. Save its contents to a file.")
    return open(path, "rb", buffering=buffering)


def _publish_if_absent(temporary: str, path: str) -> None:
    try:
        os.link(temporary, path)  # Unlike O_EXCL, nobody can see it half written.
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        open(path, "xb").close()  # The next best: it is empty for a moment, and then whole.
        os.replace(temporary, path)


@contextmanager
def _durable(path: str) -> Iterator[BinaryIO]:
    file = StreamingFile(path)
    with io.BufferedWriter(file) as stream:
        yield stream
        stream.flush()
        file.finish()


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
def _removal_explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise StorageError(
            f"{path}: it was removed while being written. Is another job writing there? "
            "Stop that one, then run the same command again."
        ) from error


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise _storage_error(path, error) from error


def _storage_error(path: str, error: OSError) -> StorageError:
    fix = _FIXES.get(error.errno or 0, "Check the path and the disk, then try again.")
    return StorageError(f"{path}: {error.strerror or error}. {fix}")
