"""The class numbers that joined datasets give in place of those that each one stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.dataset.model import StoredShard


class LabelMaps(NamedTuple):
    table: Integers  # A row for each map. It is -1 for no class, as its last column always is.
    of_shard: Integers  # Each shard's row, or -1 if it keeps its numbers.


def label_maps_of(shards: Sequence[StoredShard]) -> LabelMaps | None:
    maps = sorted({shard.label_map for shard in shards if shard.label_map})
    if not maps:
        return None
    width, rows = max(map(len, maps)) + 1, {label_map: n for n, label_map in enumerate(maps)}
    table = np.array([(*label_map, *[-1] * (width - len(label_map))) for label_map in maps])
    return LabelMaps(table, np.array([rows.get(shard.label_map or (), -1) for shard in shards]))
