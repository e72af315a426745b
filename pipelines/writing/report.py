"""Sums up a job for its user, from the plan, the receipts and the manifest."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from pipelines.job.context import Job
from pipelines.planning.copies import DUPLICATE
from pipelines.planning.plan import ShardingPlan
from pipelines.summary import ShardSummary, SplitSummary, find_warnings
from pipelines.writing.receipt import ReceiptTotals
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import option
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import Changes, Manifest, Split


def summarise_dry_run(plan: ShardingPlan, job: Job) -> ShardSummary:
    return _summary(plan, _forecast(plan), plan.known_rejects, ReceiptTotals(), job)


def summarise(
    plan: ShardingPlan, manifest: Manifest, totals: ReceiptTotals, job: Job
) -> ShardSummary:
    has_all_receipts = len(totals.receipts) == len(manifest.shards)
    rejects = totals.rejects if has_all_receipts else _listed_rejects(job)
    summary = _summary(plan, _split_summaries(manifest), rejects, totals, job)
    if job.base not in (None, manifest.build):
        summary = replace(summary, changes=manifest.updates[-1].changes)
    return replace(summary, warnings=(*summary.warnings, *manifest.warnings))


def _duplicate_warnings(rejects: Mapping[str, int]) -> Iterator[str]:
    if count := rejects.get(DUPLICATE):
        yield (
            f"Left out {plural(count, 'copy', 'copies')} of images that another split holds, "
            f"which would inflate the scores. {naming.REJECTS} lists them. To keep a benchmark's "
            f"counts, add {option('keep_duplicates', True)}."
        )


def _listed_rejects(job: Job) -> Counter[str]:
    reasons: Counter[str] = Counter()
    path = job.destination.file(naming.REJECTS)
    # The list is the user's to edit or delete.
    unreadable = suppress(FileNotFoundError, ValueError, KeyError, TypeError)
    with unreadable, job.destination.storage.open(path) as lines:
        reasons.update(str(json.loads(line)["reason"]) for line in lines)
    return reasons


def _split_summary(split: Split, num_shards: int, num_bytes: int) -> SplitSummary:
    return SplitSummary(
        num_examples=split.num_examples,
        num_shards=num_shards,
        num_bytes=num_bytes,
        class_counts=split.class_counts,
        unlabelled=split.unlabelled,
    )


def _forecast(plan: ShardingPlan) -> dict[str, SplitSummary]:
    return {
        name: _split_summary(plan.forecast[name], split.num_shards, split.num_bytes)
        for name, split in plan.layout.splits.items()
    }


def _split_summaries(manifest: Manifest) -> dict[str, SplitSummary]:
    sizes = defaultdict(list)
    for shard in manifest.shards:
        sizes[shard.split].append(shard.num_bytes)
    return {
        name: _split_summary(split, len(sizes[name]), sum(sizes[name]))
        for name, split in manifest.splits.items()
    }


def _summary(
    plan: ShardingPlan,
    splits: dict[str, SplitSummary],
    rejects: Mapping[str, int],
    totals: ReceiptTotals,
    job: Job,
) -> ShardSummary:
    num_images, classes = plan.layout.num_rows, plan.label.classes or ()
    written = sum(split.num_examples for split in splits.values())
    shards = sum(split.num_shards for split in splits.values())
    fresh = sum(not receipt.reused for receipt in totals.receipts)
    dry_run = job.options.dry_run
    kept = sum(split.num_kept for split in plan.layout.splits.values())
    changes = plan.changes
    if job.options.update and changes is None:  # There was no dataset yet.
        changes = Changes(added=written, new_classes=classes)
    return ShardSummary(
        dest=job.destination.path,
        build=plan.layout.build,
        found=num_images + sum(plan.ignored.values()),
        written=written,
        rejected=num_images - written,
        ignored=sum(plan.ignored.values()),
        shards=shards,
        shards_reused=kept if dry_run else shards - fresh,
        classes=classes,
        splits=splits,
        rejected_by_reason=dict(sorted(rejects.items())),
        ignored_by_reason=dict(sorted(plan.ignored.items())),
        conversions=dict(sorted(totals.conversions.items())),
        warnings=(
            *plan.warnings,
            *find_warnings(classes, splits, plan.ignored, job.options),
            *_duplicate_warnings(rejects),
        ),
        dry_run=dry_run,
        unchanged=not (plan.has_work or dry_run),
        task=plan.label.task,
        targets=plan.label.targets,
        columns=plan.columns,
        annotations=dict(totals.annotations),
        changes=changes,
    )
