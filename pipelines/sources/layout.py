"""Tells which folders of a source are splits, which are classes, and which only wrap others."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

from pipelines.sources.folders import ImageFolder, ListingTask
from pipelines.sources.nested_copies import find_copies
from tfrecord_kit.common.threads import batched
from tfrecord_kit.format.split_names import joined_split, usual_split
from tfrecord_kit.format.text_file import class_name
from tfrecord_kit.storage import base_name, parent
from tfrecord_kit.storage.listing import is_hidden

_FILES_PER_TASK = 1000
_ENOUGH_FOLDERS_TO_SHARE = 8
_MAX_LEVELS_TO_OPEN = 3


def divide(
    source: ImageFolder, *, has_label_file: bool, classes: Sequence[str] | None
) -> Iterator[ListingTask]:
    """A folder that is named in `classes` stays a class, whatever it looks like."""
    layout = _FolderLayout(source, classes)
    return layout.plain_tasks() if has_label_file else layout.class_tasks()


class _Level(NamedTuple):
    """An opened folder."""

    folders: list[str]
    loose: list[ListingTask]  # Its own files, and whatever lay beside the wrappers above it.


class _FolderLayout:
    def __init__(self, source: ImageFolder, classes: Sequence[str] | None) -> None:
        self._source, self._classes = source, set(classes or ())
        self._open = functools.cache(functools.partial(_open, source))
        self._holds_images = functools.cache(source.holds_images)

    def class_tasks(self) -> Iterator[ListingTask]:
        """Divides the tree by its split folders and class folders."""
        top = self._top()
        splits = self._split_folders(top.folders)
        if not splits:
            yield from self._class_tasks(top, split=None)
            return
        levels = {path: self._unwrapped(path) for path in splits}
        train = [levels[path] for path, split in splits.items() if split == "train"]
        train_classes = {_name(folder) for level in train for folder in level.folders}
        for path, split in splits.items():
            if train and split != "train":
                tasks = self._held_out_tasks(levels[path], split, train_classes)
            else:
                tasks = self._class_tasks(levels[path], split)
            merged = self._merge_warnings(splits, split)
            yield from (replace(task, warnings=task.warnings + merged) for task in tasks)
        others = [path for path in top.folders if path not in splits]
        copies = find_copies(self._source, top.folders) if others else {}
        for path in others:
            warnings = (f"{copies[path]} It is ignored.",) if path in copies else ()
            yield ListingTask(path=path, ignored="outside_split_folders", warnings=warnings)
        yield from (replace(task, ignored="outside_split_folders") for task in top.loose)

    def plain_tasks(self) -> Iterator[ListingTask]:
        """Divides a tree whose labels come from elsewhere."""
        return self._plain_tasks(ListingTask(path=self._source.root), depth=1)

    def _plain_tasks(self, task: ListingTask, depth: int) -> Iterator[ListingTask]:
        folders = []
        for entries in batched(self._source.children(task.path), _FILES_PER_TASK):
            folders += [entry.path for entry in entries if entry.is_dir]
            yield replace(task, files=tuple(entry for entry in entries if not entry.is_dir))
        below = [replace(task, path=path) for path in sorted(folders)]
        if depth == 1 or _is_named_like_parent(task.path):
            below = self._with_joined_splits(below)
        opens_more = len(folders) < _ENOUGH_FOLDERS_TO_SHARE and depth < _MAX_LEVELS_TO_OPEN
        for each in below:
            if opens_more and not is_hidden(base_name(each.path)):
                yield from self._plain_tasks(each, depth + 1)
            else:
                yield each

    def _with_joined_splits(self, tasks: list[ListingTask]) -> list[ListingTask]:
        """A label file's rows know the usual split folders by themselves, but not these."""
        folders = [task.path for task in tasks]
        named = self._named_like_splits(folders)
        if self._are_splits(named, folders):
            return [replace(task, split=named.get(task.path, task.split)) for task in tasks]
        for position, task in enumerate(tasks):
            if (split := named.get(task.path, "train")) != "train":
                warning = (
                    f"{self._source.id_of(task.path)} is named like a split, but its images went "
                    f"to train. If it is one, name it {split}, or add a split column."
                )
                tasks[position] = replace(task, warnings=(warning,))
        return tasks

    def _top(self) -> _Level:
        """Unlike a split's, the source's name may be that of its one split or its one class."""
        level = self._open(self._source.root)
        if usual_split(_name(self._source.root)):
            return level
        inner = self._unwrapped(self._source.root)
        return inner if self._with_images(inner.folders, limit=1) else level

    def _split_folders(self, folders: list[str]) -> dict[str, str]:
        named = self._named_like_splits(folders)
        if self._are_splits(named, folders):
            return named
        splits = _usual_splits(folders)
        others = (path for path in folders if path not in splits)
        if len(splits) == 1 and self._with_images(others, limit=1):
            return {}  # Beside bus/ and car/, train/ is a class.
        return splits

    def _named_like_splits(self, folders: list[str]) -> dict[str, str]:
        """Empty unless joined words help to name two splits, and half of the folders or more."""
        usual = _usual_splits(folders)
        joined = {
            path: split
            for path in folders
            if (split := joined_split(_name(path)))
            and split not in usual.values()  # Beside train/, train_masks/ is something else.
            and _name(path) not in self._classes
        }
        if len({*usual.values(), *joined.values()}) < 2:
            return {}
        joined = {path: joined[path] for path in self._with_images(joined)}
        named = usual | joined
        others = self._with_images((p for p in folders if p not in named), limit=len(named) + 1)
        is_enough = joined and len(set(named.values())) > 1 and len(others) <= len(named)
        return named if is_enough else {}

    def _are_splits(self, named: dict[str, str], folders: list[str]) -> bool:
        """Whether they share a class. A sub-folder that other folders have too is mere nesting."""
        if not named:
            return False
        inside = {path: self._folders_in(path) for path in self._with_images(folders)}
        nesting = {name for path in inside if path not in named for name in inside[path]}
        return any(
            self._holds_images(inside[one][name]) and self._holds_images(inside[other][name])
            for one, other in combinations(inside.keys() & named, 2)
            if named[one] != named[other] and len(_usual_splits([one, other])) < 2
            for name in (inside[one].keys() & inside[other]) - nesting
        )

    def _merge_warnings(self, splits: dict[str, str], split: str) -> tuple[str, ...]:
        folders = [path for path in splits if splits[path] == split]
        if len(folders) == 1 or _usual_splits(folders):
            return ()
        names = " and ".join(map(self._source.id_of, folders))
        return (f"{names} together became the split {split}. Move away any that is no part of it.",)

    def _folders_in(self, path: str) -> dict[str, str]:
        """Their paths by their names."""
        return {_name(folder): folder for folder in self._unwrapped(path).folders}

    def _held_out_tasks(
        self, level: _Level, split: str, train_classes: set[str]
    ) -> Iterable[ListingTask]:
        """A lone folder that train lacks, such as val/images, is no class."""
        known = train_classes | self._classes
        if known.issuperset(map(_name, level.folders)):
            return self._class_tasks(level, split)
        lone = self._lone_folder(level)
        if lone is None or _name(lone) in known:
            return self._class_tasks(level, split)
        if any(
            self._holds_images(p) for name, p in self._folders_in(lone).items() if name in known
        ):
            return self._class_tasks(self._step_into(lone, level), split)
        warning = (
            f"{self._source.id_of(lone)} is the only folder of its split, and train has no such "
            "class, so its images get no label. If it is a class, list it in --classes."
        )
        tasks = [*(ListingTask(path=path) for path in level.folders), *level.loose]
        return [replace(task, split=split, warnings=(warning,)) for task in tasks]

    def _class_tasks(self, level: _Level, split: str | None) -> Iterator[ListingTask]:
        copies = find_copies(self._source, level.folders)
        for path in level.folders:
            kept = "It is kept as a class, which moving it out of the source would avoid."
            warnings = (f"{copies[path]} {kept}",) if path in copies else ()
            yield ListingTask(path=path, split=split, label=base_name(path), warnings=warnings)
        beside_classes = level.loose and self._with_images(level.folders, limit=1)
        ignored = "outside_class_folders" if beside_classes else None
        yield from (replace(task, split=split, ignored=ignored) for task in level.loose)

    def _unwrapped(self, path: str) -> _Level:
        """Unpacking an archive often gives seg_train/seg_train/."""
        level = self._open(path)
        if not any(map(_is_named_like_parent, level.folders)):
            return level
        lone = self._lone_folder(level)
        if lone and _is_named_like_parent(lone) and _name(lone) not in self._classes:
            return self._step_into(lone, level)
        return level

    def _step_into(self, folder: str, outer: _Level) -> _Level:
        inner = self._unwrapped(folder)
        beside = [ListingTask(path=path) for path in outer.folders if path != folder]
        return inner._replace(loose=[*inner.loose, *outer.loose, *beside])

    def _lone_folder(self, level: _Level) -> str | None:
        found = self._with_images(level.folders, limit=2)
        return found[0] if len(found) == 1 else None

    def _with_images(self, folders: Iterable[str], limit: int | None = None) -> list[str]:
        return list(islice(filter(self._holds_images, folders), limit))


def _open(source: ImageFolder, path: str) -> _Level:
    folders, has_files = [], False
    for entry in source.children(path):
        if entry.is_dir:
            folders.append(entry.path)
        else:
            has_files = True
    return _Level(sorted(folders), [ListingTask(path=path, recursive=False)] if has_files else [])


def _usual_splits(folders: list[str]) -> dict[str, str]:
    return {path: split for path in folders if (split := usual_split(base_name(path)))}


def _name(folder: str) -> str:
    return class_name(base_name(folder))


def _is_named_like_parent(folder: str) -> bool:
    return _name(folder).casefold() == _name(parent(folder)).casefold()
