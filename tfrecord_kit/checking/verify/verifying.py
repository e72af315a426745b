"""Gathers the problems and the warnings into one report."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tfrecord_kit.checking import audit, recovery
from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.scan.record_check import ScanOptions, expected_schema, holds_files
from tfrecord_kit.checking.scan.scanning import DatasetScan, scan_dataset
from tfrecord_kit.checking.slicing import part_of
from tfrecord_kit.checking.verify import advice
from tfrecord_kit.checking.verify.duplicates import duplicate_warnings
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.locating import UnusableManifestError, locate
from tfrecord_kit.dataset.model import Inventory, Splits
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.index import Index
from tfrecord_kit.format.manifest import ADOPTED


@dataclass
class VerifyReport:
    shards: int = 0
    records: int | None = None  # The good ones. None if none were read.
    images_unchecked: bool = False  # Someone else's image files weren't decoded.
    problems: Problems = field(default_factory=Problems)
    warnings: list[str] = field(default_factory=list)
    similar: list[list[str]] | None = None  # Groups of near copies, if they were looked for.
    leaks: int = 0  # The first so many groups cross splits. Each is one of the problems.

    def verdict(self, *, decode: bool) -> str:
        shards, problems = plural(self.shards, "shard"), plural(self.problems.count, "problem")
        if self.records is None:
            return f"Found {problems}." if self.problems.count else f"OK: {shards}, not read."
        unchecked = self.images_unchecked * (
            " The images weren't decoded: --decode finds any that are broken or incomplete."
        )
        notes = self._near_copies() + unchecked
        if not self.problems.count:
            return f"OK: {plural(self.records, 'record')} in {shards}.{notes}"
        if self.problems.count == self.leaks:
            return f"Found {problems} in {plural(self.records, 'record')}, and no damage.{notes}"
        command = "tfrk repair --decode" if decode else "tfrk repair"
        fix = f" Restore the files, or run `{command}` to copy those." if self.records else ""
        return f"Found {problems}, and {plural(self.records, 'good record')}.{fix}{notes}"

    def _near_copies(self) -> str:
        if not self.similar:
            return "" if self.similar is None else " Found no near copies."
        across = f"{self.leaks:,} across splits" if self.leaks else "none across splits"
        return (
            f" Near copies: {plural(len(self.similar), 'group')}, {across}. "
            "`tfrk shard records --drop-similar` keeps one image of each."
        )

    def as_json(self) -> dict[str, Any]:
        count, listed = self.problems.count, self.problems.as_json()
        return {"ok": not count, **vars(self), "num_problems": count, "problems": listed}


def verify_records(
    path: str,
    *,
    split: Splits | None = None,
    quick: bool = False,
    decode: bool = False,
    similar: bool = False,
    grid: str | None = None,
    progress: bool = False,
) -> VerifyReport:
    """With `similar`, also finds the near copies, and draws any in the PNG file `grid`."""
    report = VerifyReport()
    try:
        inventory = locate(path)
    except UnusableManifestError as error:
        report.problems.add(audit.file_problem(error.folder, naming.MANIFEST, error))
        try:
            inventory = recovery.locate_without_manifest(error)
        except DataError:  # The format is newer, or only the manifest knew where the shards are.
            return report
    part = _part(inventory, path, split) if split else inventory
    report.shards = len(part.present)
    index, index_problems = audit.checked_index(inventory)
    report.problems.extend(index_problems)
    if quick:
        report.problems.extend(audit.missing_shards(part))
        report.problems.extend(audit.listing_problems(part))
        report.warnings += _warnings_without_reading(inventory)
    else:
        schema, options = (
            expected_schema(inventory),
            ScanOptions(headers=decode, decode="all" if decode else None),
        )
        # Ours were decoded or checked when they were written, and the checksums vouch for that.
        is_ours = inventory.manifest is not None and ADOPTED not in inventory.manifest.options
        report.images_unchecked = holds_files(schema) and not (decode or is_ours)
        if similar:
            from tfrecord_kit.checking.verify.similar import with_fingerprints  # Loads Numba.

            options = with_fingerprints(options, inventory, schema)
        with scan_dataset(part, schema, options, progress=progress) as scan:
            _report_problems(scan, index, report)
            report.warnings += _warnings(scan, decode)
            if similar:
                _report_near_copies(scan, grid, report)
    report.problems.extend(audit.side_file_problems(inventory))
    report.problems.extend(
        Problem(name, "is a stray shard: the manifest doesn't list it, yet a glob would read it")
        for name in audit.stray_shards(inventory)
    )
    report.warnings += [*audit.scope_warnings(inventory), *advice.awkward_shards(inventory)]
    return report


def _part(inventory: Inventory, path: str, split: Splits) -> Inventory:
    """Whole splits may be damaged. A slice needs every shard's count, so the dataset must open."""
    if inventory.is_sliced(split):
        from tfrecord_kit.dataset.opening import open_stored

        inventory = open_stored(path)
    return replace(part_of(inventory, split), tfds_folder=None)  # Or other splits would be missed.


def _report_problems(scan: DatasetScan, index: Index | None, report: VerifyReport) -> None:
    found = audit.shard_problems(scan, index)
    report.problems.extend(found.listed, unlisted=found.unlisted)
    report.records = scan.total.records
    if not report.problems.count:
        report.problems.extend(audit.count_problems(scan))
    if not report.problems.count and not report.records:
        report.problems.extend(Problem(s.file.name, "holds no records") for s in scan.shards)


def _report_near_copies(scan: DatasetScan, grid: str | None, report: VerifyReport) -> None:
    from tfrecord_kit.checking.verify import similar, similar_report

    found = similar.near_copies(scan)
    leaking = [group for group in found.groups if similar_report.crosses_splits(group)]
    within = [group for group in found.groups if not similar_report.crosses_splits(group)]
    report.similar = [[copy.name for copy in group] for group in leaking + within]
    report.leaks = len(leaking)
    report.problems.extend(map(similar_report.leak, leaking))
    report.warnings += similar_report.warnings(within, found)
    report.images_unchecked = False  # Those that didn't decode have their own warning.
    if grid and found.groups:
        similar_report.draw(leaking + within, scan, grid)


def _warnings_without_reading(inventory: Inventory) -> Iterator[str]:
    manifest = inventory.manifest
    if manifest is None:
        yield (
            "With no manifest to compare sizes with, only the files' names were checked. Leave "
            "out --quick to check the records."
        )
        return
    if manifest.sorted_by_class:
        yield advice.sorted_warning("The shards are")
    counts = {name: split.class_counts for name, split in manifest.splits.items()}
    yield from advice.missing_classes(manifest.classes, counts)


def _warnings(scan: DatasetScan, decode: bool) -> Iterator[str]:
    inventory, schema, inferred = scan.inventory, scan.schema, scan.schema.inferred
    if not inventory.manifest and all(naming.build_of(file.name) for file in inventory.shards):
        yield (
            "These shards were checked without their manifest. If it is sound, name the dataset's "
            "folder; if not, `tfrk repair` makes a whole dataset of them."
        )
    if decode and not (schema.has_image_key and inferred.holds_images):
        yield "No feature is known to hold images, so nothing was decoded."
    if inferred.refusal and schema.has_image_key:
        yield f"The reader refuses these records: {inferred.refusal}"
    for fault in dict.fromkeys(inferred.label_faults.values()):
        yield f"The reader refuses these labels: {fault}"
    yield from scan.warnings()
    yield from duplicate_warnings(scan)
    for split in scan.sorted_splits():
        yield advice.sorted_warning(f"The shards of split {split!r} are")
    classes = scan.classes()
    # Where the classes are unknown, a number that no split uses is no class.
    labels = range(len(classes)) if schema.classes else sorted({*scan.total.labels} - {-1})
    counts = {split: [t.labels[n] for n in labels] for split, t in scan.split_stats.items()}
    yield from advice.missing_classes([classes[n] for n in labels], counts)
