"""Room in DEST for the images of files that can only be read from their start.

Each part of the source gets one file, in which its images lie end to end. The same part always
gives the same file, so a job that resumes keeps those that are whole.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import BinaryIO

import xxhash

from pipelines.job.destination import SCRATCH_FOLDER, Destination, DestinationContents
from pipelines.job.release import writer_fingerprint
from pipelines.options import ShardOptions, image_options
from pipelines.planning.sizes import is_copying
from pipelines.source_image import CHECKSUM_PREFIX, SourceImage, read_file
from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import DataError, StorageError, option
from tfrecord_kit.format.naming import WORK_FOLDER
from tfrecord_kit.images import RejectedImage, check_file_size
from tfrecord_kit.storage import is_remote, join, parent, storage_for

STAND_INS = 32
READ_ATTEMPTS = 3  # GCS has no checksum for a range, so ours may find damage done on the way.


class Checksum:
    """The version of an image that has no file of its own."""

    def __init__(self, data: bytes = b"") -> None:
        self._hash = xxhash.xxh3_64(data)
        self.add = self._hash.update

    def __str__(self) -> str:
        return CHECKSUM_PREFIX + self._hash.hexdigest()


class ScratchWriter:
    """Appends images to a scratch file, or only counts them if the file exists or isn't wanted."""

    def __init__(self, stream: BinaryIO | None) -> None:
        self._stream, self.position = stream, 0

    def add(self, data: bytes) -> None:
        self.position += len(data)
        if self._stream:
            self._stream.write(data)


@dataclass(frozen=True, kw_only=True)
class ScratchFile:
    path: str
    num_bytes: int  # At least, as far as the source tells.
    dry_run: bool

    @contextmanager
    def writer(self) -> Iterator[ScratchWriter]:
        storage = storage_for(self.path)
        is_due = not self.dry_run and storage.stat(self.path) is None
        with storage.writer(self.path) if is_due else nullcontext() as stream:
            yield ScratchWriter(stream)


class Scratch:
    """The launcher's side: it names the files, checks for room, and clears up."""

    def __init__(self, dest: str, options: ShardOptions) -> None:
        self._destination, self._options = Destination(dest), options
        self._files: list[ScratchFile] = []

    def file_for(self, part: object, *, num_bytes: int) -> ScratchFile:
        """The `repr` of `part` must change whenever its images would."""
        name = xxhash.xxh3_128_hexdigest(ascii((part, writer_fingerprint())).encode())
        path = join(self._destination.scratch_folder, name)
        file = ScratchFile(path=path, num_bytes=num_bytes, dry_run=self._options.dry_run)
        self._files.append(file)
        return file

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Publishing clears it. So does an error, unless that leaves a job to resume."""
        if not self._files or self._options.dry_run:
            yield
            return
        contents = self._destination.look()  # In a folder that it refuses, nothing is ours.
        try:
            self._make_room(contents)
            yield
        except Exception:
            if self._destination.current_claim() is None:
                self._destination.clear_scratch()
            raise

    def _make_room(self, contents: DestinationContents) -> None:
        destination = self._destination
        held = {entry.path for entry in destination.storage.list_dir(destination.scratch_folder)}
        if self._options.overwrite or not contents.claimed_by:  # Or another job may need them.
            for path in held - {file.path for file in self._files}:
                destination.storage.delete(path)
        needed = sum(file.num_bytes for file in self._files if file.path not in held)
        if is_remote(destination.path) or not needed:
            return
        purpose = "to unpack the source"
        if is_copying(image_options(self._options)) and not contents.builds:
            needed += sum(file.num_bytes for file in self._files)
            purpose += " and write the shards"
        if (free := _free_bytes(destination.path)) < needed:
            raise StorageError(
                f"{destination.path}: the disk has {format_bytes(free)} free, and it takes about "
                f"{format_bytes(needed)} {purpose}. Free some space, or choose a folder on "
                "another disk."
            )


def _free_bytes(folder: str) -> int:
    while not os.path.exists(folder):
        folder = parent(folder)
    return shutil.disk_usage(folder).free


def read_packed(image: SourceImage) -> bytes:
    """An image that lies at an offset in a plain tar or in scratch, or else is a whole file."""
    assert image.size is not None
    check_file_size(image.size)
    if not image.version.startswith(CHECKSUM_PREFIX):
        return read_file(image)
    for _ in range(READ_ATTEMPTS):
        try:
            data = storage_for(image.path).read_image_range(image.path, image.offset, image.size)
        except FileNotFoundError:
            raise changed_error(image.path, "vanished") from None
        if str(Checksum(data)) == image.version:
            return data
    raise changed_error(image.path, "changed")


def changed_error(path: str, change: str) -> DataError:
    if parent(path).endswith(f"/{WORK_FOLDER}/{SCRATCH_FOLDER}"):
        storage_for(path).delete(path)
        return DataError(f"{path}: this scratch file {change}. Run the same command again.")
    return DataError(
        f"{path}: the file {change} while the job ran. Once the source is at rest, run the "
        f"command again with {option('overwrite', True)}."
    )


def read_stand_in(image: SourceImage, *, first_images: Callable[[], Sequence[bytes]]) -> bytes:
    """A dry run fills no scratch, so it forecasts sizes from the source's first images."""
    size = image.size or 0
    check_file_size(size)
    if not image.version.startswith(CHECKSUM_PREFIX):
        return read_file(image)
    if not (images := first_images()):
        raise RejectedImage("empty", "The source starts with no image.")
    return min(images, key=lambda data: abs(len(data) - size))
