"""Carries a TFDS directory's metadata over to its repaired copy."""

import json

from tfrecord_kit.checking.scan.scanning import ShardScan
from tfrecord_kit.format import naming
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.format.tfds_folder import tfds_shard_lengths
from tfrecord_kit.storage import base_name, join, storage_for


def copy_tfds_files(folder: str, dest: str, shards: list[ShardScan]) -> None:
    """Copies the metadata with the new counts, if `folder` is a TFDS directory."""
    if not tfds_shard_lengths(folder):
        return
    for entry in storage_for(folder).list_dir(folder):
        name = base_name(entry.path)
        if entry.size and name.endswith((".json", ".txt")) and name != naming.MANIFEST:
            data = storage_for(folder).read(entry.path)
            data = _with_new_lengths(data, shards) if name == naming.TFDS_INFO else data
            storage_for(dest).write(join(dest, name), data)


def _with_new_lengths(data: bytes, shards: list[ShardScan]) -> bytes:
    info = json.loads(data.decode(errors="replace"))
    for split in info["splits"]:
        name = usual_split(split["name"]) or split["name"]
        split["shardLengths"] = [str(shard.good) for shard in shards if shard.file.split == name]
    info["splits"] = [split for split in info["splits"] if split["shardLengths"]]
    return json.dumps(info, indent=2).encode() + b"\n"
