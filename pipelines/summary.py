"""What a job did, or with `dry_run` what it would do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.labels.kinds import LABEL_KINDS
from pipelines.options import ShardOptions, drawn_splits
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import option
from tfrecord_kit.format.features import Column, Task
from tfrecord_kit.format.manifest import Changes

_NAMES_SHOWN = 5
_UNEVEN = 0.25  # A class is this far from its share of a split, and two images at least.
# Images that were left out, which the user may not expect.
_SURPRISES = {
    "outside_class_folders": "beside the class folders, in none of them",
    "outside_split_folders": "beside the split folders, in none of them",
}


@dataclass(frozen=True, kw_only=True)
class SplitSummary:
    num_examples: int
    num_shards: int
    num_bytes: int
    class_counts: tuple[int, ...]  # With tags, an image counts towards each that it has.
    unlabelled: int = 0


@dataclass(frozen=True, kw_only=True)
class ShardSummary:
    """found = written + rejected + ignored. In a dry run, the numbers are forecasts."""

    dest: str
    build: str
    found: int
    written: int
    rejected: int
    ignored: int
    shards: int
    shards_reused: int
    classes: tuple[str, ...]
    splits: dict[str, SplitSummary]
    rejected_by_reason: dict[str, int]
    ignored_by_reason: dict[str, int]
    conversions: dict[str, int]
    warnings: tuple[str, ...]
    dry_run: bool
    unchanged: bool  # DEST held this very dataset already.
    task: Task = "classification"
    targets: tuple[str, ...] = ()
    columns: dict[str, Column] = field(default_factory=dict)
    annotations: dict[str, int] = field(default_factory=dict)  # Of the shards that it wrote.
    changes: Changes | None = None  # With `update`.

    @property
    def label_nouns(self) -> tuple[str, str]:
        """What one of its classes, tags or targets is called, and what several are."""
        return LABEL_KINDS[self.task].nouns


def find_warnings(
    classes: Sequence[str],
    splits: Mapping[str, SplitSummary],
    ignored: Mapping[str, int],
    options: ShardOptions,
) -> Iterator[str]:
    has_classes = LABEL_KINDS[options.task] == LABEL_KINDS[None]
    yield from _layout_warnings(classes if has_classes else (), ignored)
    for name in drawn_splits(options):
        if name not in splits:
            yield f"No image fell into the split {name}, so the dataset lacks it."
    for name, split in splits.items():
        counts = zip(classes, split.class_counts, strict=True)
        absent = [class_name for class_name, count in counts if not count]
        if split.unlabelled:
            lack = "class (label -1)" if has_classes else "label"
            yield f"The split {name} has {plural(split.unlabelled, 'image')} with no {lack}."
        if not split.num_examples:
            yield f"Every image of the split {name} was rejected."
        elif absent and any(split.class_counts):
            more = f" and {len(absent) - _NAMES_SHOWN:,} more" if absent[_NAMES_SHOWN:] else ""
            yield f"The split {name} has no images of {', '.join(absent[:_NAMES_SHOWN])}{more}."
    if not options.stratify:
        drawn = {name: splits[name] for name in drawn_splits(options) if name in splits}
        yield from _uneven_draw_warnings(classes, drawn)


def _uneven_draw_warnings(
    classes: Sequence[str], drawn: Mapping[str, SplitSummary]
) -> Iterator[str]:
    num_images = sum(split.num_examples for split in drawn.values())
    uneven = []
    for label, name in enumerate(classes):
        total = sum(split.class_counts[label] for split in drawn.values())
        for split in drawn.values() if total else ():
            share = total * split.num_examples / num_images
            if abs(split.class_counts[label] - share) >= max(2, _UNEVEN * share):
                uneven.append((total, name, label))
    if uneven:
        _, name, label = min(uneven)
        counts = [f"{split.class_counts[label]:,} in {key}" for key, split in drawn.items()]
        yield (
            f"The draw left the class {name} uneven: "
            f"{', '.join(counts[:10])}{', ...' if counts[10:] else ''}. Add "
            f"{option('stratify', True)} to give each split its share."
        )


def _layout_warnings(classes: Sequence[str], ignored: Mapping[str, int]) -> Iterator[str]:
    for reason, place in _SURPRISES.items():
        if reason in ignored:
            yield f"Ignored {plural(ignored[reason], 'image')} {place}."
    if links := ignored.get("broken_link"):
        yield f"Ignored {plural(links, 'broken link')}. Is a disk with more images unmounted?"
    if len(classes) == 1:
        yield f"There is only one class, {classes[0]}. Is the source one folder too high?"
