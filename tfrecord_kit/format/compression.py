"""Gzip and zlib around a stream of records, in bounded memory."""

import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Compression
from tfrecord_kit.format.records import payload_length
from tfrecord_kit.storage import storage_for

SNIFF_BYTES = 4096
_MAX_SWELLING = 250
_SWELLING_ALLOWANCE = 64_000_000
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_STEP_IN, _STEP_OUT = 1 << 15, 1 << 20

SWELLS = f"swells to over {_MAX_SWELLING} times its size, which is the limit"


class DamagedStreamError(DataError):
    """The compression itself is damaged, so nothing after this point can be read."""

    def __init__(self, path: str, compression: Compression, cause: str) -> None:
        super().__init__(path, compression, cause)
        self.path, self.compression, self.cause = path, compression, cause

    def __str__(self) -> str:
        fix = "Restore the file, or run `tfrk repair` to save the records before the damage."
        if self.cause == SWELLS:
            fix = "If that is meant, decompress it first."
        return f"{self.path}: the {self.compression} stream {self.cause}. {fix}"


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


def new_compressor(compression: Compression) -> Any:
    return zlib.compressobj(wbits=_WINDOW_BITS[compression])


def inflate(chunks: Iterable[bytes], compression: Compression, path: str) -> Iterator[bytes]:
    """Yields all that can be decoded before any damage, then raises DamagedStreamError."""
    bytes_in = bytes_out = 0
    # Output waits while it is out of proportion, so that nobody works through a bomb's start.
    waiting: list[bytes] = []
    try:
        for consumed, data in _inflate_members(chunks, compression, path):
            bytes_in, bytes_out = bytes_in + consumed, bytes_out + len(data)
            waiting += [data] if data else []
            if bytes_out <= _MAX_SWELLING * bytes_in:
                yield from waiting
                waiting = []
            elif bytes_out > _SWELLING_ALLOWANCE:
                waiting = []
                raise DamagedStreamError(path, compression, SWELLS)
    except DamagedStreamError:
        yield from waiting
        raise
    yield from waiting


def _inflate_members(
    chunks: Iterable[bytes], compression: Compression, path: str
) -> Iterator[tuple[int, bytes]]:
    """Yields (stored bytes consumed, their output). Joined gzip files are one valid file."""
    member = None
    for pending in (c[at : at + _STEP_IN] for c in chunks for at in range(0, len(c), _STEP_IN)):
        data = b""
        while pending or (member and len(data) == _STEP_OUT):
            member = member or zlib.decompressobj(_WINDOW_BITS[compression])
            before = member.copy()
            try:
                data = member.decompress(pending, _STEP_OUT)
            except zlib.error as error:
                yield len(pending), _output_before_error(before, pending)
                detail = str(error).rpartition(": ")[2]
                raise DamagedStreamError(path, compression, f"is damaged ({detail})") from None
            rest = member.unused_data if member.eof else member.unconsumed_tail
            yield len(pending) - len(rest), data
            member, pending = None if member.eof else member, rest
    if member:
        raise DamagedStreamError(path, compression, "is cut off")


def _output_before_error(member: Any, stored: bytes) -> bytes:
    # A call that fails returns nothing, so the last good output takes one byte at a time.
    output = bytearray()
    with suppress(zlib.error):
        for at in range(len(stored)):
            output += member.decompress(stored[at : at + 1])
    return bytes(output)


class _Inflater(io.RawIOBase):
    def __init__(self, stream: BinaryIO, compression: Compression, path: str) -> None:
        self._stream = stream
        self._output = inflate(iter(partial(stream.read, _STEP_IN), b""), compression, path)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._output, b""))
        count = min(len(buffer), len(unread))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
