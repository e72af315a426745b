"""`tfrk repair`: a new dataset with every good record of a damaged one."""

import json
import os
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any

from tfrecord_kit.checking import audit, recovery
from tfrecord_kit.checking.copying import copy_shards, our_names, their_names
from tfrecord_kit.checking.pieces import Depth
from tfrecord_kit.checking.problems import Problems, unreadable
from tfrecord_kit.checking.publishing import build_id, describe_images, publish, with_shards
from tfrecord_kit.checking.schema import Schema, image_keys_error, schema_of
from tfrecord_kit.checking.survey import Survey, surveyed
from tfrecord_kit.checking.target import (
    ADOPTED,
    Target,
    UnusableManifestError,
    locate,
    stray_shards,
    unadopted_warnings,
)
from tfrecord_kit.checking.tfds_copy import copy_tfds_files
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.compression import SWELLS
from tfrecord_kit.format.manifest import Counts, Manifest
from tfrecord_kit.format.tfds_metadata import tfds_side_files
from tfrecord_kit.storage import absolute, base_name, is_gcs, join, storage_for
from tfrecord_kit.text import plural

_CLAIM = "repair"


@dataclass(kw_only=True)
class Outcome:
    kept: int
    lost: int
    lost_is_exact: bool  # Only a manifest or TFDS's metadata knows what damage has swallowed.
    losses: Problems
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "kept": self.kept,
            "lost": self.lost,
            "lost_is_exact": self.lost_is_exact,
            "losses": [loss.as_json() for loss in self.losses.listed],
            "warnings": self.warnings,
        }


def repair_records(
    path: str, dest: str, *, decode: bool = False, progress: bool = False
) -> Outcome:
    dest, storage = absolute(dest), storage_for(dest)
    target, is_orphan, warnings = _source(path)
    _check_dest(dest, path, target)
    schema = _orphan_schema(target) if is_orphan else schema_of(target)
    # A schema that was guessed from a few records is no reason to drop an intact one.
    is_guessed = target.manifest is None and not is_orphan
    depth = Depth(headers=is_orphan, decode=decode, keep_misfits=is_guessed and not decode)
    with surveyed(target, schema, depth, progress=progress) as survey:
        outcome = _outcome(survey, warnings)
        build = build_id(survey, target.manifest and target.manifest.build)
        manifest = _recovered_manifest(survey) if is_orphan else target.manifest
        _claim(dest, build)
        if manifest is None:
            _copy_as_it_was(survey, None, dest, progress)
        elif ADOPTED in manifest.options:
            _copy_as_it_was(survey, replace(manifest, build=build), dest, progress)
        else:
            _copy_as_ours(survey, replace(manifest, build=build), outcome, dest, progress)
    storage.delete_tree(join(dest, naming.WORK_FOLDER))
    return outcome


def _source(path: str) -> tuple[Target, bool, list[str]]:
    """The target; whether it is our shards without their manifest; and warnings."""
    warnings = []
    try:
        target = locate(path)
    except UnusableManifestError as error:
        target = recovery.target_without_manifest(error)
        cause = audit.file_problem(error.folder, naming.MANIFEST, error)
        warnings.append(f"{str(cause).partition('. Restore')[0]}. The shards were read without it.")
    orphans = None if target.manifest else recovery.one_build(target)
    left_out = stray_shards(target)
    if orphans:
        left_out = sorted({f.name for f in target.present} - {f.name for f in orphans.files})
    elif warnings:
        warnings.append("The copy has no manifest; `tfrk adopt` makes one.")
    if left_out:
        warnings.append(f"Left out {plural(len(left_out), 'stray shard')}: {', '.join(left_out)}.")
    warnings += unadopted_warnings(target)
    return orphans or target, orphans is not None, warnings


def _check_dest(dest: str, path: str, target: Target) -> None:
    entry = storage_for(path).stat(absolute(path))
    inputs = {target.folder, target.root} if target.manifest else set()
    inputs |= {absolute(path)} if entry and entry.is_dir else set()
    if any((_real(dest) + "/").startswith(_real(folder) + "/") for folder in inputs):
        raise DataError(
            f"{dest}: it is, or lies in, the folder to repair, which is never changed. Name a new "
            "folder elsewhere."
        )
    storage = storage_for(dest)
    found = storage.stat(dest)
    is_taken = found and (not found.is_dir or any(storage.list_dir(dest)))
    if is_taken and not storage.stat(join(dest, naming.WORK_FOLDER, _CLAIM)):
        raise DataError(f"{dest}: it exists, and isn't an empty folder. Name a new one.")


def _real(path: str) -> str:
    return path if is_gcs(path) else os.path.realpath(path)


def _claim(dest: str, build: str) -> None:
    """Marks DEST as unfinished. Only the same repair may carry on there."""
    path = join(dest, naming.WORK_FOLDER, _CLAIM)
    storage = storage_for(path)
    if not storage.create(path, build.encode()) and storage.read(path) != build.encode():
        raise DataError(
            f"{dest}: it holds an unfinished repair of other records. Delete it, or name a new one."
        )


def _orphan_schema(target: Target) -> Schema:
    # No class list: the label file may be damaged too, and that shouldn't cost records.
    schema = replace(schema_of(target), classes=None, size_keys=("height", "width"))
    return schema if schema.is_raw else replace(schema, formats=("jpeg", "png"))


def _outcome(survey: Survey, warnings: list[str]) -> Outcome:
    target = survey.target
    index, index_problems = audit.checked_index(target)
    losses, found = Problems(), audit.shard_problems(survey, index)
    losses.extend([*audit.missing_shards(target), *found.listed], unlisted=found.unlisted)
    if too_large := next((loss for loss in losses.listed if SWELLS in loss.reason), None):
        raise DataError(f"{target.root}: {too_large}. If that is meant, decompress it first.")
    kept = sum(shard.good for shard in survey.shards)
    if not kept:
        raise unreadable(target.root, next(iter(losses.listed), None))
    surveyed_shards = {shard.file.name: shard for shard in survey.shards}
    lost, is_exact = 0, True
    for file in target.files:
        shard = surveyed_shards.get(file.name)
        if file.promised_records is not None:
            lost += max(0, file.promised_records - (shard.good if shard else 0))
        else:
            lost += shard.lost if shard else 1
            is_exact &= shard is not None and not shard.is_torn
    warnings += [
        f"{problem.shard} was damaged or missing; the copy has a new index."
        for problem in index_problems
    ]
    if misfits := sum(shard.misfits for shard in survey.shards):
        warnings.append(
            f"Kept {plural(misfits, 'intact record')} with other features than most have. "
            "`tfrk verify` lists such records, and `tfrk repair --decode` leaves them out."
        )
    return Outcome(kept=kept, lost=lost, lost_is_exact=is_exact, losses=losses, warnings=warnings)


def _recovered_manifest(survey: Survey) -> Manifest:
    target = survey.target
    if survey.schema.keys is None:
        raise image_keys_error(target)
    manifest = describe_images(
        survey,
        name=base_name(target.files[0].name).partition("-")[0],
        classes=recovery.remembered_classes(target.folder, max(survey.total().labels) + 1),
    )
    rejected = _old_rejects(target).count(b"\n")
    if recovery.was_grey(target.folder) and not survey.schema.is_raw:
        manifest = replace(manifest, channels=1)
    return replace(manifest, counts=Counts(found=0, written=0, rejected=rejected))


def _copy_as_it_was(survey: Survey, manifest: Manifest | None, dest: str, progress: bool) -> None:
    """Other people's code reads these files, so they keep their names and their compression."""
    shards = [shard for shard in survey.shards if shard.good]
    placed = copy_shards(shards, their_names(shards), dest, progress=progress)
    copy_tfds_files(survey.target.root, dest, placed)
    if manifest:
        publish(dest, *with_shards(replace(manifest, shard_root=None), survey, placed))


def _copy_as_ours(
    survey: Survey, manifest: Manifest, outcome: Outcome, dest: str, progress: bool
) -> None:
    shards = [shard for shard in survey.shards if shard.good]
    names = our_names(shards, naming.dataset_name(manifest.name), manifest.build)
    placed = copy_shards(shards, names, dest, progress=progress)
    counts = replace(manifest.counts, rejected=manifest.counts.rejected + outcome.lost)
    manifest, files = with_shards(replace(manifest, counts=counts, shard_root=None), survey, placed)
    files[naming.REJECTS] = _old_rejects(survey.target) + _rejects(outcome)
    publish(dest, manifest, files | tfds_side_files(manifest))


def _old_rejects(target: Target) -> bytes:
    try:
        data = storage_for(target.folder).read(join(target.folder, naming.REJECTS))
    except FileNotFoundError:
        return b""
    return data[: data.rfind(b"\n") + 1]


def _rejects(outcome: Outcome) -> bytes:
    """A line for each lost record, so that every input file is still accounted for."""
    named = ((id, str(loss)) for loss in outcome.losses.listed for id in loss.ids)
    unnamed = repeat((None, "The record's id was lost with it."))
    return b"".join(
        json.dumps({"id": id, "reason": "lost", "detail": detail}).encode() + b"\n"
        for id, detail in islice(chain(named, unnamed), outcome.lost)
    )
