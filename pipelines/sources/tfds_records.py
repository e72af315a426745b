"""The examples in a prepared TFDS dataset's records, read with neither TFDS nor TensorFlow."""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pipelines.labels.kinds import LabelKind
from pipelines.labels.stated_types import typed
from pipelines.source_image import SourceImage
from pipelines.sources.record_files import RecordFile
from tfrecord_kit.format.example import BadRecordError, StoredFeatures, feature_values
from tfrecord_kit.format.features import Column
from tfrecord_kit.images import RejectedImage, decode_pixels


class TfdsColumn(NamedTuple):
    shape: tuple[int, ...]
    classes: tuple[str, ...] | None
    stated: Column | None


@dataclass(frozen=True, kw_only=True)
class TfdsContents:
    """How to find the image and the label in a record, by TFDS's own description of it."""

    image_key: str
    label_key: str
    kind: LabelKind
    classes: tuple[str, ...] | None  # None if the label's value is the class's name.
    columns: dict[str, TfdsColumn]
    tensor_shape: tuple[int, int, int] | None  # For pixels that aren't an image file.
    tensor_encoding: str | None
    as_grey_pixels: bool

    def described(
        self, image: SourceImage, stored: StoredFeatures, file: RecordFile, number: int
    ) -> SourceImage:
        return replace(
            image,
            id=f"{file.shard.split}/{file.first + number}",
            label=self._label(_values(stored, self.label_key)),
            columns={
                name: typed(_column_value(_values(stored, name), column), column.stated)
                for name, column in self.columns.items()
            },
        )

    def load(self, image: SourceImage, stored: StoredFeatures) -> Any:
        if not (values := _values(stored, self.image_key)):
            raise RejectedImage("empty", f"The example has no {self.image_key!r}.")
        if self.tensor_shape:
            return self._pixels(values, self.tensor_shape)
        return decode_pixels(values[0])[..., :1] if self.as_grey_pixels else values[0]

    def _label(self, values: list[Any]) -> Any:
        if self.kind.is_numeric:
            names = [f"{self.label_key}{n if values[1:] else ''}" for n in range(len(values))]
            return dict(zip(names, values, strict=True))
        names = [name for value in values if (name := _class_name(value, self.classes))]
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


def _values(stored: StoredFeatures, key: str) -> list[Any]:
    return feature_values(stored[key]) if key in stored else []


def _class_name(value: int | bytes, classes: tuple[str, ...] | None) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape") or None
    if classes is not None and value >= len(classes):
        raise BadRecordError(f"has the label {value}, past the last class")
    return None if value < 0 else str(value) if classes is None else classes[value]


def _column_value(values: list[Any], column: TfdsColumn) -> Any:
    if len(values) != math.prod(column.shape):
        return None  # An optional feature.
    if column.classes or isinstance(values[0], bytes):
        return _class_name(values[0], column.classes)
    return np.reshape(values, column.shape)
