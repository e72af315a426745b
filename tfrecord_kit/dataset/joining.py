"""Joins several datasets into one, or says what differs.

The files keep the order and the splits that their paths give, as any list of files does. Their
manifests add the classes, the counts and the index.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import numpy as np

from tfrecord_kit.dataset.members import ClassMatch, match_classes, repeats
from tfrecord_kit.dataset.model import Inventory, StoredDataset
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, DataWarning
from tfrecord_kit.format.features import Column, Image, features_of
from tfrecord_kit.format.index import SHARD, Index, blocks_of, load_index
from tfrecord_kit.format.manifest import Manifest, Split
from tfrecord_kit.format.tfds_folder import tfds_channels

_T = TypeVar("_T")


def with_promises(files: Inventory, members: Sequence[Inventory]) -> Inventory:
    """Each file with what its own dataset says of it."""
    own = {shard.path: shard for member in members for shard in member.shards}
    return files.with_shards(
        replace(own.get(shard.path, shard), split=shard.split, name=shard.name)
        for shard in files.shards
    )


def shared_keys(
    members: Sequence[Inventory], image_key: str | None, label_key: str | None
) -> tuple[str | None, str | None]:
    fix = "Read them apart, or name a feature that all have with {}_key=."
    return (
        image_key or _agreed(members, "image key is", lambda m: m.keys.image, fix.format("image")),
        label_key or _agreed(members, "label key is", lambda m: m.keys.label, fix.format("label")),
    )


def shared_schema(
    files: Inventory, members: Sequence[Inventory], image_key: str | None, label_key: str | None
) -> RecordSchema | None:
    """What the manifests state together, or None if it must be inferred from the records."""
    schemas = {m.root: RecordSchema.stated_by(m.manifest) for m in members if m.manifest}
    loose = [shard.path for shard in files.shards if not shard.listed]
    raw = [root for root, schema in schemas.items() if schema.image.is_raw]
    alike, apart = "Shard them with the same --encoding and --resize.", "Read them apart."
    _agreed(members, "images are", lambda m: m.image.description, alike)
    kind = _agreed(members, "labels are", lambda m: m.label.description if m.label else None, apart)
    _agreed(members, "labels are", lambda m: m.label.storage if m.label else None, apart)
    scale = _agreed(
        members,
        "deep images run over",
        lambda m: m.image.value_range,
        "Adopt both with one --pixel-range.",
    )
    if loose and kind not in (None, "classes"):
        raise DataError(
            f"{next(iter(schemas))} has {kind} for labels, and can't be joined with {loose[0]}, "
            "which is in no manifest. Run `tfrk adopt` on those records, and list that dataset."
        )
    if raw and loose:
        raise DataError(
            f"{raw[0]} holds raw pixels, and can't be joined with {loose[0]}, which is in no "
            "manifest. Run `tfrk adopt` on those records, and list the dataset that it makes."
        )
    wanted = image_key, label_key
    fitting = [s for s in schemas.values() if (s.keys.image, s.keys.label) == wanted]
    if loose or not fitting:
        return None
    first, images = fitting[0].with_classes(None), [schema.image for schema in schemas.values()]
    label = first.label and first.label.joined([s.label for s in fitting if s.label])
    if raw:
        sizes = {image.size for image in images}
        return first.with_feature("label", label).with_image(
            size=sizes.pop() if len(sizes) == 1 else None
        )
    image = Image(
        key=first.image.key,
        # The pixels are those that the same files give as a glob, so grey ones come as RGB.
        channels=tfds_channels(files.tfds_folder, first.image.key) if files.tfds_folder else 3,
        size_keys=None,
        packing=first.image.packing,
        all_plain=all(image.all_plain for image in images),
        all_whole=all(image.all_whole for image in images),
        value_range=scale,
    )
    return RecordSchema(features=features_of(image, label, first.keys.id))


def join_members(files: StoredDataset, members: Sequence[Inventory]) -> StoredDataset:
    match = match_classes(members, files.schema.keys.label)
    roots = {shard.path: member.root for member in members for shard in member.shards}
    loose = [shard for shard in files.shards if shard.path not in roots]
    unnamed = [*match.unnamed, *(shard.path for shard in loose)]
    label, label_maps = files.schema.label, match.label_maps
    if label and label.storage == "text":  # Each record names its class, so none is renumbered.
        classes = tuple(dict.fromkeys((*match.classes, *files.classes)))
        match, unnamed, label_maps = match._replace(classes=classes), [], {}
    labelled = (shard.path for shard in loose if shard.split in files.schema.labelled_splits)
    for place in chain(match.unnamed, labelled) if unnamed and match.classes else ():
        _check_numbers_agree(place, match)
    for cause in repeats(members):
        raise DataError(cause)
    special = (kind for m in members if m.manifest for kind in m.manifest.image.special_images)
    kinds = tuple(sorted({*special, *files.schema.image.special_images}))
    columns, clashes = _shared_columns(files.schema, members)
    schema = files.schema.with_image(special_images=kinds).with_columns(columns)
    return replace(
        files,
        members=tuple(members),
        shards=tuple(
            replace(shard, label_map=label_maps.get(roots.get(shard.path, "")))
            for shard in files.shards
        ),
        schema=schema
        if unnamed and label and label.is_single_class
        else schema.with_classes(match.classes),
        clashing_columns=clashes,
        index=_index(files, members),
        split_counts={} if unnamed else _split_counts(files, members, match),
        sorted_by_class=any(m.manifest.sorted_by_class for m in members if m.manifest),
    )


def _agreed(
    members: Sequence[Inventory], what: str, value_of: Callable[[Manifest], _T | None], fix: str
) -> _T | None:
    roots: dict[_T, str] = {}
    for member in members:
        if member.manifest and (value := value_of(member.manifest)) is not None:
            roots.setdefault(value, member.root)
    if len(roots) > 1:
        (one, first), (other, second), *_ = roots.items()
        raise DataError(
            f"{first} and {second} can't be joined: the first one's {what} {one}, and the second "
            f"one's {what} {other}. {fix}"
        )
    return next(iter(roots), None)


def _shared_columns(
    schema: RecordSchema, members: Sequence[Inventory]
) -> tuple[dict[str, Column], dict[str, str]]:
    """The columns that agree, and how the others differ: that stops only those who ask for them."""
    stated = {member.root: member.manifest.columns for member in members if member.manifest}
    columns, clashes = dict(schema.columns), {}
    for first, own in stated.items():
        for name, column in own.items():
            if column.several or name not in columns or not columns[name].several:
                columns[name] = column  # What reads several texts also reads one.
            for other, theirs in stated.items():
                if name not in theirs or replace(theirs[name], several=column.several) != column:
                    clashes[name] = (
                        f"The column {name!r} can't be joined: in {first} it is "
                        f"{_column_text(column)}, and in {other} {_column_text(theirs.get(name))}."
                    )
    return {name: column for name, column in columns.items() if name not in clashes}, clashes


def _column_text(column: Column | None) -> str:
    return f"{column.feature.description:.200}" if column else "absent"


def _check_numbers_agree(unnamed: str, match: ClassMatch) -> None:
    """Refuses unnamed classes, unless the other datasets' classes are named by their numbers."""
    if match.label_maps or match.classes != tuple(map(str, range(len(match.classes)))):
        shown = ", ".join(f"{number} is {name!r}" for number, name in enumerate(match.classes[:3]))
        raise DataError(
            f"{unnamed}: its labels have no class names, so they can't be matched with those of "
            f"the datasets beside it ({shown}). Give them names with `tfrk adopt --classes`, and "
            "list that dataset."
        )


def _index(files: Inventory, members: Sequence[Inventory]) -> Index | None:
    if any(shard.compression or not shard.listed for shard in files.shards):
        return None
    blocks = {}
    for member in members:
        assert member.manifest is not None
        try:
            index = load_index(member.root, member.manifest)
        except DataError as error:
            warnings.warn(
                f"{error} Until then the list can only be streamed.", DataWarning, stacklevel=2
            )
            return None
        for number, shard in enumerate(member.manifest.shards):
            blocks[member.manifest.shard_path(member.root, shard)] = blocks_of(index, number)
    parts = [blocks[shard.path] for shard in files.shards]
    joined = np.concatenate(parts)
    joined[:, SHARD] = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return joined


def _split_counts(
    files: StoredDataset, members: Sequence[Inventory], match: ClassMatch
) -> dict[str, Split]:
    """The counts of the splits that are made of whole splits of manifests."""
    split_of = {shard.path: shard.split for shard in files.shards}
    labels: dict[str, Counter[int]] = defaultdict(Counter)
    examples = Counter[str]()
    for member in members:
        numbers = match.label_maps.get(member.root, range(len(match.classes)))
        for name, counts in member.manifest.splits.items() if member.manifest else ():
            shards = member.shards_of(name)
            joined_names = {split_of[shard.path] for shard in shards}
            picked = sum(shard.num_records or 0 for shard in shards)
            if len(joined_names) == 1 and picked == counts.num_examples:
                by_label = dict(zip(numbers, counts.class_counts, strict=False))
                joined_name = joined_names.pop()
                labels[joined_name].update({-1: counts.unlabelled, **by_label})
                examples[joined_name] += picked
    return {
        name: Split.counting(found, len(match.classes), num_examples=examples[name])
        for name, found in labels.items()
        if all(shard.listed for shard in files.shards_of(name))
        and examples[name] == sum(shard.num_records or 0 for shard in files.shards_of(name))
    }
