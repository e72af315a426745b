"""Tells which of some sibling folders are splits, and stops where they could be classes too."""

import re
from collections.abc import Collection
from itertools import combinations

from pipelines.sources.folder_tree import FolderTree, name_of
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.split_names import (
    declared_split,
    joined_split,
    other_words,
    split_in,
    storable_split,
    usual_split,
)

# Beside test/, these make test_masks/ something other than a split.
_ANNOTATION_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "gt", "truth"}
_BACKUP_WORDS = {"backup", "bak", "copy", "old"}
_COMPANION_WORDS = _ANNOTATION_WORDS | _BACKUP_WORDS
_NEGATED = re.compile(r"(?:in|not|non|no)[ _-]?(.+)")
_MAX_OTHER_FOLDERS = 8


def find_split_folders(tree: FolderTree, folders: list[str]) -> dict[str, str]:
    """The split of each folder that is one. With no train among them, the rest are its classes."""
    named = named_like_splits(tree, folders)
    if not named:
        return {}
    others = tree.with_images((p for p in folders if p not in named), limit=_MAX_OTHER_FOLDERS + 1)
    plain = {path: split for path, split in named.items() if is_plain_split(path)}
    if "train" not in named.values():
        classes = {name_of(path) for path in folders if path not in named}
        if any(_holds_any(tree, path, classes) for path in named):
            return _with_distinct_names(named)
    if are_named_alike(named) or (len(others) <= len(named) and share_a_class(tree, named, others)):
        trains = [path for path in named if named[path] == "train"]
        # With no classes in it, train/ beside bus/ may be a class itself.
        rivals = [path for path in others if not (trains and holds_annotations(path))]
        if rivals and not any(_has_classes(tree, path, rivals) for path in trains):
            raise _unsure_error(tree, min(named), rivals)
        if are_named_alike(plain):  # Beside train/ and val/, test_results/ needs more proof.
            classes = {name for path in plain for name in tree.folders_in(path)}
            named = {p: s for p, s in named.items() if p in plain or _holds_any(tree, p, classes)}
        return _with_distinct_names(named)
    # test1/ and test2/, with no classes in them, are classes themselves.
    are_parts = len(named) == 1 or all(declared_split(name_of(p)) or tree.peek(p) for p in named)
    if not others and plain == named and are_parts:
        return _with_distinct_names(named)
    _check_are_classes(tree, named, others)
    return {}


def _has_classes(tree: FolderTree, train: str, others: list[str]) -> bool:
    """A lone sub-folder that all the others have too, such as images/, is mere nesting."""
    lone = tree.lone_folder(tree.unwrapped(train))
    if lone is None or tree.holds_classes(lone):
        return lone is not None or tree.holds_classes(train)
    return not all(name_of(lone) in tree.folders_in(path) for path in others)


def holds_annotations(folder: str) -> bool:
    """Whether its name says so, and no more: train_masks and ground_truth, but not with_mask."""
    words = set(other_words(name_of(folder))) - {"ground"}
    return bool(words) and words <= _ANNOTATION_WORDS


def own_split(tree: FolderTree, path: str, taken: Collection[str], classes: set[str]) -> str:
    """The split of a further folder beside the splits, such as unseen/. It keeps its name."""
    name = re.sub(r"[\W_]+", "_", name_of(path).lower()).strip("_")
    opened = tree.unwrapped(path)
    inner = {name_of(folder) for folder in tree.with_images(opened.folders)}
    if _BACKUP_WORDS.intersection(other_words(name_of(path))):
        cause = "it is named like a backup"
    elif name in (*taken, "all") or not re.fullmatch("[a-z][a-z0-9_]*", name):
        cause = "no further split can have its name"
    elif inner.isdisjoint(classes) and (len(inner) > 1 or any(map(declared_split, inner))):
        cause = "its folders aren't the classes of train"
    else:
        return name
    raise stray_error(tree, path, cause)


def stray_error(tree: FolderTree, path: str, cause: str) -> DataError:
    return DataError(
        f"{tree.source.id_of(path)} lies beside the split folders, but {cause}. To keep its "
        "images, move them into a split's class folders, or into a new split's, such as "
        f"extra/CLASS/. To leave them out, move it out of the source.{_unpack(tree)}"
    )


def _unpack(tree: FolderTree) -> str:
    is_folder = tree.source.storage_path == tree.source.root
    return "" if is_folder else " To move or rename a folder, unpack the archive first."


def _check_are_classes(tree: FolderTree, named: dict[str, str], others: list[str]) -> None:
    """Beside bus/ and car/, train/ is a class, and so is test_tube/. But test/ hardly is."""
    plain = list(filter(is_plain_split, named))
    last_words = {declared_split(re.split(r"[\W_]", name_of(path))[-1]) for path in named}
    end_in_splits = not others and len(last_words - {None}) > 1
    for path, split in named.items():
        is_likely = path in plain or (split_in(name_of(path)) and len(others) <= len(named))
        is_held_out = split != "train" and (plain == [path] or declared_split(name_of(path)))
        if end_in_splits or is_held_out or (is_likely and tree.holds_classes(path)):
            raise _unsure_error(tree, path, others or [p for p in named if p != path])


def named_like_splits(tree: FolderTree, folders: list[str]) -> dict[str, str]:
    """The folders whose names mention a split, except for listed classes and companions."""
    # valid/ and invalid/ are two classes.
    names = {name_of(path).lower() for path in folders}
    negated = {name: match[1] for name in names if (match := _NEGATED.fullmatch(name))}
    opposites = {each for name, of in negated.items() if of in names for each in (name, of)}
    named = {
        path: split
        for path in folders
        if (split := joined_split(name_of(path)))
        and name_of(path).lower() not in opposites
        and (usual_split(name_of(path)) or tree.holds_images(path))
        and (name_of(path) not in tree.classes or _holds_any(tree, path, tree.classes))
    }
    companions = {path for path in named if _COMPANION_WORDS & {*other_words(name_of(path))}}
    taken = {split for path, split in named.items() if path not in companions}
    return {p: split for p, split in named.items() if p not in companions or split not in taken}


def is_plain_split(path: str) -> bool:
    """Whether a folder's name gives a split and nothing else, as test, testSet and val2017 do."""
    return joined_split(name_of(path)) is not None and not other_words(name_of(path))


def are_named_alike(named: dict[str, str]) -> bool:
    """Whether two names differ only in their split, as seg_train and seg_test do."""
    kinds = {(split, *other_words(name_of(path))) for path, split in named.items()}
    return len({kind[1:] for kind in kinds}) < len(kinds)


def share_a_class(tree: FolderTree, named: dict[str, str], others: list[str]) -> bool:
    """Whether two splits do. A sub-folder that the other folders have too is mere nesting."""
    pairs = [(one, other) for one, other in combinations(named, 2) if named[one] != named[other]]
    nesting = {name for path in others for name in tree.folders_in(path)} if pairs else set()
    return any(
        _holds_any(tree, one, {name}) and _holds_any(tree, other, {name})
        for one, other in pairs
        for name in (tree.folders_in(one).keys() & tree.folders_in(other)) - nesting
    )


def _holds_any(tree: FolderTree, path: str, classes: set[str]) -> bool:
    inside = tree.folders_in(path)
    return any(tree.holds_images(inside[name]) for name in inside.keys() & classes)


def _with_distinct_names(named: dict[str, str]) -> dict[str, str]:
    """Beside test/, test_hard/ keeps its own name. Beside train/, train_small/ is no part of it."""
    taken = {usual_split(name_of(path)) for path in named}
    clashing = {p for p, split in named.items() if split in taken and not usual_split(name_of(p))}
    return {
        path: storable_split(name_of(path).lower()) if path in clashing else split
        for path, split in named.items()
        if path not in clashing or split != "train"
    }


def _unsure_error(tree: FolderTree, path: str, others: list[str]) -> DataError:
    beside = f" beside {tree.source.id_of(others[0])}" if others else ""
    return DataError(
        f"{tree.source.id_of(path)}{beside} could be a split or a class. If these folders are "
        "splits, name them train, validation, test or holdout, and move any that you want left "
        "out from the source, or give one of them as the source. If they are classes, list all "
        f"classes in {option('classes')}.{_unpack(tree)}"
    )
