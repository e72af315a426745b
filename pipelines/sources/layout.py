"""Divides a source's listing by its split folders and class folders, and skips mere wrappers."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pipelines.labels.label_file import LabelFile
from pipelines.sources.backups import check_no_backup, images_in
from pipelines.sources.folder_tree import FolderTree, OpenFolder, name_of
from pipelines.sources.folders import ImageFolder, ListingTask, SplitDoubt
from pipelines.sources.listed_splits import SplitLists
from pipelines.sources.other_commands import check_holds_image_files, check_is_no_webdataset
from pipelines.sources.split_folders import (
    are_named_alike,
    find_split_folders,
    holds_annotations,
    is_plain_split,
    named_like_splits,
    own_split,
    share_a_class,
    stray_error,
)
from tfrecord_kit.common.threads import batched
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.split_names import declared_split, split_in, usual_split
from tfrecord_kit.storage import base_name, map_requests
from tfrecord_kit.storage.listing import is_hidden

_WRAPPER_NAMES = ("images", "imgs", "data", "dataset")
_FILES_PER_TASK = 1000
_ENOUGH_FOLDERS_TO_SHARE = 8
_MAX_DEPTH_TO_OPEN = 3
_MANY_SIZES = 100


def divide(
    source: ImageFolder,
    *,
    has_label_file: bool,
    classes: Sequence[str] | None,
    own_lists: LabelFile | None = None,
) -> Iterator[ListingTask]:
    """The tasks that list a source. A folder in `classes` is a class, whatever it looks like.

    With `own_lists`, whose path is the source's as the user gave it, its lists of splits count.
    """
    check_holds_image_files(source)
    tree = FolderTree(source, classes)
    lists = own_lists and SplitLists(tree, str(own_lists.path), own_lists.text_encoding)
    tasks: Iterable[ListingTask]
    if has_label_file:
        tasks = _plain_tasks(tree, ListingTask(path=source.root), depth=1)
    else:
        try:
            tasks = list(_labelled_tasks(tree))
        except DataError:
            if lists:
                lists.check_give_no_labels()
            raise
        if not classes:
            labels = {task.label for task in tasks} - {None}
            check_is_no_webdataset(source, has_classes=len(labels) > 1)
    return iter(lists.applied(tasks, has_labels=has_label_file) if lists else tasks)


def _labelled_tasks(tree: FolderTree) -> Iterator[ListingTask]:
    """Divides a tree whose folders give the labels."""
    top, splits = _top(tree)
    if not splits:
        yield from _class_tasks(tree, _class_parent(tree, top), split=None)
        return
    by_split = {path: tree.unwrapped(path) for path in splits}
    by_split |= {
        path: _class_parent(tree, by_split[path]) for path in splits if splits[path] == "train"
    }
    rest = top._replace(folders=[path for path in top.folders if path not in splits])
    train = [by_split[path] for path, split in splits.items() if split == "train"]
    if not train and tree.with_images(rest.folders, limit=1):
        train = [rest]
        yield from _class_tasks(tree, rest, split=None)
        rest = OpenFolder([], [])
    train_classes = {name_of(folder) for opened in train for folder in opened.folders}
    yield from (replace(task, ignored="outside_split_folders") for task in rest.loose)
    yield from _further_tasks(tree, rest.folders, splits, train_classes)
    for path, split in splits.items():
        if train and split != "train":
            tasks = _held_out_tasks(tree, by_split[path], split, train_classes)
        else:
            tasks = _class_tasks(tree, by_split[path], split)
        merged = _merge_warnings(tree, splits, split)
        yield from (replace(task, warnings=task.warnings + merged) for task in tasks)


def _further_tasks(
    tree: FolderTree, folders: list[str], splits: dict[str, str], train_classes: set[str]
) -> Iterator[ListingTask]:
    """A folder beside the splits is one more, unless it only annotates or repeats them."""
    taken = set(splits.values())
    in_splits = functools.cache(lambda: {each for p in splits for each in images_in(tree, p)})
    for path in folders:
        if not tree.holds_images(path) or holds_annotations(path):
            yield ListingTask(path=path, ignored="annotation" if tree.holds_images(path) else None)
            continue
        own = images_in(tree, path)
        # Uncompressed files are all of one size, which then proves nothing.
        sizes_tell = len({size for _, size in own}) > min(max(len(own) / 2, 1), _MANY_SIZES)
        repeated = len(own & in_splits()) if sizes_tell else 0
        if repeated == len(own):
            yield ListingTask(path=path, ignored="copy_of_splits")
            continue
        if repeated > len(own) / 2:
            raise stray_error(tree, path, "most of its images seem to be copies of theirs")
        taken.add(split := own_split(tree, path, taken, train_classes))
        warning = f"{tree.source.id_of(path)} lies beside the splits, and became the split {split}."
        for task in _held_out_tasks(tree, tree.unwrapped(path), split, train_classes):
            yield replace(task, warnings=(*task.warnings, warning))


def _top(tree: FolderTree) -> tuple[OpenFolder, dict[str, str]]:
    """The folder that holds the splits, below any that only wrap it, or else the classes."""
    top = tree.open(tree.source.root)
    # Unlike a split's, the source's name may be that of its one split or its one class.
    if not usual_split(name_of(tree.source.root)):
        inner = tree.unwrapped(tree.source.root)
        top = inner if tree.with_images(inner.folders, limit=1) else top
    opened = top
    while not (splits := find_split_folders(tree, opened.folders)):
        lone = tree.lone_folder(opened)
        if lone is None or name_of(lone) in tree.classes or not tree.peek(lone):
            return top, {}
        opened = tree.step_into(lone, opened)
    return opened, splits


def _class_parent(tree: FolderTree, opened: OpenFolder) -> OpenFolder:
    """A lone folder that holds nothing but several others is likelier a wrapper than a class."""
    lone = tree.lone_folder(opened)
    if not (lone and name_of(lone) not in tree.classes and tree.peek(lone)):
        return opened
    inner = tree.step_into(lone, opened)
    below = tree.lone_folder(inner)
    if below and name_of(below).lower() in _WRAPPER_NAMES and tree.holds_classes(below):
        return _class_parent(tree, inner)  # As in CUB_200_2011/images/.
    own = (image for task in tree.unwrapped(lone).loose for image in tree.source.images(task))
    if not tree.holds_classes(lone) or any(not image.ignored for image in own):
        return opened
    if name_of(lone).lower() in _WRAPPER_NAMES or tree.classes & tree.folders_in(lone).keys():
        return inner
    raise DataError(
        f"{tree.source.id_of(lone)} would be the only class, though it holds folders that may be "
        f"the classes. Give it as the source, or list the classes in {option('classes')}."
    )


def _merge_warnings(tree: FolderTree, splits: dict[str, str], split: str) -> tuple[str, ...]:
    folders = [path for path in splits if splits[path] == split]
    if len(folders) == 1 or usual_split(name_of(folders[0])):
        return ()
    names = " and ".join(map(tree.source.id_of, folders))
    return (f"{names} together became the split {split}.",)


def _held_out_tasks(
    tree: FolderTree, opened: OpenFolder, split: str, train_classes: set[str]
) -> Iterable[ListingTask]:
    """A lone folder that train lacks, such as val/images, is no class."""
    known = train_classes | tree.classes
    if known.issuperset(map(name_of, opened.folders)):
        return _class_tasks(tree, opened, split)
    lone = tree.lone_folder(opened)
    if lone is None or name_of(lone) in known:
        return _class_tasks(tree, opened, split)
    if any(tree.holds_images(p) for name, p in tree.folders_in(lone).items() if name in known):
        return _class_tasks(tree, tree.step_into(lone, opened), split)
    warning = (
        f"{tree.source.id_of(lone)} is the only folder of its split, and train has no such class, "
        f"so its images get no label. If it is a class, list it in {option('classes')}."
    )
    tasks = [*(ListingTask(path=path) for path in opened.folders), *opened.loose]
    return [replace(task, split=split, warnings=(warning,)) for task in tasks]


def _class_tasks(tree: FolderTree, opened: OpenFolder, split: str | None) -> Iterator[ListingTask]:
    list(map_requests(tree.peek, opened.folders, near=tree.source.root))  # In a bucket, at once.
    check_no_backup(tree, opened.folders)
    for path in opened.folders:
        task = ListingTask(path=path, split=split, label=base_name(path))
        yield from _split_within_class(tree, task) if split in (None, "train") else [task]
    beside_classes = opened.loose and tree.with_images(opened.folders, limit=1)
    ignored = "outside_class_folders" if beside_classes else None
    yield from (replace(task, split=split, ignored=ignored) for task in opened.loose)


def _split_within_class(tree: FolderTree, task: ListingTask) -> list[ListingTask]:
    """Some sources have cats/train/ and cats/test/."""
    folder = task.path
    while not _has_held_out_folder(tree, folder):
        if len(tree.peek(folder)) != 1:
            return [task]
        (folder,) = tree.peek(folder)
    opened = tree.open(task.path)
    while (lone := tree.lone_folder(opened)) and f"{folder}/".startswith(f"{lone}/"):
        opened = tree.step_into(lone, opened)
    splits = named_like_splits(tree, opened.folders)
    has_classes = any(tree.holds_classes(path) for path in splits if splits[path] == "train")
    if has_classes and name_of(task.path) not in tree.classes:
        raise DataError(
            f"{tree.source.id_of(task.path)} would become a class, but "
            f"{tree.source.id_of(folder)} holds a dataset with its own splits. Give that folder "
            f"as the source. If it is a class, list all classes in {option('classes')}."
        )
    inner = [
        replace(task, path=path, split=splits.get(path, task.split)) for path in opened.folders
    ]
    return [*inner, *(replace(loose, label=task.label, split=task.split) for loose in opened.loose)]


def _has_held_out_folder(tree: FolderTree, folder: str) -> bool:
    named = named_like_splits(tree, tree.peek(folder))
    held_out = (path for path in named if declared_split(name_of(path)) not in (None, "train"))
    return are_named_alike(named) or bool(tree.with_images(held_out, limit=1))


def _plain_tasks(tree: FolderTree, task: ListingTask, depth: int) -> Iterator[ListingTask]:
    """Divides a tree whose labels come from elsewhere."""
    folders = []
    for entries in batched(tree.source.children(task.path), _FILES_PER_TASK):
        folders += [entry.path for entry in entries if entry.is_dir]
        yield replace(task, files=tuple(entry for entry in entries if not entry.is_dir))
    below = [replace(task, path=path) for path in sorted(folders)]
    above = tree.source.id_of(task.path).split("/") if depth > 1 else []
    if not (task.split or any(map(declared_split, above))):
        below = _with_joined_splits(tree, below)
    opens_more = len(folders) < _ENOUGH_FOLDERS_TO_SHARE and depth < _MAX_DEPTH_TO_OPEN
    for each in below:
        if opens_more and not is_hidden(base_name(each.path)):
            yield from _plain_tasks(tree, each, depth + 1)
        else:
            yield each


def _with_joined_splits(tree: FolderTree, tasks: list[ListingTask]) -> list[ListingTask]:
    """A label file's rows know folders such as val/ by themselves, but not seg_test/."""
    folders = [task.path for task in tasks]
    named = named_like_splits(tree, folders)
    is_few = len(folders) < _ENOUGH_FOLDERS_TO_SHARE
    others = [path for path in folders if path not in named]
    are_splits = are_named_alike(named) or (is_few and share_a_class(tree, named, others))

    def placed(task: ListingTask) -> ListingTask:
        split, name = named.get(task.path), name_of(task.path)
        if split is None or declared_split(name):
            return task
        if are_splits or is_plain_split(task.path):
            return replace(task, split=split, warnings=())
        if split == "train" or not (is_few and split_in(name)):
            return task
        doubt = SplitDoubt(
            f"{tree.source.id_of(task.path)} is named like a split. If it is one, name it {split}. "
            "Otherwise give the label file a split column, or rename the folder."
        )
        return replace(task, warnings=(doubt,))

    return list(map(placed, tasks))
