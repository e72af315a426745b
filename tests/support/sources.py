"""Reads back what a source wrote, without TensorFlow."""

from tfrecord_kit.format.example import parse_features
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.format.records import read_records
from tfrecord_kit.storage import storage_for


def stored_examples(dest):
    """The manifest, and (image bytes, label) by id."""
    manifest, examples = find_manifest(str(dest)), {}
    for shard in manifest.shards:
        path = manifest.shard_path(str(dest), shard)
        with storage_for(path).open(path) as stream:
            for features in map(parse_features, read_records(stream, path)):
                examples[features["id"][0].decode()] = features["image"][0], features["label"][0]
    return manifest, examples
