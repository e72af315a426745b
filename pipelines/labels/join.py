"""Matches the rows of a label file with the listed files.

Both are dealt into partitions by file name, without folder, extension or case, so a row meets
every file that it could mean, and no worker holds the whole listing.
"""

import os
import pickle
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

from pipelines.labels.gaps import with_gaps_unlabelled
from pipelines.labels.label_file import LabelRow, read_label_rows, two_labels_error
from pipelines.source_image import MISSING, SourceImage
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.manifest import Task
from tfrecord_kit.format.split_names import joined_split, usual_split
from tfrecord_kit.format.text_file import encoding_warning
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import join

_PARTITIONS = 512


@dataclass(frozen=True)
class LabelFile:
    """A CSV of paths and labels. A column is chosen by its heading, or by its number from 1."""

    path: str | os.PathLike[str]
    _: KW_ONLY
    path_column: str | None = None
    label_column: str | Sequence[str] | None = None
    group_column: str | None = None
    split_column: str | None = None
    columns: Sequence[str] = ()  # Those to store beside the label.
    text_encoding: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.columns, str):
            raise OptionError("`columns` must be a list of column names.")


class TableWarnings(NamedTuple):
    path: str  # That of some row, with whose images they travel.
    texts: tuple[str, ...]


def label_file_warning(labels: LabelFile, task: Task | None) -> str | None:
    def names() -> Iterator[str]:
        for row in _rows_of(labels, task):
            texts = (*_names_in(row), row.path, *(row.columns or {}).values())
            yield from (text for text in texts if text and isinstance(text, str))

    return None if labels.text_encoding else encoding_warning(os.fspath(labels.path), names())


def _names_in(row: LabelRow) -> Iterable[str]:
    return [row.label] if isinstance(row.label, str) else row.label or ()


def _rows_of(
    labels: LabelFile, task: Task | None, warn: Callable[[str], object] = lambda _: None
) -> Iterator[LabelRow]:
    choices = {key: value for key, value in vars(labels).items() if key != "path"}
    return read_label_rows(os.fspath(labels.path), task=task, warn=warn, **choices)


def read_labels(
    labels: LabelFile, *, classes: Sequence[str] | None, task: Task | None
) -> Iterator[LabelRow | TableWarnings]:
    groups: dict[str, LabelRow] = {}
    warnings: list[str] = []
    for row in with_gaps_unlabelled(lambda: _rows_of(labels, task, warnings.append), classes):
        first = groups.setdefault(row.group, row) if row.group and row.split else row
        if first.split != row.split:
            raise DataError(
                f"{labels.path}: rows {first.row} and {row.row} put the group {row.group!r} in "
                f"both {first.split} and {row.split}. Move it to one, or remove the split column."
            )
        yield row
    yield TableWarnings(row.path, tuple(warnings))


def partition_by_name(
    items: list[SourceImage | LabelRow | TableWarnings],
) -> Iterator[tuple[int, bytes]]:
    partitions = defaultdict(list)
    for item in items:
        path = item.id if isinstance(item, SourceImage) else item.path
        name = _without_extension(_folded(path.rpartition("/")[2]))
        partitions[zlib.crc32(name.encode(errors="surrogatepass")) % _PARTITIONS].append(item)
    for partition, members in partitions.items():
        yield partition, pickle.dumps(members)


def join_partition(
    group: tuple[int, Iterable[bytes]], *, src: str, label_file: str, warning: str | None
) -> Iterator[SourceImage]:
    items = [item for pack in group[1] for item in pickle.loads(pack)]
    files = _FileIndex([item for item in items if isinstance(item, SourceImage)], src)
    rows = sorted(item for item in items if isinstance(item, LabelRow))
    # Rows that spell out a file come first, so that no looser match takes it from them.
    spelled_out = {files.relative(row.path) for row in rows}.intersection(files.by_id)
    labelled: dict[str, LabelRow] = {}
    for row in rows:
        matches = files.meant_by(row, taken=spelled_out)
        if len(matches) > 1:
            first, second = sorted(match.id for match in matches)[:2]
            raise DataError(
                f"{label_file}: row {row.row} names {row.path!r}, which could be {first} or "
                f"{second}. Write its whole path, or give the folder that holds it as the source."
            )
        id = matches[0].id if matches else files.relative(row.path)
        if (earlier := labelled.setdefault(id, row))[2:] != row[2:]:
            raise two_labels_error(label_file, earlier, row)
    # The wrong encoding garbles paths too, and a job that rejects too many prints no warnings.
    missing = (MISSING[0], f"{MISSING[1]}. {warning}") if warning else MISSING
    of_table = (text for item in items if isinstance(item, TableWarnings) for text in item.texts)
    warnings = tuple(filter(None, (warning, *of_table)))
    for id, row in labelled.items():
        image = files.by_id.get(id) or SourceImage(id=id, path=join(src, id), rejected=missing)
        yield _labelled(image, row, warnings)
    yield from (_unlisted(image) for id, image in files.by_id.items() if id not in labelled)


class _FileIndex:
    def __init__(self, images: list[SourceImage], src: str) -> None:
        self._prefix = join(src, "x")[:-1]
        self.by_id = {image.id: image for image in images}
        self._by_path: dict[str, list[SourceImage]] = defaultdict(list)
        self._by_ending: dict[str, list[SourceImage]] = defaultdict(list)
        for image in images:
            if not image.ignored:
                path = _folded("/".join(filter(None, image.id.split("/"))))  # A bucket allows //.
                for spelling in set(_spellings(path)):
                    self._by_path[spelling].append(image)
                    for ending in _endings(spelling):
                        self._by_ending[ending].append(image)

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def meant_by(self, row: LabelRow, *, taken: set[str]) -> list[SourceImage]:
        path = self.relative(row.path)
        if path in self.by_id:
            return [self.by_id[path]]
        path = _folded(path)
        if path in self._by_path:
            return self._by_path[path]
        if deeper := self._by_ending.get(path):
            # Competitions number the files of train/ and of test/ alike, and label the first.
            in_split = [image for image in deeper if _split_folder(image) == (row.split or "train")]
            outside_test = [image for image in deeper if _split_folder(image) != "test"]
            # So a number whose training file is missing must not label the test file.
            is_number = _without_extension(path).isdecimal()
            return in_split or outside_test or ([] if is_number else deeper)
        # The row may have been written for another machine, or for the folder above.
        shorter = next(filter(None, map(self._by_path.get, _endings(path))), [])
        return [image for image in shorter if image.id not in taken]


def _labelled(image: SourceImage, row: LabelRow, warnings: tuple[str, ...]) -> SourceImage:
    name = row.label if isinstance(row.label, str) else ""
    if (image.split or image.warnings) and _lies_in_class_like_a_split(image, name):
        image = replace(image, split=None, warnings=())
    split = row.split or _split_folder(image, name)
    if not split:  # The listing's doubts are about a split that nothing else gives.
        warnings += image.warnings
    return replace(
        image,
        label=row.label,
        columns=row.columns,
        split=split,
        group=row.group,
        ignored=None,
        warnings=warnings,
    )


def _lies_in_class_like_a_split(image: SourceImage, label: str) -> bool:
    return label in image.id.split("/") and joined_split(label) is not None


def _unlisted(image: SourceImage) -> SourceImage:
    if image.ignored:
        return replace(image, warnings=())
    if _split_folder(image) == "test":
        return replace(image, split="test", warnings=())
    return replace(image, ignored="not_in_label_file", warnings=())


def _split_folder(image: SourceImage, label: str | None = None) -> str | None:
    """The split of the first folder named like one that isn't the class, else the listing's."""
    folders = [name for name in image.id.lower().split("/")[:-1] if name != (label or "").lower()]
    splits = (usual_split(name.removesuffix("_images")) for name in folders)
    return next(filter(None, splits), image.split)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _without_extension(path: str) -> str:
    return list(_spellings(path))[-1]


def _spellings(path: str) -> Iterator[str]:
    """With ever fewer extensions: some scrapers save "cat.jpg.jpg"."""
    yield path
    while has_image_extension(path) and "." in path:
        path = path.rpartition(".")[0]
        yield path


def _endings(path: str) -> Iterator[str]:
    """a/b/c gives b/c, then c."""
    while "/" in path:
        path = path.partition("/")[2]
        yield path
