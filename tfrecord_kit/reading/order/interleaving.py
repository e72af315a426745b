"""Which dataset of a mixture gives each example of a stream, as arithmetic on its position.

The rarest dataset takes its share of the positions, evenly spaced. The next takes its share of
those that are left, and so on. The streams round at different points, so that their errors
cancel: the floors of x, x + 1/n, … x + (n - 1)/n add up to the floor of nx.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.dataset.mixtures import MAX_DENOMINATOR

_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples are spread evenly, however many are taken.


class Interleaving:
    """The turns of the datasets in one stream."""

    def __init__(self, shares: Sequence[Fraction], stream: int, streams: int) -> None:
        *rarer, self._commonest = sorted(range(len(shares)), key=shares.__getitem__)
        self._streams = streams
        self._steps: list[tuple[int, Fraction]] = []  # A dataset, and its share of what is left.
        self.own_streams = [stream] * len(shares)  # Which of each dataset's streams this one reads.
        left, rank = sum(shares), stream
        for dataset in rarer:
            if self._steps:  # Streams that are one ahead mustn't all be the next to round up.
                rank = int(np.argsort(np.argsort(np.arange(streams) * _GOLDEN % 1))[rank])
            share = (shares[dataset] / left).limit_denominator(MAX_DENOMINATOR)
            self._steps.append((dataset, share))
            self.own_streams[dataset] = rank
            left, rank = left - shares[dataset], streams - 1 - rank
        self.own_streams[self._commonest] = rank

    def counts_before(self, positions: Integers) -> Integers:
        """How many examples each dataset gives before each position: [datasets, positions]."""
        counts, streams = np.empty((len(self.own_streams), len(positions)), np.int64), self._streams
        for dataset, share in self._steps:
            periods, rest = np.divmod(positions, share.denominator)
            in_all_streams = rest * share.numerator * streams // share.denominator
            own = (in_all_streams + streams - 1 - self.own_streams[dataset]) // streams
            counts[dataset] = periods * share.numerator + own
            positions = positions - counts[dataset]
        counts[self._commonest] = positions
        return counts

    def turns(self, begin: int, end: int) -> list[Integers]:
        """For each dataset, the positions in a range that are its own, counted from `begin`."""
        return [*map(np.flatnonzero, np.diff(self.counts_before(np.arange(begin, end + 1))))]
