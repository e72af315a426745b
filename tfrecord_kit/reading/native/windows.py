"""Which records come next, for training and for evaluation, read ahead of their use."""

import copy
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate, chain, count, cycle, pairwise, repeat, takewhile
from typing import NamedTuple

import numpy as np

from tfrecord_kit.augment.draws import key_for
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.threads import batched, ordered_map
from tfrecord_kit.reading.fields import Batch
from tfrecord_kit.reading.native.kernels.philox import permutation
from tfrecord_kit.reading.native.parser import RowParser
from tfrecord_kit.reading.native.records import Records
from tfrecord_kit.reading.native.shard_reads import (
    BlockRead,
    RecordRun,
    ShardPosition,
    block_reads,
    in_groups,
    read_blocks,
    stream_file,
)
from tfrecord_kit.reading.order.balancing import balanced, rarest_tags
from tfrecord_kit.reading.order.blocks import concatenated_ranges
from tfrecord_kit.reading.order.epochs import OrderOps, shuffled_window
from tfrecord_kit.reading.order.files import RECORDS_PER_TURN, FileOrder, in_turns
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan

_ORDER_OPS = OrderOps(np, permutation)
_EVAL_WINDOW_BYTES = 32_000_000
_READS_IN_A_BUCKET = 8
_THREADS_PER_READ_ON_DISK = 8
_READS_PER_TASK = 8  # Handing a task to a thread takes more Python than reading from a disk.
_MOST_BYTES_PER_BYTE_KEPT = 1.25

_Tasks = Iterable[tuple[BlockRead, Bytes | None]]  # Each read, and any memory for it.


class DecodedCache(NamedTuple):
    """Examples at the batch's size, before augmentation."""

    images: Bytes
    fields: Batch


Source = Records | DecodedCache


class OrderedRows(NamedTuple):
    """Examples in the order in which they come, as rows of a window or a cache."""

    source: Source
    rows: Integers
    indices: Integers  # Their global indices, from which their random draws follow.

    def cut(self, begin: int, end: int | None = None) -> "OrderedRows":
        return OrderedRows(self.source, self.rows[begin:end], self.indices[begin:end])


Windows = Generator[OrderedRows, None, None]


def in_stored_order(source: Source) -> OrderedRows:
    rows = np.arange(len(source) if isinstance(source, Records) else len(source.images))
    return OrderedRows(source, rows, rows)


class WindowReader:
    """Reads windows for one iterator. It stops for good when that is closed."""

    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self._shards, self._stop = plan, plan.stored.shards, threading.Event()
        self._cached_blocks = plan.blocks  # What a cache holds.

    def of_component(self, plan: TrainPlan) -> "WindowReader":
        """A reader of one dataset of this one's mixture, which stops when this one does."""
        reader = copy.copy(self)
        reader._plan = plan  # noqa: SLF001
        return reader

    def whole(self, begin: int, end: int) -> Records:
        """A range of the split's records, all at once."""
        assert self._plan.blocks
        pieces = self._plan.blocks.pieces(begin, end)
        # On a thread of its own, so that the wait for it can be ended.
        (records,) = ordered_map(
            lambda _: self._read(*pieces), [0], threads=1, interrupt=self._stop.set, may_stall=True
        )
        return records

    def in_order(self, bounds: tuple[int, int] | None) -> Windows:
        """A range of the split's records, or with no counts all of them."""
        return self.read_ahead(self._in_order(bounds))

    def shuffled(self, stream: int, start: int, cache: Source | None) -> Windows:
        """A stream's examples for ever, from its position `start`."""
        return self.read_ahead(self._shuffled(stream, start, cache))

    def unshuffled(self, stream: int) -> Generator[RecordRun, None, None]:
        """What a stream reads, for ever, before it is gathered into windows. For the profiler."""
        plan = self._plan
        assert isinstance(plan, TrainPlan)
        if plan.blocks:
            for window in map(partial(plan.epoch_order(_ORDER_OPS).window, stream), count()):
                yield from self._runs(window.firsts, window.counts)
        else:
            for number in cycle(plan.stored.shard_numbers(plan.options.split)):
                yield from stream_file(self._shards, ShardPosition(number))

    def read_ahead(self, windows: Windows) -> Windows:
        """The same windows, of which the next is read while this one is used."""
        ahead = ordered_map(
            lambda _: next(windows, None),
            repeat(None),
            threads=1,
            max_items=2,
            interrupt=self._stop.set,
            may_stall=True,
        )
        try:
            yield from iter(partial(next, ahead), None)
        finally:
            ahead.close()
            with suppress(ValueError):  # A stalled thread is still in it, and will drop it.
                windows.close()

    def _in_order(self, bounds: tuple[int, int] | None) -> Windows:
        plan = self._plan
        if plan.blocks and bounds:
            runs = self._runs(*plan.blocks.pieces(*bounds))
        else:
            numbers = plan.stored.shard_numbers(plan.options.split)
            runs = (s for n in numbers for s in stream_file(self._shards, ShardPosition(n)))
        size = max(int(_EVAL_WINDOW_BYTES / max(plan.record_bytes, 1)), 1)
        with closing(runs):
            for group in in_groups(runs, size):
                yield in_stored_order(self._gather(group, _EVAL_WINDOW_BYTES))

    def _shuffled(self, stream: int, start: int, cache: Source | None) -> Windows:
        plan = self._plan
        assert isinstance(plan, TrainPlan)
        windows = (
            self._planned(plan, stream, start, cache)
            if plan.blocks
            else self._streamed(plan, start)
        )
        with closing(windows):
            for source, rows, position in windows:
                first_index = position * plan.streams + stream
                indices = first_index + np.arange(len(rows)) * plan.streams
                if self._stop.is_set():
                    return
                order = shuffled_window(
                    _ORDER_OPS, len(rows), seed=plan.options.seed, first_index=first_index
                )
                rows = rows[order]
                if power := plan.options.balance:
                    key = key_for(plan.options.seed, "balance")
                    again = permutation(len(rows), key, first_index)
                    rows = rows[balanced(self._classes_of(source, rows), power, again)]
                yield OrderedRows(source, rows, indices).cut(max(start - position, 0))
                del source  # Or it would stay while the one after next is read.

    def _classes_of(self, source: Source, rows: Integers) -> Integers:
        """The class by which each row is balanced."""
        plan, label = self._plan, self._plan.stored.schema.label
        assert label
        if isinstance(source, Records):
            parser = RowParser(plan, source, rows)
            return rarest_tags(*label.memberships(parser, optional=plan.labels_optional), len(rows))
        labels = source.fields["label"][rows]
        if labels.ndim == 1:
            return labels
        owners, tags = np.nonzero(labels)
        return rarest_tags(owners, tags, len(rows))

    def _planned(
        self, plan: TrainPlan, stream: int, start: int, cache: Source | None
    ) -> Generator[tuple[Source, Integers, int], None, None]:
        order, blocks, cached = plan.epoch_order(_ORDER_OPS), plan.blocks, self._cached_blocks
        assert blocks
        assert cached
        for number in count(order.window_at(stream, start)):
            firsts, counts, position = order.window(stream, number)
            if not len(counts):
                continue
            if cache is not None:
                firsts = cached.positions_of(blocks.record_numbers(firsts))
                yield cache, concatenated_ranges(firsts, counts), int(position)
                continue
            # The pieces are read in stored order, which joins neighbours and suits a disk.
            by_place = firsts.argsort()
            starts = (np.cumsum(counts[by_place]) - counts[by_place])[by_place.argsort()]
            rows = concatenated_ranges(starts, counts)
            yield self._read(firsts[by_place], counts[by_place]), rows, int(position)

    def _read(self, firsts: Integers, counts: Integers) -> Records:
        """Some pieces' records. Their blocks are read into place, unless much would be unused."""
        block_map = self._plan.blocks
        assert block_map
        reads = block_reads(block_map, firsts, counts)
        expected = counts.sum() * block_map.record_bytes
        *starts, total = accumulate((read.num_bytes for read in reads), initial=0)
        if not block_map.indexed or total > _MOST_BYTES_PER_BYTE_KEPT * expected:
            return self._gather(self._runs(firsts, counts), expected)
        data = np.empty(total, np.uint8)
        places = [data[begin:end] for begin, end in pairwise([*starts, total])]
        with closing(self._each_read(zip(reads, places, strict=True), _READS_PER_TASK)) as reading:
            runs = list(self._until_stopped(reading))
        return Records(self._plan.stored, data, runs, starts[: len(runs)])

    def _streamed(
        self, plan: TrainPlan, position: int
    ) -> Generator[tuple[Records, Integers, int], None, None]:
        order = FileOrder(plan.stored, plan.options, plan.share, _ORDER_OPS)
        first_pass, position = order.pass_at(position)
        split_bytes = sum(shard.num_bytes for shard in plan.stored.shards_of(plan.options.split))
        window_bytes = min(plan.options.shuffle.window_bytes, split_bytes)
        for shards in map(order.shards_in, count(first_pass)):
            turns = in_turns(map(self._turns_of, shards.tolist()), order.open_files)
            for group in in_groups(chain.from_iterable(turns), order.window_size):
                records = self._gather(group, window_bytes)
                yield records, np.arange(len(records)), position
                position += len(records)

    def _turns_of(self, shard: int) -> Iterator[list[RecordRun]]:
        runs = stream_file(self._shards, ShardPosition(shard))
        return map(list, in_groups(runs, RECORDS_PER_TURN))

    def _runs(self, firsts: Integers, counts: Integers) -> Generator[RecordRun, None, None]:
        block_map = self._plan.blocks
        assert block_map
        reads = block_reads(block_map, firsts, counts)
        if block_map.indexed:
            yield from self._each_read(zip(reads, repeat(None)), per_task=1)
        else:
            for whole_file in reads:
                yield from stream_file(self._shards, whole_file.start, whole_file.kept)

    def _each_read(self, tasks: _Tasks, per_task: int) -> Generator[RecordRun, None, None]:
        def read_all(some: _Tasks) -> Iterator[RecordRun]:
            return (read_blocks(self._shards, read, into) for read, into in some)

        threads = self._plan.threads // _THREADS_PER_READ_ON_DISK
        if self._plan.stored.is_remote:
            threads, per_task = _READS_IN_A_BUCKET, 1
        if threads <= 1:
            yield from read_all(tasks)
            return
        results = ordered_map(
            lambda some: list(read_all(some)),
            batched(tasks, per_task),
            threads=threads,
            max_items=threads + 1,
            may_stall=True,
        )
        with closing(results):
            yield from chain.from_iterable(results)

    def _gather(self, runs: Iterable[RecordRun], expected_bytes: float) -> Records:
        return Records.copied(self._plan.stored, self._until_stopped(runs), expected_bytes)

    def _until_stopped(self, runs: Iterable[RecordRun]) -> Iterator[RecordRun]:
        return takewhile(lambda _: not self._stop.is_set(), runs)
