"""The side files with which `tfds.builder_from_directory` opens a dataset, made without TFDS."""

import json
from typing import Any

from tfrecord_kit.format import naming
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.manifest import Manifest


def tfds_side_files(manifest: Manifest) -> dict[str, bytes]:
    """The contents by file name, for shards that have our names and our record layout."""
    entries: dict[str, Any] = {}
    names_files = {naming.TFDS_LABELS: _as_lines(manifest.classes)}
    for feature in manifest.features.values():
        entries |= feature.to_tfds()
        if feature.tfds_names is not None and (file := naming.tfds_names_file(feature.key)):
            names_files.setdefault(file, _as_lines(feature.tfds_names))
    features = tfds_json.feature("features_dict.FeaturesDict", featuresDict={"features": entries})
    return {
        naming.TFDS_INFO: _as_json(_dataset_info(manifest)),
        naming.TFDS_FEATURES: _as_json(features),
        **names_files,
    }


def _dataset_info(manifest: Manifest) -> dict[str, Any]:
    supervised = manifest.keys.image, manifest.keys.label
    return {
        "name": manifest.name,
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "supervisedKeys": {"tuple": {"items": [{"featureKey": key} for key in supervised]}},
        # TFDS fails on an empty split, even when asked for all of them.
        "splits": [
            _split_info(manifest, name)
            for name, split in manifest.splits.items()
            if split.num_examples
        ],
    }


def _split_info(manifest: Manifest, split: str) -> dict[str, Any]:
    shards = [shard for shard in manifest.shards if shard.split == split]
    return {
        "name": split,
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}-" + manifest.build,
        "numBytes": str(sum(shard.num_bytes for shard in shards)),
        "shardLengths": [str(shard.num_records) for shard in shards],
    }


def _as_lines(names: tuple[str, ...]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()


def _as_json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"
