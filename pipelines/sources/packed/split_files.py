"""Finds the files of a source that comes in many, and the split of each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pipelines.sources.other_commands import advice_for
from pipelines.sources.packed.numbering import check_no_gaps, check_none_twice, expand_range
from pipelines.sources.packed.split_lists import listed_splits
from tfrecord_kit.dataset.file_splits import splits_of
from tfrecord_kit.dataset.record_files import common_folder, files_matching
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.naming import WORK_FOLDER
from tfrecord_kit.format.split_names import declared_split, joined_split, storable_split
from tfrecord_kit.storage import Entry, base_name, map_requests, parent, storage_for
from tfrecord_kit.storage.listing import visible_files

_HUB_NAME = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}\b.*", re.ASCII)


class SplitFiles(NamedTuple):
    name: str  # For the dataset.
    root: str
    splits: dict[Entry, str]  # In the order of their numbers.
    warnings: tuple[str, ...]


def find_split_files(src: str, kind: str, is_wanted: Callable[[str], object]) -> SplitFiles:
    """`src` is a file, a folder, a glob or a range. `is_wanted` judges the names in a folder.

    A folder must hold one whole dataset. A pattern may pick any part of one.
    """
    entry = storage_for(src).stat(src)
    is_folder = entry is not None and entry.is_dir
    if is_folder:
        files = [e for e in visible_files(src, skip=[WORK_FOLDER]) if is_wanted(base_name(e.path))]
    else:
        files = [entry] if entry else [e for e in _matching(src) if is_wanted(base_name(e.path))]
    if not files:
        cause = f"it holds no {kind} files" if is_folder else f"there is no such {kind} file"
        raise DataError(f"{src}: {cause}. {advice_for(src, tried=kind.lower())}")
    for file in files:
        if file.is_broken_link:
            raise DataError(f"{file.path}: this is a link to nothing. Download the file again.")
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.path))
    paths = [file.path for file in files]
    root = src if is_folder else common_folder(paths)
    check_none_twice(paths)
    listed = listed_splits(root, paths, is_whole=is_folder)
    if is_folder:
        check_no_gaps(paths)
        _check_one_dataset(paths, root)
    named, doubts = _named_splits([path for path in paths if path not in listed], kind)
    splits = named | listed
    name = base_name(src).partition(".")[0] if entry and not is_folder else base_name(root)
    warnings = (*doubts, *_merge_warnings(named))
    return SplitFiles(name, root, {file: splits[file.path] for file in files}, warnings)


def _matching(pattern: str) -> Iterator[Entry]:
    def described(path: str) -> Entry:
        if (entry := storage_for(path).stat(path)) is None:
            raise DataError(f"{path}: there is no such file. Check the range in the path.")
        return entry

    if (paths := expand_range(pattern)) is None:
        return files_matching(pattern)
    return map_requests(described, paths, near=pattern)


def _check_one_dataset(paths: list[str], root: str) -> None:
    """small/train/ beside large/train/ are two versions, whose splits needn't agree."""
    homes: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        parts = path[len(root) :].split("/")
        if found := next(((n, s) for n, p in enumerate(parts) if (s := joined_split(p))), None):
            homes[found[1]].setdefault("/".join(parts[: found[0]]), path)
    for split, firsts in homes.items():
        if len(firsts) > 1:
            one, other, *_ = firsts.values()
            raise DataError(
                f"{one} and {other} seem to give the split {split} of two datasets. Give the "
                "folder of one, or a pattern for the files that belong together."
            )


def _named_splits(paths: list[str], kind: str) -> tuple[dict[str, str], list[str]]:
    """The splits that the names of the files and their folders give, and any warning."""
    if not paths:
        return {}, []
    root = common_folder(paths)
    splits, doubts = splits_of(paths, root, by_tfds=False)
    for path in paths if kind == "Parquet" and "test" not in splits.values() else ():
        words = re.findall("[a-z]+", f"{base_name(root)}{path[len(root) :]}".lower())
        if [*filter(declared_split, words)][-1:] == ["eval"]:  # Hugging Face takes it for test.
            splits[path] = splits[path].replace("validation", "test")
    own = _hub_splits(paths)
    return splits | own, [doubt for doubt in doubts if not doubt.startswith(tuple(own))]


def _hub_splits(paths: list[str]) -> dict[str, str]:
    """Hugging Face's NAME-00000-of-00004 is of the split NAME, whatever that is."""
    names = {path: match[1] for path in paths if (match := _HUB_NAME.fullmatch(base_name(path)))}
    distinct = set(names.values())
    is_in_data = all(base_name(parent(path)) == "data" for path in names)
    has_split = any(declared_split(name.partition(".")[0]) for name in distinct)
    if not (has_split or (is_in_data and len(distinct) > 1)):
        return {}
    # Hugging Face calls shards train by default, so test/train-00000-of-00001 isn't of train.
    in_split = [path for path in names if declared_split(base_name(parent(path)))]
    return {path: storable_split(name) for path, name in names.items() if path not in in_split}


def _merge_warnings(splits: dict[str, str]) -> Iterator[str]:
    series: dict[str, dict[str, str]] = defaultdict(dict)
    for path, split in splits.items():
        if joined_split(name := base_name(path)):
            series[split].setdefault(re.split(r"\d", name)[0], path)
    for split, firsts in series.items():
        if len(firsts) > 1:
            yield f"{' and '.join(list(firsts.values())[:2])} together became the split {split}."
