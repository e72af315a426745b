"""Which tables label a source, and what their places and names say of their rows."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pipelines.labels.cells import heading_key
from pipelines.labels.label_file import LabelFile, OpenTable
from pipelines.labels.table import Table
from pipelines.sources.folders import ImageFolder
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.features import Task
from tfrecord_kit.format.split_names import declared_split, joined_split
from tfrecord_kit.format.text_file import encoding_warning
from tfrecord_kit.storage import base_name, join, parent
from tfrecord_kit.storage.listing import is_hidden

_OWN_NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv")  # Hugging Face's and Roboflow's.
WRAPPERS = ("data", "images")
TRAINVAL = re.compile(r"(?i)train[ _+-]?(and[ _-]?)?val")
_MAX_ENTRIES = 1000  # A larger folder is asked for each name, and not listed to its end.
_MAX_DEPTH = 3


@dataclass(frozen=True, kw_only=True)
class SourceTable:
    """A label file, as one of a source's."""

    path: str
    contents: OpenTable
    encoding_warning: str | None
    is_own: bool  # It was found in the source, and nobody named it.

    @property
    def split(self) -> str | None:
        return split_of_table(self.path)


def split_of_table(path: str) -> str | None:
    """The one that its name or its folder's mentions, as val.csv and test/labels.csv do."""
    stem = TRAINVAL.sub("train", base_name(path))
    named = set(map(joined_split, re.split(r"[\W_](?!out)", stem))) - {None}
    return named.pop() if len(named) == 1 else declared_split(base_name(parent(path)))


def named_tables(files: Sequence[LabelFile], task: Task | None) -> list[SourceTable]:
    by_path = {file.path: file for file in files if file.path}
    # Among several, a table may only list the images of a split.
    return [_opened(f, task, is_own=False, needs_label=len(by_path) == 1) for f in by_path.values()]


def own_tables(
    choices: LabelFile,
    task: Task | None,
    *,
    src: str,
    folder: ImageFolder,
    has_file: Callable[[str], object],
) -> tuple[list[SourceTable], tuple[str, ...]]:
    """The tables that came with the source, if they say anything of its images, and warnings."""
    paths = sorted(_own_files(folder, folder.root, has_file, depth=0))
    files = [replace(choices, path=join(src, folder.id_of(path))) for path in paths]
    try:
        tables = [
            _opened(file, task, is_own=True, needs_label=False)
            for file in files
            if _lists_files(file)
        ]
    except DataError as error:
        raise DataError(f"{error} {_by_folders()}.") from None
    chooses_columns = any(
        (
            choices.path_column,
            choices.label_column,
            choices.group_column,
            choices.split_column,
            choices.columns,
        )
    )
    if chooses_columns and not tables:
        raise OptionError(
            f"{src}: it has no table of its own, such as metadata.csv, so the options that name a "
            f"table's columns need {option('labels')}."
        )
    opened = [table.contents for table in tables]
    found = [each.columns for each in opened]
    if not (chooses_columns or any(c.labels or c.split_numbers or c.stored for c in found)):
        unused = (
            "isn't used, since it has no column of labels. To store a column, give "
            f"{option('columns')}."
        )
        left_out = (warning for each in opened for warning in each.columns.warnings)
        return [], (*(f"{table.path} {unused}" for table in tables), *left_out)
    if not (chooses_columns or any(c.labels or c.split_numbers for c in found)):
        for each in opened if _lie_in_classes(opened) else ():  # They have only captions.
            each.has_only_paths = True
        return tables, ()
    is_sure = any(each.columns.labels and not each.columns.is_guess for each in opened)
    if not (is_sure or choices.label_column) and _lie_in_classes(opened):
        raise DataError(
            f"{tables[0].path}: no column is called label, and the images lie in folders that may "
            f"be classes. Name the column with {option('label_column')}, or give '' for no "
            f"labels. {_by_folders()}."
        )
    return tables, ()


def _by_folders() -> str:
    return f"To label the images by their folders, give {option('labels', '')}"


def _opened(file: LabelFile, task: Task | None, *, is_own: bool, needs_label: bool) -> SourceTable:
    contents = OpenTable(file, task, needs_label=needs_label)
    path = contents.table.path
    warning = None if file.text_encoding else encoding_warning(path, _kept_cells(contents))
    return SourceTable(path=path, contents=contents, encoding_warning=warning, is_own=is_own)


def _kept_cells(table: OpenTable) -> Iterator[str]:
    columns = table.columns
    yield from map(columns.name, columns.labels if columns.are_flags else ())
    kept = (*columns.labels, columns.path, *columns.stored.values())
    yield from (row.cell(column) for row in table.rows() for column in kept)


def _own_files(
    source: ImageFolder, folder: str, has_file: Callable[[str], object], depth: int
) -> Iterator[str]:
    """In the folder, and in those below that are splits or only wrap the rest."""
    entries = list(islice(source.children(folder), _MAX_ENTRIES))
    if len(entries) == _MAX_ENTRIES:
        yield from filter(has_file, (join(folder, name) for name in _OWN_NAMES))
        return
    yield from (e.path for e in entries if not e.is_dir and base_name(e.path) in _OWN_NAMES)
    folders = [e.path for e in entries if e.is_dir and not is_hidden(base_name(e.path))]
    for path in folders if depth < _MAX_DEPTH else ():
        if len(folders) == 1 or not _may_be_class(base_name(path)):
            yield from _own_files(source, path, has_file, depth + 1)


def _may_be_class(folder: str) -> bool:
    return not (folder.lower() in WRAPPERS or joined_split(folder))


def _lists_files(file: LabelFile) -> bool:
    """Other tables have these names too, but no column called file_name."""
    start = islice(Table(os.fspath(file.path or ""), file.text_encoding).rows(), 20)
    headings = (cell for row in start if row.num_filled > 1 for cell in row.cells)
    return bool(file.path_column) or any(heading_key(h).endswith("filename") for h in headings)


def _lie_in_classes(tables: list[OpenTable]) -> bool:
    paths = (row.cell(table.columns.path) for table in tables for row in table.rows())
    return len({tuple(filter(_may_be_class, re.split(r"[/\\]", path)[:-1])) for path in paths}) > 1
