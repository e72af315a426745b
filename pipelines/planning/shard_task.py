"""What a worker gets in order to write one shard."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import structs

from pipelines.job.packs import for_another_process
from pipelines.planning.records import RecordEncoder
from pipelines.planning.rows import Match, Row
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import KnownReject, Origin


class ShardSpec(NamedTuple):
    """A shard's name, and what it needs of the plan."""

    name: str
    split: str
    build: str
    block_bytes: int
    shards_in_job: int
    has_base: bool  # Its images may come from the dataset in DEST.
    records: RecordEncoder
    value_range: tuple[float, ...] | None


class ShardSlice(NamedTuple):
    """The rows that one partition gives to one shard."""

    shard_pack: bytes  # Of its `ShardSpec`, which only one slice of many needs to unpack.
    partition: int
    num_rows: int
    source_bytes: int
    first_order: int
    pack: bytes
    kept: Shard | None
    former: list[Origin]


class Revision(NamedTuple):
    """What a written shard holds, by id, less the duplicates that it must give up."""

    origins: dict[str, Origin]
    rejects: dict[str, KnownReject]
    conversions: dict[str, int]

    def applied_to(self, row: Row) -> Row:
        match = row.match or Match()
        if reject := self.rejects.get(row.id):
            match = structs.replace(match, origin=None, copy_of=reject.copy_of)
            return structs.replace(row, match=match, rejected=(reject.reason, reject.detail))
        return structs.replace(row, match=structs.replace(match, origin=self.origins[row.id]))


class ShardTask(NamedTuple):
    """All the slices of a shard. Its rows stay packed until they are written."""

    shard: ShardSpec
    slices: list[ShardSlice]
    kept: Shard | None  # In an update, the shard that holds these very records.
    former: list[Origin]
    revision: Revision | None = None

    @classmethod
    def of(cls, parts: Iterable[ShardSlice]) -> "ShardTask":
        slices = sorted(parts, key=lambda part: part.partition)
        return cls(
            shard=pickle.loads(slices[0].shard_pack)[0],
            slices=[part for part in slices if part.num_rows],
            kept=next((part.kept for part in slices if part.kept), None),
            former=[origin for part in slices for origin in part.former],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        slices = [part._replace(pack=for_another_process(part.pack)) for part in self.slices]
        return ShardTask, tuple(self._replace(slices=slices))

    @property
    def num_rows(self) -> int:
        return sum(part.num_rows for part in self.slices)

    @property
    def source_bytes(self) -> int:
        return sum(part.source_bytes for part in self.slices)

    @property
    def cut(self) -> str:
        """Tells apart two cuts of one build, as other versions of the codecs could make."""
        first_order = self.slices[0].first_order if self.slices else 0
        return f"{first_order:x}+{self.num_rows}"

    def first_path(self) -> str:
        """A path that tells what kind of storage the images are in."""
        return next((row.path for row in self._listed() if not row.rejected), "")

    def rows(self) -> Iterator[Row]:
        """The rows in the order of their records."""
        rows = _interleaved(self._listed()) if self.shard.has_base else self._listed()
        return map(self.revision.applied_to, rows) if self.revision else rows

    def _listed(self) -> Iterator[Row]:
        return (row for part in self.slices for row in pickle.loads(part.pack))


def _interleaved(rows: Iterable[Row]) -> Iterator[Row]:
    """Spreads the new rows, and those of each old shard in their stored order, over a shard."""
    streams: dict[str, list[tuple[int, Row]]] = defaultdict(list)
    for row in rows:
        origin = row.origin
        if origin and row.match and row.match.shard:
            streams[origin.shard].append((origin.offset, row))
        else:
            streams[""].append((row.order, row))
    if len(streams) == 1:  # As in every shard that is kept.
        return map(itemgetter(1), sorted(streams.popitem()[1], key=itemgetter(0)))
    spread = [
        ((position + 0.5) / len(stream), row)
        for stream in streams.values()
        for position, (_, row) in enumerate(sorted(stream, key=itemgetter(0)))
    ]
    return map(itemgetter(1), sorted(spread, key=itemgetter(0)))
