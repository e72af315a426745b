"""What `tfrk inspect` says of a dataset, as JSON: from its manifest, or from a survey."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Any

from tfrecord_kit.checking.problems import unreadable
from tfrecord_kit.checking.target import Target
from tfrecord_kit.format.manifest import Manifest

if TYPE_CHECKING:
    from tfrecord_kit.checking.survey import Survey
    from tfrecord_kit.checking.tally import Tally

_SAMPLED_IMAGES, _SAMPLED_BYTES = 100, 1_000_000


def summarise(target: Target, *, progress: bool = False) -> dict[str, Any]:
    if target.manifest:
        return _from_manifest(target, target.manifest)
    # Late, as are the imports below: a manifest's answer shouldn't wait for NumPy.
    from tfrecord_kit.checking.pieces import Depth
    from tfrecord_kit.checking.schema import schema_of
    from tfrecord_kit.checking.survey import surveyed

    depth = Depth(headers=True, features=True)
    with surveyed(target, schema_of(target), depth, progress=progress) as survey:
        if survey.problems.count and not any(shard.good for shard in survey.shards):
            raise unreadable(target.root, survey.problems.listed[0])
        return _from_survey(survey)


def _from_manifest(target: Target, manifest: Manifest) -> dict[str, Any]:
    splits = {
        name: _split(
            manifest.splits[name].num_examples,
            manifest.splits[name].class_counts,
            [shard.num_bytes for shard in manifest.shards if shard.split == name],
        )
        for name in target.splits
    }
    height, width = manifest.image_size or (0, 0)
    images: dict[str, Any] = {"formats": {manifest.encoding: manifest.counts.written}}
    if manifest.image_size:
        images |= {"height": [height, height], "width": [width, width], "sampled": None}
    else:
        images |= _sampled_sizes(target)
    return {
        "path": target.folder,
        "manifest": {"name": manifest.name, "build": manifest.build, **asdict(manifest.counts)},
        "classes": list(manifest.classes),
        "splits": splits,
        "compression": manifest.compression,
        "keys": asdict(manifest.keys),
        "images": images,
        "features": None,
        "num_problems": sum(f.size != f.listed.num_bytes for f in target.files if f.listed),
    }


def _sampled_sizes(target: Target) -> dict[str, Any]:
    """A manifest holds no sizes that vary, so the first images of one shard stand in."""
    from tfrecord_kit.checking.record_check import BadRecordError, check_record
    from tfrecord_kit.checking.scanner import Damage
    from tfrecord_kit.checking.schema import schema_of
    from tfrecord_kit.checking.stored import parsed_records
    from tfrecord_kit.checking.tally import Tally

    tally, schema = Tally(), schema_of(target)
    for file in islice((file for file in target.present if file.size), 1):
        for found in islice(parsed_records(file), _SAMPLED_IMAGES):
            if isinstance(found.record, Damage) or found.offset > _SAMPLED_BYTES:
                break
            with suppress(BadRecordError):
                tally.count(check_record(found.record, schema, file.split, read_header=True))
    return _sides(tally) | {"sampled": tally.records}


def _from_survey(survey: Survey) -> dict[str, Any]:
    target, total, classes = survey.target, survey.total(), survey.classes()
    compressions = {shard.compression for shard in survey.shards if shard.file.size} or {None}
    images = {"formats": dict(total.headers.most_common()), **_sides(total), "sampled": None}
    return {
        "path": target.folder,
        "manifest": None,
        "classes": list(classes),
        "splits": {
            name: _split(
                tally.records,
                tally.class_counts(len(classes)),
                [file.size for file in target.present if file.split == name],
            )
            for name, tally in survey.tallies.items()
        },
        "compression": compressions.pop() if len(compressions) == 1 else "mixed",
        "keys": asdict(survey.schema.keys) if survey.schema.keys else None,
        "images": images if total.headers else None,
        "features": [
            {
                "key": key,
                "type": kind,
                "present": count.records,
                "length": [count.values.least, count.values.most],
                "steps": [count.steps.least, count.steps.most] if is_sequence else None,
            }
            for (key, is_sequence, kind), count in sorted(total.features.items())
        ],
        "num_problems": survey.problems.count + len(target.files) - len(target.present),
    }


def _split(examples: int, class_counts: Sequence[int], shard_bytes: list[int]) -> dict[str, Any]:
    return {
        "num_examples": examples,
        "num_shards": len(shard_bytes),
        "num_bytes": sum(shard_bytes),
        "shard_bytes": [min(shard_bytes, default=0), max(shard_bytes, default=0)],
        "class_counts": list(class_counts),
        "unlabelled": examples - sum(class_counts),
    }


def _sides(tally: Tally) -> dict[str, list[int] | None]:
    extents = {side: tally.sides.get(side) for side in ("height", "width")}
    return {side: [e.least, e.most] if e else None for side, e in extents.items()}
