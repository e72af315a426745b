"""Finds the files of a source that comes in many, and the split of each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.file_splits import splits_of
from tfrecord_kit.dataset.record_files import (
    common_folder,
    files_matching,
    numbering_gaps,
)
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.naming import WORK_FOLDER
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.storage import Entry, base_name, map_requests, parent, storage_for
from tfrecord_kit.storage.listing import visible_files

_RANGE = re.compile(r"\{(\d{1,7})\.\.(\d{1,7})\}")  # As WebDataset writes 0.tar to 9.tar.
_HUB_NAME = re.compile(r"(\w+)-\d{5}-of-\d{5}\b.*", re.ASCII)
_HUB_HASH = re.compile(r"(?<=-of-\d{5})-[0-9a-f]{16}")


class SplitFiles(NamedTuple):
    name: str  # For the dataset.
    root: str
    splits: dict[Entry, str]  # In the order of their numbers.
    warnings: tuple[str, ...]


def find_split_files(src: str, kind: str, is_wanted: Callable[[str], object]) -> SplitFiles:
    """`src` is a file, a folder, a glob or a range. `is_wanted` judges the names in a folder."""
    entry = storage_for(src).stat(src)
    is_folder = entry is not None and entry.is_dir
    if is_folder:
        files = [e for e in visible_files(src, skip=[WORK_FOLDER]) if is_wanted(base_name(e.path))]
    elif entry:
        files = [entry]
    else:
        files = list(_in_range(src) if _RANGE.search(src) else files_matching(src))
        files = [file for file in files if is_wanted(base_name(file.path))]
    if not files:
        cause = f"it holds no {kind} files" if is_folder else f"there is no such {kind} file"
        raise DataError(f"{src}: {cause}. Check the path.")
    for file in files:
        if file.is_broken_link:
            raise DataError(f"{file.path}: this is a link to nothing. Download the file again.")
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.path))
    paths = [file.path for file in files]
    root = src if is_folder else common_folder(paths)
    splits, doubts = splits_of(paths, common_folder(paths), by_tfds=False)
    splits |= _hub_splits(paths)
    warnings = (*doubts, *_merge_warnings(splits), *(_gap_warnings(paths) if is_folder else ()))
    name = base_name(src).partition(".")[0] if entry and not is_folder else base_name(root)
    return SplitFiles(name, root, {file: splits[file.path] for file in files}, warnings)


def _in_range(pattern: str) -> Iterator[Entry]:
    def described(path: str) -> Entry:
        if (entry := storage_for(path).stat(path)) is None:
            raise DataError(f"{path}: there is no such file. Check the range in the path.")
        return entry

    before, first, last, after = _RANGE.split(pattern, maxsplit=1)
    paths = (f"{before}{n:0{len(first)}d}{after}" for n in range(int(first), int(last) + 1))
    return map_requests(described, paths, near=pattern)


def _hub_splits(paths: list[str]) -> dict[str, str]:
    """Beside train-00000-of-00004, extra-00000-of-00001 names a split too."""
    names = {path: match[1] for path in paths if (match := _HUB_NAME.fullmatch(base_name(path)))}
    if not any(map(usual_split, names.values())):
        return {}
    return {path: name for path, name in names.items() if not usual_split(name)}


def _merge_warnings(splits: dict[str, str]) -> Iterator[str]:
    series: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for path, split in splits.items():
        start = re.split(r"\d", base_name(path))[0]
        series[split].setdefault((re.sub(r"\d+", "0", parent(path)), start), path)
    for split, firsts in series.items():
        if len(firsts) > 1:
            yield (
                f"Files as unlike as {' and '.join(list(firsts.values())[:2])} together became "
                f"the split {split}. If they don't belong together, give one folder, or a pattern."
            )


def _gap_warnings(paths: list[str]) -> Iterator[str]:
    if gaps := list(numbering_gaps([_HUB_HASH.sub("", path) for path in paths])):
        yield (
            f"By their numbers, the source lacks {plural(len(gaps), 'file')}, such as {gaps[0]}. "
            "Was the download finished?"
        )
