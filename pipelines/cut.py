"""Cuts a partition's rows into pieces of shards, at even steps of the split's bytes."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pipelines.job import Job
from pipelines.plan import Assignment, Plan
from pipelines.rows import GroupSplits, Row, unpack_rows
from pipelines.sizes import is_copying, known_bytes_and_bin
from tfrecord_kit.format import naming


class ShardSpec(NamedTuple):
    name: str
    split: str
    build: str
    block_bytes: int
    shards_in_job: int


class Placed(NamedTuple):
    row: Row
    label: int
    predicted_bytes: int


class Piece(NamedTuple):
    """The rows that one partition gives to one shard."""

    shard: ShardSpec
    partition: int
    num_rows: int
    first_order: int
    pack: bytes


class ShardTask(NamedTuple):
    shard: ShardSpec
    pieces: list[Piece]

    @property
    def num_rows(self) -> int:
        return sum(piece.num_rows for piece in self.pieces)

    @property
    def cut(self) -> str:
        """Tells apart two cuts of one build, as other versions of the codecs could make."""
        first_order = self.pieces[0].first_order if self.pieces else 0
        return f"{first_order:x}+{self.num_rows}"

    def first_path(self) -> str:
        """Tells what kind of storage the images are in."""
        return next((row.path for row, _, _ in self.rows() if not row.rejected), "")

    def rows(self) -> Iterator[Placed]:
        for piece in self.pieces:
            for row, label, predicted_bytes in pickle.loads(piece.pack):
                yield Placed(Row._make(row), label, predicted_bytes)


def send_assignments(plan: Plan) -> Iterator[tuple[int, Assignment]]:
    return ((assignment.partition, assignment) for assignment in plan.assignments)


def cut_partition(
    group: tuple[int, Iterable[bytes | GroupSplits | Assignment]], *, job: Job
) -> Iterator[tuple[str, Piece]]:
    """Yields (shard name, piece)."""
    values = list(group[1])
    assignment = next((value for value in values if isinstance(value, Assignment)), None)
    if assignment is None:
        return
    splits = defaultdict(list)
    for row in unpack_rows(value for value in values if isinstance(value, bytes)):
        if not row.ignored:
            splits[row.split].append(row)
    layout = assignment.layout
    for split, rows in splits.items():
        count = layout.splits[split].num_shards
        for number, placed in _cut_split(rows, assignment, job).items():
            name = naming.shard_name(job.name, split, number, count, layout.build)
            shard = ShardSpec(name, split, layout.build, layout.block_bytes, layout.num_shards)
            first_order = placed[0][0][0] if placed else 0
            yield name, Piece(shard, group[0], len(placed), first_order, pickle.dumps(placed))


def _cut_split(rows: list[Row], assignment: Assignment, job: Job) -> dict[int, list[Any]]:
    _, total, count = assignment.layout.splits[rows[0].split]
    start = position = assignment.bytes_before[rows[0].split]
    copying = is_copying(job.encoder.options)
    shards = defaultdict(list)
    for row in rows:
        size, size_bin = known_bytes_and_bin(row, copying=copying)
        if size_bin is not None:
            size += assignment.layout.sizes.predict(size_bin)
        number = (position + size // 2) * count // total
        shards[number].append((tuple(row), assignment.labels[row.label], size))
        position += size
    # An image may be larger than a shard. The shards that it spans must exist, though empty.
    spanned = range(start * count // total, (position - 1) * count // total + 1)
    return {number: shards[number] for number in spanned}


def gather_pieces(group: tuple[str, Iterable[Piece]]) -> ShardTask:
    pieces = sorted(group[1], key=lambda piece: piece.partition)
    return ShardTask(pieces[0].shard, [piece for piece in pieces if piece.num_rows])
