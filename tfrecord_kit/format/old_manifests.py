"""Manifests of formats 1 and 2, which had a key for each property of one image and one label."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import msgspec

from tfrecord_kit.format.example import SIZE_KEYS
from tfrecord_kit.format.features import (
    Column,
    Encoding,
    FeatureKeys,
    Image,
    LabelStorage,
    Task,
    features_of,
    label_for,
)
from tfrecord_kit.format.packing import Packing
from tfrecord_kit.format.records import crc32c

_FORMAT_2_KEYS = ("packing", "label_storage", "special_images", "task", "targets")
_DEFAULTS = {"label_storage": "int64", "task": "classification"}


@dataclass(frozen=True, kw_only=True)
class _Split:
    num_examples: int
    class_counts: tuple[int, ...]
    num_unlabelled: int | None = None  # Only for tags and numbers, where the counts don't tell.

    @property
    def unlabelled(self) -> int:
        stated = self.num_unlabelled
        return self.num_examples - sum(self.class_counts) if stated is None else stated


@dataclass(frozen=True, kw_only=True)
class OldKeys:
    """The keys that format 3 has dropped or changed."""

    classes: tuple[str, ...]
    encoding: Encoding
    channels: Literal[1, 3]
    image_size: tuple[int, int] | None
    splits: dict[str, _Split]
    options: dict[str, Any] = field(default_factory=dict)
    keys: FeatureKeys = field(default_factory=FeatureKeys)
    packing: Packing | None = None
    label_storage: LabelStorage = "int64"
    special_images: tuple[str, ...] | None = None  # None if nobody has looked.
    task: Task = "classification"
    targets: tuple[str, ...] = ()
    columns: dict[str, Column] = field(default_factory=dict)
    value_range: tuple[float, ...] | None = None


def translated(keys: dict[str, Any]) -> dict[str, Any]:
    """The manifest's JSON as format 3 has it. Raises ValueError."""
    old = msgspec.convert(keys, OldKeys)
    is_adopted, has_jpegs = "adopted" in old.options, old.encoding in ("jpeg", "mixed")
    image = Image(
        key=old.keys.image,
        encoding=old.encoding,
        channels=old.channels,
        size=old.image_size,
        size_keys=None if is_adopted else SIZE_KEYS,
        packing=old.packing,
        all_plain=not is_adopted or old.encoding == "raw" or old.special_images == (),
        all_whole=not (is_adopted and has_jpegs) or "whole_jpegs" in old.options,
        special_images=old.special_images or (),
    )
    label = None
    if old.keys.label:
        label = label_for(old.task, old.targets or old.classes, old.keys.label)
        if (label.targets, label.classes) != (old.targets, old.classes):
            raise ValueError("the targets or the classes don't fit the task")
    entries = features_of(image, label, old.keys.id, old.columns)
    features = {name: feature.to_json() for name, feature in entries.items()}
    if label and not label.targets:
        features["label"]["storage"] = old.label_storage
    if is_adopted:  # Their range is applied as they are read.
        features["image"]["value_range"] = old.value_range or None
    return keys | {
        "features": features,
        "splits": {n: asdict(s) | {"num_unlabelled": s.unlabelled} for n, s in old.splits.items()},
        "value_range": None if is_adopted else old.value_range,
    }


def old_checksum(keys: dict[str, Any]) -> int:
    """The checksum that these formats had, of a manifest that is known to be well formed."""
    old, index = msgspec.convert(keys, OldKeys), keys["index"]
    shard_keys = ("folder", "name", "split", "num_records", "num_bytes", "crc32c")
    meaning: list[Any] = [
        [keys["build"], old.classes, old.encoding, old.channels],
        [old.image_size, old.keys.image, old.keys.label, old.keys.id, keys.get("compression")],
        [index["name"], index["num_bytes"], index["crc32c"]] if index else None,
        sorted([name, s.num_examples, s.class_counts] for name, s in old.splits.items()),
        [[shard.get(key, "") for key in shard_keys] for shard in keys["shards"]],
    ]
    added = {k: v for k in _FORMAT_2_KEYS if (v := getattr(old, k)) and v != _DEFAULTS.get(k)}
    if old.packing:
        given = asdict(old.packing).items()
        added["packing"] = {k: v for k, v in given if v != getattr(Packing, k, None)}
    if added:
        meaning.append([added])
    if "task" in added:
        meaning.append(sorted([name, split.unlabelled] for name, split in old.splits.items()))
    return crc32c(json.dumps(meaning, separators=(",", ":"), sort_keys=True).encode())
