"""The one step that sees the whole job: names the build, counts the shards and claims DEST."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from pipelines.job.context import NO_SOURCE_NAME, Job, start_afresh
from pipelines.labels.doubts import score_warnings
from pipelines.options import ShardOptions, drawn_splits, shard_bytes
from pipelines.planning.column_types import find_column_types
from pipelines.planning.identity import choose_writer, identify
from pipelines.planning.labelling import LabelKey, Labelling, check_classes, find_labelling
from pipelines.planning.records import RecordEncoder
from pipelines.planning.rows import of_type
from pipelines.planning.scale import Survey, with_scale
from pipelines.planning.sizes import SizeModel, fit, measure
from pipelines.planning.stats import PartitionStats, SplitStats
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.example import StoredLabel
from tfrecord_kit.format.features import Column, Label
from tfrecord_kit.format.index import block_bytes_for
from tfrecord_kit.format.manifest import Changes, Shard, Split
from tfrecord_kit.storage import storage_for

K = TypeVar("K")

_FIRST_SAMPLE = 8
_FULL_SAMPLE = 96
_MAX_SAMPLE_REQUESTS = 8
_MAX_SHARDS = 400_000  # Any more, and the manifest would pass the size that readers accept.
_FEW_STRAYS = 20
_MAX_SPLITS = 1000
_USUAL_SPLITS = {"train": 0, "validation": 1, "test": 3}


class SplitPlan(NamedTuple):
    """How large a split will be, and into how many shards it is cut."""

    num_rows: int
    num_bytes: int  # Predicted.
    num_shards: int
    num_kept: int = 0  # The shards that an update keeps, which come first.
    kept_bytes: int = 0
    copied_bytes: int = 0  # Of the old records that are cut apart from the new: see `cut.py`.


class BaseShare(NamedTuple):
    """What a partition has in the dataset that an update starts from."""

    kept: dict[tuple[int, Shard], int]  # Bytes, by a shard's new number and the shard.
    copied: dict[str, int]  # Bytes, by split.


@dataclass(frozen=True)
class ShardLayout:
    """The part of the plan that every partition and shard needs."""

    build: str
    splits: dict[str, SplitPlan]
    sizes: SizeModel
    records: RecordEncoder
    value_range: tuple[float, ...] | None

    @property
    def num_rows(self) -> int:
        return sum(split.num_rows for split in self.splits.values())

    @property
    def num_shards(self) -> int:
        return sum(split.num_shards for split in self.splits.values())

    @property
    def block_bytes(self) -> int:
        return block_bytes_for(sum(s.num_bytes for s in self.splits.values()), self.num_shards)


class PartitionPlan(NamedTuple):
    """What one partition needs in order to cut its rows into shards."""

    partition: int
    layout: ShardLayout
    # To write for each split in the partitions before this one: new records, and copied ones.
    bytes_before: dict[str, int]
    copied_before: dict[str, int]
    labels: dict[LabelKey, StoredLabel]
    kept: list[tuple[int, Shard]]  # Those that hold rows of this partition, and their new numbers.


@dataclass(frozen=True, kw_only=True)
class ShardingPlan:
    """All that the planner decides."""

    layout: ShardLayout
    writer: str  # As in the manifest.
    label: Label
    columns: dict[str, Column]
    forecast: dict[str, Split]  # If no image fails its check.
    ignored: dict[str, int]
    known_rejects: dict[str, int]
    warnings: tuple[str, ...]
    has_work: bool  # False for a dry run, and when DEST holds this build already.
    partition_plans: list[PartitionPlan]
    changes: Changes | None = None  # To an update's base, if no image fails its check.


@dataclass(frozen=True, kw_only=True)
class Census:
    """What the source holds, over all partitions."""

    partitions: list[PartitionStats]
    splits: dict[str, list[SplitStats]]
    num_rows: int
    ignored: Counter[str]
    label_counts: dict[str, Counter[LabelKey]]
    labelling: Labelling
    columns: dict[str, Column]
    column_warnings: list[str]

    @property
    def forecast(self) -> dict[str, Split]:
        """The splits, if no image fails its check."""
        return {name: self.labelling.split(counts) for name, counts in self.label_counts.items()}


def make_plan(
    group: tuple[int, Iterable[PartitionStats | Survey]], *, job: Job
) -> Iterator[ShardingPlan]:
    options = job.options
    values = list(group[1])
    partitions = of_type(PartitionStats, values)
    if links := [id for stats in partitions for id in stats.lost_folders]:
        raise DataError(
            f"{NO_SOURCE_NAME}: {min(links)} is a broken link, and may have led to a class or a "
            "split. Mount its disk, or delete the link."
        )
    census = take_census(sorted(partitions, key=lambda stats: stats.partition), job)
    identity = identify(census.partitions, census.labelling.identity, job)
    writer, overwrite = choose_writer(identity, job)
    build, job = identity.build(writer), replace(job, writer=writer)

    has_work = not options.dry_run and job.destination.lacks(build, overwrite=overwrite)
    job = with_scale(job, values) if has_work else job
    sizes = size_model(census, job) if has_work or options.dry_run else SizeModel()
    splits = {name: _split_plan(parts, sizes, job) for name, parts in census.splits.items()}
    layout = shard_layout(build, splits, sizes, census, job)
    if has_work or options.dry_run:
        check_shard_count(layout)
    has_work = has_work and job.claim(build, layout.num_shards, overwrite=overwrite)
    yield sharding_plan(census, layout, job, has_work=has_work, shares={})


def take_census(
    partitions: list[PartitionStats], job: Job, earlier_classes: tuple[str, ...] = ()
) -> Census:
    ignored = _total(stats.ignored for stats in partitions)
    splits = _stats_by_split(partitions)
    if not splits:
        found = f" among {plural(ignored.total(), 'file')}" if ignored else ""
        raise DataError(
            f"{NO_SOURCE_NAME}: there are no images{found}. Check the path: it should hold a "
            "folder of images for each class."
        )
    _check_groups(partitions, job)
    label_counts = {name: _total(part.labels for part in parts) for name, parts in splits.items()}
    labelling = find_labelling(_total(label_counts.values()), job.options, earlier_classes)
    has_table = any(stats.has_table for stats in partitions)
    check_classes(
        labelling, label_counts, job.options, earlier=earlier_classes, has_table=has_table
    )
    num_rows = sum(part.num_rows for parts in splits.values() for part in parts)
    if (loose := ignored["outside_class_folders"] + ignored["outside_split_folders"]) > _FEW_STRAYS:
        raise DataError(
            f"{NO_SOURCE_NAME}: {loose:,} images lie beside the folders of the classes or splits, "
            f"in none of them. To keep them, move them into one, or give {option('labels')}. To "
            "leave them out, move them out of the source."
        )
    columns, column_warnings = find_column_types((stats.columns for stats in partitions), num_rows)
    return Census(
        partitions=partitions,
        splits=splits,
        num_rows=num_rows,
        ignored=ignored,
        label_counts=label_counts,
        labelling=labelling,
        columns=columns,
        column_warnings=column_warnings,
    )


def shard_layout(
    build: str, splits: dict[str, SplitPlan], sizes: SizeModel, census: Census, job: Job
) -> ShardLayout:
    records = RecordEncoder(census.labelling.feature, census.columns)
    return ShardLayout(build, splits, sizes, records, job.encoder.value_range)


def check_shard_count(layout: ShardLayout) -> None:
    if layout.num_shards > _MAX_SHARDS:
        raise OptionError(
            f"That would make {layout.num_shards:,} shards, over the limit of {_MAX_SHARDS:,}. "
            f"Raise {option('shard_size')}, or lower {option('min_shards')}."
        )


def sharding_plan(
    census: Census,
    layout: ShardLayout,
    job: Job,
    *,
    has_work: bool,
    shares: Mapping[int, BaseShare],
) -> ShardingPlan:
    partitions, labelling = census.partitions, census.labelling
    source_warnings = sorted(text for stats in partitions for text in stats.warnings)
    return ShardingPlan(
        layout=layout,
        writer=job.writer,
        label=labelling.feature,
        columns=census.columns,
        forecast=census.forecast,
        ignored=dict(census.ignored),
        known_rejects=dict(_total(stats.known_rejects for stats in partitions)),
        warnings=(
            *source_warnings,
            *_label_warnings(partitions, labelling, job.options),
            *census.column_warnings,
        ),
        has_work=has_work,
        partition_plans=list(_partition_plans(census, layout, shares)) if has_work else [],
    )


def _total(counts: Iterable[Mapping[K, int]]) -> Counter[K]:
    total: Counter[K] = Counter()
    for part in counts:
        total.update(part)
    return total


def _check_groups(partitions: list[PartitionStats], job: Job) -> None:
    if not (count := sum(stats.leaks for stats in partitions)):
        return
    places = min(stats.first_leak for stats in partitions if stats.leaks)
    fix = f"Move each group's images to one split, or leave out {option('group_column')}"
    if {split for split, _ in places} <= set(drawn_splits(job.options)) and job.base:
        fix = f"An update moves no image that was drawn, so {start_afresh()}"
    images = " and ".join(f"{id} ({split})" for split, id in places[:2])
    raise DataError(
        f"{NO_SOURCE_NAME}: {plural(count, 'group')} would lie in more than one split, which "
        f"inflates the scores. For example, {images} are of one group. {fix}."
    )


def _stats_by_split(partitions: list[PartitionStats]) -> dict[str, list[SplitStats]]:
    names = {name for stats in partitions for name in stats.splits}
    if len(names) > _MAX_SPLITS:
        raise DataError(
            f"The source names {len(names):,} splits, over the limit of {_MAX_SPLITS:,}. Check "
            "which column holds the split."
        )
    for name in names:
        if not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII) or name.lower() == "all":
            raise DataError(
                f"{name!r} can't name a split. Use up to 64 ASCII letters, digits, _ and -, and "
                "not `all`, which TFDS reserves."
            )
    in_order = sorted(names, key=lambda name: (_USUAL_SPLITS.get(name, 2), len(name), name))
    return {name: [s.splits[name] for s in partitions if name in s.splits] for name in in_order}


def _label_warnings(
    partitions: list[PartitionStats], labelling: Labelling, options: ShardOptions
) -> Iterator[str]:
    is_settled = options.task is not None or options.classes is not None
    if not is_settled and any(stats.has_table for stats in partitions):
        yield from score_warnings(labelling.classes)


def size_model(census: Census, job: Job) -> SizeModel:
    partitions, splits = census.partitions, census.splits
    rows = [row for stats in partitions for row in stats.sample][:_FULL_SAMPLE]
    if not rows:
        return SizeModel()
    requests = min(storage_for(rows[0].path).parallel_requests, _MAX_SAMPLE_REQUESTS)
    threads = max(job.threads(), requests)
    sample = measure(rows[:_FIRST_SAMPLE], job.encoder, threads)
    rough = fit(sample, job.encoder.options)
    largest = max(sum(part.predicted_bytes(rough) for part in parts) for parts in splits.values())
    if largest < shard_bytes(job.options) * 0.75 and job.options.min_shards == 1:
        return rough  # One shard for each split, even if this guess is only half the truth.
    return fit(sample + measure(rows[_FIRST_SAMPLE:], job.encoder, threads), job.encoder.options)


def _split_plan(parts: list[SplitStats], sizes: SizeModel, job: Job) -> SplitPlan:
    num_rows = sum(part.num_rows for part in parts)
    num_bytes = sum(part.predicted_bytes(sizes) for part in parts)
    wanted = max(job.options.min_shards, round(num_bytes / shard_bytes(job.options)))
    return SplitPlan(num_rows, num_bytes, min(wanted, num_rows))


def _partition_plans(
    census: Census, layout: ShardLayout, shares: Mapping[int, BaseShare]
) -> Iterator[PartitionPlan]:
    bytes_before, copied_before = dict.fromkeys(layout.splits, 0), dict.fromkeys(layout.splits, 0)
    for stats in census.partitions:
        kept, copied = shares.get(stats.partition, BaseShare({}, {}))
        keys = (key for split in stats.splits.values() for key in split.labels)
        yield PartitionPlan(
            partition=stats.partition,
            layout=layout,
            bytes_before=dict(bytes_before),
            copied_before=dict(copied_before),
            labels={key: census.labelling.stored[key] for key in keys},
            kept=list(kept),
        )
        for name, part in stats.splits.items():
            bytes_before[name] += part.predicted_bytes(layout.sizes) - copied.get(name, 0)
            copied_before[name] += copied.get(name, 0)
        for (_, shard), num_bytes in kept.items():
            bytes_before[shard.split] -= num_bytes
