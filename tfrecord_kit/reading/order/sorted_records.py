"""Finds records that are sorted by class, which streaming would give in batches of one class."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from weakref import WeakKeyDictionary

import numpy as np

from tfrecord_kit.dataset.model import Splits, StoredDataset, StoredShard
from tfrecord_kit.format.example import BadRecordError, features_by_key
from tfrecord_kit.format.index import BlockCutter
from tfrecord_kit.format.labels import looks_sorted
from tfrecord_kit.format.records import record_sizes
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.reading.faults import record_is_missing
from tfrecord_kit.storage import map_requests, storage_for

_PLACES, _RECORDS_PER_PLACE = 32, 12  # Enough to show a class that only one place has.

_examined: WeakKeyDictionary[StoredDataset, dict[frozenset[str], StoredDataset | None]]
_examined = WeakKeyDictionary()


def marked_if_sorted(stored: StoredDataset, split: Splits) -> StoredDataset:
    """Samples records that nothing has examined, and joined datasets, which may differ in class."""
    if stored.index is not None and not stored.joined:
        return stored
    shards = [shard for shard in stored.shards_of(split) if shard.num_bytes]
    examined, splits = _examined.setdefault(stored, {}), frozenset(s.split for s in shards)
    if splits not in examined:
        each = ([stored.shards[n] for n in sorted(own)] for _, _, own in stored.components)
        sampled = ([s for s in own if s.num_bytes and s.split in splits] for own in each)
        is_sorted = stored.sorted_by_class or (
            not stored.manifest and any(_is_sorted(stored, own) for own in sampled)
        )
        marked = replace(stored, sorted_by_class=True)
        examined[splits] = with_index(marked, shards) if is_sorted else None
    return examined[splits] or stored


def _is_sorted(stored: StoredDataset, shards: list[StoredShard]) -> bool:
    """Judges by the labels at evenly spaced places. A compressed file shows only its start."""
    if not stored.schema.label or stored.schema.targets or not shards:
        return False
    sizes = np.array([shard.num_bytes for shard in shards])
    points = (np.arange(_PLACES) + 0.5) * sizes.sum() / _PLACES
    numbers = sizes.cumsum().searchsorted(points)
    starts = (points - (sizes.cumsum() - sizes)[numbers]).astype(int)
    places = Counter(
        (shards[n].path, 0 if shards[n].compression else start)
        for n, start in zip(numbers.tolist(), starts.tolist(), strict=True)
    )
    by_path = {shard.path: shard for shard in shards}

    def labels_at(place: tuple[str, int]) -> list[Hashable]:
        labels = _labels_from(stored, by_path[place[0]], place[1])
        return list(islice(labels, places[place] * _RECORDS_PER_PLACE))

    labels = [*chain.from_iterable(map_requests(labels_at, places, near=shards[0].path))]
    if len(set(labels)) == 1:  # The other classes may lie where we can't look.
        return len(labels) == _PLACES * _RECORDS_PER_PLACE and any(s.compression for s in shards)
    return looks_sorted(Counter(labels), sum(one != other for one, other in pairwise(labels)))


def _labels_from(stored: StoredDataset, shard: StoredShard, start: int) -> Iterator[Hashable]:
    """The labels from a byte on. Damage is passed over, since reading will name it."""
    numbers: dict[Hashable, int] = dict(enumerate(shard.label_map or ()))
    for found in shard.salvage(start):
        if not isinstance(found.record, Damage):
            with suppress(BadRecordError):
                label = stored.schema.label_in(features_by_key(found.record), optional=True)
                yield numbers.get(label, label)


def with_index(stored: StoredDataset, shards: list[StoredShard]) -> StoredDataset:
    """The dataset with an index of these shards, if a quick pass over a disk can make one."""
    if stored.index is not None or stored.is_remote or any(shard.compression for shard in shards):
        return stored
    blocks = {shard.path: _blocks_in(shard) for shard in shards}
    rows = [(n, *block) for n, s in enumerate(stored.shards) for block in blocks.get(s.path, ())]
    counts = {path: sum(records for _, records in found) for path, found in blocks.items()}
    return replace(
        stored,
        shards=tuple(
            replace(shard, num_records=counts.get(shard.path, shard.num_records))
            for shard in stored.shards
        ),
        index=np.array(rows, np.int64).reshape(-1, 3),
    )


def _blocks_in(shard: StoredShard) -> list[tuple[int, int]]:
    cutter, count = BlockCutter(), 0
    with storage_for(shard.path).open(shard.path) as stream:
        for size in record_sizes(stream, shard.path, shard.num_bytes):
            cutter.add(size)
            count += 1
    if count < (shard.num_records or 0):
        raise record_is_missing(shard.path, count, shard.num_bytes)
    return cutter.blocks
