"""One pass over a tar, which gives each member a place that a worker can read it from."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from pipelines.source_image import Loader, SourceImage
from pipelines.sources.packed.scratch import (
    STAND_INS,
    Checksum,
    Scratch,
    ScratchFile,
    ScratchWriter,
    read_packed,
    read_stand_in,
)
from tfrecord_kit.errors import DataError
from tfrecord_kit.images import MAX_FILE_BYTES, has_image_extension, sniff_format
from tfrecord_kit.storage import Entry
from tfrecord_kit.storage.archives.kinds import ArchiveKind
from tfrecord_kit.storage.archives.members import Member
from tfrecord_kit.storage.archives.tars import TarStream, open_tar
from tfrecord_kit.storage.listing import is_hidden

_MAX_STAND_IN_BYTES = 8_000_000
_SPARSE = ("unsupported", "The tar holds it as a sparse file. Pack it again without --sparse.")


class PlacedMember(NamedTuple):
    """A tar's member, with its offset in `TarSource.images_path`."""

    member: Member
    is_image: bool | None = None  # By its first bytes. None if they haven't been read.

    @property
    def rejected(self) -> tuple[str, str] | None:
        if self.member.is_sparse:
            return _SPARSE
        if not self.member.version and 0 < self.member.size <= MAX_FILE_BYTES:
            return "not_an_image", "The file is a link to one that is no image."
        return None


@dataclass(frozen=True, kw_only=True)
class TarSource:
    path: str
    kind: ArchiveKind
    scratch: ScratchFile | None  # A plain tar needs none.

    @property
    def images_path(self) -> str:
        return self.scratch.path if self.scratch else self.path

    @contextmanager
    def opened(self) -> Iterator[tuple[TarStream, Callable[[TarStream, Member], PlacedMember]]]:
        """The tar, and a function that reads the member which has just been listed."""
        writer = self.scratch.writer() if self.scratch else nullcontext()
        with open_tar(self.path, self.kind) as tar, writer as scratch:
            yield tar, functools.partial(_place, scratch=scratch)

    def loader(self) -> Loader:
        load: Callable[[SourceImage], bytes] = read_packed
        if self.scratch and self.scratch.dry_run:
            load = functools.partial(
                read_stand_in, first_images=functools.partial(_first_images, self)
            )
        return Loader(load=load, version="")


def tar_source(file: Entry, kind: ArchiveKind, scratch: Scratch, *purpose: object) -> TarSource:
    """`purpose` is whatever else decides which members are read."""
    if kind == "tar":
        return TarSource(path=file.path, kind=kind, scratch=None)
    unpacked = scratch.file_for((file, purpose), num_bytes=file.size)  # Photos hardly compress.
    return TarSource(path=file.path, kind=kind, scratch=unpacked)


def is_inner_tar(member: Member) -> bool:
    return member.name.lower().endswith(".tar") and member.size > 0 and not is_hidden(member.name)


def _place(tar: TarStream, member: Member, *, scratch: ScratchWriter | None) -> PlacedMember:
    if member.is_sparse or not member.size:
        return PlacedMember(member, False)
    chunks = tar.chunks(member.size)
    first = next(chunks)
    is_image = sniff_format(first) is not None
    if member.size > MAX_FILE_BYTES or not (is_image or has_image_extension(member.name)):
        return PlacedMember(member, is_image)
    checksum, offset = Checksum(), scratch.position if scratch else member.offset
    for chunk in chain([first], chunks):
        checksum.add(chunk)
        if scratch:
            scratch.add(chunk)
    return PlacedMember(Member(member.name, member.size, offset, str(checksum)), is_image)


@functools.lru_cache(maxsize=1)
def _first_images(source: TarSource) -> list[bytes]:
    def images(tar: TarStream, depth: int) -> Iterator[bytes]:
        for member in tar.members():
            if is_inner_tar(member) and not depth:
                with suppress(DataError):  # The listing has judged it.
                    yield from images(tar.inner(member), depth + 1)
            elif member.size <= _MAX_STAND_IN_BYTES and not member.is_sparse:
                yield b"".join(tar.chunks(member.size))

    with open_tar(source.path, source.kind) as tar:
        return list(islice(filter(sniff_format, images(tar, 0)), STAND_INS))
