"""Where each record of a split lies. Records are numbered from 0, through all its shards."""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.dataset.model import Splits, StoredDataset, StoredShard
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.index import OFFSET, RECORDS, SHARD, block_sizes
from tfrecord_kit.format.records import read_records
from tfrecord_kit.reading.options import Shuffle
from tfrecord_kit.storage import storage_for

# Just under the 64 MiB that TensorFlow fetches whenever it opens a file on GCS.
REMOTE_BLOCK_BYTES = 64_000_000
_BLOCKS_PER_WINDOW, _SORTED_BLOCKS_PER_WINDOW = 4, 256

_counted: WeakKeyDictionary[StoredDataset, dict[str, int]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Runs:
    """Runs of records that lie side by side in one shard. Together they cover the split."""

    shards: Integers
    counts: Integers
    sizes: NDArray[np.float64]  # In bytes.

    @cached_property
    def firsts(self) -> Integers:
        return np.cumsum(self.counts) - self.counts


@dataclass(frozen=True, kw_only=True)
class BlockMap:
    """The places in a split at which reading can start."""

    shards: tuple[StoredShard, ...]
    blocks: Runs  # The index's blocks, or else whole files.
    offsets: Integers
    indexed: bool
    is_remote: bool
    sorted_by_class: bool = False

    @cached_property
    def num_records(self) -> int:
        return int(self.blocks.counts.sum())

    @cached_property
    def record_bytes(self) -> float:
        return float(self.blocks.sizes.sum()) / max(self.num_records, 1)

    def resolve(self, shuffle: Shuffle, pipelines: int) -> Shuffle:
        """The settings with their defaults filled in, which give the same order anywhere."""
        default = REMOTE_BLOCK_BYTES if self.is_remote else int(self.blocks.sizes.max(initial=1))
        if self.sorted_by_class:  # Each block then has one class, so a window needs many.
            small = max(shuffle.window_bytes // _SORTED_BLOCKS_PER_WINDOW, 1)
            default = min(int(self.blocks.sizes.max(initial=1)), small)
        # Several blocks must fit in a window, or it would hardly mix them.
        most = max(shuffle.window_bytes // _BLOCKS_PER_WINDOW, 1)
        block_bytes = min(shuffle.block_bytes or default, most)
        return replace(shuffle, block_bytes=block_bytes, streams=shuffle.streams or pipelines)

    def pieces(self, begin: int, end: int) -> tuple[Integers, Integers]:
        """The first record and the length of each piece of a range, to be read in stored order."""
        long_runs = self.is_remote and self.indexed and begin < end
        runs = self.runs(REMOTE_BLOCK_BYTES) if long_runs else self.blocks
        firsts = np.clip(runs.firsts, begin, end)
        counts = np.clip(runs.firsts + runs.counts, begin, end) - firsts
        return firsts[counts > 0], counts[counts > 0]

    def runs(self, target_bytes: int) -> Runs:
        """The blocks, joined or cut to about `target_bytes`."""
        joinable = target_bytes >= 2 * self.blocks.sizes.max()
        return self._joined(target_bytes) if joinable else _cut(self.blocks, target_bytes)

    def _joined(self, target_bytes: int) -> Runs:
        blocks = self.blocks
        shard_bytes = np.bincount(blocks.shards, weights=blocks.sizes)[blocks.shards]
        part = self.offsets * np.ceil(shard_bytes / target_bytes) // shard_bytes
        starts = np.flatnonzero((np.diff(part, prepend=-1) != 0) | (self.offsets == 0))
        return Runs(
            shards=blocks.shards[starts],
            counts=np.add.reduceat(blocks.counts, starts),
            sizes=np.add.reduceat(blocks.sizes, starts),
        )


def map_blocks(stored: StoredDataset, split: Splits) -> BlockMap:
    """A split's blocks. With no index it may have to count the records, which reads them once."""
    numbers, index = stored.shard_numbers(split), stored.index
    if index is not None:
        chosen = np.isin(index[:, SHARD], numbers)
        rows = index[chosen]
        sizes = block_sizes(index, [shard.num_bytes for shard in stored.shards])[chosen]
    else:
        counts = zip(numbers, record_counts(stored, split), strict=True)
        rows = np.array([(n, 0, count) for n, count in counts if count], np.int64).reshape(-1, 3)
        sizes = rows[:, RECORDS] * int(stored.sampled_record_bytes)
    return BlockMap(
        shards=stored.shards,
        blocks=Runs(shards=rows[:, SHARD], counts=rows[:, RECORDS], sizes=sizes.astype(np.float64)),
        offsets=rows[:, OFFSET],
        indexed=index is not None,
        is_remote=stored.is_remote,
        sorted_by_class=stored.sorted_by_class,
    )


def record_counts(stored: StoredDataset, split: Splits) -> list[int]:
    counted = _counted.setdefault(stored, {})
    shards = stored.shards_of(split)
    unknown = [s for s in shards if s.num_records is None and s.path not in counted]
    if unknown:
        threads = min(storage_for(unknown[0].path).parallel_requests, 8)
        counts = ordered_map(_count, unknown, threads=threads, may_stall=True)
        counted.update(zip([shard.path for shard in unknown], counts, strict=True))
    return [counted[s.path] if s.num_records is None else s.num_records for s in shards]


def concatenated_ranges(firsts: Integers, counts: Integers) -> Integers:
    """The `count` numbers from each `first` on, end to end."""
    shifts: Integers = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    return shifts + np.arange(len(shifts))


def _count(shard: StoredShard) -> int:
    with open_records(shard.path, shard.compression) as stream:
        return sum(1 for _ in read_records(stream, shard.path))


def _cut(blocks: Runs, target_bytes: int) -> Runs:
    parts = np.minimum(np.ceil(blocks.sizes / target_bytes).astype(np.int64), blocks.counts)
    block = np.repeat(np.arange(len(parts)), parts)
    part = concatenated_ranges(np.zeros_like(parts), parts)
    counts = (blocks.counts[block] + part) // parts[block]
    sizes = counts * blocks.sizes[block] / blocks.counts[block]
    return Runs(shards=blocks.shards[block], counts=counts, sizes=sizes)
