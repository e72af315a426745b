"""Finds boxes and masks in other people's records, and the classes of those."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tfrecord_kit.dataset.foreign.votes import most
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format import naming
from tfrecord_kit.format.example import (
    BadRecordError,
    StoredFeatures,
    features_by_key,
    values_under,
)
from tfrecord_kit.format.features import IGNORED, Boxes, Mask, Spatial
from tfrecord_kit.format.features.boxes import CORNER_KEYS, NAME_KEY
from tfrecord_kit.format.labels import MAX_CLASSES, has_label
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.format.tfds_folder import tfds_classes
from tfrecord_kit.images import sniff_format
from tfrecord_kit.storage import base_name, map_requests

# In order of preference.
_KEYS = (
    *(Boxes.key, NAME_KEY, "objects/label", "objects/category", "objects/type"),
    *(Mask.key, "segmentation_mask", "segmentation_label", "mask"),
)
# The tools that write these records ignore such metadata, so their boxes are of the stored pixels.
_NOT_APPLIED = {"orientation", "colour_profile"}
_CROWDS = ("is_crowd", "difficult", "is_difficult", "group_of")


def spatial_label(
    key: str | None, examples: list[StoredFeatures], kinds: dict[str, str]
) -> Spatial | None:
    """The boxes whose classes are under `key`, or the masks there. None tries the usual keys."""
    for each in (key,) if key else _KEYS:
        if label := each in kinds and (_boxes(each, kinds) or _mask(each, examples)):
            return label
    return None


def with_spatial(
    schema: RecordSchema, label: Spatial, inventory: Inventory, examples: list[StoredFeatures]
) -> RecordSchema:
    schema = schema.with_feature("label", label).with_inferred(name_key=None)
    if not schema.image.is_raw and {*schema.image.special_images} <= _NOT_APPLIED:
        schema = schema.with_image(all_plain=True, special_images=())
    if isinstance(label, Boxes):  # An image with no objects may lack their keys.
        schema = replace(schema, labelled_splits=frozenset(inventory.splits))
        return schema.with_feature("label", _surveyed(label, inventory))
    values: set[int] = set()
    for features in examples:
        with suppress(BadRecordError):
            values |= label.read(features).histogram.keys()
    if values != {0, IGNORED} or naming.build_of(base_name(inventory.shards[0].name)):
        return schema
    return schema.with_label(white_is_class=True).assuming(
        f"The masks in {label.key!r} hold only 0 and 255, so 255 is read as class 1, and isn't "
        "ignored."
    )


def _boxes(key: str, kinds: dict[str, str]) -> Boxes | None:
    if key in (Boxes.key, NAME_KEY):
        group, box_keys, first_label = "image/object", CORNER_KEYS, 1
    else:
        group = key.rpartition("/")[0]
        box_keys, first_label = (f"{group}/bbox",), 0
    if kinds.get(box_keys[0]) != "float_list" or kinds[key] == "float_list":
        return None
    return Boxes(
        key=key,
        storage="text" if kinds[key] == "bytes_list" else "int64",
        box_keys=box_keys,
        crowd_keys=tuple(
            k for name in _CROWDS if kinds.get(k := f"{group}/{name}") == "int64_list"
        ),
        first_label=first_label,
    )


def _mask(key: str, examples: list[StoredFeatures]) -> Mask | None:
    files = [file for e in examples if has_label(e, key) for file in e[key].bytes_list.value[:1]]
    return Mask(key=key) if most([sniff_format(file) == "png" for file in files if file]) else None


def _surveyed(boxes: Boxes, inventory: Inventory) -> Boxes:
    """With what every record says, since a sample would miss rare classes and the largest count."""
    shards, names = inventory.present, defaultdict[int, Counter[str]](Counter)
    for count, found in map_requests(partial(_survey, boxes), shards, near=shards[0].path):
        boxes = replace(boxes, max_boxes=max(boxes.max_boxes, count))
        for (number, name), uses in found.items():
            names[number][name] += uses
    if boxes.storage == "text":
        return boxes
    first = 0 if 0 in names else boxes.first_label
    listed = tfds_classes(inventory.tfds_folder, boxes.key) if inventory.tfds_folder else ()
    classes: dict[str, None] = dict.fromkeys(listed[first:])
    for number in range(first + len(classes), max(names, default=-1) + 1):
        given = names[number].most_common(1)
        name = (given and given[0][0]) or str(number - first)
        while name in classes:
            name += f" ({number})"
        classes[name] = None
    ids = tuple(range(first, first + len(classes)))
    return replace(boxes, classes=tuple(classes), first_label=first, source_ids=ids)


def _survey(boxes: Boxes, shard: StoredShard) -> tuple[int, Counter[tuple[int, str]]]:
    """A shard's largest count of boxes, and how often each stored number has each name."""
    largest, names = 0, Counter[tuple[int, str]]()
    for found in shard.salvage():
        with suppress(BadRecordError):
            stored = {} if isinstance(found.record, Damage) else features_by_key(found.record)
            labels = values_under(stored, boxes.key, boxes.list_kind)
            largest = max(largest, len(labels))
            texts = values_under(stored, NAME_KEY, "bytes_list")
            texts = texts if len(texts) == len(labels) else [b""] * len(labels)
            names.update(
                (number, " ".join(text.decode(errors="backslashreplace").split()))
                for number, text in zip(labels, texts, strict=True)
                if isinstance(number, int) and 0 <= number < MAX_CLASSES
            )
    return largest, names
