"""Cuts a partition's rows into slices of shards, at even steps of the split's bytes."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from pipelines.job.context import Job
from pipelines.planning.column_types import flat_values
from pipelines.planning.plan import PartitionPlan, ShardingPlan
from pipelines.planning.rows import FormerExamples, ImageRow, Match, unpack_rows
from pipelines.planning.sizes import is_copying, known_bytes_and_bin
from tfrecord_kit.format import naming
from tfrecord_kit.format.columns import ColumnEncoder
from tfrecord_kit.format.example import StoredLabel
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import KnownReject, Origin


class ShardSpec(NamedTuple):
    name: str
    split: str
    build: str
    block_bytes: int
    shards_in_job: int
    has_base: bool  # Its images may come from the dataset in DEST.
    value_range: tuple[float, ...] | None = ()


class AssignedRow(NamedTuple):
    row: ImageRow
    label: StoredLabel
    columns: bytes  # As the record holds them.
    predicted_bytes: int


class ShardSlice(NamedTuple):
    """The rows that one partition gives to one shard."""

    shard: ShardSpec
    partition: int
    num_rows: int
    first_order: int
    pack: bytes
    kept: Shard | None
    former: list[Origin]


class Revision(NamedTuple):
    """What a written shard holds, less the duplicates that it must give up. All are by id."""

    origins: dict[str, Origin]
    rejects: dict[str, KnownReject]
    conversions: dict[str, int]

    def applied_to(self, assigned: AssignedRow) -> AssignedRow:
        row, match = assigned.row, assigned.row.match or Match()
        if reject := self.rejects.get(row.id):
            match = match._replace(origin=None, copy_of=reject.copy_of)
            row = row._replace(rejected=(reject.reason, reject.detail))
        else:
            match = match._replace(origin=self.origins[row.id])
        return assigned._replace(row=row._replace(match=match))


class ShardTask(NamedTuple):
    shard: ShardSpec
    slices: list[ShardSlice]
    kept: Shard | None  # In an update, the shard that holds these very records.
    former: list[Origin]
    revision: Revision | None = None

    @property
    def num_rows(self) -> int:
        return sum(part.num_rows for part in self.slices)

    @property
    def cut(self) -> str:
        """Tells apart two cuts of one build, as other versions of the codecs could make."""
        first_order = self.slices[0].first_order if self.slices else 0
        return f"{first_order:x}+{self.num_rows}"

    def first_path(self) -> str:
        """Tells what kind of storage the images are in."""
        return next((row.path for row, *_ in self._listed() if not row.rejected), "")

    def rows(self) -> Iterator[AssignedRow]:
        rows = _interleaved(self._listed()) if self.shard.has_base else self._listed()
        return map(self.revision.applied_to, rows) if self.revision else rows

    def _listed(self) -> Iterator[AssignedRow]:
        for part in self.slices:
            for row, label, columns, size in pickle.loads(part.pack):
                yield AssignedRow(ImageRow.from_plain(row), label, columns, size)


def send_partition_plans(plan: ShardingPlan) -> Iterator[tuple[int, PartitionPlan]]:
    return ((partition_plan.partition, partition_plan) for partition_plan in plan.partition_plans)


def cut_partition(
    group: tuple[int, Iterable[Any]], *, job: Job
) -> Iterator[tuple[str, ShardSlice]]:
    """Yields (shard name, slice)."""
    partition, values = group[0], list(group[1])
    partition_plan = next((value for value in values if isinstance(value, PartitionPlan)), None)
    if partition_plan is None:
        return
    splits = defaultdict(list)
    for row in unpack_rows(value for value in values if isinstance(value, bytes)):
        if not row.ignored:
            splits[row.split].append(row)
    layout = partition_plan.layout
    shards = {
        (split, number): assigned
        for split, rows in splits.items()
        for number, assigned in _cut_split(rows, partition_plan, job).items()
    }
    # Former examples take no room, so any shard's line in the side file can hold them.
    former = [o for value in values if isinstance(value, FormerExamples) for o in value.origins]
    first_split = next(iter(layout.splits))
    host = first_split, partition % layout.splits[first_split].num_shards
    if former:
        shards.setdefault(host, [])
    kept = {(shard.split, number): shard for number, shard in partition_plan.kept}
    for (split, number), assigned in shards.items():
        count = layout.splits[split].num_shards
        name = naming.shard_name(job.name, split, number, count, layout.build)
        spec = name, split, layout.build, layout.block_bytes, layout.num_shards, bool(job.base)
        yield (
            name,
            ShardSlice(
                shard=ShardSpec(*spec, value_range=layout.value_range),
                partition=partition,
                num_rows=len(assigned),
                first_order=assigned[0][0][0] if assigned else 0,
                pack=pickle.dumps(assigned),
                kept=kept.get((split, number)),
                former=former if (split, number) == host else [],
            ),
        )


class _Ruler:
    """Lays records end to end, and divides that length evenly among some shards."""

    def __init__(self, position: int, total: int, numbers: range) -> None:
        self._start = self._position = position
        self._total, self._numbers = total, numbers

    def place(self, size: int) -> int:
        self._position += size
        return self._number_at(self._position - size + size // 2)

    def spanned(self) -> range:
        if self._position == self._start:
            return range(0)
        return range(self._number_at(self._start), self._number_at(self._position - 1) + 1)

    def _number_at(self, position: int) -> int:
        return self._numbers[position * len(self._numbers) // self._total]


def _cut_split(
    rows: list[ImageRow], partition_plan: PartitionPlan, job: Job
) -> dict[int, list[Any]]:
    layout, name = partition_plan.layout, rows[0].split
    split = layout.splits[name]
    numbers = range(split.num_kept, split.num_shards)
    new_bytes = split.num_bytes - split.kept_bytes - split.copied_bytes
    new = _Ruler(partition_plan.bytes_before[name], new_bytes, numbers)
    # An old shard holds a narrow range of the order. On one ruler, it wouldn't mix with the rest.
    copied = _Ruler(partition_plan.copied_before[name], split.copied_bytes, numbers)
    kept = {shard.name: number for number, shard in partition_plan.kept}
    copying, columns = is_copying(job.encoder.options), ColumnEncoder(layout.columns)
    shards = defaultdict(list)
    for row in rows:
        size, size_bin = known_bytes_and_bin(row, copying=copying)
        if size_bin is not None:
            size += layout.sizes.predict(size_bin)
        if row.match is None:
            number = new.place(size)
        elif row.rejected:  # An update writes no shard for a reject's sake.
            number = partition_plan.partition % split.num_shards
        elif row.match.shard in kept:
            number = kept[row.match.shard]
        else:
            number = (copied if row.match.shard and split.copied_bytes else new).place(size)
        label = row.targets or partition_plan.labels[row.label]
        features = columns.encode(flat_values(row.columns)) if layout.columns else b""
        shards[number].append((row.plain(), label, features, size))
    # An image may be larger than a shard. The shards that it spans must exist, though empty.
    for number in (*new.spanned(), *copied.spanned()):
        shards.setdefault(number, [])
    return shards


def _interleaved(rows: Iterable[AssignedRow]) -> Iterator[AssignedRow]:
    """Spreads the new rows, and those of each old shard in their stored order, over a shard."""
    streams: dict[str, list[tuple[int, AssignedRow]]] = defaultdict(list)
    for assigned in rows:
        row, match = assigned.row, assigned.row.match or Match()
        place = match.origin.offset if match.origin and match.shard else row.order
        streams[match.shard].append((place, assigned))
    spread = [
        ((position + 0.5) / len(stream), assigned)
        for stream in streams.values()
        for position, (_, assigned) in enumerate(sorted(stream, key=itemgetter(0)))
    ]
    return map(itemgetter(1), sorted(spread, key=itemgetter(0)))


def gather_slices(group: tuple[str, Iterable[ShardSlice]]) -> ShardTask:
    slices = sorted(group[1], key=lambda part: part.partition)
    return ShardTask(
        shard=slices[0].shard,
        slices=[part for part in slices if part.num_rows],
        kept=next((part.kept for part in slices if part.kept), None),
        former=[origin for part in slices for origin in part.former],
    )
