"""Gzip and zlib around a stream of records, in bounded memory."""

import io
import zlib
from typing import Any, BinaryIO

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Compression
from tfrecord_kit.format.records import payload_length
from tfrecord_kit.storage import storage_for

SNIFF_BYTES = 4096
MAX_SWELLING = 250
_SWELLING_ALLOWANCE = 64_000_000
_WINDOW_BITS = {"gzip": 31, "zlib": 15}


class DamagedStreamError(DataError):
    """The compression itself is damaged, so nothing after this point can be read."""


def detect_compression(first_bytes: bytes) -> Compression | None:
    # The header's checksum comes first: a record's length can look like either magic number.
    if len(first_bytes) < 3 or payload_length(first_bytes) is not None:
        return None
    if first_bytes.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = first_bytes[0] & 0x8F == 0x08 and int.from_bytes(first_bytes[:2]) % 31 == 0
    return "zlib" if is_zlib else None


def starts_with_record(first_bytes: bytes) -> bool:
    if compression := detect_compression(first_bytes):
        try:
            first_bytes = zlib.decompressobj(_WINDOW_BITS[compression]).decompress(first_bytes, 12)
        except zlib.error:
            return False
    return payload_length(first_bytes) is not None


def open_records(path: str, compression: Compression | None) -> BinaryIO:
    """The file's records as plain bytes. Only an uncompressed stream can seek."""
    stream = storage_for(path).open(path)
    return io.BufferedReader(_Inflater(stream, compression, path)) if compression else stream


class _Inflater(io.RawIOBase):
    def __init__(self, stream: BinaryIO, compression: Compression, path: str) -> None:
        self._stream, self._compression, self._path = stream, compression, path
        self._member: Any = None
        self._pending = b""
        self._bytes_in = self._bytes_out = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if not self._pending:
                self._pending = self._stream.read(1 << 14)
                self._bytes_in += len(self._pending)
            at_end = not self._pending
            if at_end and self._member is None:
                return 0
            if data := self._inflate(min(len(buffer), 1 << 20)):
                buffer[: len(data)] = data
                return len(data)
            if at_end and self._member is not None:
                raise self._damage("is cut off")

    def _inflate(self, limit: int) -> bytes:
        member = self._member or zlib.decompressobj(_WINDOW_BITS[self._compression])
        try:
            data = member.decompress(self._pending, limit)
        except zlib.error as error:
            raise self._damage(f"is damaged ({error})") from None
        # Joined gzip files are one valid file, so another member may follow.
        self._member = None if member.eof else member
        self._pending = member.unused_data if member.eof else member.unconsumed_tail
        self._bytes_out += len(data)
        if self._bytes_out > max(_SWELLING_ALLOWANCE, MAX_SWELLING * self._bytes_in):
            raise DamagedStreamError(
                f"{self._path}: the {self._compression} stream swells to over {MAX_SWELLING} "
                "times its size, which is the limit. If that is meant, decompress it first."
            )
        return data

    def _damage(self, cause: str) -> DamagedStreamError:
        return DamagedStreamError(
            f"{self._path}: the {self._compression} stream {cause}. Restore the file, or run "
            "`tfrk repair` to save the records before the damage."
        )

    def close(self) -> None:
        self._stream.close()
        super().close()
