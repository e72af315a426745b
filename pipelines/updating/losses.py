"""Stops an update that would lose much, as a wrong path or an unmounted disk makes it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pipelines.job.context import START_AFRESH, Job
from pipelines.planning.labelling import classes_in
from pipelines.planning.plan import Census
from pipelines.planning.rows import ImageRow
from pipelines.source_image import BROKEN_LINK
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Manifest

_MOST_REMOVED = 0.1


class Removed(NamedTuple):
    """The ids, in one partition, of the examples that no image of the source replaces."""

    ids: set[str]


class BrokenLinks(NamedTuple):
    """One partition's broken links, and the paths where a link would explain a removal."""

    ids: set[str]
    suspects: set[str]

    @classmethod
    def among(cls, rows: list[ImageRow], values: list[Any]) -> "BrokenLinks":
        ids = {row.id for row in rows if row.rejected == BROKEN_LINK}
        removed = {id for value in values if isinstance(value, Removed) for id in value.ids}
        return cls(ids, (ids & removed).union(*map(_folders_of, removed)))


def _folders_of(id: str) -> Iterator[str]:
    while id := id.rpartition("/")[0]:
        yield id


def check_removals(
    census: Census, base: Manifest, removed: int, links: list[BrokenLinks], job: Job
) -> None:
    losses = _removals(census, base, removed, links)
    if not job.options.allow_removals and (loss := next(iter(losses), None)):
        raise removal_error(loss, job)


def removal_error(loss: str, job: Job) -> DataError:
    return DataError(
        f"{job.destination.path}: the update would remove {loss}. Check that the source is the "
        "right one, and that all of it is there. If you mean it, add --allow-removals."
    )


def _removals(
    census: Census, base: Manifest, removed: int, links: list[BrokenLinks]
) -> Iterable[str]:
    """The most telling cause comes first."""
    suspects = {path for part in links for path in part.suspects}
    for link in sorted(id for part in links for id in part.ids & suspects):
        yield f"what lay behind {link}, which is now a broken link"
    for name, split in base.splits.items():
        if split.num_examples and not any(census.label_counts.get(name, {}).values()):
            yield f"the whole split {name}"
    if removed > _MOST_REMOVED * base.counts.written:
        yield f"{removed:,} of the dataset's {base.counts.written:,} images"
    left = _classes_in_use(census)
    sizes = map(sum, zip(*(split.class_counts for split in base.splits.values()), strict=True))
    for number, size in enumerate(sizes):
        if 0 < size <= removed and number not in left:  # With fewer removed, it was relabelled.
            yield f"every image of the class {base.classes[number]}"


def _classes_in_use(census: Census) -> set[int]:
    keys = {key for counts in census.label_counts.values() for key in +counts if key is not None}
    return {number for key in keys for number in classes_in(census.labelling.stored[key])}


def label_loss_warnings(
    census: Census, base: Manifest, counts: Counter[str], job: Job
) -> list[str]:
    """Refuses what a forgotten flag would cost, unless --overwrite allows it."""
    losses, labelling = [], census.labelling
    had_labels = any(split.unlabelled < split.num_examples for split in base.splits.values())
    if had_labels and all(key is None for keys in census.label_counts.values() for key in keys):
        losses.append(("every label", "Give --labels as before"))
    elif base.classes and _uses_only_new_classes(census, base):
        losses.append(("every image's class to a new one", "Give --classes and --labels as before"))
    if dropped := [name for name in base.targets if name not in labelling.targets]:
        losses.append((f"the targets {', '.join(dropped)}", "Name the labels' columns as before"))
    if dropped := [name for name in base.columns if name not in census.columns]:
        losses.append((f"the columns {', '.join(dropped)}", "Give --columns as before"))
    if counts["had_group"] and not counts["grouped"]:
        losses.append(("its groups", "Give --group-column as before"))
    if losses and not job.options.overwrite:
        loss, fix = losses[0]
        raise DataError(
            f"{job.destination.path}: the dataset would lose {loss}. {fix}, or add --overwrite to "
            "update it all the same."
        )
    if labelling.targets[: len(base.targets)] != base.targets and not losses:
        raise DataError(
            f"{job.destination.path}: its targets are {', '.join(base.targets)}. Give those first "
            f"and in that order, or {START_AFRESH}."
        )
    return [f"The dataset loses {loss}." for loss, _ in losses]


def _uses_only_new_classes(census: Census, base: Manifest) -> bool:
    """No later update could take them out again, so a slip would stay for good."""
    return min(_classes_in_use(census), default=-1) >= len(base.classes)
