"""What a scan says of its records, for the manifests that `adopt` and `repair` publish."""

import hashlib
import posixpath
from dataclasses import replace

from tfrecord_kit.checking.scan.scanning import DatasetScan, ShardScan
from tfrecord_kit.dataset.publishing import Publication, with_shards
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.features import encoding_of
from tfrecord_kit.format.index import BlockCutter, block_bytes_for
from tfrecord_kit.format.manifest import Manifest, Shard


def build_id(scan: DatasetScan, *settings: object) -> str:
    shards = [(s.file.name, s.file.num_bytes, s.crc32c, s.good) for s in scan.shards]
    return hashlib.sha256(ascii([shards, settings]).encode()).hexdigest()[:8]


def scanned_schema(scan: DatasetScan, classes: tuple[str, ...]) -> RecordSchema:
    """The schema as a scan that read every image's header found it to be."""
    size, packing = scan.total.image_size, scan.schema.image.packing
    return scan.schema.with_classes(classes).with_image(
        encoding=encoding_of(scan.total.formats),
        size=size,
        packing=None if packing and packing.is_like_ours and size else packing,
    )


def publication_of(manifest: Manifest, scan: DatasetScan, shards: list[ShardScan]) -> Publication:
    """The manifest and the index for files that hold these shards' good records, and no more."""
    splits = {shard.file.split for shard in shards}
    labels = {name: stats.labels for name, stats in scan.split_stats.items() if name in splits}
    block_bytes = block_bytes_for(sum(shard.file.num_bytes for shard in shards), len(shards))
    manifest = replace(
        manifest,
        compression=next(shard.compression for shard in shards if shard.good),
        sorted_by_class=bool(scan.sorted_splits()),
    )
    blocks = (_blocks(shard, block_bytes) for shard in shards)
    totals = {name: stats.totals for name, stats in scan.split_stats.items()}
    return with_shards(manifest, [*map(_listed, shards)], labels, blocks, totals)


def _listed(shard: ShardScan) -> Shard:
    folder, name = posixpath.split(shard.file.name)
    return Shard(
        name=name,
        folder=folder,
        num_bytes=shard.file.num_bytes,
        crc32c=shard.crc32c,
        split=shard.file.split,
        num_records=shard.good,
    )


def _blocks(shard: ShardScan, block_bytes: int) -> list[tuple[int, int]]:
    cutter = BlockCutter(block_bytes)
    for rows in shard.rows():
        for size in rows["size"].tolist():
            cutter.add(size)
    return cutter.blocks
