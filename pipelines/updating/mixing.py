"""Chooses which of a split's intact shards to keep, so that all stay even and well mixed.

The images of the other shards join the new ones in a pool, which is cut as a fresh split is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pipelines.options import ShardOptions, shard_bytes
from tfrecord_kit.format.example import StoredLabel

_STRATA = 32  # And one for no label. Many classes share them, so that the planner stays small.
_MAX_SURPLUS = 0.2


@dataclass
class Mix:
    """Some images: their bytes, and how many are in each stratum."""

    num_bytes: int = 0
    strata: NDArray[np.int64] = field(default_factory=lambda: np.zeros(_STRATA + 1, np.int64))

    @property
    def num_rows(self) -> int:
        return int(self.strata.sum())

    def __add__(self, other: "Mix") -> "Mix":
        return Mix(self.num_bytes + other.num_bytes, self.strata + other.strata)

    def surplus(self, whole: "Mix") -> float:
        """The share of these images that chance doesn't explain, were they drawn from `whole`."""
        expected = whole.strata * (self.num_rows / whole.num_rows)
        beyond = self.strata - (expected + 2 * np.sqrt(expected) + 1)
        return float(beyond[beyond > 0].sum()) / max(self.num_rows, 1)


def stratum_of(label: StoredLabel, num_classes: int) -> int:
    """A label's stratum. Neighbours share one, so new classes and new magnitudes stand out."""
    value = label if isinstance(label, int) else label[-1] if label else -1
    if isinstance(value, float):
        return _STRATA if math.isnan(value) else round(4 * math.log2(abs(value) or 1)) % _STRATA
    return _STRATA if value < 0 else value * _STRATA // max(num_classes, _STRATA)


def choose_shards(
    intact: Mapping[str, Mix], pool: Mix, options: ShardOptions
) -> tuple[list[str], int, int]:
    """The names of the shards to keep, the pool's bytes, and the number of its shards."""
    whole, kept = sum(intact.values(), pool), dict(intact)
    even_bytes = min(shard_bytes(options), whole.num_bytes / options.min_shards)
    if pool.num_rows:
        surplus = {name: mix.surplus(whole) for name, mix in intact.items()}
        for name, mix in intact.items():
            if mix.num_bytes < even_bytes / 2 or surplus[name] > _MAX_SURPLUS:
                pool += kept.pop(name)
        for name in sorted(kept, key=lambda name: -surplus[name]):
            if pool.surplus(whole) <= _MAX_SURPLUS:
                break
            pool += kept.pop(name)
    wanted = min(options.min_shards, whole.num_rows)
    while len(kept) + pool.num_rows < wanted:
        pool += kept.pop(max(kept, key=lambda name: kept[name].num_rows))
    count = max(1, wanted - len(kept), round(pool.num_bytes / shard_bytes(options)))
    return list(kept), pool.num_bytes, min(count, pool.num_rows)
