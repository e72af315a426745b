"""`tfrk adopt`: a manifest and an index for other people's image records, left as they are."""

import os
from dataclasses import replace
from typing import NamedTuple

from tfrecord_kit.checking import audit
from tfrecord_kit.checking.classes import check_box_classes, match_class_list
from tfrecord_kit.checking.describing import build_id, publication_of, scanned_schema
from tfrecord_kit.checking.scan.record_check import ScanOptions
from tfrecord_kit.checking.scan.scanning import DatasetScan, scan_dataset
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.foreign.inference import image_keys_error, infer_schema
from tfrecord_kit.dataset.foreign.labels import refusing_labels
from tfrecord_kit.dataset.foreign.pixels import PixelHints
from tfrecord_kit.dataset.foreign.sizes import check_one_size
from tfrecord_kit.dataset.locating import locate_files, locate_listed
from tfrecord_kit.dataset.members import ambiguities
from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.dataset.own_manifest import own_manifest
from tfrecord_kit.dataset.publishing import new_manifest, publish
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, OptionError, StorageError
from tfrecord_kit.format import naming
from tfrecord_kit.format.class_list import read_class_list
from tfrecord_kit.format.features import Boxes, Label
from tfrecord_kit.format.manifest import ADOPTED, Manifest, find_manifest
from tfrecord_kit.images.scale import NoScaleError, ValueRange, find_range
from tfrecord_kit.storage import absolute, base_name, is_remote, join, parent, storage_for

_USE_OUT = "Give --out DIR to keep the manifest and the index in another folder."
_NAMED_PROBLEMS = 5
_NO_HINTS = PixelHints()


class Adoption(NamedTuple):
    dataset: Inventory
    warnings: list[str]


def adopt_records(
    path: str,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    are_tags: bool = False,
    classes_file: str | None = None,
    first_label: int | None = None,
    text_encoding: str | None = None,
    hints: PixelHints = _NO_HINTS,
    folds: int | None = None,
    out: str | None = None,
    progress: bool = False,
) -> Adoption:
    inventory = locate_files(path)
    folder = absolute(out) if out else inventory.root
    earlier = _replaceable_manifest(folder, inventory)
    for cause in ambiguities(inventory, label_key):
        raise DataError(cause)
    _check_writable(folder, is_beside=not out)
    if folds is not None:
        inventory = _dealt_into_folds(inventory, folds)
    names = tuple(read_class_list(absolute(classes_file), text_encoding)) if classes_file else None
    schema = _schema(inventory, image_key, label_key, hints, names, are_tags=are_tags)
    _check_first_label(schema.label, first_label, inventory.root)
    check_one_size(inventory.present, schema)
    options = ScanOptions(headers=True, decode="jpeg")
    with scan_dataset(inventory, schema, options, progress=progress) as scan:
        _check_is_sound(scan)
        entry = storage_for(path).stat(absolute(path))
        classes, warnings = scan.classes(), [*inventory.doubts, *scan.warnings()]
        if classes_file and names and schema.label and _is_numbered(schema.label):
            classes, doubts = match_class_list(
                names, absolute(classes_file), scan.total, first_label
            )
            warnings += doubts
        schema = scanned_schema(scan, classes)
        value_range = None if schema.image.is_raw else _value_range(scan, hints.value_range)
        settings = filter(None, [schema.image.packing, folds, value_range])
        special = tuple(sorted(scan.total.special_images))
        schema = schema.with_image(
            value_range=value_range, special_images=special, all_plain=not special, all_whole=True
        )
        manifest = replace(
            new_manifest(schema, name=name_of(inventory)),
            build=build_id(scan, schema.keys, classes, *settings),
            options={ADOPTED: "folder" if entry and entry.is_dir else "files"},
            shard_root=None if folder == inventory.root else inventory.root,
        )
        publication = publication_of(manifest, scan, scan.shards)
    try:
        publish(folder, publication)
    except StorageError as error:
        raise error if out else StorageError(f"{error}\n{_USE_OUT}") from None
    manifest = publication.manifest
    if earlier and earlier.index and earlier.index.name != (manifest.index and manifest.index.name):
        storage_for(folder).delete(join(folder, earlier.index.name))
    return Adoption(locate_listed(folder, manifest), warnings)


def _value_range(scan: DatasetScan, given: ValueRange | None) -> ValueRange | None:
    """Black and white for the image files of over 8 bits, if there are any."""
    root, extents = scan.inventory.root, scan.total.extents
    if given and not extents:
        raise OptionError(f"{root}: no image has over 8 bits. Leave out --pixel-range.")
    try:
        return given or (find_range(extents) if extents else None)
    except NoScaleError as error:
        raise DataError(
            f"{root}: {error}. Give the values of black and white with --pixel-range BLACK,WHITE."
        ) from None


def _dealt_into_folds(inventory: Inventory, folds: int) -> Inventory:
    """The inventory with its training files in folds, each in turn, in the order of their names."""
    files = [file.path for file in inventory.shards if file.split == "train"]
    if not 2 <= folds <= len(files):
        raise OptionError(
            f"{inventory.root}: --folds deals out whole files, and split 'train' has "
            f"{plural(len(files), 'file')}. Ask for two folds at least, and no more than that."
        )
    dealt = {path: f"fold{number % folds}" for number, path in enumerate(files)}
    return inventory.with_shards(
        replace(file, split=dealt.get(file.path, file.split)) for file in inventory.shards
    )


def _replaceable_manifest(folder: str, inventory: Inventory) -> Manifest | None:
    """The manifest to replace, if any. Raises unless `adopt` wrote it for the same records."""
    try:
        manifest = find_manifest(folder)
    except DataError:
        raise DataError(
            f"{join(folder, naming.MANIFEST)}: the file is damaged, newer or someone else's, and "
            f"won't be overwritten. Move it away. {_USE_OUT}"
        ) from None
    if manifest is None:
        own_manifest(folder)  # Raises if a job is still writing there.
    elif ADOPTED not in manifest.options or (manifest.shard_root or folder) != inventory.root:
        raise DataError(
            f"{folder}: it is a dataset already, with a manifest that won't be overwritten. "
            f"Use it as it is. {_USE_OUT}"
        )
    elif others := {f.name for f in locate_listed(folder, manifest).present} - {
        file.name for file in inventory.shards
    }:
        raise DataError(
            f"{folder}: its manifest covers other records, such as {min(others)}, and won't be "
            f"overwritten. Adopt them all together, or delete it. {_USE_OUT}"
        )
    return manifest


def _check_writable(folder: str, *, is_beside: bool) -> None:
    # Before hours of reading, not after.
    if is_beside and not is_remote(folder) and not os.access(folder, os.W_OK):
        raise StorageError(f"{folder}: the folder is read-only. {_USE_OUT}")


def _schema(
    inventory: Inventory,
    image_key: str | None,
    label_key: str | None,
    hints: PixelHints,
    classes: tuple[str, ...] | None,
    *,
    are_tags: bool,
) -> RecordSchema:
    schema = infer_schema(
        inventory,
        image_key=image_key,
        label_key=label_key,
        hints=hints,
        are_tags=are_tags,
        scale_by_sample=False,
    )
    if not schema.has_image_key:
        raise image_keys_error(inventory)
    if not schema.inferred.label_is_class and not schema.inferred.label_faults:
        cause = f"feature {schema.keys.label!r} holds int64 values that are no class's number"
        schema = refusing_labels(schema, cause, inventory.splits)
    if refusal := schema.inferred.refusal or next(
        iter(schema.inferred.label_faults.values()), None
    ):
        raise DataError(f"{inventory.root}: {refusal}")
    if (hints.shape or hints.channels_first is not None) and not schema.image.is_raw:
        raise OptionError(
            f"{inventory.root}: feature {schema.keys.image!r} holds image files. Leave out "
            "--shape, --channels-first and --channels-last, which are for raw pixels."
        )
    return schema if classes is None else _for_class_list(schema, classes, inventory.root)


def _check_first_label(label: Label | None, first_label: int | None, root: str) -> None:
    if isinstance(label, Boxes) and first_label not in (None, label.first_label):
        raise OptionError(
            f"{root}: these boxes' labels count from {label.first_label}. Leave out --first-label, "
            "and start the list with that label's name."
        )


def _is_numbered(label: Label) -> bool:
    """Whether a class list is matched to these labels only once the scan has seen them all."""
    if isinstance(label, Boxes):
        return False
    return label.storage == "int64" or (label.is_single_class and label.storage != "text")


def _for_class_list(schema: RecordSchema, classes: tuple[str, ...], root: str) -> RecordSchema:
    label = schema.label
    if label is None:
        raise DataError(
            f"{root}: --classes names labels, but the records have none of the usual label keys. "
            "Name the right one with --label-key."
        )
    if label.targets:
        raise OptionError(f"{root}: the labels are numbers. Leave out --classes.")
    if isinstance(label, Boxes) and label.storage == "int64":
        check_box_classes(classes, label, root)
        return schema.with_classes(classes)
    if _is_numbered(label):
        return schema.with_classes(None) if label.is_single_class else schema
    if label.storage != "text" and len(classes) != label.width:
        raise DataError(
            f"{root}: the records have a flag for each of {label.width:,} tags, but --classes "
            f"lists {len(classes):,}. Give one name for each flag."
        )
    if label.storage == "text" and (unlisted := {*schema.classes} - {*classes}):
        raise DataError(
            f"{root}: the records have labels that --classes doesn't list, such as "
            f"{min(unlisted)!r}. Add them, spelled the same, or leave out --classes."
        )
    return schema.with_classes(classes)


def _check_is_sound(scan: DatasetScan) -> None:
    inventory, problems = scan.inventory, audit.shard_problems(scan, None)
    if problems.count:
        count = plural(problems.count, "problem")
        raise DataError(
            "\n".join(
                [
                    f"{inventory.root}: nothing was written, because the records have {count}:",
                    *(f"{problem}." for problem in problems.listed[:_NAMED_PROBLEMS]),
                    "Check the keys and the classes. If there is damage, `tfrk verify --decode` "
                    "lists it, and `tfrk repair --decode` makes a copy without it. Add "
                    "--drop-misfits to leave out records that are only unlike the others.",
                ]
            )
        )
    if len({shard.compression for shard in scan.shards if shard.file.num_bytes}) > 1:
        raise DataError(
            f"{inventory.root}: the files aren't all compressed alike, as a dataset's must be. "
            "Decompress them, or name files of one kind with a glob."
        )


def name_of(inventory: Inventory) -> str:
    name = base_name(inventory.root)
    is_version = inventory.tfds_folder and name.replace(".", "").isdecimal()
    return naming.dataset_name(base_name(parent(inventory.root)) if is_version else name)
