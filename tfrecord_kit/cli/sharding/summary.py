"""Prints what `tfrk shard` did."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfrecord_kit.cli.output import show, show_json, show_table, warn
from tfrecord_kit.common.text import format_bytes, plural

if TYPE_CHECKING:
    from pipelines import ShardSummary
    from tfrecord_kit.format.features import Column

_CLASSES_SHOWN = 20
_SPLITS_SHOWN = 12


def show_summary(summary: ShardSummary | None, as_json: bool, flag_warnings: list[str]) -> None:
    from dataclasses import asdict

    warnings = [*flag_warnings, *(summary.warnings if summary else ())]
    for warning in warnings:
        warn(warning)
    if as_json:
        result = asdict(summary) if summary else {"awaited": False}
        if summary and summary.changes is None:
            del result["changes"]
        if summary and not summary.annotations:
            del result["annotations"]
        show_json(result | {"warnings": warnings} if warnings else result)
    elif summary is None:
        show("Beam has the job. Its options ask not to run it, or not to wait for it.")
    else:
        _show_text(summary)


def _show_text(summary: ShardSummary) -> None:
    contents = f"{plural(summary.written, 'image')} in {plural(summary.shards, 'shard')}"
    if summary.changes and not summary.unchanged:
        verb = "Would update" if summary.dry_run else "Updated"
        show(f"{verb} {summary.dest}: {summary.changes}.")
        check = ", less any that fail their check" if summary.dry_run else ""
        holds = "would hold" if summary.dry_run else "holds"
        show(f"It {holds} {contents} ({summary.shards_reused:,} reused){check}.")
    elif summary.dry_run:
        show(f"Would write {contents} to {summary.dest}, less any that fail their check.")
    elif summary.unchanged:
        show(f"{summary.dest} is up to date: {contents}.")
    else:
        reused = f" ({summary.shards_reused:,} reused)" if summary.shards_reused else ""
        show(f"Wrote {contents}{reused} to {summary.dest}")
    show()
    about = "about " if summary.dry_run else ""
    show_table(
        ("split", "images", "shards", "size"),
        [
            (name, split.num_examples, split.num_shards, about + format_bytes(split.num_bytes))
            for name, split in summary.splits.items()
        ],
    )
    show()
    _show_class_counts(summary, summary.label_nouns[0])
    _show_labels(summary, summary.label_nouns)
    show(
        f"Found {plural(summary.found, 'file')}: {summary.written:,} "
        f"{'to write' if summary.dry_run else 'written'}, {summary.rejected:,} rejected, "
        f"{summary.ignored:,} ignored"
    )
    _show_counts(
        "Rejected", summary.rejected_by_reason, "" if summary.dry_run else " (see rejects.jsonl)"
    )
    if "duplicate" in summary.rejected_by_reason:
        show("A duplicate is an image that another split holds. --keep-duplicates keeps it.")
    _show_counts("Ignored", summary.ignored_by_reason)
    _show_counts("Converted", summary.conversions)
    _show_counts("Annotations", summary.annotations)


def _show_class_counts(summary: ShardSummary, noun: str) -> None:
    splits = dict(list(summary.splits.items())[:_SPLITS_SHOWN])
    counts = zip(*(split.class_counts for split in splits.values()), strict=True)
    rows = list(zip(summary.classes, counts, strict=True))
    if len(rows) > _CLASSES_SHOWN:
        rows, noun = sorted(rows, key=lambda row: sum(row[1]))[:_CLASSES_SHOWN], f"rarest {noun}"
    if rows:
        show_table((noun, *splits), [(name, *row) for name, row in rows])
        if len(summary.splits) > len(splits):
            show("--json has the counts of the other splits.")
        show()


def _show_labels(summary: ShardSummary, nouns: tuple[str, str]) -> None:
    names = summary.targets or summary.classes
    listed = ", ".join(names[:_CLASSES_SHOWN]) + (", ..." if names[_CLASSES_SHOWN:] else "")
    count = plural(len(names), *nouns)
    show(f"{count}: {listed}" if names else count)
    if summary.columns:
        listed = ", ".join(f"{name} ({_type_of(c)})" for name, c in summary.columns.items())
        show(f"{plural(len(summary.columns), 'column')}: {listed}")


def _type_of(column: Column) -> str:
    if column.dtype == "category":
        return plural(len(column.categories), "category", "categories")
    return f"{column.dtype}{list(column.shape) or ''}"


def _show_counts(title: str, counts: Mapping[str, int], ending: str = "") -> None:
    if counts:
        kinds = sorted(counts.items(), key=lambda item: -item[1])
        listed = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        show(f"{title}: {listed}{ending}")
