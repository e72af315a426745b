"""Cuts a partition's rows into slices of shards, at even steps of the split's bytes."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import structs

from pipelines.job.context import Job
from pipelines.planning.plan import PartitionPlan, ShardingPlan
from pipelines.planning.rows import Row, of_type, rows_in
from pipelines.planning.shard_task import ShardSlice, ShardSpec
from pipelines.planning.sizes import is_copying, known_bytes_and_bin
from tfrecord_kit.format import naming
from tfrecord_kit.format.origins import Origin


class FormerExamples(NamedTuple):
    """The examples that updates have removed. Should one come back, it gets its split again."""

    origins: list[Origin]


class _PlanPack(NamedTuple):
    pack: bytes


def send_partition_plans(plan: ShardingPlan, *, job: Job) -> Iterator[tuple[int, _PlanPack]]:
    return ((part.partition, _PlanPack(job.packs.pack([part]))) for part in plan.partition_plans)


def cut_partition(
    group: tuple[int, Iterable[Any]], *, job: Job
) -> Iterator[tuple[str, ShardSlice]]:
    """Yields (shard name, slice)."""
    partition, values = group[0], list(group[1])
    if not (plans := of_type(_PlanPack, values)):
        return
    plan: PartitionPlan = pickle.loads(plans[0].pack)[0]
    layout, splits = plan.layout, defaultdict(list)
    for row in rows_in(values):
        if not row.ignored:
            splits[row.split].append(row)
    shards = {
        (split, number): rows
        for split in splits
        for number, rows in _cut_split(splits[split], plan, job).items()
    }
    # Former examples take no room, so any shard's line in the side file can hold them.
    former = [origin for part in of_type(FormerExamples, values) for origin in part.origins]
    first_split = next(iter(layout.splits))
    host = first_split, partition % layout.splits[first_split].num_shards
    if former:
        shards.setdefault(host, [])
    kept = {(shard.split, number): shard for number, shard in plan.kept}
    for (split, number), rows in shards.items():
        count = layout.splits[split].num_shards
        spec = ShardSpec(
            name=naming.shard_name(job.name, split, number, count, layout.build),
            split=split,
            build=layout.build,
            block_bytes=layout.block_bytes,
            shards_in_job=layout.num_shards,
            has_base=bool(job.base),
            records=layout.records,
            value_range=layout.value_range,
        )
        part = ShardSlice(
            shard_pack=job.packs.pack([spec]),
            partition=partition,
            num_rows=len(rows),
            source_bytes=sum(row.size for row in rows),
            first_order=rows[0].order if rows else 0,
            pack=job.packs.pack(rows),
            kept=kept.get((split, number)),
            former=former if (split, number) == host else [],
        )
        yield spec.name, part


class _Ruler:
    """Lays records end to end, and divides that length evenly among some shards."""

    def __init__(self, position: int, total: int, numbers: range) -> None:
        self._start = self._position = position
        self._total, self._numbers = total, numbers

    def place(self, size: int) -> int:
        """Adds a record, and gives the shard in which its middle lies."""
        self._position += size
        return self._number_at(self._position - size + size // 2)

    def spanned(self) -> range:
        """The shards that the records so far touch."""
        if self._position == self._start:
            return range(0)
        return range(self._number_at(self._start), self._number_at(self._position - 1) + 1)

    def _number_at(self, position: int) -> int:
        return self._numbers[position * len(self._numbers) // self._total]


def _cut_split(rows: list[Row], plan: PartitionPlan, job: Job) -> dict[int, list[Row]]:
    """A partition's rows of one split, by the number of their shard."""
    layout, name = plan.layout, rows[0].split
    split = layout.splits[name]
    numbers = range(split.num_kept, split.num_shards)
    new_bytes = split.num_bytes - split.kept_bytes - split.copied_bytes
    new = _Ruler(plan.bytes_before[name], new_bytes, numbers)
    # An old shard holds a narrow range of the order. On one ruler, it wouldn't mix with the rest.
    copied = _Ruler(plan.copied_before[name], split.copied_bytes, numbers)
    kept = {shard.name: number for number, shard in plan.kept}
    copying = is_copying(job.encoder.options)
    shards = defaultdict(list)
    for row in rows:
        size, size_bin = known_bytes_and_bin(row, copying=copying)
        if size_bin is not None:
            size += layout.sizes.predict(size_bin)
        if row.match is None:
            number = new.place(size)
        elif row.rejected:  # An update writes no shard for a reject's sake.
            number = plan.partition % split.num_shards
        elif row.match.shard in kept:
            number = kept[row.match.shard]
        else:
            number = (copied if row.match.shard and split.copied_bytes else new).place(size)
        label = row.targets or plan.labels[row.label]
        shards[number].append(structs.replace(row, stored_label=label, predicted_bytes=size))
    # An image may be larger than a shard. The shards that it spans must exist, though empty.
    for number in (*new.spanned(), *copied.spanned()):
        shards.setdefault(number, [])
    return shards
