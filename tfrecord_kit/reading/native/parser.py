"""Takes images, labels, columns and ids out of records in memory, many records at a time."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tfrecord_kit.augment.draws import Array
from tfrecord_kit.format.columns import stored_values
from tfrecord_kit.format.example import BadRecordError, StoredFeatures
from tfrecord_kit.format.features import Column
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.records import DamagedRecordError
from tfrecord_kit.reading.faults import (
    NO_EXAMPLE,
    UNUSABLE_LABEL,
    are_usable,
    features_in,
    lacks_value,
)
from tfrecord_kit.reading.native.kernels import parsing
from tfrecord_kit.reading.native.records import Records
from tfrecord_kit.reading.plans import ReadPlan


class RowParser:
    """Compiled loops read the usual records. The schema reads the others, or says what is wrong."""

    def __init__(self, plan: ReadPlan, records: Records, rows: Array) -> None:
        self._plan, self._schema = plan, plan.stored.schema
        self._records, self._rows, self._spans = records, rows, records.spans(rows)

    def images(self) -> Array:
        """Where each begins and ends in the records' bytes. If packed, its record."""
        return self._spans if self._schema.packing else self._find(self._schema.keys.image, bytes)

    def fields(self) -> dict[str, Array]:
        """The plan's `stored_fields`."""
        fields = {"label": self.labels()}
        for name, column in self._plan.columns.items():
            fields[name] = self._column(column).reshape(-1, *column.shape)
        if self._plan.options.with_ids:
            fields["id"] = self.ids()
        return fields

    def ids(self) -> Array:
        return self._texts(self._schema.keys.id or "")

    def labels(self) -> Array:
        labels, schema = self._stored_labels(), self._schema
        if schema.keys.label and schema.label_is_class and not self._plan.labels_optional:
            is_usable = are_usable(labels, schema).reshape(len(labels), -1).all(axis=1)
            if not is_usable.all():
                raise self._records.fault(self._rows[is_usable.argmin()], UNUSABLE_LABEL)
        return labels

    def _stored_labels(self) -> Array:
        schema, key = self._schema, self._schema.keys.label
        if not key:
            return np.full(len(self._rows), NO_LABEL, np.int32)
        if schema.task == "regression":
            targets = self._numbers(key, parsing.FLOAT_LIST, schema.width)
            targets = np.array(self._each_label(), np.float32) if targets is None else targets
            return targets.reshape(-1, schema.width)
        if schema.task == "multilabel":
            owners, tags = self.tags()
            labels = np.zeros((len(self._rows), schema.width), np.float32)
            labels[owners, tags] = 1
            labels[owners[tags == NO_LABEL]] = NO_LABEL
            return labels
        if schema.label_storage != "int64":
            return self._renumbered(np.array(self._each_label(), np.int32), self._rows)
        try:
            spans = self._find(key, int, optional=self._plan.labels_optional)
        except DamagedRecordError:
            self._each(schema.check_for_tags)
            raise
        return self._renumbered(parsing.integers_at(self._records.data, spans), self._rows)

    def tags(self) -> tuple[Array, Array]:
        """For each tag that occurs: the position of its row among these, and its number."""
        schema, is_usual = self._schema, False
        if schema.label_storage == "int64":
            tags, counts = self._lists(schema.keys.label or "", parsing.INT64_LIST)
            is_usual = counts.min() >= 0 and ((tags >= 0) & (tags < schema.width)).all()
        if not is_usual:
            lists = self._each_label()
            tags, counts = np.fromiter(chain(*lists), np.int64), np.array([*map(len, lists)])
        owners = np.repeat(np.arange(len(counts)), counts)
        return owners, self._renumbered(tags, self._rows[owners])

    def _column(self, column: Column) -> Array:
        if column.dtype == "text" and not column.shape:
            return self._texts(column.key)
        read = partial(stored_values, column=column)
        if column.dtype == "text":
            return np.array(self._each(read), object)
        kind = parsing.FLOAT_LIST if column.dtype == "float32" else parsing.INT64_LIST
        numbers = self._numbers(column.key, kind, math.prod(column.shape))
        return np.array(self._each(read)) if numbers is None else numbers

    def _find(self, key: str, kind: type, *, optional: bool = False) -> Array:
        field = parsing.BYTES_LIST if kind is bytes else parsing.INT64_LIST
        spans, lowest = parsing.find_values(self._records.data, self._spans, _as_array(key), field)
        if lowest < (parsing.ABSENT if optional else 0):
            reason = NO_EXAMPLE if lowest == parsing.MALFORMED else lacks_value(key, kind)
            raise self._records.fault(self._rows[spans[:, 0].argmin()], reason)
        return spans

    def _texts(self, key: str) -> Array:
        view = self._records.data.data
        return np.array([bytes(view[a:b]) for a, b in self._find(key, bytes).tolist()], object)

    def _lists(self, key: str, kind: int) -> tuple[Array, Array]:
        return parsing.find_numbers(self._records.data, self._spans, _as_array(key), kind)

    def _numbers(self, key: str, kind: int, count: int) -> Array | None:
        """None unless each record has just `count` of them."""
        numbers, counts = self._lists(key, kind)
        if (counts != count).any():
            return None
        return numbers.astype(np.uint32).view(np.float32) if kind == parsing.FLOAT_LIST else numbers

    def _each_label(self) -> list[Any]:
        return self._each(partial(self._schema.label_in, optional=self._plan.labels_optional))

    def _each(self, read: Callable[[StoredFeatures], Any]) -> list[Any]:
        values = []
        for row in self._rows:
            try:
                values.append(read(features_in(self._records.payload(row))))
            except BadRecordError as error:
                raise self._records.fault(row, str(error)) from None
        return values

    def _renumbered(self, labels: Array, rows: Array) -> Array:
        if not self._plan.stored.joined:
            return labels
        shards = self._records.shards(rows).tolist()
        for n, (shard, label) in enumerate(zip(shards, labels.tolist(), strict=True)):
            if (label_map := self._plan.stored.shards[shard].label_map) and label >= 0:
                if label >= len(label_map):
                    raise self._records.fault(rows[n], f"has the label {label}, which is no class")
                labels[n] = label_map[label]
        return labels


def _as_array(key: str) -> Array:
    return np.frombuffer(key.encode(), np.uint8)
