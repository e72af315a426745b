"""Makes and writes a manifest, its index and its side files, for `shard`, `adopt` and `repair`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.errors import StorageError
from tfrecord_kit.format import naming
from tfrecord_kit.format.index import encode_index
from tfrecord_kit.format.manifest import (
    Counts,
    Manifest,
    Shard,
    Split,
    StoredFile,
    decode_manifest,
    encode_manifest,
)
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.storage import join, storage_for

Guard = Callable[[], object]
"""Runs before each write that a reader could see, and raises if that is no longer allowed."""


class Publication(NamedTuple):
    manifest: Manifest
    index_file: bytes | None  # Compressed shards have none.


def new_manifest(
    schema: RecordSchema, *, name: str, build: str = "", rejected: int = 0, ignored: int = 0
) -> Manifest:
    """A manifest that has no shards yet."""
    return Manifest(
        name=name,
        build=build,
        features=schema.features,
        counts=Counts(found=rejected + ignored, written=0, rejected=rejected, ignored=ignored),
        splits={},
        index=None,
        shards=(),
    )


def with_shards(
    manifest: Manifest,
    shards: Sequence[Shard],
    labels: Mapping[str, Counter[int]],
    blocks: Iterable[Sequence[Sequence[int]]],
    totals: Mapping[str, Counter[int]] | None = None,
) -> Publication:
    """The whole manifest and its index, from each split's class counts and each shard's blocks."""
    written, counts = sum(shard.num_records for shard in shards), manifest.counts
    index = None if manifest.compression else encode_index(blocks)
    name = naming.index_name(manifest.build)
    splits = {
        split: Split.counting(
            found,
            len(manifest.classes),
            num_examples=sum(shard.num_records for shard in shards if shard.split == split),
            totals=(totals or {}).get(split),
        )
        for split, found in labels.items()
    }
    manifest = replace(
        manifest,
        counts=replace(counts, written=written, found=written + counts.rejected + counts.ignored),
        splits=splits,
        shards=tuple(shards),
        index=StoredFile(name=name, num_bytes=len(index), crc32c=crc32c(index)) if index else None,
    )
    return Publication(manifest, index)


def publish(folder: str, publication: Publication, guard: Guard = lambda: None) -> None:
    """Writes the index and then the manifest, which so never names a file that isn't there."""
    manifest, index = publication
    path, data = join(folder, naming.MANIFEST), encode_manifest(manifest)
    decode_manifest(data, path)  # A file's name may be one that no reader would accept.
    if index:
        storage_for(folder).write(join(folder, naming.index_name(manifest.build)), index)
    seen = storage_for(folder).stat(path)
    guard()
    if not storage_for(folder).write_if_unchanged(path, data, seen):  # A job may stall just here.
        raise StorageError(f"{path}: another job has just written it. Run the same command again.")


def write_side_files(
    folder: str, manifest: Manifest, rejects: bytes, guard: Guard = lambda: None
) -> None:
    """Writes the files whose names have no build. Over an older dataset, call it after publish."""
    for name, data in {naming.REJECTS: rejects, **tfds_side_files(manifest)}.items():
        guard()
        storage_for(folder).write(join(folder, name), data)
