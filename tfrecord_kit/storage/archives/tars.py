"""Reads a tar from its start to its end, and notices the faults that `tarfile` takes for an end."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import storage_for
from tfrecord_kit.storage.archives.kinds import ArchiveKind
from tfrecord_kit.storage.archives.members import Member, cut_off, damaged, member_name

_CHUNK_BYTES = 4 << 20
_MAX_PADDING = 4 << 20  # Any more zeros are room that a download never filled.
_END_BLOCK = bytes(tarfile.BLOCKSIZE)  # A tar ends with two.
_MAGIC = slice(257, 262)  # In a header.


class TarStream:
    """A tar that is only read forward, as is cheap when compressed. `path` is for messages."""

    def __init__(self, source: Any, path: str, *, start: int = 0, end: int | None = None) -> None:
        self._source, self._path, self._position, self._end = source, path, start, end
        self._last_read: bytes = b""

    def members(self) -> Iterator[Member]:
        """The files and links. Each may be read, with `chunks` or `inner`, until the next."""
        try:
            tar = tarfile.TarFile(fileobj=self, encoding="utf-8")  # type: ignore[arg-type]
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                if not info.isdir():
                    yield _member(info)
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise self._header_error(error) from None
        if self._last_read != _END_BLOCK:
            raise self._header_error("no valid header")
        self._check_rest()

    def chunks(self, size: int) -> Iterator[bytes]:
        end = self._position + size
        while self._position < end:
            if not (chunk := self.read(min(end - self._position, _CHUNK_BYTES))):
                raise cut_off(self._path)
            yield chunk

    def inner(self, member: Member) -> "TarStream":
        """A tar within this one. Its members' offsets count from the start of this one too."""
        path, end = f"{self._path}/{member.name}", member.offset + member.size
        return TarStream(self, path, start=member.offset, end=end)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK_BYTES:
            raise damaged(self._path, f"a header claims {size:,} bytes")
        if self._end is not None:
            size = min(size, self._end - self._position)
        try:
            data: bytes = self._source.read(size)
        except EOFError:
            raise cut_off(self._path) from None
        except (OSError, zlib.error, lzma.LZMAError) as error:
            if "Not a gzipped file" in str(error):  # Bytes after the stream, whose checksum held.
                return b""
            if "Truncated" in str(error):  # pyarrow's word.
                raise cut_off(self._path) from None
            raise damaged(self._path, error) from None
        self._position, self._last_read = self._position + len(data), data
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise damaged(self._path, "a header has a wrong size")
        for _ in self.chunks(position - self._position):
            pass

    def _header_error(self, cause: object) -> DataError:
        has_begun = self._position >= tarfile.BLOCKSIZE or b"ustar" in self._last_read
        if has_begun and len(self._last_read) < tarfile.BLOCKSIZE and not self.read(1):
            return cut_off(self._path)
        if self._position <= tarfile.BLOCKSIZE:
            return DataError(f"{self._path}: the file holds no tar archive. Check the path.")
        return damaged(self._path, f"{cause} before byte {self._position:,}")

    def _check_rest(self) -> None:
        """Refuses more files after the end. Other bytes may follow it, such as a signature.

        Reading to the end also makes a decompressor compare its checksum.
        """
        end, is_blank = self._position, True
        while block := self.read(tarfile.BLOCKSIZE):
            is_blank = is_blank and not any(block)
            is_lone_end = not is_blank and self._position <= end + tarfile.BLOCKSIZE
            if is_lone_end or block[_MAGIC] == b"ustar":
                raise DataError(
                    f"{self._path}: data follows the archive's end at byte {end:,}, so it is "
                    "damaged, or is several tars in a row. Download it again, or unpack it with "
                    "`tar --ignore-zeros`."
                )
            if is_blank and self._position - end > _MAX_PADDING:
                raise cut_off(self._path)


@contextmanager
def open_tar(path: str, kind: ArchiveKind) -> Iterator[TarStream]:
    with storage_for(path).open(path) as stream:
        yield TarStream(_decompressed(stream, kind), path)


def _decompressed(stream: IO[bytes], kind: ArchiveKind) -> Any:
    if kind == "zstd":
        import pyarrow  # Late: it is slow to import.

        return pyarrow.CompressedInputStream(stream, "zstd")
    openers: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
    return stream if kind == "tar" else openers[kind](stream)


def _member(info: tarfile.TarInfo) -> Member:
    name = member_name(info.name)
    if info.issym():
        return Member(name, symbolic_link=info.linkname)
    if info.islnk():
        return Member(name, hard_link=member_name(info.linkname))
    if info.size < 0:
        raise ValueError("a negative size")
    size = info.size if info.isreg() else 0  # A pipe or a device counts as an empty file.
    return Member(name, size, info.offset_data, is_sparse=info.issparse())
