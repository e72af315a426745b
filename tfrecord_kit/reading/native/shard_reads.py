"""Reads runs of records from shards, and checks them."""

import io
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import numpy as np

from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.records import read_records
from tfrecord_kit.reading.faults import record_is_missing, shard_is_gone
from tfrecord_kit.reading.native.kernels.framing import find_records
from tfrecord_kit.reading.order.blocks import BlockMap, concatenated_ranges
from tfrecord_kit.storage import storage_for

_STREAMED_BYTES = 1 << 20
# What is read at once: on a disk it stays in the CPU's cache; in a bucket it pays for a request.
_READ_BYTES_ON_DISK, _READ_BYTES_IN_A_BUCKET = 4_000_000, 8_000_000


class RecordRun(NamedTuple):
    """Sound records that lie side by side in one shard."""

    data: Bytes
    bounds: Integers  # Where in `data` each begins, and the last one ends.
    shard: int
    record: int  # The first one's number in the shard.
    offset: int  # Of `data` in the shard.

    @property
    def length(self) -> int:
        return len(self.bounds) - 1

    def cut(self, begin: int, end: int | None = None) -> "RecordRun":
        bounds = self.bounds[begin : None if end is None else end + 1]
        return RecordRun(self.data, bounds, self.shard, self.record + begin, self.offset)


class ShardPosition(NamedTuple):
    """A place in a shard from which to read."""

    shard: int
    offset: int = 0  # Of a block,
    record: int = 0  # and the number of its first record in the shard.
    skip: int = 0  # Records to leave out from there.


class BlockRead(NamedTuple):
    """One request for neighbouring blocks."""

    start: ShardPosition
    num_bytes: int
    kept: int  # Records, after those that are skipped.


def block_reads(block_map: BlockMap, firsts: Integers, counts: Integers) -> list[BlockRead]:
    """The reads of whole blocks that cover these pieces, in order. Neighbours are read as one."""
    blocks, firsts = block_map.blocks, block_map.record_numbers(firsts)
    first_blocks = blocks.firsts.searchsorted(firsts, side="right") - 1
    num_blocks = blocks.firsts.searchsorted(firsts + counts) - first_blocks
    # From here on, there is a row for each block of each piece.
    block = concatenated_ranges(first_blocks, num_blocks)
    block_firsts, shards, offsets = (
        blocks.firsts[block],
        blocks.shards[block],
        block_map.offsets[block],
    )
    begins = np.maximum(block_firsts, firsts.repeat(num_blocks))
    ends = np.minimum(block_firsts + blocks.counts[block], (firsts + counts).repeat(num_blocks))
    segments = offsets // (_READ_BYTES_IN_A_BUCKET if block_map.is_remote else _READ_BYTES_ON_DISK)
    is_first = np.ones(len(block) + 1, bool)
    is_first[1:-1] = (begins[1:] != ends[:-1]) | (np.diff(shards) != 0) | (np.diff(segments) != 0)
    first, last = np.flatnonzero(is_first[:-1]), np.flatnonzero(is_first[1:])
    records = block_firsts - blocks.firsts[blocks.shards.searchsorted(shards)]
    starts = np.stack([shards, offsets, records, begins - block_firsts], axis=1)[first]
    sizes = offsets[last] + blocks.sizes[block[last]].astype(np.int64) - offsets[first]
    positions = map(ShardPosition._make, starts.tolist())
    return list(map(BlockRead, positions, sizes.tolist(), (ends[last] - begins[first]).tolist()))


def read_blocks(
    shards: Sequence[StoredShard], read: BlockRead, into: Bytes | None = None
) -> RecordRun:
    """The records of a read. `into` is memory of just its size, and saves a copy."""
    (shard, offset, record, skip), num_bytes, kept = read
    path, data = shards[shard].path, np.empty(num_bytes, np.uint8) if into is None else into
    try:
        data = data[: storage_for(path).read_into(path, offset, data.data)]
    except FileNotFoundError:
        raise shard_is_gone(path) from None
    bounds = find_records(data)[0]
    if len(bounds) <= skip + kept:
        _explain_end(RecordRun(data, bounds, shard, record, offset), path)
    return RecordRun(data, bounds[skip : skip + kept + 1], shard, record + skip, offset)


def stream_file(
    shards: Sequence[StoredShard], start: ShardPosition, kept: int | None = None
) -> Generator[RecordRun, None, None]:
    """The shard's records from `start` on, or just `kept` of them."""
    shard, record, offset = shards[start.shard], start.record, start.offset
    first = start.record + start.skip
    end = shard.num_records if kept is None else first + kept
    rest, needed = np.empty(0, np.uint8), 0
    with _named_if_gone(shard.path), open_records(shard.path, shard.compression) as stream:
        if offset:
            stream.seek(offset)
        while kept is None or record < first + kept:
            data = np.empty(needed + _STREAMED_BYTES, np.uint8)
            data[: len(rest)] = rest
            arrived = stream.readinto(data[len(rest) :].data)  # type: ignore[attr-defined]
            data = data[: len(rest) + arrived]
            bounds, needed = find_records(data)
            run = RecordRun(data, bounds, start.shard, record, offset)
            if needed < 0 or (not arrived and (len(data) or record < (end or 0))):
                _explain_end(run, shard.path)
            if not arrived:
                return
            if record + run.length > first:
                last = None if kept is None else first + kept - record
                yield run.cut(max(first - record, 0), last)
            rest = data[bounds[-1] :]
            record, offset = record + run.length, offset + int(bounds[-1])


def in_groups(runs: Iterable[RecordRun], size: int) -> Iterator[Iterator[RecordRun]]:
    """`size` records at a time, and then the rest. Use each group up before taking the next."""
    remaining = (run for run in runs if run.length)
    waiting: RecordRun | None = None

    def group() -> Iterator[RecordRun]:
        nonlocal waiting
        room = size
        while room and (run := waiting or next(remaining, None)):
            waiting = run.cut(room) if run.length > room else None
            yield run.cut(0, room)
            room -= min(run.length, room)

    while waiting := waiting or next(remaining, None):
        yield group()


def _explain_end(run: RecordRun, path: str) -> NoReturn:
    """Raises what is wrong with the record that should follow."""
    at = int(run.bounds[-1])
    record, offset = run.record + run.length, run.offset + at
    next(read_records(io.BytesIO(run.data.data[at:]), path, record=record, offset=offset), None)
    raise record_is_missing(path, record, offset)


@contextmanager
def _named_if_gone(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise shard_is_gone(path) from None
