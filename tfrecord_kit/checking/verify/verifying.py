"""Gathers the problems and the warnings into one report."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tfrecord_kit.checking import audit, recovery
from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.scan.record_check import expected_schema
from tfrecord_kit.checking.scan.scanning import DatasetScan, scan_dataset
from tfrecord_kit.checking.scan.tasks import ScanDepth
from tfrecord_kit.checking.verify import advice
from tfrecord_kit.checking.verify.duplicates import duplicate_warnings
from tfrecord_kit.dataset.locating import UnusableManifestError, locate
from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.index import Index


@dataclass
class VerifyReport:
    shards: int = 0
    records: int | None = None  # The good ones. None if none were read.
    problems: Problems = field(default_factory=Problems)
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.problems.count,
            "shards": self.shards,
            "records": self.records,
            "num_problems": self.problems.count,
            "problems": [problem.as_json() for problem in self.problems.listed],
            "warnings": self.warnings,
        }


def verify_records(
    path: str, *, quick: bool = False, decode: bool = False, progress: bool = False
) -> VerifyReport:
    report = VerifyReport()
    try:
        inventory = locate(path)
    except UnusableManifestError as error:
        report.problems.add(audit.file_problem(error.folder, naming.MANIFEST, error))
        try:
            inventory = recovery.locate_without_manifest(error)
        except DataError:  # The format is newer, or only the manifest knew where the shards are.
            return report
    report.shards = len(inventory.present)
    index, index_problems = audit.checked_index(inventory)
    report.problems.extend(index_problems)
    if quick:
        report.problems.extend(
            [*audit.missing_shards(inventory), *audit.listing_problems(inventory)]
        )
        report.warnings += _warnings_without_reading(inventory)
    else:
        with scan_dataset(
            inventory, expected_schema(inventory), ScanDepth(decode=decode), progress=progress
        ) as scan:
            _judge(scan, index, report)
            report.warnings += _warnings(scan, decode)
    report.problems.extend(audit.side_file_problems(inventory))
    report.problems.extend(
        Problem(name, "is a stray shard: the manifest doesn't list it, yet a glob would read it")
        for name in audit.stray_shards(inventory)
    )
    report.warnings += [*audit.scope_warnings(inventory), *advice.awkward_shards(inventory)]
    return report


def _judge(scan: DatasetScan, index: Index | None, report: VerifyReport) -> None:
    found = audit.shard_problems(scan, index)
    report.problems.extend(found.listed, unlisted=found.unlisted)
    report.records = sum(shard.good for shard in scan.shards)
    if not report.problems.count:
        report.problems.extend(audit.count_problems(scan))
    if not report.problems.count and not report.records:
        report.problems.extend(Problem(s.file.name, "holds no records") for s in scan.shards)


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
    inventory = scan.inventory
    if not inventory.manifest and all(naming.build_of(file.name) for file in inventory.shards):
        yield (
            "These shards were checked without their manifest. If it is sound, name the dataset's "
            "folder; if not, `tfrk repair` makes a whole dataset of them."
        )
    if decode and not scan.schema.formats:
        yield "No feature is known to hold images, so nothing was decoded."
    if scan.schema.refusal and scan.schema.has_image_key:
        yield f"The reader refuses these records: {scan.schema.refusal}"
    for fault in dict.fromkeys(scan.schema.label_faults.values()):
        yield f"The reader refuses these labels: {fault}"
    yield from scan.warnings()
    yield from duplicate_warnings(scan)
    for split in scan.sorted_splits():
        yield advice.sorted_warning(f"The shards of split {split!r} are")
    classes = scan.classes()
    # Where the classes are unknown, a number that no split uses is no class.
    labels = sorted({*scan.total().labels} - {-1})
    labels = (
        labels
        if scan.schema.label and scan.schema.label.classes is None
        else [*range(len(classes))]
    )
    counts = {split: [t.labels[n] for n in labels] for split, t in scan.split_stats.items()}
    yield from advice.missing_classes([classes[n] for n in labels], counts)
