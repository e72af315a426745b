"""What `tfrk inspect` says of a dataset, as JSON: from its manifest, or from a scan."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import accumulate, islice
from typing import Any

from tfrecord_kit.checking.classes import placeholder_warnings
from tfrecord_kit.checking.scan.record_check import ScanOptions, check_record, expected_schema
from tfrecord_kit.checking.scan.scanning import DatasetScan, scan_dataset
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.dataset.foreign.inference import unreadable
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.features import column_feature
from tfrecord_kit.format.manifest import ADOPTED, Manifest, Shard, Split
from tfrecord_kit.format.salvage.scanner import Damage

_SAMPLED_IMAGES, _SAMPLED_BYTES = 100, 1_000_000
_SCANNED_BYTES = 1_000_000_000


def summarise(inventory: Inventory, *, progress: bool = False) -> dict[str, Any]:
    schema = expected_schema(inventory)
    if manifest := inventory.manifest:
        found, stats = _from_manifest(inventory, manifest, schema), RecordStats()
        if schema.columns or schema.targets:
            stats = _scanned_values(inventory, schema, progress)
    else:
        options = ScanOptions(headers=True, features=True)
        with scan_dataset(inventory, schema, options, progress=progress) as scan:
            if scan.problems.count and not scan.total.records:
                raise unreadable(inventory.shard_root, scan.problems.listed[0])
            found, stats = _from_scan(scan), scan.total

    def values(*key: str | int) -> dict[str, Any]:
        found = stats.ranges[key]
        return {"range": found.ends, "missing": found.missing, "examined": stats.records}

    return {
        "path": inventory.root,
        **found,
        "keys": asdict(schema.keys) if schema.has_image_key else None,
        "task": schema.task,
        "unit": schema.label and schema.label.unit,
        "max_boxes": getattr(schema.label, "max_boxes", None),
        "targets": {name: values("label", n) for n, name in enumerate(schema.targets)},
        "columns": {
            name: asdict(column) | values("feature", column_feature(name))
            for name, column in schema.columns.items()
        },
    }


def _from_manifest(
    inventory: Inventory, manifest: Manifest, schema: RecordSchema
) -> dict[str, Any]:
    if size := schema.image.size:
        sizes = {"height": [size[0]] * 2, "width": [size[1]] * 2, "sampled": None}
    else:
        sizes = _sampled_sizes(inventory, schema)
    in_class_0 = sum(sum(split.class_counts[:1]) for split in manifest.splits.values())
    is_adopted = ADOPTED in manifest.options
    return {
        "manifest": {"name": manifest.name, "build": manifest.build, **asdict(manifest.counts)},
        "classes": list(manifest.classes),
        "splits": {
            name: _split(manifest.splits[name], [s for s in manifest.shards if s.split == name])
            for name in inventory.ordered_splits
        },
        "compression": manifest.compression,
        "images": {"formats": {schema.image.encoding: manifest.counts.written}, **sizes},
        "features": None,
        "num_problems": sum(
            f.num_bytes != f.listed.num_bytes for f in inventory.shards if f.listed
        ),
        "warnings": [*placeholder_warnings(manifest.classes, in_class_0)] if is_adopted else [],
    }


def _scanned_values(inventory: Inventory, schema: RecordSchema, progress: bool) -> RecordStats:
    """The first gigabyte's statistics, since a manifest holds no ranges."""
    starts = accumulate((file.num_bytes for file in inventory.present), initial=0)
    files = (
        f for f, start in zip(inventory.present, starts, strict=False) if start < _SCANNED_BYTES
    )
    some = replace(inventory, shards=tuple(files))
    with scan_dataset(some, schema, ScanOptions(headers=True), progress=progress) as scan:
        return scan.total


def _sampled_sizes(inventory: Inventory, schema: RecordSchema) -> dict[str, Any]:
    """The sizes of one shard's first images, since a manifest holds none that vary."""
    stats = RecordStats()
    for file in islice((file for file in inventory.present if file.num_bytes), 1):
        for found in islice(file.salvage(), _SAMPLED_IMAGES):
            if isinstance(found.record, Damage) or found.offset > _SAMPLED_BYTES:
                break
            with suppress(BadRecordError):
                stats.count(check_record(found.record, schema, file.split))
    return _sides(stats) | {"sampled": stats.records}


def _from_scan(scan: DatasetScan) -> dict[str, Any]:
    files, total, classes = scan.inventory.present, scan.total, scan.classes()
    compressions = {shard.compression for shard in scan.shards if shard.file.num_bytes} or {None}
    images = {"formats": dict(total.formats.most_common()), **_sides(total), "sampled": None}
    return {
        "manifest": None,
        "classes": list(classes),
        "splits": {
            name: _split(scan.counts(name, len(classes)), [f for f in files if f.split == name])
            for name in scan.split_stats
        },
        "compression": compressions.pop() if len(compressions) == 1 else "mixed",
        "images": images if total.formats else None,
        "features": [
            {
                "key": key[0],
                "type": key[2],
                "present": records,
                "length": total.ranges[key, "length"].ends,
                "steps": total.ranges[key, "steps"].ends,
            }
            for key, records in sorted(total.features.items())
        ],
        "num_problems": scan.problems.count + len(scan.inventory.shards) - len(files),
        "warnings": [*scan.warnings(), *placeholder_warnings(classes, total.labels[0])],
    }


def _split(counts: Split, shards: Sequence[Shard | StoredShard]) -> dict[str, Any]:
    shard_bytes = [shard.num_bytes for shard in shards]
    return {
        "num_examples": counts.num_examples,
        "num_shards": len(shard_bytes),
        "num_bytes": sum(shard_bytes),
        "shard_bytes": [min(shard_bytes, default=0), max(shard_bytes, default=0)],
        "class_counts": list(counts.class_counts),
        "class_totals": list(counts.class_totals),
        "unlabelled": counts.num_unlabelled,
    }


def _sides(stats: RecordStats) -> dict[str, list[float] | None]:
    return {side: stats.ranges[side].ends for side in ("height", "width")}
