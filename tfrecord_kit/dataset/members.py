"""Finds the member datasets of a list, a glob or a parent folder, and matches their classes."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import NamedTuple

from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.locating import check_whole, locate_files, locate_listed
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.origins import overlaps
from tfrecord_kit.dataset.own_manifest import own_manifest
from tfrecord_kit.dataset.record_files import second_copies
from tfrecord_kit.errors import DataError, DataWarning
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import ADOPTED, find_manifest
from tfrecord_kit.format.tfds_folder import tfds_classes
from tfrecord_kit.storage import base_name, join, map_requests, parent, storage_for


class ClassMatch(NamedTuple):
    classes: tuple[str, ...]
    label_maps: dict[str, tuple[int, ...]]  # By root, for the datasets whose numbers change.
    unnamed: list[str]  # The roots of those whose labels have no known names.


def locate_list(paths: Sequence[str]) -> tuple[Inventory, list[Inventory]]:
    """All the files of a list, and the datasets with manifests that it names."""
    named, places = [], []
    found = map_requests(_named_dataset, paths, near=paths[0])
    for path, dataset in zip(paths, found, strict=True):
        if dataset is None or dataset.manifest is None:
            places.append(path)
            continue
        check_whole(dataset.shards)
        named.append(dataset)
        is_elsewhere = dataset.manifest.shard_root
        places += [shard.path for shard in dataset.shards] if is_elsewhere else [dataset.root]
    files = locate_files(places)
    listed = {shard.path for dataset in named for shard in dataset.shards}
    if overlooked := listed - {shard.path for shard in files.shards}:  # Adopted under odd names.
        files = locate_files([*places, *overlooked])
    return _without_stale_shards(files, {dataset.root for dataset in named}, listed), named


def members_of(
    files: Inventory, named: Sequence[Inventory] = (), paths: Sequence[str] = ()
) -> list[Inventory]:
    """The datasets to join, in the order of `paths`. Files picked from just one are only files."""
    folders = {folder for shard in files.shards for folder in _folders_above(shard, files.root)}
    unknown = sorted(folders - {dataset.root for dataset in named}) if len(folders) > 1 else []
    found = filter(None, map_requests(_dataset_in, unknown, near=files.shards[0].path))
    members, unclaimed = [], {shard.path for shard in files.shards}
    for dataset in (*named, *found):
        if claimed := unclaimed & {shard.path for shard in dataset.shards}:
            shards = tuple(shard for shard in dataset.shards if shard.path in claimed)
            members.append(replace(dataset, shards=shards))
            unclaimed -= claimed
    return sorted(members, key=lambda m: _position(m, paths)) if named or len(members) > 1 else []


def match_classes(members: Sequence[Inventory], label_key: str | None) -> ClassMatch:
    """Matches classes by name. The first dataset keeps its numbers, and new classes come last."""
    stated = {member: _classes_of(member, label_key) for member in members}
    has_words = any(not name.isdecimal() for names in stated.values() for name in names or ())
    classes: list[str] = []
    label_maps, unnamed = {}, []
    for member, names in stated.items():
        if names is None or (has_words and _are_placeholders(names, member)):
            unnamed.append(member.root)
        elif all(ours == theirs for ours, theirs in zip(classes, names, strict=False)):
            classes += names[len(classes) :]
        else:
            numbers = {name: number for number, name in enumerate(classes)}
            classes += [name for name in dict.fromkeys(names) if name not in numbers]
            numbers = {name: number for number, name in enumerate(classes)}
            label_maps[member.root] = tuple(numbers[name] for name in names)
    return ClassMatch(tuple(classes), label_maps, unnamed)


def ambiguities(files: Inventory, label_key: str | None = None) -> Iterator[str]:
    """Why these files, taken as they are, aren't one dataset."""
    if not files.manifest:
        yield from second_copies(files)
        yield from member_conflicts(files, label_key)


def member_conflicts(files: Inventory, label_key: str | None = None) -> Iterator[str]:
    """The ambiguities that only the datasets' own manifests and origins show."""
    members = [] if files.manifest else members_of(files)
    for root in match_classes(members, label_key).label_maps:
        yield (
            f"{root}: its classes have other numbers than in {members[0].root}, so a label means "
            "two things. Take each dataset alone; `open_dataset` joins a list of them by name."
        )
    yield from repeats(members)


def repeats(members: Sequence[Inventory]) -> Iterator[str]:
    """Says so, once, if two datasets can't be joined because they hold the same images."""
    if len(members) > 1:
        yield from islice(chain(_same_shards(members), overlaps(members)), 1)


def _same_shards(members: Sequence[Inventory]) -> Iterator[str]:
    holders: dict[tuple[int, int], str] = {}
    for member in members:
        for shard in member.shards:
            if shard.listed and shard.num_records:
                first = holders.setdefault((shard.num_bytes, shard.listed.crc32c), member.root)
                if first != member.root:
                    yield (
                        f"{shard.path}: {first} has the same shard, so its examples would be read "
                        "twice. Leave out one of the two datasets."
                    )


def _named_dataset(path: str) -> Inventory | None:
    entry = storage_for(path).stat(path)
    may_be_one = entry and (entry.is_dir or base_name(path) == naming.MANIFEST)
    found = own_manifest(path) if may_be_one else None
    return locate_listed(*found) if found else None


def _dataset_in(folder: str) -> Inventory | None:
    with suppress(DataError):  # A glob is the way past a damaged manifest.
        if manifest := find_manifest(folder):
            return locate_listed(folder, manifest)
    with suppress(DataError):
        if storage_for(folder).stat(join(folder, naming.TFDS_INFO)):
            return locate_files(folder)
    return None


def _without_stale_shards(files: Inventory, roots: set[str], listed: set[str]) -> Inventory:
    """The files, but for shards of another build, which their folder's manifest doesn't list."""
    stale = {
        shard.path: shard
        for shard in files.shards
        if parent(shard.path) in roots
        and shard.path not in listed
        and naming.build_of(base_name(shard.path))
    }
    if present := [path for path, shard in stale.items() if shard.entry]:
        warnings.warn(
            f"Left out {plural(len(present), 'stray shard')} that no manifest lists, such as "
            f"{present[0]}. `tfrk verify` lists them.",
            DataWarning,
            stacklevel=2,
        )
    return files.with_shards(shard for shard in files.shards if shard.path not in stale)


def _folders_above(shard: StoredShard, root: str) -> Iterator[str]:
    folder = shard.path
    while len(folder) > len(root) and folder != parent(folder):
        folder = parent(folder)
        yield folder


def _position(member: Inventory, paths: Sequence[str]) -> int:
    """The position of the first path that names the dataset, a folder above it or its files."""
    root = member.root + "/"
    matches = (
        number
        for number, path in enumerate(paths)
        if root.startswith(path + "/")
        or path.startswith(root)
        or fnmatchcase(member.shards[0].path, path)
    )
    return next(matches, len(paths))


def _classes_of(member: Inventory, label_key: str | None) -> tuple[str, ...] | None:
    if manifest := member.manifest:
        is_read = manifest.keys.label is None or label_key in (None, manifest.keys.label)
        return manifest.classes if is_read else None
    return tfds_classes(member.root, label_key or "label") or None


def _are_placeholders(names: tuple[str, ...], member: Inventory) -> bool:
    """Whether the names are only the numbers that `adopt` and TFDS give to unnamed classes."""
    is_theirs = member.manifest is None or ADOPTED in member.manifest.options
    return is_theirs and bool(names) and names == tuple(map(str, range(len(names))))
