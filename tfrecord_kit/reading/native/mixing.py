"""A stream of a mixture: each dataset is read and shuffled alone, and their records take turns.

The records are copied into one buffer as they come. That costs a few hundredths of decoding them,
and then the batch decoder gets chunks as long as those of a single dataset.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from fractions import Fraction
from itertools import count

import numpy as np

from tfrecord_kit.augment.draws import key_for
from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.errors import DataError
from tfrecord_kit.reading.native.records import Records
from tfrecord_kit.reading.native.windows import OrderedRows, Source, WindowReader, Windows
from tfrecord_kit.reading.order.interleaving import Interleaving
from tfrecord_kit.reading.plans import TrainPlan

_BYTES_AT_ONCE, _MOST_ROWS_AT_ONCE = 8_000_000, 8_192


def component_plans(plan: TrainPlan) -> list[TrainPlan]:
    """A plan for each dataset alone. Together their windows are as large as the mixture's."""
    blocks, options, mixture = plan.blocks, plan.options, plan.stored.mixture
    assert blocks
    shuffle, plans = blocks.resolve(options.shuffle, plan.share.count), []
    for number, (path, share, shards) in enumerate(mixture):
        own = copy.copy(plan)
        own.blocks = blocks.only_in(shards)
        if not own.blocks.num_records:
            raise DataError(
                f"{path}: has no examples in split {options.split!r}, so it can't give its share. "
                "Leave it out of the mixture, or name a split that every dataset has."
            )
        # Half is shared evenly, since a rare dataset must be shuffled too.
        window_bytes = math.ceil(shuffle.window_bytes * (share + Fraction(1, len(mixture))) / 2)
        block_bytes = shuffle.block_bytes
        if blocks.sorted_by_class and block_bytes:  # A window needs as many blocks as before.
            block_bytes = max(block_bytes * window_bytes // shuffle.window_bytes, 1)
        own.options = replace(
            options,
            seed=key_for(options.seed, f"dataset {number}"),
            shuffle=replace(shuffle, window_bytes=window_bytes, block_bytes=block_bytes),
        )
        plans.append(own)
    return plans


def mixed_windows(
    plan: TrainPlan, plans: list[TrainPlan], stream: int, start: int, cache: Source | None
) -> Windows:
    """A stream's examples for ever, from its position `start`. `plans` are the components'."""
    shares = [each.share for each in plan.stored.mixture]
    order = Interleaving(shares, stream, plan.streams)
    mean_bytes = sum(share * own.record_bytes for share, own in zip(shares, plans, strict=True))
    epoch = max(sum(own.blocks.num_records for own in plans if own.blocks), plan.part_size)
    most = max(min(int(_BYTES_AT_ONCE / mean_bytes), _MOST_ROWS_AT_ONCE, epoch), 1)
    size = most - most % plan.part_size or most  # Whole steps, so that no chunk is cut short.
    starts = order.counts_before(np.array([start]))[:, 0].tolist()
    reader = WindowReader(plan)

    def mixed() -> Windows:
        with ExitStack() as readers:
            queues = []
            for own, own_stream, own_start in zip(plans, order.own_streams, starts, strict=True):
                windows = reader.of_component(own).shuffled(own_stream, own_start, cache)
                queues.append(_RowQueue(readers.enter_context(closing(windows))))
            for begin in count(start, size):
                turns = zip(queues, order.turns(begin, begin + size), strict=True)
                picks = [pick for queue, places in turns for pick in queue.take(places)]
                if sum(len(rows) for _, rows, _ in picks) < size:  # The reader was stopped.
                    return
                indices = np.arange(begin, begin + size) * plan.streams + stream
                yield OrderedRows(*_in_turns(picks, cache), indices)
                del picks  # Or their windows would stay while the ones after next are read.

    return reader.read_ahead(mixed())


_Pick = tuple[Source, Integers, Integers]  # Some rows of a source, and the places that they go to.


def _in_turns(picks: list[_Pick], cache: Source | None) -> tuple[Source, Integers]:
    by_place = np.argsort(np.concatenate([places for _, _, places in picks]))
    if cache is not None:
        return cache, np.concatenate([rows for _, rows, _ in picks])[by_place]
    parts = [(source, rows) for source, rows, _ in picks if isinstance(source, Records)]
    return Records.picked(parts), by_place


class _RowQueue:
    """One dataset's examples, from which any number can be taken."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._rest: OrderedRows | None = None

    def take(self, places: Integers) -> Iterator[_Pick]:
        """An example for each place. There are fewer only where the windows end."""
        while len(places) and (ordered := self._rest or next(self._windows, None)):
            rows = ordered.rows[: len(places)]
            self._rest = ordered.cut(len(rows)) if len(rows) < len(ordered.rows) else None
            yield ordered.source, rows, places[: len(rows)]
            places = places[len(rows) :]
