"""The order of the examples, as arithmetic that runs in NumPy or inside a graph.

An epoch lines up the runs in a seeded permutation. The line is cut into one share for each
stream, and each share into the same number of windows. So any window follows from its number
alone, and nothing has to be replayed to reach it.

Example p of stream s has the global index p * streams + s. An epoch is the next `num_records`
indices, which makes shares differ by one record at most, and rotates the remainder.

Blocks and windows take the place of a shuffle buffer, so memory is bounded in bytes and reads are
sequential. Records are shuffled before they are decoded, so a window holds ten times as many.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tfrecord_kit.augment.draws import key_for
from tfrecord_kit.common.arrays import Array
from tfrecord_kit.reading.order.blocks import Runs


class OrderOps(NamedTuple):
    """What an engine computes the order with."""

    xp: ModuleType
    permutation: Callable[[Any, int, Any], Array]  # Of (size, key, position), by Philox.


class Window(NamedTuple):
    """The records that are shuffled together."""

    firsts: Array  # The first record of each piece to read,
    counts: Array  # and its length.
    position: Array  # How many examples the stream gives before this window.


class EpochOrder:
    def __init__(
        self, runs: Runs, ops: OrderOps, *, window_bytes: int, streams: int, seed: int
    ) -> None:
        self.streams = streams
        self.windows_per_epoch = _windows_per_epoch(runs, window_bytes, streams)
        self._ops, self._seed = ops, seed
        self._num_records, self._num_runs = int(runs.counts.sum()), len(runs.counts)
        self._firsts = ops.xp.asarray(runs.firsts, "int64")
        self._counts = ops.xp.asarray(runs.counts, "int64")
        self._record_bytes = ops.xp.asarray(runs.sizes / runs.counts, "float64")

    def window(self, stream: Array | int, number: Array | int) -> Window:
        xp = self._ops.xp
        epoch, wanted = number // self.windows_per_epoch, number % self.windows_per_epoch
        line = self._ops.permutation(self._num_runs, key_for(self._seed, "blocks"), epoch)
        lengths = xp.take(self._counts, line)
        ends = xp.cumsum(lengths)
        begins = ends - lengths

        every_stream = xp.arange(self.streams)
        shares = self._before(every_stream, epoch + 1) - self._before(every_stream, epoch)
        share_end = xp.take(xp.cumsum(shares), stream)
        share = share_end - xp.take(shares, stream), share_end
        kept_from = xp.clip(begins, *share)
        counts = xp.clip(ends, *share) - kept_from

        sizes = xp.asarray(counts, "float64") * xp.take(self._record_bytes, line)
        so_far = xp.cumsum(sizes)
        middles = (so_far - sizes / 2) / xp.maximum(so_far[-1], 1)
        windows = xp.asarray(middles * self.windows_per_epoch, "int64")
        pieces = xp.flatnonzero(xp.equal(windows, wanted) & (counts > 0))
        earlier = xp.sum(counts * xp.asarray(windows < wanted, "int64"))
        return Window(
            firsts=xp.take(xp.take(self._firsts, line) + kept_from - begins, pieces),
            counts=xp.take(counts, pieces),
            position=self._before(stream, epoch) + earlier,
        )

    def window_at(self, stream: int, position: int) -> int:
        """The number of the window that holds a stream's example at `position`."""
        first = (position * self.streams + stream) // self._num_records * self.windows_per_epoch
        later = range(first + 1, first + self.windows_per_epoch) if position else ()
        return first + bisect.bisect_right(
            later, position, key=lambda number: int(self.window(stream, number).position)
        )

    def _before(self, stream: Array | int, epoch: Array | int) -> Array:
        return (epoch * self._num_records + self.streams - 1 - stream) // self.streams


def shuffled_window(
    ops: OrderOps, size: Array | int, *, seed: int, first_index: Array | int
) -> Array:
    """The order in which a window gives its records."""
    return ops.permutation(size, key_for(seed, "window"), first_index)


def _windows_per_epoch(runs: Runs, window_bytes: int, streams: int) -> int:
    # The heaviest share that any permutation can give is the one with the largest records.
    heaviest_first = np.argsort(-runs.sizes / runs.counts, kind="stable")
    records = np.cumsum(runs.counts[heaviest_first])
    sizes = np.cumsum(runs.sizes[heaviest_first])
    share_bytes = np.interp(math.ceil(records[-1] / streams), np.r_[0, records], np.r_[0, sizes])
    if share_bytes <= window_bytes:
        return 1
    # A run is never divided, so a window may exceed its even part by one run.
    room = max(window_bytes - runs.sizes.max(), window_bytes / 2)
    return min(math.ceil(share_bytes / room), 2 * len(runs.counts))
