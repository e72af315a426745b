"""The examples in a prepared TFDS dataset's files, read with neither TFDS nor TensorFlow."""

import functools
import io
import math
import threading
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pipelines.labels.kinds import LabelKind
from pipelines.source_image import SourceImage
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import parse_features
from tfrecord_kit.format.records import FRAMING_BYTES, DamagedRecordError, read_records
from tfrecord_kit.images import RejectedImage, decode_pixels
from tfrecord_kit.storage import storage_for

_ARRAY_RECORD_LOCK = threading.Lock()  # Its readers are not thread-safe.


class TfdsShard(NamedTuple):
    path: str
    split: str
    first: int  # The position in the split of its first example.
    num_examples: int


class TfdsColumn(NamedTuple):
    shape: tuple[int, ...]
    classes: tuple[str, ...] | None


@dataclass(frozen=True, kw_only=True)
class TfdsRecords:
    """How to find the image and the label in a record."""

    image_key: str
    label_key: str
    kind: LabelKind
    classes: tuple[str, ...] | None  # None if the label's value is the class's name.
    columns: dict[str, TfdsColumn]
    is_array_record: bool
    tensor_shape: tuple[int, int, int] | None  # For pixels that aren't an image file.
    tensor_encoding: str | None
    as_grey_pixels: bool
    warnings: tuple[str, ...]

    def list_shard(self, shard: TfdsShard) -> Iterator[SourceImage]:
        """Reads the shard for its labels. The images are fetched again, once they have a place."""
        entry = storage_for(shard.path).stat(shard.path)
        if entry is None:
            raise _damaged(shard.path, "the file is missing")
        count = 0
        for count, (offset, payload) in enumerate(self._records(shard.path), start=1):
            try:
                features = parse_features(payload)
            except DecodeError:
                raise _damaged(shard.path, "a record is not a tf.train.Example") from None
            yield SourceImage(
                id=f"{shard.split}/{shard.first + count - 1}",
                path=shard.path,
                label=self._label(features.get(self.label_key, []), shard.path),
                columns={
                    name: _column_value(features.get(name, []), column, shard.path)
                    for name, column in self.columns.items()
                },
                split=shard.split,
                size=len(payload),
                version=entry.version,
                offset=offset,
                warnings=self.warnings,
            )
        if count != shard.num_examples:
            raise _damaged(shard.path, f"it has {count:,} of its {shard.num_examples:,} examples")

    def load(self, image: SourceImage) -> Any:
        values = parse_features(self._record(image)).get(self.image_key)
        if not values:
            raise RejectedImage("empty", f"The example has no {self.image_key!r}.")
        if self.tensor_shape:
            return self._pixels(values, self.tensor_shape)
        return decode_pixels(values[0])[..., :1] if self.as_grey_pixels else values[0]

    def _label(self, values: list[Any], path: str) -> Any:
        if self.kind.is_numeric:
            names = [f"{self.label_key}{n if values[1:] else ''}" for n in range(len(values))]
            return dict(zip(names, values, strict=True))
        names = [name for value in values if (name := _class_name(value, self.classes, path))]
        if self.kind.is_list:
            return None if values and not names else names
        return next(iter(names), None)

    def _pixels(self, values: list[Any], shape: tuple[int, int, int]) -> Any:
        try:
            if self.tensor_encoding == "none":
                return np.array(values, np.uint8).reshape(shape)
            data = zlib.decompress(values[0]) if self.tensor_encoding == "zlib" else values[0]
            return np.frombuffer(data, np.uint8).reshape(shape)
        except (ValueError, OverflowError, zlib.error) as error:
            raise RejectedImage("corrupt", f"The pixels aren't as declared: {error}.") from None

    def _records(self, path: str) -> Iterator[tuple[int, bytes]]:
        if self.is_array_record:
            with _ARRAY_RECORD_LOCK:
                count = _array_record_reader(path, storage_for(path).stat(path)).num_records()
            yield from ((n, _read_array_record(path, n)) for n in range(count))
            return
        offset = 0
        with storage_for(path).open(path) as stream:
            try:
                for payload in read_records(stream, path):
                    yield offset, payload
                    offset += len(payload) + FRAMING_BYTES
            except DamagedRecordError as error:
                raise _damaged(path, f"record {error.record} {error.reason}") from None

    def _record(self, image: SourceImage) -> bytes:
        if self.is_array_record:
            return _read_array_record(image.path, image.offset)
        length = (image.size or 0) + FRAMING_BYTES
        framed = io.BytesIO(storage_for(image.path).read(image.path, image.offset, length))
        try:
            return next(read_records(framed, image.path))
        except (DamagedRecordError, StopIteration):
            raise _damaged(image.path, "the file changed while the job ran") from None


def _class_name(value: int | bytes, classes: tuple[str, ...] | None, path: str) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape") or None
    if classes is not None and value >= len(classes):
        raise _damaged(path, f"an example has the label {value}, past the last class")
    return None if value < 0 else str(value) if classes is None else classes[value]


def _column_value(values: list[Any], column: TfdsColumn, path: str) -> Any:
    if len(values) != math.prod(column.shape):
        return None  # An optional feature.
    if column.classes or isinstance(values[0], bytes):
        return _class_name(values[0], column.classes, path)
    return np.reshape(values, column.shape)


def _read_array_record(path: str, number: int) -> bytes:
    with _ARRAY_RECORD_LOCK:
        try:
            return bytes(_array_record_reader(path, storage_for(path).stat(path)).read([number])[0])
        except (RuntimeError, IndexError) as error:
            raise _damaged(path, f"record {number} can't be read ({error})") from None


@functools.lru_cache(maxsize=128)
def _array_record_reader(path: str, _entry: object) -> Any:
    """`_entry` keeps the cache from serving a file that has been replaced."""
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(path, options="readahead_buffer_size:0,max_parallelism:0")


def _damaged(path: str, cause: str) -> DataError:
    return DataError(f"{path}: {cause}. Delete the file's folder, and let TFDS prepare it again.")
