"""The part of a dataset that `--split` names, for the commands that go through it by shard."""

from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from xxhash import xxh32_hexdigest

from tfrecord_kit.dataset.model import Inventory, Splits, StoredDataset, StoredShard
from tfrecord_kit.errors import OptionError

_Whole = TypeVar("_Whole", bound=Inventory)


def part_of(whole: _Whole, split: Splits | None) -> _Whole:
    """Just the shards that hold the splits or slices. Only an opened dataset can be sliced."""
    if not split:
        return whole
    shards = _sliced_shards(whole, split) if whole.is_sliced(split) else whole.shards_of(split)
    part = replace(whole, shards=tuple(shards), splits=tuple(whole.split_names(split)))
    if isinstance(part, StoredDataset):  # The index numbers the shards of the whole.
        build = xxh32_hexdigest(ascii([part.build, [(s.name, s.kept) for s in shards]]).encode())
        return replace(part, build=build, index=None)
    return part


def keeps(shard: StoredShard, record: int) -> bool:
    return shard.kept is None or any(record in span for span in shard.kept)


def count_kept(shard: StoredShard) -> int | None:
    return shard.num_records if shard.kept is None else sum(map(len, shard.kept))


def _sliced_shards(whole: Inventory, split: Splits) -> list[StoredShard]:
    from tfrecord_kit.reading.order.spans import spans_of  # Late, as only a slice needs it.

    assert isinstance(whole, StoredDataset)
    kept = defaultdict(list)
    for number, begin, end in spans_of(whole, split):
        kept[number].append(range(begin, end))
    if not kept:
        raise OptionError(f"{whole.root}: {split} holds no examples. Widen its bounds.")
    shards = (replace(whole.shards[number], kept=tuple(spans)) for number, spans in kept.items())
    return [replace(s, kept=None) if count_kept(s) == s.num_records else s for s in shards]
