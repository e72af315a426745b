"""Finds record files that have no manifest, and the split of each, from their names."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tfrecord_kit.dataset.file_splits import splits_of
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.errors import DataError, NoRecordsError
from tfrecord_kit.format import naming
from tfrecord_kit.format.compression import SNIFF_BYTES, starts_with_record
from tfrecord_kit.storage import Entry, absolute, base_name, parent, storage_for
from tfrecord_kit.storage.listing import is_hidden, visible_files

PathOrPaths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_RECORD_NAME = re.compile(r"tfrec|\.records?\b|-\d+-of-\d+", re.IGNORECASE)
_OTHER_NAME = re.compile(
    r"\.(jsonl?|txt|md|csv|npy|idx|index|tfindex|crc|py|ya?ml|jpe?g|png|html)$|tfevents",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.*-)(\d+)-of-(\d+)([^/]*)")


class Numbering(NamedTuple):
    """The parts of a path such as train-00003-of-00008.gz."""

    prefix: str
    number: str
    total: str
    suffix: str

    @property
    def series(self) -> tuple[str, str, str]:
        return self.prefix, self.total, self.suffix


def numbering_of(path: str) -> Numbering | None:
    match = _NUMBERED.fullmatch(path)
    return Numbering(*match.groups()) if match else None


def paths_in(where: PathOrPaths) -> list[str]:
    paths = [absolute(p) for p in ([where] if isinstance(where, str | os.PathLike) else where)]
    if not paths:
        raise DataError("The list of record files is empty. Check the pattern that made it.")
    return paths


def find_record_files(where: PathOrPaths) -> Inventory:
    """The records in a file, a folder, a glob (`**` spans folders), or a list of those.

    The shards are sorted by path. A gap in a folder's -00001-of-00008 numbering is a missing one.
    """
    paths = paths_in(where)
    found: dict[str, Entry] = {}
    missing: list[str] = []
    tfds_folders: list[str] = []
    for path in paths:
        entry = storage_for(path).stat(path)
        if entry and not entry.is_dir and not entry.is_broken_link:
            found[path] = entry
            continue
        if not storage_for(path).can_list:
            raise NoRecordsError(
                f"{path}: the server gives out no file or dataset there, and can't list a folder. "
                f"Give a public folder that has a {naming.MANIFEST}, or each record file's address."
            )
        is_folder = entry is not None and entry.is_dir
        entries = list(_visible_files(path) if is_folder else files_matching(path))
        tfds_folders += [parent(e.path) for e in entries if base_name(e.path) == naming.TFDS_INFO]
        records = _record_files_among(entries)
        if not records:
            cause = (
                "it holds no TFRecord files" if entries or is_folder else "no such file or folder"
            )
            raise NoRecordsError(f"{path}: {cause}. Check the path; `tfrk shard` makes a dataset.")
        missing += numbering_gaps(list(records)) if is_folder else []
        found |= records
    if len(tfds_folders) > 1 and len(paths) == 1:
        raise DataError(
            f"{paths[0]}: it holds several datasets or versions. Name one of them, such as "
            f"{max(tfds_folders)}."
        )
    root = common_folder(list(found))
    by_tfds = tfds_folders == [root]
    splits, doubts = splits_of(sorted({*found, *missing}), root, by_tfds=by_tfds)
    shards = [
        StoredShard(
            path=path,
            name=path[len(root) :].lstrip("/"),
            split=split,
            num_bytes=found[path].size if path in found else 0,
            num_records=None,
            compression=None,
            entry=found.get(path),
        )
        for path, split in splits.items()
    ]
    tfds_folder = root if by_tfds else None
    inventory = Inventory(root=root, shards=(), splits=(), tfds_folder=tfds_folder, doubts=doubts)
    return inventory.with_shards(shards)


def _visible_files(folder: str) -> Iterator[Entry]:
    return visible_files(folder, skip=[naming.WORK_FOLDER])


def files_matching(pattern: str) -> Iterator[Entry]:
    folder, name = parent(pattern), base_name(pattern)
    if not re.search(r"[*?[]", pattern):
        return
    if base_name(folder) == "**":
        children = (e for top in _folders(parent(folder)) for e in _visible_files(top))
    else:
        children = (e for top in _folders(folder) for e in storage_for(top).list_dir(top))
    for entry in children:
        child = base_name(entry.path)
        is_visible = not is_hidden(child) and child != naming.WORK_FOLDER
        if is_visible and (child == name or fnmatchcase(child, name)):
            yield entry


def _folders(pattern: str) -> list[str]:
    if storage_for(pattern).stat(pattern):  # A name with [ in it may be just a name.
        return [pattern]
    return [entry.path for entry in files_matching(pattern) if entry.is_dir]


def _record_files_among(entries: list[Entry]) -> dict[str, Entry]:
    def series(entry: Entry) -> tuple[str, str]:
        return parent(entry.path), re.sub(r"\d+", "0", base_name(entry.path))

    # A file named like one that holds records is a shard too, even if its start is damaged.
    known = {series(entry) for entry in entries if _holds_records(entry)}
    return {entry.path: entry for entry in entries if not entry.is_dir and series(entry) in known}


def _holds_records(entry: Entry) -> bool:
    name = base_name(entry.path)
    if entry.is_dir or _OTHER_NAME.search(name):
        return False
    # The name is enough, so that a shard whose start is damaged isn't passed over in silence.
    if _RECORD_NAME.search(name):
        return True
    return entry.size > 0 and starts_with_record(
        storage_for(entry.path).read(entry.path, length=SNIFF_BYTES)
    )


def numbering_gaps(paths: list[str]) -> Iterator[str]:
    series: dict[tuple[str, str, str, int], set[int]] = defaultdict(set)
    for numbering in filter(None, map(numbering_of, paths)):
        series[*numbering.series, len(numbering.number)].add(int(numbering.number))
    for (prefix, total, suffix, width), numbers in series.items():
        first = int(int(total) in numbers)  # Some writers count from 1.
        gaps = (n for n in range(first, first + min(int(total), 100_000)) if n not in numbers)
        yield from (f"{prefix}{number:0{width}d}-of-{total}{suffix}" for number in gaps)


def common_folder(paths: list[str]) -> str:
    return posixpath.commonprefix([parent(path) + "/" for path in paths]).rpartition("/")[0] or "/"


def second_copies(files: Inventory) -> Iterator[str]:
    """Says so, once, if the names of two files say that they hold the same records."""
    first_of: dict[str, tuple[str, int]] = {}
    present = dict.fromkeys(shard.path for shard in files.present)
    for path in present:
        original, (plain, extension) = None, posixpath.splitext(path)
        if extension in (".gz", ".gzip", ".zlib", ".zz") and plain in present:
            original = plain
        elif numbering := numbering_of(path):
            first, total = first_of.setdefault(numbering.prefix, (path, int(numbering.total)))
            original = first if total != int(numbering.total) else None
        if original:
            yield (
                f"{path}: it looks like a second copy of the records in {base_name(original)}, "
                "which would be read twice. Remove one set of files, or pick one with a glob."
            )
            return
