"""`format/labels.py`, in TensorFlow's ops."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.labels import LABEL_KINDS, MAX_CLASSES, NO_LABEL
from tfrecord_kit.reading.faults import UNUSABLE_LABEL, are_usable
from tfrecord_kit.reading.graph.unpacking import checked

FEATURE_TYPES = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}
_HASHES = 2**63 - 1


def usable(labels: tf.Tensor, schema: RecordSchema) -> tf.Tensor:
    fault = f"A record {UNUSABLE_LABEL}. data.explain(error) names it."
    return checked(labels, are_usable(labels, schema), fault)


class LabelParser:
    """`spec` parses the label's feature, and a call makes labels of the result."""

    def __init__(self, schema: RecordSchema, *, optional: bool) -> None:
        self._task, self._width = schema.task, schema.width
        self._storage, self._optional = schema.label_storage, optional
        self.spec: Any = tf.io.RaggedFeature(FEATURE_TYPES[LABEL_KINDS[self._storage]])
        if self._task == "regression":
            absent = [math.nan] * self._width if optional else None
            self.spec = tf.io.FixedLenFeature([self._width], tf.float32, absent)
        elif (self._task, self._storage) == ("classification", "int64"):
            self.spec = tf.io.FixedLenFeature([], tf.int64, NO_LABEL if optional else None)
        elif self._storage == "text":
            # Sorted hashes, since a lookup table is a resource that other hosts would need too.
            numbers = {**schema.class_numbers, b"": NO_LABEL}
            self._names = tf.constant(list(numbers))
            self._numbers = tf.constant(list(numbers.values()), tf.int64)
            hashes = tf.strings.to_hash_bucket_fast(self._names, _HASHES)
            self._order, self._hashes = tf.argsort(hashes), tf.sort(hashes)

    def __call__(self, parsed: Any, renumber: Callable[..., tf.Tensor]) -> tf.Tensor:
        """`renumber` takes classes' numbers and, if a record may have several, their `owners`."""
        if self._task == "regression":
            return parsed
        if self._task == "classification":
            return renumber(parsed if self._storage == "int64" else self._class(parsed))
        owners, tags = self._tags(parsed)
        places = tf.stack([owners, renumber(tags, owners=owners) + 1], axis=1)
        shape = [tf.cast(parsed.nrows(), tf.int64), self._width + 1]
        counts = tf.scatter_nd(places, tf.ones_like(tags), shape)
        present = tf.cast(counts > 0, tf.float32)
        return present[:, 1:] - present[:, :1]  # The first column is that of NO_LABEL.

    def _class(self, rows: tf.RaggedTensor) -> tf.Tensor:
        lengths = rows.row_lengths()
        if self._storage.startswith("one_hot"):
            values = tf.cast(rows.to_tensor(), tf.float32)
            labels = tf.argmax(tf.pad(values, [[0, 0], [0, 1]]), axis=1)
            fits = (tf.math.count_nonzero(values, 1) == 1) & (tf.reduce_sum(values, 1) == 1)
        else:
            labels, fits = self._as_numbers(rows.to_tensor(shape=(None, 1))[:, 0])
            fits &= lengths == 1
        labels = tf.where(lengths == 0, tf.constant(NO_LABEL, tf.int64), labels)
        return checked(labels, fits | (lengths == 0) if self._optional else fits)

    def _tags(self, rows: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each tag that occurs: its row, and its number."""
        lengths, tags = rows.row_lengths(), rows.values
        owners = tf.cast(rows.value_rowids(), tf.int64)
        own_lengths = tf.gather(lengths, owners)
        if self._storage.startswith("one_hot"):
            fits = ((tags == 0) | (tags == 1)) & (own_lengths == self._width)
            values = checked(rows.to_tensor(shape=(None, self._width)), fits)
            places = tf.where(tf.concat([lengths[:, None] == 0, values == 1], axis=1))
            return places[:, 0], places[:, 1] - 1
        fits = (tags == NO_LABEL) & (own_lengths == 1) if self._storage == "int64" else False
        if self._storage == "text":
            tags, is_known = self._as_numbers(tags)
            tags = checked(tags, is_known)
        return owners, checked(tags, ((tags >= 0) & (tags < self._width)) | fits)

    def _as_numbers(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self._storage == "float":
            fits = (values == tf.round(values)) & (values >= NO_LABEL) & (values < MAX_CLASSES)
            return tf.cast(values, tf.int64), fits
        places = tf.searchsorted(self._hashes, tf.strings.to_hash_bucket_fast(values, _HASHES))
        rows = tf.gather(self._order, tf.minimum(places, tf.size(self._order) - 1))
        return tf.gather(self._numbers, rows), tf.gather(self._names, rows) == values
