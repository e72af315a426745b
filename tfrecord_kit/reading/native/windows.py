"""Which records come next, for training and for evaluation, read ahead of their use."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, count, cycle, repeat, takewhile
from typing import NamedTuple

import numpy as np

from tfrecord_kit.augment.draws import Array, key_for
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.reading.native.kernels.philox import permutation
from tfrecord_kit.reading.native.parser import RowParser
from tfrecord_kit.reading.native.records import Records
from tfrecord_kit.reading.native.stretches import (
    Stretch,
    block_reads,
    in_groups,
    read_blocks,
    stream_file,
)
from tfrecord_kit.reading.order.balancing import balanced, rarest_tags
from tfrecord_kit.reading.order.epochs import OrderOps, Window, shuffled_window
from tfrecord_kit.reading.order.files import RECORDS_PER_TURN, FileOrder, FileStart, in_turns
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan

_ORDER_OPS = OrderOps(np, permutation)
_EVAL_WINDOW_BYTES = 32_000_000
_READS_ON_GCS = 8
_THREADS_PER_READ_ON_DISK = 8


class DecodedCache(NamedTuple):
    images: Array
    fields: dict[str, Array]


class Picks(NamedTuple):
    """The examples that come next."""

    held: Records | DecodedCache
    rows: Array
    slots: Array  # Their places in the order, from which their draws follow.

    def cut(self, begin: int, end: int | None = None) -> "Picks":
        return Picks(self.held, self.rows[begin:end], self.slots[begin:end])


Windows = Generator[Picks, None, None]


def in_stored_order(held: Records | DecodedCache) -> Picks:
    rows = np.arange(len(held) if isinstance(held, Records) else len(held.images))
    return Picks(held, rows, rows)


class WindowReader:
    """For one use."""

    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self._shards, self._stop = plan, plan.stored.shards, threading.Event()

    def whole(self, begin: int, end: int) -> Records:
        """A range of the split's records, all at once."""
        assert self._plan.blocks
        expected = (end - begin) * self._plan.blocks.record_bytes
        stretches = self._stretches(*self._plan.blocks.stretch(begin, end))
        # On a thread of its own, so that the wait for it can be ended.
        gather = partial(self._gather, expected_bytes=expected)
        (records,) = ordered_map(
            gather, [stretches], threads=1, interrupt=self._stop.set, may_stall=True
        )
        return records

    def in_order(self, bounds: tuple[int, int] | None) -> Windows:
        """A range of the split's records, or with no counts all of them."""
        return self._read_ahead(self._in_order(bounds))

    def shuffled(self, stream: int, start: int, cache: Records | DecodedCache | None) -> Windows:
        """A stream's examples for ever, from its position `start`."""
        return self._read_ahead(self._shuffled(stream, start, cache))

    def unshuffled(self, stream: int) -> Generator[Stretch, None, None]:
        """For the profiler: what a stream reads, for ever, before it is gathered into windows."""
        plan = self._plan
        assert isinstance(plan, TrainPlan)
        if plan.blocks:
            for window in map(partial(plan.epoch_order(_ORDER_OPS).window, stream), count()):
                yield from self._stretches(window.firsts, window.counts)
        else:
            for number in cycle(plan.stored.shard_numbers(plan.options.split)):
                yield from stream_file(self._shards, FileStart(number))

    def _read_ahead(self, windows: Windows) -> Windows:
        """The next window is read while this one is used."""

        def read_next(_: None) -> Picks | None:
            return next(windows, None)

        ahead = ordered_map(
            read_next,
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
            stretches = self._stretches(*plan.blocks.stretch(*bounds))
        else:
            numbers = plan.stored.shard_numbers(plan.options.split)
            stretches = (s for n in numbers for s in stream_file(self._shards, FileStart(n)))
        size = max(int(_EVAL_WINDOW_BYTES / max(plan.record_bytes, 1)), 1)
        with closing(stretches):
            for group in in_groups(stretches, size):
                yield in_stored_order(self._gather(group, _EVAL_WINDOW_BYTES))

    def _shuffled(self, stream: int, start: int, cache: Records | DecodedCache | None) -> Windows:
        plan = self._plan
        assert isinstance(plan, TrainPlan)
        windows = (
            self._planned(plan, stream, start, cache)
            if plan.blocks
            else self._streamed(plan, start)
        )
        with closing(windows):
            for held, rows, position in windows:
                slots = (position + np.arange(len(rows))) * plan.streams + stream
                if self._stop.is_set():
                    return
                order = shuffled_window(
                    _ORDER_OPS, len(rows), seed=plan.options.seed, first_slot=slots[0]
                )
                rows = rows[order]
                if power := plan.options.balance:
                    again = permutation(len(rows), key_for(plan.options.seed, "balance"), slots[0])
                    rows = rows[balanced(self._classes_of(held, rows), power, again)]
                yield Picks(held, rows, slots).cut(max(start - position, 0))
                del held  # Or it would stay while the one after next is read.

    def _classes_of(self, held: Records | DecodedCache, rows: Array) -> Array:
        has_tags = self._plan.stored.schema.task == "multilabel"
        if isinstance(held, DecodedCache):
            labels = held.fields["label"][rows]
            if not has_tags:
                return labels
            owners, tags = np.nonzero(labels)
            return rarest_tags(owners, tags, len(rows))
        parser = RowParser(self._plan, held, rows)
        return rarest_tags(*parser.tags(), len(rows)) if has_tags else parser.labels()

    def _planned(
        self, plan: TrainPlan, stream: int, start: int, cache: Records | DecodedCache | None
    ) -> Generator[tuple[Records | DecodedCache, Array, int], None, None]:
        order = plan.epoch_order(_ORDER_OPS)
        for number in count(order.window_at(stream, start)):
            window = order.window(stream, number)
            if len(window.counts):
                rows = np.arange(window.counts.sum())
                if cache is not None:
                    starts = np.cumsum(window.counts) - window.counts
                    rows += np.repeat(window.firsts - starts, window.counts)
                yield self._read(window) if cache is None else cache, rows, int(window.position)

    def _read(self, window: Window) -> Records:
        assert self._plan.blocks
        expected = window.counts.sum() * self._plan.blocks.record_bytes
        return self._gather(self._stretches(window.firsts, window.counts), expected)

    def _streamed(
        self, plan: TrainPlan, position: int
    ) -> Generator[tuple[Records, Array, int], None, None]:
        order = FileOrder(plan.stored, plan.options, plan.share, _ORDER_OPS)
        start = order.start_at(position)
        position, skip = start.position, start.skip
        split_bytes = sum(shard.num_bytes for shard in plan.stored.shards_of(plan.options.split))
        window_bytes = min(plan.options.shuffle.window_bytes, split_bytes)
        for files in chain([start.files], map(order.whole_pass, count(start.epoch + 1))):
            turns = in_turns(map(self._turns_of, files), order.open_files)
            stretches: Iterator[Stretch] = chain.from_iterable(turns)
            if skip:
                stretches, skip = _after(stretches, skip), 0
            for group in in_groups(stretches, order.window_size):
                records = self._gather(group, window_bytes)
                yield records, np.arange(len(records)), position
                position += len(records)

    def _turns_of(self, start: FileStart) -> Iterator[list[Stretch]]:
        return map(list, in_groups(stream_file(self._shards, start), RECORDS_PER_TURN))

    def _stretches(self, firsts: Array, counts: Array) -> Generator[Stretch, None, None]:
        block_map = self._plan.blocks
        assert block_map
        reads = block_reads(block_map, firsts, counts)
        read: Callable[..., Stretch] = partial(read_blocks, self._shards)
        threads = (
            _READS_ON_GCS if block_map.on_gcs else self._plan.threads // _THREADS_PER_READ_ON_DISK
        )
        if not block_map.indexed:
            for whole_file in reads:
                yield from stream_file(self._shards, whole_file.start, whole_file.kept)
        elif threads > 1:
            yield from ordered_map(
                read, reads, threads=threads, max_items=threads + 1, may_stall=True
            )
        else:
            yield from map(read, reads)

    def _gather(self, stretches: Iterable[Stretch], expected_bytes: float) -> Records:
        until_stopped = takewhile(lambda _: not self._stop.is_set(), stretches)
        return Records(self._plan.stored, until_stopped, expected_bytes)


def _after(stretches: Iterable[Stretch], skip: int) -> Iterator[Stretch]:
    for stretch in stretches:
        if skip < stretch.length:
            yield stretch.cut(skip)
        skip = max(skip - stretch.length, 0)
