"""Prepares a dataset for a shuffle, or refuses one that streaming would leave sorted by class."""

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.reading.hosts import HostShare
from tfrecord_kit.reading.options import TrainBatchOptions
from tfrecord_kit.reading.order.counts import record_counts
from tfrecord_kit.reading.order.sorted_records import marked_if_sorted, with_index


def fit_to_shuffle(
    stored: StoredDataset, options: TrainBatchOptions, share: HostShare
) -> StoredDataset:
    """The dataset to train on. If it is sorted it is marked so, and on a disk it gets an index."""
    shards = stored.shards_of(options.split)
    if stored.mixture or stored.is_sliced(options.split):  # Neither can be streamed.
        return with_index(marked_if_sorted(stored, options.split), shards)
    is_small = share.count == 1 and sum(s.num_bytes for s in shards) <= options.shuffle.window_bytes
    if is_small and not any(shard.compression for shard in shards):
        return stored
    marked = marked_if_sorted(stored, options.split)
    if marked.index is not None or options.cache or not marked.sorted_by_class:
        return marked
    if is_small:
        plain_bytes = sum(record_counts(stored, options.split)) * stored.sampled_record_bytes
        if plain_bytes <= options.shuffle.window_bytes:
            return stored
    raise _refusal(stored, is_compressed=any(shard.compression for shard in shards))


def _refusal(stored: StoredDataset, *, is_compressed: bool) -> DataError:
    fix = "Decompress the files" if is_compressed else "Run `tfrk adopt` on them"
    doubt = " If they aren't sorted, `tfrk adopt` will find that, and then they can be streamed."
    return DataError(
        f"{stored.root}: the records {'are' if stored.sorted_by_class else 'seem to be'} sorted by "
        f"class, and with no index each batch would hold few classes. {fix}, or give "
        f"{option('cache', 'encoded')} if they fit in memory."
        + (doubt if is_compressed and not stored.manifest else "")
    )
