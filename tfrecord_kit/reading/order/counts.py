"""How many records each shard has. Where no metadata says, they are counted once."""

from weakref import WeakKeyDictionary

from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.dataset.model import Splits, StoredDataset, StoredShard
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.records import read_records
from tfrecord_kit.storage import storage_for

_counted: WeakKeyDictionary[StoredDataset, dict[str, int]] = WeakKeyDictionary()


def record_counts(stored: StoredDataset, split: Splits) -> list[int]:
    """The count of each of the split's shards. A slice has all those of its split."""
    counted = _counted.setdefault(stored, {})
    shards = stored.shards_of(split)
    unknown = [s for s in shards if s.num_records is None and s.path not in counted]
    if unknown:
        threads = min(storage_for(unknown[0].path).parallel_requests, 8)
        counts = ordered_map(_count, unknown, threads=threads, may_stall=True)
        counted.update(zip([shard.path for shard in unknown], counts, strict=True))
    return [counted[s.path] if s.num_records is None else s.num_records for s in shards]


def _count(shard: StoredShard) -> int:
    with open_records(shard.path, shard.compression) as stream:
        return sum(1 for _ in read_records(stream, shard.path))
