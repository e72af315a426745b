"""Infers the schema of other people's records, from a sample of each split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from tfrecord_kit.dataset.foreign.columns import columns_in
from tfrecord_kit.dataset.foreign.keys import NAME_KEYS, guess_keys
from tfrecord_kit.dataset.foreign.labels import (
    numbered_classes,
    refusing_labels,
    text_classes,
    with_labels,
    with_tags,
)
from tfrecord_kit.dataset.foreign.pixels import PixelHints, with_deep_files, with_images
from tfrecord_kit.dataset.foreign.spatial import spatial_label, with_spatial
from tfrecord_kit.dataset.foreign.votes import commonest, most
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import Inference, RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import (
    BadRecordError,
    StoredFeatures,
    features_by_key,
    values_by_key,
)
from tfrecord_kit.format.features import ClassLabel, FeatureKeys, Image, Tags, features_of
from tfrecord_kit.format.labels import has_label
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.format.tfds_folder import (
    tfds_channels,
    tfds_classes,
    tfds_shape,
    tfds_supervised_keys,
)
from tfrecord_kit.images.appearance import Appearance, appearance_of
from tfrecord_kit.storage import map_requests

_SAMPLE_RECORDS, _SAMPLE_BYTES, _SAMPLE_FILES = 32, 4_000_000, 8
_NO_HINTS = PixelHints()


def infer_schema(
    inventory: Inventory,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    hints: PixelHints = _NO_HINTS,
    are_tags: bool = False,
    scale_by_sample: bool = True,
) -> RecordSchema:
    """The schema that a sample shows. Damaged records are passed over; none need hold an image."""
    samples = sample_splits(inventory)
    records = [record for sample in samples.values() for record in sample]
    kinds = _usual_kinds(records)
    examples, tfds = [*map(features_by_key, records)], inventory.tfds_folder
    spatial = spatial_label(label_key, examples, kinds) if label_key else None
    keys_by_split = _usual_keys(samples, inventory, image_key, "" if spatial else label_key)
    if not keys_by_split:
        return RecordSchema(features={}, inferred=Inference(kinds=kinds, holds_images=False))
    # Those of the first split that has labels, or else of the first that has images.
    keys = min(keys_by_split.values(), key=lambda keys: keys.label is None)
    if label_key is None:  # A class comes first: ImageNet's records have boxes too.
        spatial = spatial_label(keys.label, examples, kinds)
    keys = replace(keys, label=spatial.key) if spatial else keys
    names = (key for key in NAME_KEYS if key != keys.label and kinds.get(key) == "bytes_list")
    image = Image(
        key=keys.image,
        channels=tfds_channels(tfds, keys.image) if tfds else 3,
        size_keys=None,
        all_plain=False,
        all_whole=False,
    )
    classes = tfds_classes(tfds, keys.label) if tfds and keys.label else None
    label = ClassLabel(key=keys.label, classes=classes or None) if keys.label else None
    schema = RecordSchema(
        features=features_of(image, label, keys.id),
        labelled_splits=frozenset(
            split
            for split, sample in samples.items()
            if keys.label and most([has_label(features_by_key(r), keys.label) for r in sample])
        ),
        inferred=Inference(
            kinds=kinds, name_key=next(names, None), range_is_sampled=scale_by_sample
        ),
    )
    schema = _with_images(schema, examples, hints, tfds)
    if not schema.image.is_raw:
        schema = with_special_images(schema, appearances_in(records, schema))
    if scale_by_sample and schema.image.special_images:  # A deep file is special.
        schema = with_deep_files(schema, examples)
    if spatial and not are_tags:
        schema = with_spatial(schema, spatial, inventory, examples)
    elif are_tags:
        schema = with_tags(schema, examples, inventory.root)
    else:
        schema = with_labels(schema, examples, samples, is_named=bool(label_key))
    for split, theirs in keys_by_split.items():
        if theirs.label not in (None, keys.label) and split not in schema.labelled_splits:
            cause = f"split {split!r} has its labels in {theirs.label!r}, others in {keys.label!r}"
            schema = refusing_labels(schema, cause, [split])
    schema = _with_all_classes(schema, inventory)
    return schema.with_columns(columns_in(examples, schema, tfds))


def sample_splits(inventory: Inventory) -> dict[str, list[Any]]:
    """A few sound records of each split."""
    splits = inventory.ordered_splits
    samples = map_requests(_sample, map(inventory.present_in, splits), near=inventory.shard_root)
    return dict(zip(splits, samples, strict=True))


def appearances_in(
    records: Iterable[Any], schema: RecordSchema, *, decode: bool = True
) -> list[Appearance]:
    """The format, size and kind of each record's image, where it is sound."""
    found = []
    for features in map(features_by_key, records):
        with suppress(BadRecordError):
            image = schema.image.read(features)
            if not isinstance(image, bytes):
                found.append(Appearance("raw", *image.shape[:2]))
            elif appearance := appearance_of(image, decode=decode, turn=schema.turns_images):
                found.append(appearance)
    return found


def with_special_images(schema: RecordSchema, seen: list[Appearance]) -> RecordSchema:
    kinds = {*schema.image.special_images, *(image.special for image in seen if image.special)}
    return (
        schema if schema.image.all_plain else schema.with_image(special_images=tuple(sorted(kinds)))
    )


def image_keys_error(inventory: Inventory) -> DataError:
    """Says why `infer_schema` found no images."""
    for record in _sample(inventory.present):
        try:
            guess_keys(values_by_key(record), inventory.root)
        except DataError as error:
            return error
    for shard in inventory.present:
        for found in islice(shard.salvage(), 1):
            if isinstance(found.record, Damage):
                cause = f"{shard.name}: record 0 at byte 0 {found.record.reason}"
                return unreadable(inventory.shard_root, cause)
    return unreadable(inventory.shard_root, None)


def unreadable(folder: str, first_problem: object) -> DataError:
    cause = first_problem or "The files are empty"
    return DataError(
        f"{folder}: no record can be read.\n{cause}.\nCheck the path, or restore the file."
    )


def _sample(files: Sequence[StoredShard]) -> list[Any]:
    """The first records of the largest file that has any."""
    for file in sorted(files, key=lambda file: -file.num_bytes)[:_SAMPLE_FILES]:
        records, taken = [], 0
        for found in islice(file.salvage(), _SAMPLE_RECORDS):
            if not isinstance(found.record, Damage):
                records.append(found.record)
                taken += found.size + 1
            if taken > _SAMPLE_BYTES:
                break
        if records:
            return records
    return []


def _usual_kinds(records: list[Any]) -> dict[str, str]:
    seen: dict[str, list[str]] = defaultdict(list)
    for entry in (entry for record in records for entry in record.features.feature):
        if kind := entry.value.WhichOneof("kind"):
            seen[entry.key].append(kind)
    return {key: commonest(kinds) for key, kinds in seen.items()}


def _usual_keys(
    samples: dict[str, list[Any]],
    inventory: Inventory,
    image_key: str | None,
    label_key: str | None,
) -> dict[str, FeatureKeys]:
    """The commonest keys of each split that has images."""
    supervised = tfds_supervised_keys(inventory.tfds_folder) if inventory.tfds_folder else ()
    guess = partial(guess_keys, image_key=image_key, label_key=label_key, supervised=supervised)
    usual, refusals = {}, []
    for split, sample in samples.items():
        guesses = []
        for record in sample:
            try:
                guesses.append(guess(values_by_key(record), inventory.root))
            except DataError as error:
                refusals.append(error)
        if guesses and 2 * len(guesses) >= len(sample):
            usual[split] = commonest(guesses)
    if not usual and refusals and (image_key or label_key):
        raise refusals[0]
    return usual


def _with_all_classes(schema: RecordSchema, inventory: Inventory) -> RecordSchema:
    label = schema.label
    if label and label.storage == "text" and not schema.inferred.refusal:
        return schema.with_classes(text_classes(inventory, label.key))
    if isinstance(label, Tags) and not label.classes:
        return schema.with_classes(numbered_classes(inventory, label.key))
    return schema


def _with_images(
    schema: RecordSchema, examples: list[StoredFeatures], hints: PixelHints, tfds_folder: str | None
) -> RecordSchema:
    shape = tfds_shape(tfds_folder, schema.keys.image) if tfds_folder else ()
    if not hints.shape and len(shape) in (2, 3) and min(shape) > 0:
        is_first = len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4
        hints = replace(
            hints,
            shape=(*shape[1:], shape[0]) if is_first else shape,
            channels_first=is_first if hints.channels_first is None else hints.channels_first,
        )
    return with_images(schema, examples, hints)
