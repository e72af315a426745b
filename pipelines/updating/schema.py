"""The labels and columns of the updated dataset, which extend those of its base."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from msgspec import structs

from pipelines.job.context import Job
from pipelines.planning.column_types import ColumnStats, add_values, find_column_types
from pipelines.planning.labelling import LabelKey, find_labelling
from pipelines.planning.records import RecordEncoder
from pipelines.planning.rows import Row, rows_in
from pipelines.updating.base import look_at_base
from pipelines.updating.mixing import stratum_of
from tfrecord_kit.format.example import StoredLabel
from tfrecord_kit.format.features import Column


class LabelsFound(NamedTuple):
    """The labels and columns that one partition has."""

    partition: int
    num_rows: int
    labels: set[LabelKey]
    columns: dict[str, ColumnStats]


@dataclass
class PartitionSchema:
    """What it takes to tell whether a row's record would still hold what it does."""

    labels: dict[LabelKey, StoredLabel]
    num_classes: int
    records: RecordEncoder
    _by_label: dict[LabelKey, tuple[int, int]] = field(default_factory=dict)

    def hash_and_stratum(self, row: Row) -> tuple[int, int]:
        """The `labels_hash` that the row's record would have, and its label's stratum."""
        if row.targets or row.columns or row.annotation or row.label not in self._by_label:
            label = row.targets or self.labels[row.label]
            digest = self.records.labels_hash(structs.replace(row, stored_label=label))
            found = digest, stratum_of(label, self.num_classes)
            if row.targets or row.columns or row.annotation:
                return found
            self._by_label[row.label] = found
        return self._by_label[row.label]


def list_labels(group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, LabelsFound]]:
    """A partition's labels and columns, under the key 0, which gathers them."""
    listed = rows_in(group[1])
    rows = [row for row in listed if not row.ignored]
    columns: dict[str, ColumnStats] = {}
    for row in rows:
        add_values(columns, row.columns, row.id)
    if rows:
        yield 0, LabelsFound(group[0], len(rows), {row.label for row in rows}, columns)


def send_schemas(
    group: tuple[int, Iterable[LabelsFound]], *, job: Job
) -> Iterator[tuple[int, PartitionSchema]]:
    parts, base = sorted(group[1], key=lambda part: part.partition), look_at_base(job)[0]
    keys = {key for part in parts for key in part.labels}
    labelling = find_labelling(keys, job.options, earlier=base.classes)
    found, _ = find_column_types((p.columns for p in parts), sum(p.num_rows for p in parts))
    records = RecordEncoder(labelling.feature, grown_columns(found, base.columns))
    for part in parts:
        labels = {key: labelling.stored[key] for key in part.labels}
        yield part.partition, PartitionSchema(labels, len(labelling.classes), records)


def grown_columns(found: Mapping[str, Column], earlier: Mapping[str, Column]) -> dict[str, Column]:
    """Columns keep their order, and their types where the values still fit."""
    kept = {name: _grown(found[name], column) for name, column in earlier.items() if name in found}
    return kept | {name: column for name, column in found.items() if name not in kept}


def _grown(found: Column, earlier: Column) -> Column:
    if found.dtype == earlier.dtype == "category":
        return replace(found, categories=(*dict.fromkeys(earlier.categories + found.categories),))
    if (found.dtype, earlier.dtype) in (("int64", "float32"), ("category", "text")):
        return replace(found, dtype=earlier.dtype, categories=())
    return found
