"""Makes the manifest and the index of surveyed records, for `adopt` and `repair`."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from tfrecord_kit.checking.survey import Survey, SurveyedShard
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.index import BlockCutter, block_bytes_for, encode_index
from tfrecord_kit.format.manifest import (
    Counts,
    Encoding,
    Manifest,
    Shard,
    Split,
    StoredFile,
    decode_manifest,
    encode_manifest,
)
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.format.tfds_folder import tfds_channels
from tfrecord_kit.storage import join, storage_for


class Placed(NamedTuple):
    """A file that holds the good records of a surveyed shard, and nothing else."""

    source: SurveyedShard
    name: str
    num_bytes: int
    crc32c: int


def build_id(survey: Survey, *settings: object) -> str:
    shards = [(s.file.name, s.file.size, s.crc32c, s.good) for s in survey.shards]
    return hashlib.sha256(ascii([shards, settings]).encode()).hexdigest()[:8]


def describe_images(survey: Survey, *, name: str, classes: tuple[str, ...]) -> Manifest:
    """A manifest without shards, from a survey that read the images' headers."""
    target, schema, total = survey.target, survey.schema, survey.total()
    assert schema.keys is not None
    if schema.is_raw and total.image_size is None:
        raise DataError(
            f"{target.folder}: the records hold raw pixels of several sizes, and a dataset's raw "
            "images must share one. Save them as image files, and run `tfrk shard images`."
        )
    formats, channels = [*total.headers], schema.channels
    if target.tfds_folder and not schema.is_raw:
        channels = 1 if tfds_channels(target.tfds_folder, schema.keys.image) == 1 else 3
    return Manifest(
        name=name,
        build="",
        classes=classes,
        encoding=cast(Encoding, formats[0]) if len(formats) == 1 else "mixed",
        channels=channels,
        image_size=total.image_size,
        counts=Counts(found=0, written=0),
        splits={},
        index=None,
        shards=(),
        keys=schema.keys,
    )


def with_shards(
    manifest: Manifest, survey: Survey, placed: Sequence[Placed]
) -> tuple[Manifest, dict[str, bytes]]:
    """The whole manifest, and the index file by its name unless the shards are compressed."""
    written, counts = sum(file.source.good for file in placed), manifest.counts
    tallies = {file.source.file.split: survey.tallies[file.source.file.split] for file in placed}
    compression = next(file.source.compression for file in placed if file.source.good)
    index_name, index = naming.index_name(manifest.build), None if compression else _index(placed)
    manifest = replace(
        manifest,
        counts=replace(counts, written=written, found=written + counts.rejected + counts.ignored),
        splits={
            name: Split(
                num_examples=tallies[name].records,
                class_counts=tallies[name].class_counts(len(manifest.classes)),
            )
            for name in survey.target.splits
            if name in tallies
        },
        shards=tuple(map(_shard, placed)),
        index=StoredFile(name=index_name, num_bytes=len(index), crc32c=crc32c(index))
        if index
        else None,
        compression=compression,
        sorted_by_class=bool(survey.sorted_splits()),
    )
    return manifest, {index_name: index} if index else {}


def publish(folder: str, manifest: Manifest, side_files: dict[str, bytes]) -> None:
    """The manifest goes last, so that it never names a file that isn't there."""
    path, data = join(folder, naming.MANIFEST), encode_manifest(manifest)
    decode_manifest(data, path)  # A file's name may be one that no reader would accept.
    for name, contents in side_files.items():
        storage_for(folder).write(join(folder, name), contents)
    storage_for(folder).write(path, data)


def _shard(file: Placed) -> Shard:
    folder, name = posixpath.split(file.name)
    return Shard(
        name=name,
        folder=folder,
        num_bytes=file.num_bytes,
        crc32c=file.crc32c,
        split=file.source.file.split,
        num_records=file.source.good,
    )


def _index(placed: Sequence[Placed]) -> bytes:
    block_bytes = block_bytes_for(sum(file.num_bytes for file in placed), len(placed))

    def blocks_of(shard: SurveyedShard) -> list[tuple[int, int]]:
        cutter = BlockCutter(block_bytes)
        for rows in shard.rows():
            for size in rows["size"].tolist():
                cutter.add(size)
        return cutter.blocks

    return encode_index(blocks_of(file.source) for file in placed)
