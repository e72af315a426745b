"""What a scan says of its records, for the manifests that `adopt` and `repair` publish."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tfrecord_kit.checking.scan.scanning import DatasetScan, ShardScan
from tfrecord_kit.dataset.publishing import Publication, with_shards
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.features import encoding_of
from tfrecord_kit.format.index import BlockCutter, block_bytes_for
from tfrecord_kit.format.manifest import (
    Manifest,
    Shard,
)


class CleanShard(NamedTuple):
    """A file that holds the good records of a scanned shard, and nothing else."""

    source: ShardScan
    name: str
    num_bytes: int
    crc32c: int


def build_id(scan: DatasetScan, *settings: object) -> str:
    shards = [(s.file.name, s.file.num_bytes, s.crc32c, s.good) for s in scan.shards]
    return hashlib.sha256(ascii([shards, settings]).encode()).hexdigest()[:8]


def scanned_schema(scan: DatasetScan, classes: tuple[str, ...]) -> RecordSchema:
    """From a scan that read every image's header."""
    total, packing = scan.total(), scan.schema.packing
    return scan.schema.with_classes(classes).with_image(
        encoding=encoding_of(total.headers),
        size=total.image_size,
        packing=None if packing and packing.is_like_ours and total.image_size else packing,
    )


def publication_of(
    manifest: Manifest, scan: DatasetScan, clean: Sequence[CleanShard]
) -> Publication:
    splits = {file.source.file.split for file in clean}
    labels = {name: stats.labels for name, stats in scan.split_stats.items() if name in splits}
    block_bytes = block_bytes_for(sum(file.num_bytes for file in clean), len(clean))
    manifest = replace(
        manifest,
        compression=next(file.source.compression for file in clean if file.source.good),
        sorted_by_class=bool(scan.sorted_splits()),
    )
    blocks = (_blocks(file.source, block_bytes) for file in clean)
    return with_shards(manifest, [*map(_shard, clean)], labels, blocks)


def _shard(file: CleanShard) -> Shard:
    folder, name = posixpath.split(file.name)
    return Shard(
        name=name,
        folder=folder,
        num_bytes=file.num_bytes,
        crc32c=file.crc32c,
        split=file.source.file.split,
        num_records=file.source.good,
    )


def _blocks(shard: ShardScan, block_bytes: int) -> list[tuple[int, int]]:
    cutter = BlockCutter(block_bytes)
    for rows in shard.rows():
        for size in rows["size"].tolist():
            cutter.add(size)
    return cutter.blocks
