"""TFRecord framing: length, checksum of the length, payload, checksum of the payload."""

import functools
import struct
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c

from tfrecord_kit.errors import DataError

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
FRAMING_BYTES = HEADER.size + FOOTER.size
MAX_RECORD_BYTES = 1 << 30


class DamagedRecordError(DataError):
    def __init__(self, path: str, record: int, offset: int, reason: str) -> None:
        super().__init__(path, record, offset, reason)
        self.path, self.record, self.offset, self.reason = path, record, offset, reason

    def __str__(self) -> str:
        fault = f"{self.path}: record {self.record} at byte {self.offset} {self.reason}."
        if "`tfrk adopt" in self.reason:  # The record may be sound, and a repair would drop it.
            return fault
        flag = " --decode" if self.reason.startswith("holds an image") else ""
        return (
            f"{fault} `tfrk verify{flag}` lists all the damage, and `tfrk repair{flag}` saves the "
            "intact records."
        )


def crc32c(data: bytes, so_far: int = 0) -> int:
    return int(google_crc32c.extend(so_far, data))


def masked_crc(*parts: bytes) -> int:
    crc = functools.reduce(google_crc32c.extend, parts, 0)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    return b"".join(frame_parts(payload))


def frame_parts(*payload: bytes) -> tuple[bytes, ...]:
    """A record in pieces, for a payload in pieces, so that many can be joined in one copy."""
    length = sum(map(len, payload))
    header = HEADER.pack(length, masked_crc(length.to_bytes(8, "little")))
    return header, *payload, FOOTER.pack(masked_crc(*payload))


def payload_length(header: bytes) -> int | None:
    """The length that a record's first 12 bytes state, or None if they are no valid header."""
    if len(header) < HEADER.size:
        return None
    length, crc = HEADER.unpack_from(header)
    return int(length) if crc == masked_crc(header[:8]) else None


def read_records(
    stream: BinaryIO, path: str, *, record: int = 0, offset: int = 0
) -> Iterator[bytes]:
    """Yields each payload, and raises at the first damage. The stream is at `record`, `offset`."""
    while header := stream.read(HEADER.size):
        length = payload_length(header)
        if length is None:
            reason = "is cut off" if len(header) < HEADER.size else "has a damaged length"
            raise DamagedRecordError(path, record, offset, reason)
        if length > MAX_RECORD_BYTES:
            reason = f"claims {length:,} bytes, over the limit of 1 GiB"
            raise DamagedRecordError(path, record, offset, reason)
        payload, footer = stream.read(length), stream.read(FOOTER.size)
        if len(footer) < FOOTER.size:
            raise DamagedRecordError(path, record, offset, "is cut off")
        if FOOTER.unpack(footer)[0] != masked_crc(payload):
            raise DamagedRecordError(path, record, offset, "fails its checksum")
        yield payload
        record, offset = record + 1, offset + length + FRAMING_BYTES


def record_sizes(stream: BinaryIO, path: str, num_bytes: int) -> Iterator[int]:
    """Each record's length with its framing. It reads only the headers of an uncompressed file."""
    record = offset = 0
    while offset < num_bytes:
        stream.seek(offset)
        length = payload_length(stream.read(HEADER.size))
        if length is None or offset + length + FRAMING_BYTES > num_bytes:
            is_cut = length is not None or offset + HEADER.size > num_bytes
            reason = "is cut off" if is_cut else "has a damaged length"
            raise DamagedRecordError(path, record, offset, reason)
        yield length + FRAMING_BYTES
        record, offset = record + 1, offset + length + FRAMING_BYTES
