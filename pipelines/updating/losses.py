"""Stops an update that would lose much, as a wrong path or an unmounted disk makes it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pipelines.job.context import Job, start_afresh
from pipelines.planning.plan import Census
from pipelines.planning.rows import Row, of_type
from pipelines.source_image import BROKEN_LINK
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.manifest import Manifest, Split

_MOST_REMOVED = 0.1


class Removed(NamedTuple):
    """The ids, in one partition, of the examples that no image of the source replaces."""

    ids: set[str]


class BrokenLinks(NamedTuple):
    """One partition's broken links, and the paths where a link would explain a removal."""

    ids: set[str]
    suspects: set[str]

    @classmethod
    def among(cls, rows: list[Row], values: list[Any]) -> "BrokenLinks":
        ids = {row.id for row in rows if row.rejected == BROKEN_LINK}
        removed = {id for part in of_type(Removed, values) for id in part.ids}
        return cls(ids, (ids & removed).union(*map(_folders_of, removed)))


def _folders_of(id: str) -> Iterator[str]:
    while id := id.rpartition("/")[0]:
        yield id


def check_links(links: list[BrokenLinks], job: Job) -> None:
    suspects = {path for part in links for path in part.suspects}
    if guilty := [id for part in links for id in part.ids & suspects]:
        refuse_removal(f"what lay behind {min(guilty)}, which is now a broken link", job)


def check_removals(base: Manifest, splits: Mapping[str, Split], removed: int, job: Job) -> None:
    """`splits` are those that the dataset would have after the update."""
    for name, split in base.splits.items():
        if split.num_examples and not (name in splits and splits[name].num_examples):
            refuse_removal(f"the whole split {name}", job)
    if removed > _MOST_REMOVED * base.counts.written:
        refuse_removal(f"{removed:,} of the dataset's {base.counts.written:,} images", job)
    for name, had, has in zip(
        base.classes, _class_sizes(base.splits), _class_sizes(splits), strict=False
    ):
        if 0 < had <= removed and not has:  # With fewer removed, the class was renamed.
            refuse_removal(f"every image of the class {name}", job)


def _class_sizes(splits: Mapping[str, Split]) -> Iterator[int]:
    return map(sum, zip(*(split.class_counts for split in splits.values()), strict=True))


def refuse_removal(loss: str, job: Job) -> None:
    if not job.options.allow_removals:
        raise DataError(
            f"{job.destination.path}: the update would remove {loss}. Check that the source is "
            "the right one and is all there, and that no split copies another. If you mean it, "
            f"add {option('allow_removals', True)}."
        )


def label_loss_warnings(
    census: Census, base: Manifest, counts: Counter[str], removed: int, job: Job
) -> list[str]:
    """Refuses what a forgotten flag would cost, unless --overwrite allows it."""
    losses, targets = [], census.labelling.feature.targets
    had, has = (
        sum(split.num_examples - split.unlabelled for split in splits.values())
        for splits in (base.splits, census.forecast)
    )
    if had and not has:
        losses.append(("every label", f"Give {option('labels')} as before"))
    elif had - has - removed > _MOST_REMOVED * had:
        losses.append((f"{had - has:,} of its {had:,} labels", "Check the source's labels"))
    elif base.classes and _uses_only_new_classes(census, base):
        losses.append(
            (
                "every image's class to a new one",
                f"Give {option('classes')} and {option('labels')} as before",
            )
        )
    if dropped := [name for name in base.targets if name not in targets]:
        losses.append((f"the targets {', '.join(dropped)}", "Name the labels' columns as before"))
    if dropped := [name for name in base.columns if name not in census.columns]:
        losses.append((f"the columns {', '.join(dropped)}", f"Give {option('columns')} as before"))
    if counts["had_group"] and not counts["grouped"]:
        losses.append(("its groups", f"Give {option('group_column')} as before"))
    if losses and not job.options.overwrite:
        loss, fix = losses[0]
        raise DataError(
            f"{job.destination.path}: the dataset would lose {loss}. {fix}, or add "
            f"{option('overwrite', True)} to update it all the same."
        )
    if targets[: len(base.targets)] != base.targets and not losses:
        raise DataError(
            f"{job.destination.path}: its targets are {', '.join(base.targets)}. Give those first "
            f"and in that order, or {start_afresh()}."
        )
    return [f"The dataset loses {loss}." for loss, _ in losses]


def _uses_only_new_classes(census: Census, base: Manifest) -> bool:
    """No later update could take them out again, so a slip would stay for good."""
    keys = {key for counts in census.label_counts.values() for key in counts if key is not None}
    used = {number for key in keys for number in census.labelling.classes_of(key)}
    return min(used, default=-1) >= len(base.classes)
