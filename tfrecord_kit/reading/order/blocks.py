"""Where each record of a split lies. Records are numbered from 0, through all its shards.

A slice, or one dataset of a mixture, keeps some ranges of them. A position counts only those kept.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.dataset.model import Splits, StoredDataset, StoredShard
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.index import OFFSET, RECORDS, SHARD, block_sizes, blocks_of
from tfrecord_kit.format.records import FRAMING_BYTES, read_records
from tfrecord_kit.reading.faults import record_is_missing
from tfrecord_kit.reading.options import Shuffle
from tfrecord_kit.reading.order.counts import record_counts
from tfrecord_kit.reading.order.spans import spans_of

# Just under the 64 MiB that TensorFlow fetches whenever it opens a file on GCS.
REMOTE_BLOCK_BYTES = 64_000_000
_BLOCKS_PER_WINDOW, _SORTED_BLOCKS_PER_WINDOW = 4, 256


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
    kept: Integers | None = None  # Each range's shard, first record and end. None keeps them all.

    @cached_property
    def num_records(self) -> int:
        return int(self._kept_blocks.counts.sum())

    @cached_property
    def record_bytes(self) -> float:
        return float(self._kept_blocks.sizes.sum()) / max(self.num_records, 1)

    def record_numbers(self, positions: Integers) -> Integers:
        if self.kept is None:
            return positions
        _, begins, ends = self.kept.T
        reached = np.cumsum(ends - begins)
        numbers: Integers = positions + (ends - reached)[reached.searchsorted(positions, "right")]
        return numbers

    def positions_of(self, numbers: Integers) -> Integers:
        """How many kept records come before each of these."""
        if self.kept is None:
            return numbers
        _, begins, ends = np.r_[np.zeros((1, 3), np.int64), self.kept].T
        last = begins.searchsorted(numbers, "right") - 1
        positions: Integers = np.cumsum(ends - begins)[last] - np.maximum(ends[last] - numbers, 0)
        return positions

    def only_in(self, shards: Collection[int]) -> "BlockMap":
        blocks, kept = self.blocks, self.kept
        if kept is None:
            starts = np.flatnonzero(np.diff(blocks.shards, prepend=-1))
            firsts, counts = blocks.firsts[starts], np.add.reduceat(blocks.counts, starts)
            kept = np.stack([blocks.shards[starts], firsts, firsts + counts], 1)
        return replace(self, kept=kept[np.isin(kept[:, 0], list(shards))])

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
        """The first position and the length of each piece of a range, in stored order."""
        long_runs = self.is_remote and self.indexed and begin < end
        runs = self.runs(REMOTE_BLOCK_BYTES) if long_runs else self._kept_blocks
        firsts = np.clip(runs.firsts, begin, end)
        counts = np.clip(runs.firsts + runs.counts, begin, end) - firsts
        return firsts[counts > 0], counts[counts > 0]

    def runs(self, target_bytes: int) -> Runs:
        """What is kept of the blocks, joined or cut to about `target_bytes`."""
        joinable = target_bytes >= 2 * self.blocks.sizes.max()
        if joinable:
            return self._kept_of(self._joined(target_bytes))
        return _cut(self._kept_blocks, target_bytes)

    @cached_property
    def _kept_blocks(self) -> Runs:
        return self._kept_of(self.blocks)

    def _kept_of(self, runs: Runs) -> Runs:
        if self.kept is None:
            return runs
        edges = np.union1d(runs.firsts, self.kept[:, 1:])
        counts = np.diff(self.positions_of(edges))
        run = runs.firsts.searchsorted(edges[:-1][counts > 0], "right") - 1
        counts = counts[counts > 0]
        sizes = counts * runs.sizes[run] / runs.counts[run]
        return Runs(shards=runs.shards[run], counts=counts, sizes=sizes)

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
    blocks = Runs(shards=rows[:, SHARD], counts=rows[:, RECORDS], sizes=sizes.astype(np.float64))
    kept = None
    if stored.is_sliced(split):
        kept = np.array(spans_of(stored, split), np.int64).reshape(-1, 3)
        kept[:, 1:] += blocks.firsts[blocks.shards.searchsorted(kept[:, :1])]
    return BlockMap(
        shards=stored.shards,
        blocks=blocks,
        kept=kept,
        offsets=rows[:, OFFSET],
        indexed=index is not None,
        is_remote=stored.is_remote,
        sorted_by_class=stored.sorted_by_class,
    )


def places_of(stored: StoredDataset, name: str) -> Integers:
    """Where a slice's examples are in its split."""
    blocks = map_blocks(stored, name)
    return blocks.record_numbers(np.arange(blocks.num_records))


def records_in(
    stored: StoredDataset, split: Splits
) -> Iterator[tuple[StoredShard, int, int, bytes]]:
    """Each record's shard, number, offset and payload, from just the blocks that hold them."""
    for number, begin, end in spans_of(stored, split):
        shard, first, offset = stored.shards[number], 0, 0
        if stored.index is not None:
            blocks = blocks_of(stored.index, number)
            block = np.cumsum(blocks[:, RECORDS]).searchsorted(begin, "right")
            first, offset = int(blocks[:block, RECORDS].sum()), int(blocks[block, OFFSET])
        with open_records(shard.path, shard.compression) as stream:
            if offset:
                stream.seek(offset)
            payloads = read_records(stream, shard.path, record=first, offset=offset)
            for record in range(first, end):
                if (payload := next(payloads, None)) is None:
                    raise record_is_missing(shard.path, record, offset)
                if record >= begin:
                    yield shard, record, offset, payload
                offset += len(payload) + FRAMING_BYTES


def concatenated_ranges(firsts: Integers, counts: Integers) -> Integers:
    """The `count` numbers from each `first` on, end to end."""
    shifts: Integers = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    return shifts + np.arange(len(shifts))


def _cut(blocks: Runs, target_bytes: int) -> Runs:
    parts = np.minimum(np.ceil(blocks.sizes / target_bytes).astype(np.int64), blocks.counts)
    block = np.repeat(np.arange(len(parts)), parts)
    part = concatenated_ranges(np.zeros_like(parts), parts)
    counts = (blocks.counts[block] + part) // parts[block]
    sizes = counts * blocks.sizes[block] / blocks.counts[block]
    return Runs(shards=blocks.shards[block], counts=counts, sizes=sizes)
