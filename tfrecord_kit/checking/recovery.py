"""Finds out what a dataset was when its manifest is damaged or gone."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from tfrecord_kit.checking.describing import scanned_schema
from tfrecord_kit.checking.scan.record_check import expected_schema
from tfrecord_kit.checking.scan.scanning import DatasetScan
from tfrecord_kit.dataset.foreign.inference import image_keys_error
from tfrecord_kit.dataset.foreign.labels import numbered_classes, target_names
from tfrecord_kit.dataset.locating import UnusableManifestError, locate_files
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.publishing import new_manifest
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.features import ClassLabel, Encoding, Image, Numbers, Tags
from tfrecord_kit.format.manifest import FORMAT_VERSION, MAX_MANIFEST_BYTES, Manifest
from tfrecord_kit.format.tfds_folder import tfds_classes
from tfrecord_kit.storage import base_name, join, storage_for


def locate_without_manifest(error: UnusableManifestError) -> Inventory:
    version = re.search(r'"format_version":\s*(\d{1,9})', _manifest_text(error.folder))
    if version and int(version[1]) > FORMAT_VERSION:
        raise error  # It isn't damaged, and its records may mean something else.
    try:
        return locate_files(error.folder)
    except DataError as cause:
        raise DataError(
            f"{cause}\nIts manifest is damaged too. If `tfrk adopt --out` wrote it, delete it and "
            "adopt the records again."
        ) from None


def one_build(inventory: Inventory) -> Inventory | None:
    """Only our shards of one build, or None if none has a name of ours."""
    by_build: dict[str, list[StoredShard]] = {}
    for file in inventory.shards:
        if build := naming.build_of(file.name):
            by_build.setdefault(build, []).append(file)
    if not by_build:
        return None
    text = _manifest_text(inventory.root)

    def merit(build: str) -> tuple[bool, int]:
        versions = (file.entry.version for file in by_build[build] if file.entry)
        newest = max((int(version.partition(":")[0] or 0) for version in versions), default=0)
        return build in text, newest

    return inventory.with_shards(by_build[max(by_build, key=merit)])


def orphan_schemas(inventory: Inventory) -> Iterator[RecordSchema]:
    """What our shards may hold, the likeliest first: a sample can make tags look like classes."""
    found = expected_schema(inventory)
    layout = found.label or ClassLabel
    taken = *layout.size_keys, layout.id_key
    columns = {key: c for key, c in found.columns.items() if key not in taken}
    schema, image = found.with_inferred(assumptions=(), holds_images=True), found.image
    if found.has_image_key:
        encoding: Encoding = "raw" if image.is_raw else "mixed"
        ours = Image(
            key=image.key,
            encoding=encoding,
            channels=image.channels,
            packing=image.packing,
            size_keys=layout.size_keys,
        )
        schema = schema.with_feature("image", ours).with_columns(columns)
    label, key = found.label, found.keys.label or "label"
    if label and label.is_spatial:
        yield schema.with_classes(None)
        return
    if label and (label.targets or "float" in label.storage):  # We store only targets as floats.
        width = 1 if label.storage == "float" else label.width
        yield schema.with_feature("label", Numbers.named(target_names(key, width), key))
        return
    if label is None or label.is_single_class:
        # No class list: the label file may be damaged too, and that shouldn't cost records.
        yield schema.with_feature("label", label and ClassLabel(key=key))
    yield schema.with_feature("label", Tags.named(numbered_classes(inventory, key), key))


def recovered_manifest(scan: DatasetScan) -> Manifest:
    inventory = scan.inventory
    if not scan.schema.has_image_key:
        raise image_keys_error(inventory)
    classes = remembered_classes(inventory.root, max(scan.total.labels, default=-1) + 1)
    schema = scanned_schema(scan, classes)
    if _was_grey(inventory.root) and not schema.image.is_raw:
        schema = schema.with_image(channels=1)
    name = base_name(inventory.shards[0].name).partition("-")[0]
    return new_manifest(schema, name=name, rejected=old_rejects(inventory).count(b"\n"))


def old_rejects(inventory: Inventory) -> bytes:
    try:
        data = storage_for(inventory.root).read(join(inventory.root, naming.REJECTS))
    except FileNotFoundError:
        return b""
    return data[: data.rfind(b"\n") + 1]


def remembered_classes(folder: str, at_least: int) -> tuple[str, ...]:
    """From TFDS's label file, or from what is left of the manifest; numbers for the rest."""
    names = tfds_classes(folder, "label")
    if len(names) < at_least or names == tuple(map(str, range(len(names)))):
        names = max(_classes_in(_manifest_text(folder)), names, key=len)
    return (*names, *map(str, range(len(names), at_least)))


def _was_grey(folder: str) -> bool:
    return bool(re.search(r'"channels":\s*1\b', _manifest_text(folder)))


def _classes_in(text: str) -> tuple[str, ...]:
    if match := re.search(r'"classes":\s*(?=\[)', text):
        with suppress(ValueError, RecursionError):
            return tuple(map(str, json.JSONDecoder().raw_decode(text, match.end())[0]))
    return ()


def _manifest_text(folder: str) -> str:
    try:
        data = storage_for(folder).read(join(folder, naming.MANIFEST), length=MAX_MANIFEST_BYTES)
    except FileNotFoundError:
        return ""
    return data.decode(errors="replace")
