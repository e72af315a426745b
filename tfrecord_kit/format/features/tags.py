"""The feature of kind `tags`."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.format.example import BadRecordError, StoredFeatures, feature_entry, values_under
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import Checked, GraphParser, RecordBatch, tensor_type
from tfrecord_kit.format.features.label import Classes
from tfrecord_kit.format.labels import NO_LABEL, label_text


@dataclass(frozen=True, kw_only=True)
class Tags(Classes):
    """Any number of classes for each example: their positions in rising order, or just NO_LABEL.

    A batch has a row of ones and zeros for each example, which is all -1 with no label.
    """

    kind = "tags"
    task = "multilabel"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def batch_dtype(self) -> DTypeLike:
        return np.float32

    @property
    def description(self) -> str:
        return f"flags for the tags {list(self.classes or ())}" if self.is_one_hot else "tags"

    def encode(self, value: tuple[int, ...] | None) -> bytes:
        return feature_entry(self.key, "int64_list", (NO_LABEL,) if value is None else value)

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> tuple[int, ...]:
        key, count = self.key, self.width
        values = values_under(stored, key, self.list_kind)
        if self.is_one_hot:
            if values and (len(values) != count or not {*values} <= {0, 1}):
                raise BadRecordError(f"doesn't have a list of {count} zeros and ones in {key!r}")
            return tuple(n for n, value in enumerate(values) if value) if values else (NO_LABEL,)
        if values == [NO_LABEL]:
            return (NO_LABEL,)
        is_text = self.storage == "text"
        tags = [self.class_numbers.get(value, NO_LABEL) for value in values] if is_text else values
        for tag, value in zip(tags, values, strict=True):
            if not 0 <= tag < count:
                shown = label_text(value) if is_text else value
                raise BadRecordError(f"has the tag {shown!r:.80}, which is no known class")
        return tuple(sorted(set(tags)))

    def counted(self, value: tuple[int, ...]) -> tuple[int, ...]:
        return value

    def are_given(self, labels: Any) -> Any:
        return labels[:, 0] >= 0

    def are_usable(self, labels: Any) -> Any:
        return labels >= 0

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        owners, tags = self.memberships(records)
        labels = np.zeros((len(records), self.width), np.float32)
        labels[owners, tags] = 1
        labels[owners[tags == NO_LABEL]] = NO_LABEL
        return labels

    def memberships(
        self, records: RecordBatch, *, optional: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        is_usual = False
        if self.storage == "int64":
            tags, counts = records.lists(self.key, "int64_list")
            is_usual = bool(counts.min() >= 0 and ((tags >= 0) & (tags < self.width)).all())
        if not is_usual:
            lists = records.each(self.read)
            tags, counts = np.fromiter(chain(*lists), np.int64), np.array([*map(len, lists)])
        owners = np.repeat(np.arange(len(counts)), counts)
        return owners, records.renumbered(tags, owners)

    def graph_parser(self, tf: Any, checked: Checked, *, optional: bool = False) -> GraphParser:
        key, width = self.key, self.width
        lookup = self.graph_lookup(tf) if self.storage == "text" else None

        def memberships(rows: Any) -> tuple[Any, Any]:
            lengths, tags = rows.row_lengths(), rows.values
            owners = tf.cast(rows.value_rowids(), tf.int64)
            own_lengths = tf.gather(lengths, owners)
            if self.is_one_hot:
                fits = ((tags == 0) | (tags == 1)) & (own_lengths == width)
                values = checked(rows.to_tensor(shape=(None, width)), fits)
                places = tf.where(tf.concat([lengths[:, None] == 0, values == 1], axis=1))
                return places[:, 0], places[:, 1] - 1
            is_unlabelled = False if lookup else (tags == NO_LABEL) & (own_lengths == 1)
            tags = checked(*lookup(tags)) if lookup else tags
            return owners, checked(tags, ((tags >= 0) & (tags < width)) | is_unlabelled)

        def convert(parsed: dict[str, Any], renumbered: Any) -> Any:
            owners, tags = memberships(parsed[key])
            places = tf.stack([owners, renumbered(tags, owners=owners) + 1], axis=1)
            shape = [tf.cast(parsed[key].nrows(), tf.int64), width + 1]
            present = tf.cast(tf.scatter_nd(places, tf.ones_like(tags), shape) > 0, tf.float32)
            return present[:, 1:] - present[:, :1]  # The first column is that of NO_LABEL.

        return GraphParser({key: tf.io.RaggedFeature(tensor_type(tf, self.list_kind))}, convert)

    def to_tfds(self) -> dict[str, Any]:
        return {self.key: tfds_json.sequence(tfds_json.class_label(self.width))}
