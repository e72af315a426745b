"""Takes features out of records in memory, many records at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.augment.draws import draws_at, key_for
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.format.example import TRANSFORM_KEY, BadRecordError, StoredFeatures
from tfrecord_kit.reading.faults import NO_EXAMPLE, UNUSABLE_LABEL, features_in, lacks_value
from tfrecord_kit.reading.fields import Batch
from tfrecord_kit.reading.native.kernels import parsing
from tfrecord_kit.reading.native.records import Records
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan


class RowParser:
    """Some rows of `Records`, as the `RecordBatch` from which each feature parses itself."""

    def __init__(self, plan: ReadPlan, records: Records, rows: Integers) -> None:
        self._plan, self._records, self._rows, self._spans = (
            plan,
            records,
            rows,
            records.spans(rows),
        )

    def __len__(self) -> int:
        return len(self._rows)

    def images(self) -> Integers:
        """Where each image begins and ends in the records' bytes. If packed, its record."""
        image = self._plan.stored.schema.image
        return self._spans if image.packing else self._find(image.key, bytes)

    @property
    def data(self) -> Bytes:
        return self._records.data

    def spans(self, key: str, *, optional: bool = False) -> Integers:
        """Where each record's one value begins and ends in `data`. If absent, it ends at 0."""
        return self._find(key, bytes, optional=optional)

    def label_map(self, n: int) -> tuple[int, ...] | None:
        """What joined datasets call the classes of the nth record."""
        (shard,) = self._records.shards(self._rows[n : n + 1])
        return self._plan.stored.shards[int(shard)].label_map

    def fields(self, indices: Integers | None = None) -> Batch:
        """The plan's features and constants. Training draws by the examples' global indices."""
        plan = self._plan
        fields = {name: np.full((len(self), *c.shape), c) for name, c in plan.constants.items()}
        if "transform" in fields:
            values, counts = self.lists(TRANSFORM_KEY, "float_list")
            is_matrix = counts == 9
            fields["transform"][is_matrix] = values[is_matrix.repeat(counts.clip(0))].reshape(
                -1, 3, 3
            )
        for name, feature in plan.features.items():
            if feature.is_drawn and isinstance(plan, TrainPlan):
                draws = draws_at(np, key_for(plan.options.seed, f"draw {name}"), indices, 1)
                fields[name] = feature.draw(self, draws[:, 0])
            else:
                fields[name] = feature.parse(self, optional=plan.is_optional(name))
        if plan.checks_labels and (label := plan.stored.schema.label):
            is_usable = label.are_usable(fields["label"]).reshape(len(self), -1).all(axis=1)
            if not is_usable.all():
                raise self._records.fault(self._rows[is_usable.argmin()], UNUSABLE_LABEL)
        return fields

    def integers(self, key: str, *, optional: bool = False) -> NDArray[np.int32]:
        return parsing.integers_at(self._records.data, self._find(key, int, optional=optional))

    def strings(self, key: str) -> NDArray[np.object_]:
        view = self._records.data.data
        return np.array([bytes(view[a:b]) for a, b in self._find(key, bytes).tolist()], object)

    def lists(self, key: str, kind: str) -> tuple[NDArray[Any], Integers]:
        is_float = kind == "float_list"
        field = parsing.FLOAT_LIST if is_float else parsing.INT64_LIST
        values, counts = parsing.find_numbers(self._records.data, self._spans, _bytes(key), field)
        return values.astype(np.uint32).view(np.float32) if is_float else values, counts

    def each(self, read: Callable[[StoredFeatures], Any]) -> list[Any]:
        values = []
        for row in self._rows.tolist():
            try:
                values.append(read(features_in(self._records.payload(row))))
            except BadRecordError as error:
                raise self._records.fault(row, str(error)) from None
        return values

    def renumbered(self, labels: NDArray[Any], owners: Integers | None = None) -> NDArray[Any]:
        if (maps := self._plan.label_maps) is None:
            return labels
        rows = self._rows if owners is None else self._rows[owners]
        numbers = maps.of_shard[self._records.shards(rows)]
        mapped = np.flatnonzero((numbers >= 0) & (labels >= 0))
        classes = maps.table[numbers[mapped], np.minimum(labels[mapped], maps.table.shape[1] - 1)]
        for n in mapped[classes < 0]:
            raise self._records.fault(rows[n], f"has the label {labels[n]}, which is no class")
        labels[mapped] = classes
        return labels

    def _find(self, key: str, kind: type, *, optional: bool = False) -> Integers:
        field = parsing.BYTES_LIST if kind is bytes else parsing.INT64_LIST
        spans, lowest = parsing.find_values(self._records.data, self._spans, _bytes(key), field)
        if lowest < (parsing.ABSENT if optional else 0):
            reason = NO_EXAMPLE if lowest == parsing.MALFORMED else lacks_value(key, kind)
            raise self._records.fault(self._rows[spans[:, 0].argmin()], reason)
        return spans


def _bytes(key: str) -> Bytes:
    return np.frombuffer(key.encode(), np.uint8)
