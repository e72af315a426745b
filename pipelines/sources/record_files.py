"""Files of `tf.train.Example`s as a source: listed for their labels, then read again by offset."""

import functools
import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol

from pipelines.source_image import SourceImage
from pipelines.sources.packed.scratch import STAND_INS, ScratchFile, changed_error
from tfrecord_kit.checking.contents import PlacedRecord, placed_records
from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.compression import DamagedStreamError
from tfrecord_kit.format.example import BadRecordError, Record, StoredFeatures, features_by_key
from tfrecord_kit.format.records import FRAMING_BYTES, DamagedRecordError, frame, read_records
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.storage import storage_for

_ARRAY_RECORD_LOCK = threading.Lock()  # Its readers are not thread-safe.


@dataclass(frozen=True)
class RecordFile:
    """What one worker lists. The mappings are by the numbers of its records."""

    shard: StoredShard
    first: int = 0  # The position in the split of its first example.
    scratch: ScratchFile | None = None  # Where a compressed file is unpacked.
    ignored: Mapping[int, str] = field(default_factory=dict)
    ids: Mapping[int, str] = field(default_factory=dict)  # In place of the stored ones.
    groups: Mapping[int, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        """Where its records can be read by their offsets."""
        return self.scratch.path if self.scratch else self.shard.path


class RecordContents(Protocol):
    """What a source finds in its records. Either method may raise BadRecordError."""

    def described(
        self, image: SourceImage, stored: StoredFeatures, file: RecordFile, number: int
    ) -> SourceImage:
        """The image with its id, label and columns."""

    def load(self, image: SourceImage, stored: StoredFeatures) -> Any:
        """What a `Loader` gives."""


@dataclass(frozen=True, kw_only=True)
class RecordSource:
    contents: RecordContents
    warnings: tuple[str, ...] = ()
    is_array_record: bool = False
    # A dry run fills no scratch, so a compressed file's first records stand in for the others.
    stand_ins: Mapping[str, StoredShard] = field(default_factory=dict)

    def list_file(self, file: RecordFile) -> Iterator[SourceImage]:
        try:
            yield from self._images(file)
        except (DamagedRecordError, DamagedStreamError) as error:
            raise DataError(str(error)) from None  # Beam would garble one that has several parts.

    def _images(self, file: RecordFile) -> Iterator[SourceImage]:
        shard = file.shard
        entry = storage_for(shard.path).stat(shard.path)
        if entry is None:
            raise DataError(f"{shard.path}: the file is missing. Restore it.")
        records = _array_records(shard) if self.is_array_record else placed_records(shard)
        with file.scratch.writer() if file.scratch else nullcontext() as scratch:
            for record in records:
                offset = scratch.position if scratch else record.offset
                if scratch:
                    scratch.add(frame(record.payload))
                image = SourceImage(
                    id="",
                    path=file.path,
                    split=shard.split,
                    group=file.groups.get(record.number),
                    size=len(record.payload),
                    version=entry.version,
                    offset=offset,
                    ignored=file.ignored.get(record.number),
                    warnings=self.warnings,
                )
                with record.parsed() as stored:
                    image = self.contents.described(image, stored, file, record.number)
                is_renamed = record.number in file.ids
                yield replace(image, id=file.ids[record.number]) if is_renamed else image

    def load(self, image: SourceImage) -> Any:
        try:
            return self.contents.load(image, features_by_key(Record.FromString(self._read(image))))
        except BadRecordError as error:
            raise RejectedImage("corrupt", f"The record {error}.") from None

    def _read(self, image: SourceImage) -> bytes:
        if self.is_array_record:
            return _array_record(image.path, image.offset)
        if shard := self.stand_ins.get(image.path):
            return min(_first_payloads(shard), key=lambda data: abs(len(data) - (image.size or 0)))
        length = (image.size or 0) + FRAMING_BYTES
        try:
            framed = storage_for(image.path).read_image_range(image.path, image.offset, length)
            return next(read_records(io.BytesIO(framed), image.path))
        except FileNotFoundError:
            raise changed_error(image.path, "vanished") from None
        except (DamagedRecordError, StopIteration):
            raise changed_error(image.path, "changed") from None


@functools.lru_cache(maxsize=4)
def _first_payloads(shard: StoredShard) -> list[bytes]:
    return [record.payload for record in islice(placed_records(shard), STAND_INS)]


def _array_records(shard: StoredShard) -> Iterator[PlacedRecord]:
    """A record's number serves as its offset."""
    for number in range(shard.num_records or 0):
        yield PlacedRecord(shard.path, number, number, _array_record(shard.path, number))


def _array_record(path: str, number: int) -> bytes:
    with _ARRAY_RECORD_LOCK:
        try:
            return bytes(_array_record_reader(path, storage_for(path).stat(path)).read([number])[0])
        except (RuntimeError, IndexError) as error:
            raise DataError(
                f"{path}: record {number} can't be read ({error}). Restore it."
            ) from None


@functools.lru_cache(maxsize=128)
def _array_record_reader(path: str, _entry: object) -> Any:
    """`_entry` keeps the cache from serving a file that has been replaced."""
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(path, options="readahead_buffer_size:0,max_parallelism:0")
