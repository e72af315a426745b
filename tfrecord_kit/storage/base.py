"""What a disk and a bucket both offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage.paths import parent


class Entry(NamedTuple):
    """A file or a folder. Links are followed, and a pipe or a device counts as an empty file."""

    path: str
    size: int = 0
    version: str = ""  # Changes with the contents: a time or a generation, then any :ETag.
    is_dir: bool = False
    is_broken_link: bool = False
    crc32c: int | None = None  # Only GCS stores one.


class Storage(ABC):
    """A disk, a bucket or a web server.

    A missing file raises FileNotFoundError, and other failures StorageError.
    """

    parallel_requests: int
    """How many small requests are worth having in flight at once."""
    is_known_to_tensorflow = True
    """Whether TensorFlow's own file system, and so the graph engine, has a client for it."""
    can_list = True
    """Without it, every folder seems to be missing, and only files are found."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abstractmethod
    def list_dir(self, folder: str) -> Iterator[Entry]:
        """The files and folders directly in `folder`, in any order; none if it is missing."""

    @abstractmethod
    def walk(self, folder: str, leave_out: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """Every file at any depth under `folder`, following links but not loops.

        `leave_out` is asked about the name of each file and folder below it.
        """

    @abstractmethod
    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        """Up to `length` bytes from `offset`; fewer where the file ends."""

    def read_into(self, path: str, offset: int, buffer: memoryview) -> int:
        """As `read`, into the caller's memory. Gives the number of bytes that arrived."""
        data = self.read(path, offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    @abstractmethod
    def read_unchanged(self, entry: Entry) -> bytes | None:
        """The whole file, or None if it has gone or changed since `entry` was made."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A buffered, seekable stream."""

    @abstractmethod
    def writer(self, path: str) -> AbstractContextManager[BinaryIO]:
        """A stream whose bytes replace `path` all at once on success, and never otherwise."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Writes `path` whole unless it exists, and says whether this call was the one."""

    @abstractmethod
    def copy(self, source: str, path: str) -> None:
        """Replaces `path` all at once. The two may share their bytes, so edit neither in place."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Removes a file, if it is there."""

    @abstractmethod
    def delete_tree(self, folder: str) -> None:
        """Removes a folder with all that it holds, if it is there."""

    def check_tensorflow_can_read(self, path: str) -> None:
        """Raises where TensorFlow, which has clients of its own, would fail to read `path`."""
        if not self.is_known_to_tensorflow:
            raise StorageError(
                f"{path}: the graph engine reads through TensorFlow, which knows only disks and "
                "gs://.\nUse the native engine, or, where that can't run, copy the dataset to one."
            )

    def find(self, paths: Collection[str]) -> dict[str, Entry]:
        """The entries of those of many files that exist, in few requests."""
        folders, wanted = set(map(parent, paths)), set(paths)
        return {
            entry.path: entry
            for folder in folders
            for entry in self.list_dir(folder)
            if entry.path in wanted and not entry.is_dir and not entry.is_broken_link
        }

    def write_if_unchanged(self, path: str, data: bytes, seen: Entry | None) -> bool:
        """Writes `path` if it is still as `stat` saw it. A bucket checks and writes in one step."""
        if is_unchanged := self.stat(path) == seen:
            self.write(path, data)
        return is_unchanged

    def read_image_range(self, path: str, offset: int, length: int) -> bytes:
        """As `read`, at the least cost in CPU, for each of the many images within one file."""
        return self.read(path, offset, length)

    def write(self, path: str, data: bytes) -> None:
        with self.writer(path) as stream:
            stream.write(data)
