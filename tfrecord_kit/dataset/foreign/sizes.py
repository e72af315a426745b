"""Finds downloads that hold the same images at several sizes, such as a folder for each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice
from typing import NamedTuple

from tfrecord_kit.dataset.foreign.inference import appearances_in
from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.dataset.record_files import common_folder, numbering_of
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import BadRecordError, features_by_key, one_value
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.storage import join, map_requests

_MAX_SIZES = 8
_GLANCE, _PROOF = 8, 32
# Two sets in different orders share some of this many ids, up to some 300,000 images.
_SEARCH = 1000
_SIZE_IN_NAME = re.compile(r"\d+x\d+|\d+px")


class _Seen(NamedTuple):
    label: str  # As text, so that missing targets, which are NaN, are equal.
    size: tuple[int, int]


def check_one_size(shards: Sequence[StoredShard], schema: RecordSchema) -> None:
    """Refuses a split in which two folders, or two sets of files, have the same ids."""
    by_split = defaultdict(list)
    for shard in shards:
        by_split[shard.split].append(shard)
    for files in by_split.values():
        sets = _sets_of(files)
        if len(sets) < 2:
            continue
        if names := _same_ids(sets, schema) if schema.id else _same_names(sets):
            hold = "hold the same ids" if schema.id else "are named as one set of images"
            raise DataError(
                f"{', '.join(names[:-1])} and {names[-1]} {hold} at different sizes, so "
                "each image would be read more than once. Name just one of them. If the images "
                "differ, run `tfrk adopt` on each, and open a list of those datasets."
            )


def _sets_of(files: list[StoredShard]) -> dict[str, list[StoredShard]]:
    """The files by folder, or else by the size in their names, or if they are few by name."""
    root, sets = common_folder([file.path for file in files]), defaultdict(list)
    for file in files:
        name, is_folder, _ = file.path[len(root) :].lstrip("/").partition("/")
        if not is_folder and (size := _SIZE_IN_NAME.search(name)):
            name = f"*{size[0]}*"
        elif not is_folder and (numbering := numbering_of(name)):
            name = f"{numbering.prefix}*"
        elif not is_folder and len(files) > _MAX_SIZES:
            name = "*"
        sets[join(root, name)].append(file)
    return dict(islice(sets.items(), _MAX_SIZES))


def _same_names(sets: Iterable[str]) -> list[str]:
    """The names that differ only in a size, which is the one clue where records have no ids."""
    plain = {name: _SIZE_IN_NAME.sub("", name) for name in sets}
    return [name for name in plain if [*plain.values()].count(plain[name]) > 1]


def _same_ids(sets: dict[str, list[StoredShard]], schema: RecordSchema) -> list[str]:
    def look(count: int) -> list[dict[bytes, _Seen]]:
        def first_of(files: list[StoredShard]) -> dict[bytes, _Seen]:
            return dict(islice(_images_in(files, schema), count))

        return list(map_requests(first_of, sets.values(), near=next(iter(sets))))

    def alike(seen: list[dict[bytes, _Seen]]) -> list[str]:
        pairs = combinations(zip(sets, seen, strict=True), 2)
        return sorted({n for (a, one), (b, two) in pairs if _is_resized(one, two) for n in (a, b)})

    seen = look(_GLANCE)
    sizes = [{image.size for image in images.values()} for images in seen]
    each_has_its_size = max(map(len, sizes)) == 1 and len(set().union(*sizes)) > 1
    if alike(seen):
        return alike(look(_PROOF))
    return alike(look(_SEARCH)) if each_has_its_size else []


def _is_resized(one: dict[bytes, _Seen], other: dict[bytes, _Seen]) -> bool:
    """Whether these are the same images at two sizes. Ids alone may only count the records."""
    pairs = [(one[id], other[id]) for id in one.keys() & other.keys()]
    growth = {(a.size > b.size) - (a.size < b.size) for a, b in pairs} - {0}
    return len(growth) == 1 and all(a.label == b.label for a, b in pairs)


def _images_in(files: list[StoredShard], schema: RecordSchema) -> Iterator[tuple[bytes, _Seen]]:
    for found in islice(chain.from_iterable(file.salvage() for file in files), _SEARCH):
        if isinstance(found.record, Damage):
            continue
        features = features_by_key(found.record)
        for image in appearances_in([found.record], schema, decode=False):
            with suppress(BadRecordError):
                label = schema.label_in(features, optional=True)
                id = one_value(features, str(schema.keys.id), "bytes_list")
                yield id, _Seen(repr(label), (image.height, image.width))
