"""What isn't damage, yet hurts training."""

from collections.abc import Iterator, Mapping, Sequence

from tfrecord_kit.common.text import format_bytes, plural
from tfrecord_kit.dataset.model import Inventory

_NAMED_CLASSES = 10
_UNEVEN = 4
# A few small shards are just a small dataset. (At least this many shards, under this mean size.)
_TINY = ((4, 1_000_000), (100, 10_000_000))


def sorted_warning(what: str) -> str:
    return (
        f"{what} sorted by class, so a batch from a shuffle buffer holds few classes. Our reader "
        "mixes them if it can have an index; for other readers, shard the images again."
    )


def missing_classes(classes: Sequence[str], counts: Mapping[str, Sequence[int]]) -> Iterator[str]:
    """A warning for each split that lacks classes. `counts` has its examples by class."""
    for split, by_class in counts.items():
        absent = [name for name, count in zip(classes, by_class, strict=True) if not count]
        if absent and any(by_class):
            names = ", ".join(absent[:_NAMED_CLASSES]) + ", ..." * (len(absent) > _NAMED_CLASSES)
            yield f"Split {split!r} is missing {plural(len(absent), 'class', 'classes')}: {names}."


def awkward_shards(inventory: Inventory) -> Iterator[str]:
    for split in inventory.ordered_splits:
        sizes = [
            f.listed.num_bytes if f.listed else f.num_bytes for f in inventory.present_in(split)
        ]
        mean = sum(sizes) / max(1, len(sizes))
        if any(len(sizes) >= count and mean < size for count, size in _TINY):
            yield (
                f"The {len(sizes):,} shards of split {split!r} are tiny, {format_bytes(mean)} on "
                "average. Each costs a request to open; about 100 MB is best."
            )
        # An update may leave one small shard, which the next one fills.
        is_updated = inventory.manifest is not None and bool(inventory.manifest.updates)
        if sizes and max(sizes) > _UNEVEN * min(sorted(sizes)[is_updated:] or sizes):
            yield (
                f"The shards of split {split!r} are uneven, from {format_bytes(min(sizes))} to "
                f"{format_bytes(max(sizes))}. Hosts that take whole shards get unequal work."
            )
        if empty := sizes.count(0):
            yield f"Split {split!r} has {plural(empty, 'empty shard')}."
