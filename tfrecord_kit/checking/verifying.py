"""`tfrk verify`: every problem of a dataset, and the warnings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tfrecord_kit.checking import audit, hazards, recovery
from tfrecord_kit.checking.duplicates import duplicate_warnings
from tfrecord_kit.checking.pieces import Depth
from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.schema import schema_of
from tfrecord_kit.checking.strays import stray_shards, unadopted_warnings
from tfrecord_kit.checking.survey import Survey, surveyed
from tfrecord_kit.checking.target import Target, UnusableManifestError, locate
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.index import Index


@dataclass
class Verdict:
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
) -> Verdict:
    verdict = Verdict()
    try:
        target = locate(path)
    except UnusableManifestError as error:
        verdict.problems.add(audit.file_problem(error.folder, naming.MANIFEST, error))
        try:
            target = recovery.target_without_manifest(error)
        except DataError:  # The format is newer, or only the manifest knew where the shards are.
            return verdict
    verdict.shards = len(target.present)
    index, index_problems = audit.checked_index(target)
    verdict.problems.extend([*index_problems, *audit.missing_shards(target)])
    if quick:
        verdict.problems.extend(audit.listing_problems(target))
        verdict.warnings += _warnings_without_reading(target)
    else:
        with surveyed(target, schema_of(target), Depth(decode=decode), progress=progress) as survey:
            _judge(survey, index, verdict)
            verdict.warnings += _warnings(survey, decode)
    verdict.problems.extend(audit.side_file_problems(target))
    verdict.problems.extend(
        Problem(name, "is a stray shard: the manifest doesn't list it, yet a glob would read it")
        for name in stray_shards(target)
    )
    verdict.warnings += [*unadopted_warnings(target), *hazards.awkward_shards(target)]
    return verdict


def _judge(survey: Survey, index: Index | None, verdict: Verdict) -> None:
    found = audit.shard_problems(survey, index)
    verdict.problems.extend(found.listed, unlisted=found.unlisted)
    verdict.records = sum(shard.good for shard in survey.shards)
    if not verdict.problems.count:
        verdict.problems.extend(audit.count_problems(survey))
    if not verdict.problems.count and not verdict.records:
        verdict.problems.extend(Problem(s.file.name, "holds no records") for s in survey.shards)


def _warnings_without_reading(target: Target) -> Iterator[str]:
    manifest = target.manifest
    if manifest is None:
        yield (
            "With no manifest to compare sizes with, only the files' names were checked. Leave "
            "out --quick to check the records."
        )
        return
    if manifest.sorted_by_class:
        yield hazards.sorted_warning("The shards are")
    counts = {name: split.class_counts for name, split in manifest.splits.items()}
    yield from hazards.missing_classes(manifest.classes, counts)


def _warnings(survey: Survey, decode: bool) -> Iterator[str]:
    target = survey.target
    if not target.manifest and all(naming.build_of(file.name) for file in target.files):
        yield (
            "These shards were checked without their manifest. If it is sound, name the dataset's "
            "folder; if not, `tfrk repair` makes a whole dataset of them."
        )
    if decode and not survey.schema.formats:
        yield "No feature is known to hold images, so nothing was decoded."
    yield from duplicate_warnings(survey)
    for split in survey.sorted_splits():
        yield hazards.sorted_warning(f"The shards of split {split!r} are")
    classes = survey.classes()
    # Where the classes are unknown, a number that no split uses is no class.
    labels = sorted({*survey.total().labels} - {-1})
    labels = labels if survey.schema.classes is None else [*range(len(classes))]
    counts = {split: [t.labels[n] for n in labels] for split, t in survey.tallies.items()}
    yield from hazards.missing_classes([classes[n] for n in labels], counts)
