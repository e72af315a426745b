"""The feature of kind `class`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.format.example import (
    BadRecordError,
    StoredFeatures,
    feature_named,
    int_entry,
    one_value,
    values_under,
)
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import Checked, GraphParser, RecordBatch, tensor_type
from tfrecord_kit.format.features.label import Classes
from tfrecord_kit.format.labels import MAX_CLASSES, NO_LABEL, has_label, label_text
from tfrecord_kit.format.records import DamagedRecordError


@dataclass(frozen=True, kw_only=True)
class ClassLabel(Classes):
    """One class for each example: its position in `classes`, or NO_LABEL."""

    kind = "class"
    task = "classification"
    is_single_class = True

    may_be_tags: bool = field(default=False, compare=False)  # Only a sample says that they aren't.

    @property
    def batch_dtype(self) -> DTypeLike:
        return np.int32

    @property
    def description(self) -> str:
        return "classes"

    def encode(self, value: int | None) -> bytes:
        return int_entry(self.key, NO_LABEL if value is None else value)

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> int:
        if optional and not has_label(stored, self.key):
            return NO_LABEL
        try:
            return self._position_of_one(stored) if self.is_one_hot else self._number(stored)
        except BadRecordError:
            self._check_for_tags(stored)
            raise

    def check(self, value: int) -> None:
        count = MAX_CLASSES if self.classes is None else len(self.classes)
        if not NO_LABEL <= value < count:
            raise BadRecordError(f"has the label {value}, outside the range -1 to {count - 1}")

    def counted(self, value: int) -> tuple[int, ...]:
        return (value,)

    def are_given(self, labels: Any) -> Any:
        return labels >= 0

    def are_usable(self, labels: Any) -> Any:
        return (labels >= 0) & (labels < (self.width or MAX_CLASSES))

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        if self.storage != "int64":
            return records.renumbered(super().parse(records, optional=optional))
        try:
            labels = records.integers(self.key, optional=optional)
        except DamagedRecordError:
            records.each(self._check_for_tags)
            raise
        return records.renumbered(labels)

    def memberships(
        self, records: RecordBatch, *, optional: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        return np.arange(len(records)), self.parse(records, optional=optional)

    def graph_parser(self, tf: Any, checked: Checked, *, optional: bool = False) -> GraphParser:
        key = self.key
        if self.storage == "int64":
            spec = tf.io.FixedLenFeature([], tf.int64, NO_LABEL if optional else None)
            return GraphParser({key: spec}, lambda parsed, renumbered: renumbered(parsed[key]))

        def from_floats(values: Any) -> tuple[Any, Any]:
            fits = (values == tf.round(values)) & (values >= NO_LABEL) & (values < MAX_CLASSES)
            return tf.cast(values, tf.int64), fits

        as_numbers = self.graph_lookup(tf) if self.storage == "text" else from_floats

        def convert(parsed: dict[str, Any], renumbered: Any) -> Any:
            rows, lengths = parsed[key], parsed[key].row_lengths()
            if self.is_one_hot:
                values = tf.cast(rows.to_tensor(), tf.float32)
                labels = tf.argmax(tf.pad(values, [[0, 0], [0, 1]]), axis=1)
                fits = (tf.math.count_nonzero(values, 1) == 1) & (tf.reduce_sum(values, 1) == 1)
            else:
                labels, fits = as_numbers(rows.to_tensor(shape=(None, 1))[:, 0])
                fits &= lengths == 1
            labels = tf.where(lengths == 0, tf.constant(NO_LABEL, tf.int64), labels)
            return renumbered(checked(labels, fits | (lengths == 0) if optional else fits))

        return GraphParser({key: tf.io.RaggedFeature(tensor_type(tf, self.list_kind))}, convert)

    def to_tfds(self) -> dict[str, Any]:
        return {self.key: tfds_json.class_label(self.width)}

    def _number(self, stored: StoredFeatures) -> int:
        value = one_value(stored, self.key, self.list_kind)
        if isinstance(value, bytes):
            if value and value not in self.class_numbers:
                shown = label_text(value)
                raise BadRecordError(f"has the label {shown!r:.80}, which is no known class")
            return self.class_numbers.get(value, NO_LABEL)
        if isinstance(value, float) and not (value.is_integer() and -1 <= value < MAX_CLASSES):
            raise BadRecordError(f"has the label {value:g}, which is no class's number")
        return int(value)

    def _position_of_one(self, stored: StoredFeatures) -> int:
        values = list(getattr(feature_named(stored, self.key), self.list_kind).value)
        if values.count(1) != 1 or values.count(0) != len(values) - 1:
            raise BadRecordError(f"doesn't have a list of zeros with a single 1 in {self.key!r}")
        return values.index(1)

    def _check_for_tags(self, stored: StoredFeatures) -> None:
        """Raises the true cause where a sample took tags for classes, as each record had one."""
        key, kind = self.key, self.list_kind
        is_list = self.storage != "float" and key in stored and stored[key].HasField(kind)
        if not (self.may_be_tags and is_list):
            return
        values = values_under(stored, key, kind)
        count = values.count(1) if self.is_one_hot else len(values)
        if count != 1 and (not self.is_one_hot or {*values} <= {0, 1}):
            raise BadRecordError(
                f"has {count} labels in {key!r}, where most records have one. If the labels are "
                "tags, run `tfrk adopt --task multilabel` on the records"
            )
