"""Gives images the splits that the source's own lists declare, such as meta/test.txt."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipelines.labels.label_file import LabelRow
from pipelines.labels.splits import find_split_columns, may_declare_split
from pipelines.labels.table import Table, TableRow
from pipelines.source_image import SourceImage
from pipelines.sources.folder_tree import FolderTree
from pipelines.sources.folders import ListingTask
from pipelines.sources.join import FileIndex, Place
from pipelines.sources.label_tables import TRAINVAL, split_of_table
from pipelines.sources.split_folders import holds_annotations
from tfrecord_kit.common.text import plural
from tfrecord_kit.common.threads import batched
from tfrecord_kit.errors import COMMAND_LINE, DataError, option
from tfrecord_kit.format.split_names import declared_split, joined_split, other_words
from tfrecord_kit.format.text_file import read_lines
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import Entry, base_name, join, parent

UNLISTED = "unlisted"
"""The split of the images that neither train's list nor another has."""

_SAYS_SPLITS = re.compile(r"(?i)split|partition|fold(?!er)")
_LIST_WORDS = {"list", "lst", "id", "ids", "label", "labels", "name", "names", "filenames"}
_MAX_LISTS = 200  # More are notes on single images, such as train_001.txt.
_MAX_BYTES = 2_000_000_000
_SAMPLE_ROWS = 1000
_FILES_PER_TASK = 1000


class _Listed(NamedTuple):
    """What one list says."""

    splits: list[tuple[str, str]]  # An image's id, and its split.
    has_more_columns: bool
    lost: str | None  # A path in it that is no image's.


@dataclass(frozen=True)
class SplitLists:
    """The lists in a source. `src` is where the user would find `tree`."""

    tree: FolderTree
    src: str
    encoding: str | None

    def applied(self, tasks: Iterable[ListingTask], *, has_labels: bool) -> Iterable[ListingTask]:
        """The tasks, divided anew if any list names their images."""
        if not (names := self._names()):
            return tasks
        tasks = list(tasks)
        in_folders = {task.split for task in tasks} - {None}
        classes = {task.label for task in tasks if task.label}
        # Folders outrank lists, and bus.txt beside bus/ lists a class.
        names = [name for name in names if _stem(name) not in classes]
        names = [name for name in names if _adds_to(in_folders, split_of_table(name))]
        if not names:
            return tasks
        free = [task for task in tasks if task.split in (None, "train") and not task.ignored]
        files = [list(self.tree.source.files(task)) for task in free]
        images = self._images(file for each in files for file in each)
        lists = self._read_all(names, images)
        if not lists:
            return tasks
        if not (has_labels or len(classes) > 1):
            self._check_hold_no_labels(lists)
        splits = self._split_by_id(lists)
        rest = UNLISTED if "train" in splits.values() else "train"
        warnings = self._about_the_rest(lists, rest, sum(i.id not in splits for i in images))
        divided = [task for task in tasks if task.split not in (None, "train") or task.ignored]
        for task, entries in zip(free, files, strict=True):
            by_split = defaultdict(list)
            for entry in entries:
                split = splits.get(self.tree.source.id_of(entry.path))
                by_split[split or task.split or rest].append(entry)
            divided += [
                replace(task, split=split, files=tuple(some), warnings=task.warnings + warnings)
                for split, members in by_split.items()
                for some in batched(members, _FILES_PER_TASK)
            ]
        return divided

    def check_give_no_labels(self) -> None:
        """For a source whose folders can't be read: its lists may be the better way."""
        source = self.tree.source
        if names := [name for name in self._names() if split_of_table(name)]:
            images = self._images(source.files(ListingTask(path=source.root)))
            photos = [i for i in images if not any(map(holds_annotations, i.id.split("/")[:-1]))]
            tops = {image.id.partition("/")[0] for image in photos}
            inner = min(tops) if len(tops) == 1 and len(photos) < len(images) else None
            self._check_hold_no_labels(self._read_all(names, photos), inner)

    def _names(self) -> list[str]:
        paths = map(self.tree.source.id_of, self.tree.text_files())
        names = [name for name in paths if split_of_table(name) or _is_about_splits(name)]
        if len(names) > _MAX_LISTS:
            names = [name for name in names if not re.search(r"\d", base_name(name))]
        return sorted(names)

    def _images(self, files: Iterable[Entry]) -> list[SourceImage]:
        task = ListingTask(path=self.tree.source.root, files=tuple(files))
        return [image for image in self.tree.source.images(task) if not image.ignored]

    def _read_all(self, names: list[str], images: list[SourceImage]) -> dict[str, _Listed]:
        """Those that name images."""
        index, lists = FileIndex(images, self.src), dict[str, _Listed]()
        for name in names:
            if listed := self._read(name, index):
                self._check_is_no_other_partition(name, lists, names)
                lists[name] = listed
        if len(lists) == 1 and split_of_table(name := min(lists)) and not _is_plain(name):
            raise self._error(
                name,
                "it names images, and may list a split. If it does, call it "
                f"{split_of_table(name)}.txt, or give it with {option('labels')}",
            )
        return lists

    def _read(self, name: str, index: FileIndex) -> _Listed | None:
        path, split = join(self.src, name), split_of_table(name)
        place = Place(path, parent(path), split=None, is_in_split=False, is_alone=False)
        rows, fault = self._rows(name)
        key = None if split else self._numbered_paths(name)

        def cell_of(row: TableRow, column: int | None) -> str:
            cell = " ".join(row.cells) if column is None else row.cell(column)
            return key.get(cell, cell) if key else cell

        def meant_by(row: TableRow, column: int | None) -> list[SourceImage]:
            cell = cell_of(row, column)
            # In train_log.txt, a number is an epoch.
            is_name = cell and (_is_plain(name) or not re.fullmatch(r"[\d.]+", cell))
            return _images_called(cell, index, place) if is_name else []

        # None stands for the whole line, since a path may have spaces.
        sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        columns = [None, *range(max((len(row.cells) for row in sample), default=0))]
        column = max(columns, key=lambda n: len({i.id for r in sample for i in meant_by(r, n)[:1]}))
        found = [(row, meant_by(row, column)) for row in rows]
        named = [(row, images) for row, images in found if images]
        if not named:
            return None
        if fault:
            raise fault
        for row, images in named:
            if images[1:]:
                first, second = sorted(image.id for image in images)[:2]
                raise self._error(
                    name, f"row {row.number} could mean {first} or {second}. Write its whole path"
                )
        own_rows = [row for row, _ in named]
        splits = [split] * len(named) if split else self._splits_in(name, rows[0], own_rows, key)
        absent = (cell_of(row, column) for row, images in found if not images)
        return _Listed(
            [(images[0].id, s) for (_, images), s in zip(named, splits, strict=True) if s],
            has_more_columns=bool(split) and column is not None and own_rows[0].num_filled > 1,
            lost=next((cell for cell in absent if has_image_extension(cell) or "/" in cell), None),
        )

    def _rows(self, name: str) -> tuple[list[TableRow], DataError | None]:
        """A file that is no table gives its words, since its fault matters only if it is a list."""
        path = join(self.src, name)
        try:
            return list(Table(path, self.encoding).rows()), None
        except DataError as fault:
            try:
                lines = list(read_lines(path, max_bytes=_MAX_BYTES, encoding="latin-1"))
            except DataError:
                lines = []
            cells = (re.findall(r'[^\s,;|"]+', line) for line in lines)
            return [TableRow(n, each) for n, each in enumerate(cells, start=1)], fault

    def _numbered_paths(self, name: str) -> dict[str, str] | None:
        """CUB's and NABirds' list has keys, whose paths are in images.txt."""
        if base_name(name) != "train_test_split.txt":
            return None
        rows, _ = self._rows(name.removesuffix(base_name(name)) + "images.txt")
        return {row.cell(0): " ".join(row.cells[1:]) for row in rows} or None

    def _splits_in(
        self, name: str, first: TableRow, rows: list[TableRow], key: dict[str, str] | None
    ) -> Sequence[str | None]:
        """By a column, where the file's name gives no one split."""
        if key:
            numbers = {"is_train": 1}
        elif first is rows[0]:
            heading = "partition" if "partition" in name.lower() else "subset"
            numbers = {heading: max(range(len(first.cells)), key=lambda n: _says(first.cell(n), n))}
        else:
            numbers = {cell: n for n, cell in enumerate(first.cells) if may_declare_split(cell)}
        try:
            cells = {heading: {row.cell(n) for row in rows} for heading, n in numbers.items()}
            columns = find_split_columns(cells, None)
            if columns.kinds:
                by_heading = ({h: row.cell(n) for h, n in numbers.items()} for row in rows)
                return [columns.split_of(each.__getitem__) for each in by_heading]
        except ValueError:
            pass
        raise self._error(
            name,
            "it seems to divide the images, but doesn't say which are held out. Give each row "
            "train, validation or test, in a column called split. If it has labels too, you can "
            f"give it with {option('labels')}, and name its {option('split_column')}",
        )

    def _check_is_no_other_partition(
        self, name: str, earlier: Iterable[str], names: list[str]
    ) -> None:
        split = split_of_table(name)
        for other in earlier if split != "train" else ():
            if split_of_table(other) == split and _numbers(other) != _numbers(name):
                one = [each for each in names if _numbers(each) == _numbers(other)]
                raise self._error(
                    other,
                    f"beside {name}, it seems to be of one of several partitions. Choose one, as "
                    f"with {self._as_labels(one)}, or move the others' lists out of the source",
                )

    def _check_hold_no_labels(self, lists: dict[str, _Listed], inner: str | None = None) -> None:
        if tables := [name for name in lists if lists[name].has_more_columns]:
            source = f", and {join(self.src, inner)} as the source" if inner else ""
            raise self._error(
                tables[0],
                "it lists a split, and may hold labels, which the folders don't give. Give "
                f"{self._as_labels(lists)}{source}. Among several columns, choose with "
                f"{option('label_column')}",
            )

    def _split_by_id(self, lists: dict[str, _Listed]) -> dict[str, str]:
        places: dict[str, tuple[str, str]] = {}
        for name in sorted(lists, key=lambda name: bool(TRAINVAL.search(base_name(name)))):
            alike = ("train", "validation") if TRAINVAL.search(base_name(name)) else ()
            for id, split in lists[name].splits:
                other_split, other = places.setdefault(id, (split, name))
                if other_split != split and other_split not in alike:
                    raise self._error(
                        name,
                        f"it puts {id} in {split}, but {other} puts it in {other_split}. Leave "
                        f"it in one, or give only the lists that you mean, with {option('labels')}",
                    )
        return {id: split for id, (split, _) in places.items()}

    def _about_the_rest(self, lists: dict[str, _Listed], rest: str, count: int) -> tuple[str, ...]:
        """Warns of images that no list has, or stops if they may be held out and misspelled."""
        for name, listed in lists.items() if count and rest == "train" else ():
            if listed.lost:
                raise self._error(
                    name,
                    f"it holds out {listed.lost!r:.200}, but no image has that path, and those "
                    "that it doesn't name would be trained on. Mend or delete the row",
                )
        if not count or rest == "train":
            return ()
        return (
            f"The source's lists ({', '.join(lists)[:200]}) lack {plural(count, 'image')}. Outside "
            f"a folder of train, such images form the split {UNLISTED}.",
        )

    def _as_labels(self, names: Iterable[str]) -> str:
        paths = [join(self.src, name) for name in names]
        if COMMAND_LINE not in os.environ:
            return f"labels={paths}"
        return " ".join(option("labels", path) for path in paths)

    def _error(self, name: str, text: str) -> DataError:
        return DataError(
            f"{join(self.src, name)}: {text}. To go by the folders alone, give "
            f"{option('labels', '')}."
        )


def _images_called(path: str, index: FileIndex, place: Place) -> list[SourceImage]:
    """A list from another machine may share only the class folder with the source."""
    path = path.replace("\\", "/").removeprefix("./")
    spellings = dict.fromkeys((path, "/".join(path.lstrip("/").split("/")[-2:])))
    found = (index.meant_by(LabelRow(0, each, None), place, taken=set()) for each in spellings)
    return next(filter(None, found), [])


def _adds_to(in_folders: set[str | None], split: str | None) -> bool:
    return split not in in_folders if split else in_folders <= {"train"}


def _is_about_splits(name: str) -> bool:
    """As splits.csv and train_test.txt are."""
    words = re.split(r"[\W_]", _stem(name))
    return bool(_SAYS_SPLITS.search(_stem(name)) or any(map(joined_split, words)))


def _is_plain(name: str) -> bool:
    """Whether its name speaks only of splits, as val_list.txt does, and val_errors.txt doesn't."""
    words = other_words(TRAINVAL.sub("train", _stem(name)))
    return all(word in _LIST_WORDS or _SAYS_SPLITS.search(word) for word in words)


def _says(cell: str, position: int) -> tuple[bool, int]:
    """With no header, the split is the cell that is one's word, or else the last."""
    return declared_split(cell) is not None, position


def _stem(name: str) -> str:
    return base_name(name).rpartition(".")[0]


def _numbers(name: str) -> list[str]:
    return re.findall(r"\d+", name)
