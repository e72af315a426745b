"""Opens a file of records, or a stretch of one, for scanning."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.compression import detect_compression, inflate, starts_with_record
from tfrecord_kit.format.example import Record
from tfrecord_kit.format.manifest import Compression
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.format.salvage.scanner import NO_END, Damage, Scanner
from tfrecord_kit.storage import storage_for

NOT_AN_EXAMPLE = "is neither an Example nor a SequenceExample"
_CHUNK_BYTES = 1 << 20
_EMPTY_EXAMPLE_BYTES = 4


def compression_of(first_bytes: bytes) -> Compression | None:
    compression = detect_compression(first_bytes)
    # One damaged plain header in 500 looks like zlib's two bytes, so those need proof.
    return None if compression == "zlib" and not starts_with_record(first_bytes) else compression


class FileScanner:
    """Scans the records that start from `start` up to `stop`, and sums those stored bytes."""

    def __init__(self, path: str, num_bytes: int, start: int = 0, stop: int = NO_END) -> None:
        self.crc32c = 0
        self._path = path
        self._stream = storage_for(path).open(path)
        self._stream.seek(start)
        self._unsummed = stop - start
        first = self._read()
        self.compression = None if start else compression_of(first)
        chunks = self._chunks(first)
        if self.compression:
            self.scanner = Scanner(inflate(chunks, self.compression, path))
        else:
            self.scanner = Scanner(chunks, start=start, stop=stop, stored_size=num_bytes)

    def _chunks(self, chunk: bytes) -> Iterator[bytes]:
        while chunk:
            yield chunk
            chunk = self._read()

    def _read(self) -> bytes:
        chunk = self._stream.read(_CHUNK_BYTES)
        self.crc32c = crc32c(chunk[: self._unsummed], self.crc32c)
        self._unsummed = max(0, self._unsummed - len(chunk))
        return chunk

    def __enter__(self) -> "FileScanner":
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        self._stream.close()
        if isinstance(error, MemoryError):
            raise DataError(
                f"{self._path}: a record is too large for the memory that is free. Checking one "
                "takes about four times its size; run the command where there is more."
            ) from None


def parse_record(payload: bytes) -> Any | None:
    try:
        record = Record.FromString(payload)
    except DecodeError:
        # Protobuf raises the same when it lacks memory. Then so does this, as MemoryError.
        bytes(2 * len(payload))
        return None
    # Protobuf accepts any other message too, as nothing but unknown fields.
    is_ours = record.features.feature or record.feature_lists.feature_list
    return record if is_ours or len(payload) <= _EMPTY_EXAMPLE_BYTES else None


class ScannedRecord(NamedTuple):
    offset: int
    size: int
    record: Any  # The parsed message, or a Damage.


def parsed_records(path: str, num_bytes: int, start: int = 0) -> Iterator[ScannedRecord]:
    """The parsed records, from the first that starts at or after `start`."""
    with FileScanner(path, num_bytes, start) as scan:
        if start:
            scan.scanner.skip_to_a_record()
        for offset, payload in scan.scanner:
            if isinstance(payload, Damage):
                yield ScannedRecord(offset, 0, payload)
            else:
                record = parse_record(payload)
                yield ScannedRecord(
                    offset, len(payload), Damage(NOT_AN_EXAMPLE) if record is None else record
                )
