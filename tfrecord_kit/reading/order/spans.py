"""Which records of which shards a split, a slice or a list of them holds."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tfrecord_kit.dataset.model import Splits, StoredDataset
from tfrecord_kit.dataset.slices import Slice
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.reading.order.counts import record_counts
from tfrecord_kit.reading.order.sorted_records import marked_if_sorted


class Span(NamedTuple):
    """A range of one shard's records."""

    shard: int
    begin: int
    end: int


def spans_of(stored: StoredDataset, split: Splits) -> list[Span]:
    """The spans, in stored order. None is empty. In a mixture, each dataset is sliced alone."""
    found = sorted(
        (span, each.name) for each in stored.slices(split) for span in _spans_in(stored, each)
    )
    for (one, first), (other, second) in pairwise(found):
        if one.shard == other.shard and other.begin < one.end:
            raise OptionError(f"{first} and {second} overlap. Name each example once.")
    return [span for span, _ in found]


def count_examples(stored: StoredDataset, split: Splits) -> int:
    if not stored.is_sliced(split):
        return sum(record_counts(stored, split))
    return sum(span.end - span.begin for span in spans_of(stored, split))


def share_kept(stored: StoredDataset, split: Splits) -> float:
    """The share of their splits' examples that slices hold. Whole splits aren't counted."""
    if not stored.is_sliced(split):
        return 1.0
    return count_examples(stored, split) / max(sum(record_counts(stored, split)), 1)


def _spans_in(stored: StoredDataset, sliced: Slice) -> Iterator[Span]:
    if not sliced.is_whole and marked_if_sorted(stored, sliced.split).sorted_by_class:
        raise DataError(
            f"{stored.root}: the records are sorted by class, so {sliced.name} would hold only "
            "some classes. Name a whole split, or shuffle them first with `tfrk shard records`."
        )
    if not sliced.is_whole and not stored.mixture and _differ_in_classes(stored, sliced.split):
        raise DataError(
            f"{stored.root}: its datasets have different classes and lie end to end, so "
            f"{sliced.name} may hold only some classes. Give them weights, since a mixture slices "
            "each dataset, or shuffle them together with `tfrk shard records`."
        )
    numbers = stored.shard_numbers(sliced.split)
    counts = dict(zip(numbers, record_counts(stored, sliced.split), strict=True))
    for path, _, shards in stored.components:
        own = {number: count for number, count in counts.items() if number in shards}
        try:
            begin, end = sliced.bounds([*own.values()]) if own else (0, 0)
        except ValueError as error:
            raise OptionError(f"{path}: {sliced.name} {error}. Change its bounds.") from None
        for number, count in own.items():
            if max(begin, 0) < min(end, count):
                yield Span(number, max(begin, 0), min(end, count))
            begin, end = begin - count, end - count


def _differ_in_classes(stored: StoredDataset, split: str) -> bool:
    paths = {shard.path for shard in stored.shards_of(split)}
    members = (m for m in stored.members if any(shard.path in paths for shard in m.shards))
    return len({frozenset(m.manifest.classes) for m in members if m.manifest} - {frozenset()}) > 1
