"""Scans the records, reports the losses, and publishes a copy of the rest."""

import json
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any

from tfrecord_kit.checking import audit, recovery
from tfrecord_kit.checking.describing import build_id, publication_of
from tfrecord_kit.checking.problems import Problems
from tfrecord_kit.checking.repair import destination
from tfrecord_kit.checking.repair.copying import copy_shards, our_names, their_names
from tfrecord_kit.checking.repair.tfds_copy import copy_tfds_files
from tfrecord_kit.checking.scan.record_check import ScanOptions, expected_schema
from tfrecord_kit.checking.scan.scanning import DatasetScan, scan_dataset
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.foreign.inference import unreadable
from tfrecord_kit.dataset.locating import UnusableManifestError, locate
from tfrecord_kit.dataset.members import member_conflicts
from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.dataset.publishing import publish, write_side_files
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.compression import SWELLS
from tfrecord_kit.format.manifest import ADOPTED, Manifest
from tfrecord_kit.storage import absolute


@dataclass(kw_only=True)
class RepairReport:
    kept: int
    lost: int
    lost_is_exact: bool  # Only a manifest or TFDS's metadata knows what damage has swallowed.
    losses: Problems
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"losses": self.losses.as_json()}


def repair_records(
    path: str,
    dest: str,
    *,
    decode: bool = False,
    drop_misfits: bool = False,
    progress: bool = False,
) -> RepairReport:
    dest = absolute(dest)
    inventory, is_orphan, warnings = _source(path)
    destination.check_dest(dest, path, inventory)
    # A schema that was guessed from a few records is no reason to drop an intact one.
    keep_misfits = inventory.manifest is None and not drop_misfits
    options = ScanOptions(
        headers=is_orphan or decode, decode="all" if decode else None, keep_misfits=keep_misfits
    )
    for schema in recovery.orphan_schemas(inventory) if is_orphan else [expected_schema(inventory)]:
        with scan_dataset(inventory, schema, options, progress=progress) as scan:
            if is_orphan and scan.total.misfits:  # The new manifest must describe every record.
                continue
            report = _report(scan, warnings)
            manifest = recovery.recovered_manifest(scan) if is_orphan else inventory.manifest
            _copy(scan, manifest, report, dest, progress)
        return report
    raise DataError(
        f"{inventory.root}: some intact records are unlike the others, so no manifest can describe "
        "them all. `tfrk verify` lists them; give --drop-misfits to leave them out."
    )


def _copy(
    scan: DatasetScan, manifest: Manifest | None, report: RepairReport, dest: str, progress: bool
) -> None:
    inventory, shards = scan.inventory, [shard for shard in scan.shards if shard.good]
    build = build_id(scan, inventory.manifest and inventory.manifest.build)
    destination.claim(dest, build)
    manifest = manifest and replace(manifest, build=build, shard_root=None)
    if manifest is None or ADOPTED in manifest.options:
        # Other people's code reads these files, so they keep their names and their compression.
        shards = copy_shards(shards, their_names(shards), dest, progress=progress)
        copy_tfds_files(inventory.shard_root, dest, shards)
        publication = manifest and publication_of(manifest, scan, shards)
    else:
        names = our_names(shards, naming.dataset_name(manifest.name), build)
        shards = copy_shards(shards, names, dest, progress=progress)
        counts = replace(manifest.counts, rejected=manifest.counts.rejected + report.lost)
        publication = publication_of(replace(manifest, counts=counts), scan, shards)
        rejects = recovery.old_rejects(inventory) + _rejects(report)
        write_side_files(dest, publication.manifest, rejects)
    if publication:
        publish(dest, publication)
    destination.release(dest)


def _source(path: str) -> tuple[Inventory, bool, list[str]]:
    """The inventory; whether it is our shards without their manifest; and warnings."""
    warnings = []
    try:
        inventory = locate(path)
    except UnusableManifestError as error:
        inventory = recovery.locate_without_manifest(error)
        cause = audit.file_problem(error.folder, naming.MANIFEST, error)
        warnings.append(f"{str(cause).partition('. Restore')[0]}. The shards were read without it.")
    for conflict in member_conflicts(inventory):  # The copy would have no manifests to show it.
        raise DataError(conflict)
    orphans = None if inventory.manifest else recovery.one_build(inventory)
    left_out = audit.stray_shards(inventory)
    if orphans:
        left_out = sorted({f.name for f in inventory.present} - {f.name for f in orphans.shards})
    elif warnings:
        warnings.append("The copy has no manifest; `tfrk adopt` makes one.")
    if left_out:
        warnings.append(f"Left out {plural(len(left_out), 'stray shard')}: {', '.join(left_out)}.")
    warnings += audit.scope_warnings(orphans or inventory)
    return orphans or inventory, orphans is not None, warnings


def _report(scan: DatasetScan, warnings: list[str]) -> RepairReport:
    inventory = scan.inventory
    index, index_problems = audit.checked_index(inventory)
    losses = audit.shard_problems(scan, index)
    if too_large := next((loss for loss in losses.listed if SWELLS in loss.reason), None):
        raise DataError(
            f"{inventory.shard_root}: {too_large}. If that is meant, decompress it first."
        )
    kept = scan.total.records
    if not kept:
        raise unreadable(inventory.shard_root, next(iter(losses.listed), None))
    scans = {shard.file.name: shard for shard in scan.shards}
    lost, is_exact = 0, True
    for file in inventory.shards:
        shard = scans.get(file.name)
        if file.num_records is not None:
            lost += max(0, file.num_records - (shard.good if shard else 0))
        else:
            lost += shard.lost if shard else 1
            is_exact &= shard is not None and not shard.is_torn
    warnings += [
        f"{problem.shard} was damaged or missing; the copy has a new index."
        for problem in index_problems
    ]
    if misfits := scan.total.misfits:
        warnings.append(
            f"Kept {plural(misfits, 'intact record')} with other features than most have. "
            "`tfrk verify` lists such records, and `tfrk repair --drop-misfits` leaves them out."
        )
    return RepairReport(
        kept=kept, lost=lost, lost_is_exact=is_exact, losses=losses, warnings=warnings
    )


def _rejects(report: RepairReport) -> bytes:
    """A line for each lost record, so that every input file is still accounted for."""
    named = ((id, str(loss)) for loss in report.losses.listed for id in loss.ids)
    unnamed = repeat((None, "The record's id was lost with it."))
    return b"".join(
        json.dumps({"id": id, "reason": "lost", "detail": detail}).encode() + b"\n"
        for id, detail in islice(chain(named, unnamed), report.lost)
    )
