"""Matches the rows of the label files with the listed files.

Both are dealt into partitions by file name, without folder, extension or case, so a row meets
every file that it could mean, and no worker holds the whole listing.
"""

import functools
import pickle
import posixpath
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipelines.labels.gaps import with_gaps_unlabelled
from pipelines.labels.label_file import LabelRow, read_label_rows, two_labels_error
from pipelines.labels.splits import is_fold
from pipelines.source_image import MISSING, SourceImage
from pipelines.sources.folders import SplitDoubt
from pipelines.sources.label_tables import WRAPPERS, SourceTable
from pipelines.sources.split_folders import is_plain_split
from tfrecord_kit.common.threads import batched
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.features import Task
from tfrecord_kit.format.split_names import declared_split, joined_split, split_in, split_rank
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import base_name, join, parent

FILES_PER_BATCH = 50_000
_PARTITIONS = 512
# It is stored with the dataset, so it has one spelling for every caller.
_BY_FOLDERS = "To label the images by their folders, give --labels ''"
_UNLISTED = "not_in_label_file"
# What a spreadsheet drops from the name 000017, and what pandas adds to it in a column with gaps.
_PADDING = re.compile(r"(?<![^/])0+(?=[0-9]+(\.\w+)?$)")
_POINT_ZERO = re.compile(r"(?<![^/])([0-9]+)\.0+$")


class TableWarnings(NamedTuple):
    path: str  # That of some row, with whose images they travel.
    texts: tuple[str, ...]


class Place(NamedTuple):
    """Where a table lies."""

    path: str
    folder: str
    split: str | None  # By its name or its folder's.
    is_in_split: bool  # It lies in one of the source's split folders.
    is_alone: bool  # The job has no other table.


class Join:
    """Gives the images of `src` what its tables say of them."""

    def __init__(
        self,
        src: str,
        tables: Sequence[SourceTable],
        classes: Sequence[str] | None,
        task: Task | None,
    ) -> None:
        self._src, self._tables, self._classes, self._task = src, tables, classes, task
        self._places = [_place(table, src, is_alone=len(tables) == 1) for table in tables]
        # Unless its rows name further files, a source's own table is meant to list every image.
        self._lists_all = tables[0].is_own and not any(
            t.contents.columns.has_pictures for t in tables
        )
        self._has_only_paths = all(table.contents.has_only_paths for table in tables)

    def read_rows(self) -> Iterator[LabelRow | TableWarnings]:
        def doubt_in(row: LabelRow) -> str | None:
            place = self._places[row.table]
            split = row.split or _split_in_path(row.path) or place.split
            return None if _is_test(split) else place.path

        warnings = [table.encoding_warning for table in self._tables if table.encoding_warning]
        opened = [table.contents for table in self._tables]
        for row in with_gaps_unlabelled(
            lambda: read_label_rows(opened, self._task, warnings.append), self._classes, doubt_in
        ):
            yield row
        yield TableWarnings(row.path, tuple(warnings))

    def label_all(self, images: Iterable[SourceImage]) -> Iterator[SourceImage]:
        """The whole join, in one process."""
        packs = defaultdict(list)
        for items in (self.read_rows(), images):
            for batch in batched(items, FILES_PER_BATCH):
                for partition, pack in partition_by_name(list(batch)):
                    packs[partition].append(pack)
        while packs:
            yield from self.label_partition(packs.popitem())

    def label_partition(self, group: tuple[int, Iterable[bytes]]) -> Iterator[SourceImage]:
        items = [item for pack in group[1] for item in pickle.loads(pack)]
        files = FileIndex([item for item in items if isinstance(item, SourceImage)], self._src)
        rows = [item for item in items if isinstance(item, LabelRow)]
        # Rows that spell out a file come first, so that no looser match takes it from them.
        spelled_out = {files.relative(row.path) for row in rows}.intersection(files.by_id)
        labelled: dict[str, LabelRow] = {}
        for row in sorted(rows, key=lambda row: (row.table, row.row)):
            place = self._places[row.table]
            matches = files.meant_by(row, place, taken=spelled_out)
            if len(matches) > 1:
                first, second = sorted(match.id for match in matches)[:2]
                raise DataError(
                    f"{place.path}: row {row.row} names {row.path!r}, which could be {first} or "
                    f"{second}. Write its whole path, or give the folder that holds it as the "
                    "source."
                )
            id = matches[0].id if matches else files.missing_id(row, place)
            if not matches and id in labelled and labelled[id].table != row.table:
                id = f"{base_name(place.path)}/{id}"
            row = self._with_split(row, files.by_id.get(id))
            if (earlier := labelled.setdefault(id, row)).values != row.values:
                raise two_labels_error(self._places[earlier.table].path, earlier, place.path, row)
            if earlier is not row:
                labelled[id] = earlier.with_captions_of(row)
        warnings = tuple(t for item in items if isinstance(item, TableWarnings) for t in item.texts)
        for id, row in labelled.items():
            yield self._labelled(files.by_id.get(id) or self._missing(id, row), row, warnings)
        yield from (
            self._unlisted(image) for id, image in files.by_id.items() if id not in labelled
        )

    def _labelled(
        self, image: SourceImage, row: LabelRow, warnings: tuple[str, ...]
    ) -> SourceImage:
        name = row.label if isinstance(row.label, str) else ""
        doubts = [text for text in image.warnings if isinstance(text, SplitDoubt)]
        if (image.split or doubts) and _lies_in_class_like_a_split(image, name):
            image, doubts = replace(image, split=None), []
        of_folder = _split_folder(image, name)
        # Folds divide only train and validation.
        split = of_folder if is_fold(row.split) and _is_test(of_folder) else row.split or of_folder
        columns = self._tables[row.table].contents.columns
        if doubts and not (split or columns.settles_splits):
            raise DataError(str(doubts[0]))
        if split == "train" and of_folder not in (None, "train") and not columns.splits.chosen:
            raise DataError(
                f"{self._places[row.table].path}: row {row.row} puts {image.id} in train, but its "
                f"folder holds it out. To go by the table, name its column with "
                f"{option('split_column')}. For the folders, give {option('split_column', '')}."
            )
        return replace(
            image,
            label=_class_folder(row.path) if self._has_only_paths else row.label,
            columns=row.columns,
            split=split,
            group=row.group,
            ignored=None,
            warnings=warnings + _without_doubts(image.warnings),
        )

    def _with_split(self, row: LabelRow, image: SourceImage | None) -> LabelRow:
        """The row, with the split that a table's name such as val.csv gives."""
        place = self._places[row.table]
        if (
            row.split and not (is_fold(row.split) and _is_test(place.split))
        ) or place.split == "train":
            return row
        if place.split:
            return row._replace(split=place.split)
        named = [other.path for other in self._places if other.split]
        if named and image and not _split_folder(image) and not self._tables[0].is_own:
            raise DataError(
                f"{place.path}: beside {base_name(named[0])}, it isn't clear which split this "
                "table lists. Put train, validation or test in its name, or add a split column."
            )
        return row

    def _missing(self, id: str, row: LabelRow) -> SourceImage:
        # The wrong encoding garbles paths too, and a job that rejects too many prints no warnings.
        detail = ". ".join(filter(None, (MISSING[1], self._tables[row.table].encoding_warning)))
        return SourceImage(id=id, path=join(self._src, id), rejected=(MISSING[0], detail))

    def _unlisted(self, image: SourceImage) -> SourceImage:
        image, split = (
            replace(image, warnings=_without_doubts(image.warnings)),
            _split_folder(image),
        )
        if image.ignored:
            return image
        if _is_test(split):
            return replace(image, split=split)
        if self._lists_all:
            detail = f"no row of {base_name(self._places[0].path)} lists it. {_BY_FOLDERS}"
            return replace(image, split=split, rejected=(_UNLISTED, detail))
        warning = (
            f"Some images in the folder of the split {split} are in no table, and were left out. "
            f"If they have a table of their own, give it with another {option('labels')}."
        )
        is_other = split is not None and (split != "train" or self._places[0].is_in_split)
        return replace(image, ignored=_UNLISTED, warnings=(warning,) if is_other else ())


def _place(table: SourceTable, src: str, *, is_alone: bool) -> Place:
    inner = table.path.removeprefix(join(src, "x")[:-1])
    split = _split_in_path(inner) if inner != table.path else None
    # With no other name to compare, only a whole word counts, and so not validated.csv.
    named = table.split if not is_alone or split_in(base_name(table.path)) else None
    return Place(table.path, parent(table.path), named or split, split is not None, is_alone)


def partition_by_name(
    items: list[SourceImage | LabelRow | TableWarnings],
) -> Iterator[tuple[int, bytes]]:
    partitions = defaultdict(list)
    for item in items:
        path = item.id if isinstance(item, SourceImage) else item.path
        name = _as_number(_without_extension(_folded(path.rpartition("/")[2])))
        partitions[zlib.crc32(name.encode(errors="surrogatepass")) % _PARTITIONS].append(item)
    for partition, members in partitions.items():
        yield partition, pickle.dumps(members)


class FileIndex:
    """Finds the images that a row may mean."""

    def __init__(self, images: list[SourceImage], src: str) -> None:
        self._prefix = join(src, "x")[:-1]
        self.by_id = {image.id: image for image in images}
        self._plain = _Paths(images, str)

    @functools.cached_property
    def _unpadded(self) -> "_Paths":
        return _Paths(self.by_id.values(), lambda path: _PADDING.sub("", path))

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def missing_id(self, row: LabelRow, place: Place) -> str:
        is_bare = place.is_in_split and not _split_in_path(row.path)
        return (is_bare and self._beside(row.path, place)) or self.relative(row.path)

    def meant_by(self, row: LabelRow, place: Place, *, taken: set[str]) -> list[SourceImage]:
        path, beside = self.relative(row.path), self._beside(row.path, place)
        if beside in self.by_id:
            return [self.by_id[beside]]
        if beside and (found := self._plain.whole.get(_folded(beside))):
            return found
        if path in self.by_id:
            return [self.by_id[path]]
        path = _folded(path)
        found = self._plain.meant_by(path, row, place, taken)
        if found or not _as_number(_without_extension(base_name(path))).isdecimal():
            return found
        path, beside = (_POINT_ZERO.sub(r"\1", each) for each in (path, _folded(beside)))
        return self._unpadded.whole.get(beside) or self._unpadded.meant_by(path, row, place, taken)

    def _beside(self, path: str, place: Place) -> str:
        """The id that a path has if it starts at the table. Empty if that is outside the source."""
        if path.startswith("/") or "://" in path:
            return ""
        folder = place.folder.rstrip("/")
        while path.startswith("../"):
            folder, path = posixpath.dirname(folder), path[3:]
        whole = f"{folder}/{path}"
        return self.relative(whole) if whole.startswith(self._prefix) else ""


class _Paths:
    """Images by each spelling of their paths, and by each ending of those."""

    def __init__(self, images: Iterable[SourceImage], respell: Callable[[str], str]) -> None:
        self.whole: dict[str, list[SourceImage]] = defaultdict(list)
        self._by_ending: dict[str, list[SourceImage]] = defaultdict(list)
        for image in images:
            if not image.ignored:
                path = _folded("/".join(filter(None, image.id.split("/"))))  # A bucket allows //.
                for spelling in set(map(respell, _spellings(path))):
                    self.whole[spelling].append(image)
                    for ending in _endings(spelling):
                        self._by_ending[ending].append(image)

    def meant_by(
        self, path: str, row: LabelRow, place: Place, taken: set[str]
    ) -> list[SourceImage]:
        if path in self.whole:
            return self.whole[path]
        if deeper := self._by_ending.get(path):
            return _in_likeliest_split(deeper, path, row, place)
        # The row may have been written for another machine, or for the folder above.
        shorter = next(filter(None, map(self.whole.get, _endings(path))), [])
        return [image for image in shorter if image.id not in taken]


def _in_likeliest_split(
    images: list[SourceImage], path: str, row: LabelRow, place: Place
) -> list[SourceImage]:
    """Competitions number the files of train/ and test/ alike, so a number never crosses over."""
    wanted = row.split or place.split or "train"
    if in_split := [image for image in images if _split_folder(image) == wanted]:
        return in_split
    is_number = _without_extension(path).isdecimal()
    if place.is_in_split or (
        (is_number or place.is_alone) and _is_test(place.split) and not row.split
    ):
        return [image for image in images if _split_folder(image) in (None, place.split)]
    outside_test = [image for image in images if not _is_test(_split_folder(image))]
    return outside_test or ([] if is_number else images)


def _class_folder(path: str) -> str | None:
    """The class that a list of paths alone gives an image, as Food-101's lists do."""
    folder = base_name(posixpath.dirname(path))
    return folder if folder and not (folder.lower() in WRAPPERS or is_plain_split(folder)) else None


def _without_doubts(warnings: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(text for text in warnings if not isinstance(text, SplitDoubt))


def _lies_in_class_like_a_split(image: SourceImage, label: str) -> bool:
    return label in image.id.split("/") and joined_split(label) is not None


def _split_folder(image: SourceImage, label: str = "") -> str | None:
    return _split_in_path(image.id, label) or image.split


def _split_in_path(path: str, label: str = "") -> str | None:
    """The split of the first folder that is named like one, and isn't the class."""
    folders = [name for name in path.lower().split("/")[:-1] if name != label.lower()]
    return next(filter(None, (declared_split(f.removesuffix("_images")) for f in folders)), None)


def _is_test(split: str | None) -> bool:
    return split_rank(split or "") == split_rank("test")


def _as_number(name: str) -> str:
    return _POINT_ZERO.sub(r"\1", _PADDING.sub("", name)) if name[:1].isdecimal() else name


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
