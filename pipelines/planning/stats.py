"""Sums up one partition's rows, so that the planner never sees the rows themselves."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pipelines.job.context import Job
from pipelines.labels.class_names import escape_stray_bytes
from pipelines.planning.column_types import ColumnStats, add_values
from pipelines.planning.groups import GroupSplits, divided_groups
from pipelines.planning.labelling import LabelKey
from pipelines.planning.partitioning import SourceWarnings
from pipelines.planning.rows import Row, of_type, rows_in
from pipelines.planning.scale import Survey, plan_survey
from pipelines.planning.sizes import SizeModel, is_copying, known_bytes_and_bin
from pipelines.source_image import BROKEN_LINK

FIRST_ROWS = 8
_SAMPLES_PER_PARTITION = 2


@dataclass
class SplitStats:
    """The sums of a partition's rows in one split."""

    num_rows: int = 0
    known_bytes: int = 0
    size_bins: dict[int, int] = field(default_factory=dict)
    labels: dict[LabelKey, int] = field(default_factory=dict)  # Known rejects count as 0.

    def predicted_bytes(self, model: SizeModel) -> int:
        bins = self.size_bins.items()
        return self.known_bytes + sum(model.predict(size_bin) * count for size_bin, count in bins)


@dataclass(frozen=True, kw_only=True)
class PartitionStats:
    """All that the planner learns of a partition."""

    partition: int
    digest: bytes
    paths_digest: bytes  # Of the paths that the ids don't spell out.
    first_rows: list[Row]  # Of those that will be loaded, if the loader has no version.
    splits: dict[str, SplitStats]
    sample: list[Row]  # The first of the rows whose stored size must be predicted.
    ignored: dict[str, int]  # By reason, as `known_rejects` is.
    known_rejects: dict[str, int]
    leaks: int  # Groups that lie in several splits.
    first_leak: list[tuple[str, str]]  # As `divided_groups` gives it.
    lost_folders: list[str]  # A few of the broken links that are named like folders.
    lacks_versions: bool
    warnings: set[str]
    columns: dict[str, ColumnStats]
    has_table: bool  # Some label is not a folder's name.


def partition_stats(
    group: tuple[int, Iterable[bytes | GroupSplits | SourceWarnings]], *, job: Job
) -> Iterator[tuple[int, PartitionStats | Survey]]:
    """A partition's stats and survey, under the key 0, which gathers them for the planner."""
    values = list(group[1])
    rows = rows_in(values)
    yield 0, sum_up(group[0], rows, values, job)
    yield from plan_survey(rows, job)


def sum_up(partition: int, rows: list[Row], values: list[Any], job: Job) -> PartitionStats:
    copying = is_copying(job.encoder.options)
    digest = hashlib.blake2b(digest_size=16)
    splits: dict[str, SplitStats] = defaultdict(SplitStats)
    ignored: dict[str, int] = defaultdict(int)
    known_rejects: dict[str, int] = defaultdict(int)
    sample: list[Row] = []
    columns: dict[str, ColumnStats] = {}
    for row in rows:
        if row.ignored:
            ignored[row.ignored] += 1
            continue
        reason = row.rejected[0] if row.rejected else None
        if reason:
            known_rejects[reason] += 1
        identity = row.id, row.split, row.label, row.size, row.version, row.offset, reason
        digest.update(ascii(identity).encode() + row.fingerprint)
        if row.targets or row.columns:  # Only then, so that earlier builds keep their names.
            digest.update(ascii((row.targets, row.columns)).encode())
            add_values(columns, row.columns, row.id)
        known_bytes, size_bin = known_bytes_and_bin(row, copying=copying)
        split = splits[row.split]
        split.num_rows += 1
        split.known_bytes += known_bytes
        split.labels[row.label] = split.labels.get(row.label, 0) + (not reason)
        if size_bin is not None:
            split.size_bins[size_bin] = split.size_bins.get(size_bin, 0) + 1
            if len(sample) < _SAMPLES_PER_PARTITION:
                sample.append(row)
    leaks = divided_groups(of_type(GroupSplits, values))
    to_load = [row for row in rows if not (row.ignored or row.rejected)]
    return PartitionStats(
        partition=partition,
        digest=digest.digest() if splits else b"",  # Ignored files leave the build as it is.
        paths_digest=_paths_digest(to_load),
        first_rows=to_load[:FIRST_ROWS] if job.encoder.loader_version is None else [],
        splits=dict(splits),
        sample=sample,
        ignored=dict(ignored),
        known_rejects=dict(known_rejects),
        leaks=len(leaks),
        first_leak=min(leaks, default=[]),
        lost_folders=[row.id for row in rows if _may_be_lost_folder(row)][:FIRST_ROWS],
        lacks_versions=not all(row.version for row in to_load),
        warnings={text for part in of_type(SourceWarnings, values) for text in part.texts},
        columns=columns,
        has_table=any(isinstance(r.label, str) and f"{r.label}/" not in r.id for r in rows),
    )


def _may_be_lost_folder(row: Row) -> bool:
    return row.ignored == BROKEN_LINK[0] and not re.search(r"\.[a-zA-Z]\w{0,3}$", row.id)


def _paths_digest(rows: list[Row]) -> bytes:
    """A path that ends with its id is left out, so that a folder may move and stay the same."""
    paths = [row.path for row in rows if not escape_stray_bytes(row.path).endswith(row.id)]
    return hashlib.blake2b(ascii(paths).encode(), digest_size=16).digest() if paths else b""
