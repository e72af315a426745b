"""Joins several datasets into one, or says what differs.

The files keep the order and the splits that their paths give, as any list of files does. Their
manifests add the classes, the counts and the index.
"""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import TypeVar

import numpy as np

from tfrecord_kit.dataset.members import ClassMatch, match_classes, repeats
from tfrecord_kit.dataset.model import Inventory, StoredDataset
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, DataWarning
from tfrecord_kit.format.index import SHARD, Index, blocks_of, load_index
from tfrecord_kit.format.manifest import Column, Manifest, Split
from tfrecord_kit.format.tfds_folder import tfds_channels
from tfrecord_kit.images.scale import ValueRange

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
    raw = [root for root, schema in schemas.items() if schema.is_raw]
    # Image files of any size or format go together. Raw pixels go only with their like.
    _agreed(members, "images are", _stored_as, "Shard them with the same --encoding and --resize.")
    _agreed(members, "labels are", lambda m: m.keys.label and m.label_storage, "Read them apart.")
    scale = _agreed(
        members, "deep images run over", _scale_of, "Adopt both with one --pixel-range."
    )
    kind = _agreed(members, "labels are", _task_of, "Read them apart.")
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
    if raw:
        sizes = {schema.image_size for schema in schemas.values()}
        return replace(
            fitting[0], classes=None, image_size=sizes.pop() if len(sizes) == 1 else None
        )
    # The pixels are those that the same files give as a glob, so grey ones come as RGB.
    channels = tfds_channels(files.tfds_folder, fitting[0].keys.image) if files.tfds_folder else 3
    return RecordSchema(
        keys=fitting[0].keys,
        channels=channels,
        packing=fitting[0].packing,
        all_plain=all(schema.all_plain for schema in schemas.values()),
        all_whole=all(schema.all_whole for schema in schemas.values()),
        value_range=scale,
        label_storage=fitting[0].label_storage,
        task=fitting[0].task,
        targets=fitting[0].targets,
    )


def join_members(files: StoredDataset, members: Sequence[Inventory]) -> StoredDataset:
    match = match_classes(members, files.schema.keys.label)
    roots = {shard.path: member.root for member in members for shard in member.shards}
    loose = [shard for shard in files.shards if shard.path not in roots]
    unnamed = [*match.unnamed, *(shard.path for shard in loose)]
    label_maps = match.label_maps
    if files.schema.label_storage == "text":  # Each record names its class, so none is renumbered.
        classes = tuple(dict.fromkeys((*match.classes, *files.classes)))
        match, unnamed, label_maps = match._replace(classes=classes), [], {}
    labelled = (shard.path for shard in loose if shard.split in files.schema.labelled_splits)
    for place in chain(match.unnamed, labelled) if unnamed and match.classes else ():
        _check_numbers_agree(place, match)
    for cause in repeats(members):
        raise DataError(cause)
    special = (kind for m in members if m.manifest for kind in m.manifest.special_images or ())
    kinds = tuple(sorted({*special, *files.schema.special_images}))
    schema = _with_shared_columns(replace(files.schema, special_images=kinds), members)
    return replace(
        files,
        members=tuple(members),
        shards=tuple(
            replace(shard, label_map=label_maps.get(roots.get(shard.path, "")))
            for shard in files.shards
        ),
        schema=schema
        if unnamed and schema.task == "classification"
        else replace(schema, classes=match.classes),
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


def _scale_of(manifest: Manifest) -> ValueRange | None:
    return RecordSchema.stated_by(manifest).value_range


def _task_of(manifest: Manifest) -> str | None:
    if manifest.task == "regression":
        return f"the numbers {list(manifest.targets)}"
    if manifest.task == "classification":
        return manifest.keys.label and "classes"
    is_positional = manifest.label_storage.startswith("one_hot")
    return f"flags for the tags {list(manifest.classes)}" if is_positional else "tags"


def _with_shared_columns(schema: RecordSchema, members: Sequence[Inventory]) -> RecordSchema:
    """A column that differs is an obstacle only to those who ask for it."""
    stated = {member.root: member.manifest.columns for member in members if member.manifest}
    columns, clashes = dict(schema.columns), {}
    for first, own in stated.items():
        for name, column in own.items():
            columns[name] = column
            for other, theirs in stated.items():
                if theirs.get(name) != column:
                    clashes[name] = (
                        f"The column {name!r} can't be joined: in {first} it is "
                        f"{_column_text(column)}, and in {other} {_column_text(theirs.get(name))}."
                    )
    columns = {name: column for name, column in columns.items() if name not in clashes}
    return replace(schema, columns=columns, clashing_columns=clashes)


def _column_text(column: Column | None) -> str:
    if column is None:
        return "absent"
    details = list(column.categories or column.shape)
    return f"{column.dtype} {details!s:.200}" if details else column.dtype


def _stored_as(manifest: Manifest) -> str:
    if manifest.packing:
        return f"packed as {json.dumps(asdict(manifest.packing))}"
    if manifest.encoding != "raw" or manifest.image_size is None:
        return "JPEG or PNG files"
    return "raw pixels of {}x{}x{}".format(*manifest.image_size, manifest.channels)


def _check_numbers_agree(unnamed: str, match: ClassMatch) -> None:
    """Numbers go with other datasets' only if those are named by their numbers too."""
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
    """For the splits that are made of whole splits of manifests."""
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
    is_class = files.schema.task == "classification"
    return {
        name: Split.counting(
            found, len(match.classes), num_examples=None if is_class else examples[name]
        )
        for name, found in labels.items()
        if all(shard.listed for shard in files.shards_of(name))
        and examples[name] == sum(shard.num_records or 0 for shard in files.shards_of(name))
    }
