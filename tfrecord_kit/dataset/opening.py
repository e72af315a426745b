"""Makes a StoredDataset from a manifest, or from a look at the files."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from google.protobuf.message import DecodeError

from tfrecord_kit.dataset import joining
from tfrecord_kit.dataset.foreign.columns import columns_in
from tfrecord_kit.dataset.foreign.inference import (
    appearances_in,
    image_keys_error,
    infer_schema,
    sample_splits,
    with_special_images,
)
from tfrecord_kit.dataset.foreign.sizes import check_one_size
from tfrecord_kit.dataset.locating import check_whole, locate
from tfrecord_kit.dataset.members import locate_list, members_of
from tfrecord_kit.dataset.mixtures import Weights, as_mixture, shares_of
from tfrecord_kit.dataset.model import Inventory, StoredDataset, StoredShard
from tfrecord_kit.dataset.record_files import PathOrPaths, paths_in, second_copies
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, DataWarning, OptionError
from tfrecord_kit.format.compression import (
    SNIFF_BYTES,
    detect_compression,
    open_records,
    starts_with_record,
)
from tfrecord_kit.format.example import Record, features_by_key
from tfrecord_kit.format.index import load_index
from tfrecord_kit.format.manifest import Manifest
from tfrecord_kit.format.naming import build_of
from tfrecord_kit.format.records import FRAMING_BYTES, read_records
from tfrecord_kit.storage import base_name, map_requests, storage_for

_SAMPLED_FILES, _SAMPLED_RECORDS = 3, 32

_Sample = list[tuple[str, bytes]]  # Payloads, each with its file's path.


def open_stored(
    where: PathOrPaths | Weights, *, image_key: str | None = None, label_key: str | None = None
) -> StoredDataset:
    if not isinstance(where, Mapping):
        stored = _open(where, image_key, label_key)
    elif len(shares := shares_of(where)) == 1:
        stored = _open(shares[0][0], image_key, label_key)
    else:
        stored = as_mixture(_open([path for path, _ in shares], image_key, label_key), shares)
    for warning in stored.warnings:
        warnings.warn(warning, DataWarning, stacklevel=3)
    return stored


def _open(where: PathOrPaths, image_key: str | None, label_key: str | None) -> StoredDataset:
    paths = paths_in(where)
    is_list = not isinstance(where, str | os.PathLike)
    files, named = locate_list(paths) if is_list else (locate(paths[0]), [])
    if files.manifest:
        return _from_manifest(files, files.manifest, image_key, label_key)
    check_whole(files.shards)
    for cause in second_copies(files):
        raise DataError(cause)
    members = members_of(files, named, paths)
    if not members:
        stored = _from_files(files, image_key, label_key)
        check_one_size(stored.shards, stored.schema)
        return stored
    files = joining.with_promises(files, members)
    check_whole(files.shards)
    keys = joining.shared_keys(members, image_key, label_key)
    stated = joining.shared_schema(files, members, *keys)
    stored = _from_files(files, *keys, stated)
    # Our own datasets have origins to go by, and naming adopted ones says that they differ.
    exempt = {shard.path for dataset in named for shard in dataset.shards}
    theirs = [s for s in stored.shards if s.path not in exempt and not build_of(base_name(s.path))]
    check_one_size(theirs, stored.schema)
    return joining.join_members(stored, members)


def _from_manifest(
    inventory: Inventory, manifest: Manifest, image_key: str | None, label_key: str | None
) -> StoredDataset:
    folder, keys = inventory.root, manifest.keys
    if (image_key or keys.image, label_key or keys.label) != (keys.image, keys.label):
        raise OptionError(
            f"{folder}: its manifest sets the keys to {keys.image!r} and {keys.label!r}. Leave out "
            "image_key and label_key, or pass the shards as a glob to read other features."
        )
    check_whole(inventory.shards)
    schema, usual_size = RecordSchema.stated_by(manifest), manifest.image.size
    if not (schema.image.all_plain or schema.image.special_images):  # Format 1 may not say.
        records = [*chain(*sample_splits(inventory).values())]
        schema, upright_size = _after_a_look(schema, records)
        schema = schema.with_columns(columns_in([*map(features_by_key, records)], schema, None))
        usual_size = usual_size and (upright_size or usual_size)
    if schema.image.special_images:
        schema = schema.with_image(size=None)  # TensorFlow wouldn't see the upright size.
    return StoredDataset(
        **vars(inventory),
        build=manifest.build,
        schema=schema,
        usual_size=usual_size,
        index=load_index(folder, manifest) if manifest.index else None,
        split_counts=manifest.splits,
        sorted_by_class=manifest.sorted_by_class,
        sampled_record_bytes=0.0 if manifest.index else _mean_bytes(_sample(inventory)),
    )


def _from_files(
    files: Inventory,
    image_key: str | None,
    label_key: str | None,
    stated: RecordSchema | None = None,
) -> StoredDataset:
    shards = map_requests(_with_compression, files.shards, near=files.shards[0].path)
    files = replace(files, shards=tuple(shards))
    sample = _sample(files)
    if not sample:
        raise DataError(f"{files.root}: the files hold no records. Write them again.")
    try:
        records = [Record.FromString(payload) for _, payload in sample]
    except DecodeError:
        raise DataError(
            f"{sample[0][0]}: the records aren't tf.train.Examples. See `tfrk inspect`."
        ) from None
    schema = stated or infer_schema(files, image_key=image_key, label_key=label_key)
    if not schema.has_image_key:
        raise image_keys_error(files)
    if schema.inferred.refusal:
        raise DataError(f"{files.root}: {schema.inferred.refusal}")
    if schema.inferred.label_faults:
        schema = _without_faulty_labels(schema, files, is_named=bool(label_key))
    usual_size = schema.image.size
    if usual_size is None:
        schema, usual_size = _after_a_look(schema, records)
    identity = repr([(base_name(shard.path), shard.num_bytes) for shard in files.shards])
    return StoredDataset(
        **vars(files),
        build=hashlib.sha256(identity.encode()).hexdigest()[:8],
        schema=schema,
        usual_size=usual_size,
        sampled_record_bytes=_mean_bytes(sample),
    )


def _without_faulty_labels(
    schema: RecordSchema, files: Inventory, *, is_named: bool
) -> RecordSchema:
    """The images are still of use, for predictions."""
    faults = dict.fromkeys(schema.inferred.label_faults.values())
    if schema.inferred.label_faults.keys() >= set(files.splits):
        if is_named:
            raise DataError(f"{files.root}: {next(iter(faults))}")
        schema = schema.with_feature("label", None)
    notes = (f"Some labels can't be read, and -1 stands in for them: {fault}" for fault in faults)
    return schema.assuming(*notes)


def _after_a_look(
    schema: RecordSchema, records: Iterable[Any]
) -> tuple[RecordSchema, tuple[int, int] | None]:
    """The schema with the records' special images, and the upright size that they all have."""
    seen = appearances_in(records, schema)
    sizes = {(image.height, image.width) for image in seen}
    return with_special_images(schema, seen), sizes.pop() if len(sizes) == 1 else None


def _with_compression(shard: StoredShard) -> StoredShard:
    if shard.listed:
        return shard
    start = storage_for(shard.path).read(shard.path, length=SNIFF_BYTES)
    compression = detect_compression(start)
    if start and not compression and not starts_with_record(start):
        raise DataError(
            f"{shard.path}: it isn't a TFRecord file, or its start is damaged. Leave it out, or "
            "run `tfrk verify`."
        )
    return replace(shard, compression=compression)


def _sample(inventory: Inventory) -> _Sample:
    """The first records of the largest training files. The streamed order depends on these."""
    sample: _Sample = []
    ranked = sorted(inventory.shards, key=lambda shard: (shard.split != "train", -shard.num_bytes))
    for shard in ranked[:_SAMPLED_FILES]:
        with open_records(shard.path, shard.compression) as stream:
            records = islice(read_records(stream, shard.path), _SAMPLED_RECORDS)
            sample += ((shard.path, payload) for payload in records)
    return sample


def _mean_bytes(sample: _Sample) -> float:
    return FRAMING_BYTES + sum(len(payload) for _, payload in sample) / max(len(sample), 1)
