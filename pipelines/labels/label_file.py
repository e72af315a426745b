"""The rows of the tables that `--labels` names. `sources/join.py` matches them with files."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from pipelines.labels.cell_reader import CellReader, RowLabel, Survey
from pipelines.labels.columns import ColumnChoices, LabelColumns, find_columns, find_header
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.splits import is_split_word
from pipelines.labels.stated_types import Typed, is_caption, stated_columns
from pipelines.labels.table import SAMPLE_ROWS, Table, TableRow
from pipelines.labels.tags import is_list
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.features import Column, Task
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import is_bucket

# So that a small file's conflicts show before any listing. The join with the files finds them all.
_PATHS_REMEMBERED = 100_000


@dataclass(frozen=True)
class LabelFile:
    """A table of paths and labels. A column is chosen by its heading, or by its number from 1.

    With no `path`, it stands for the source's own tables, such as metadata.csv.
    """

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    path_column: str | None = None
    label_column: str | Sequence[str] | None = None
    group_column: str | None = None
    split_column: str | None = None
    columns: Sequence[str | Column] = ()  # Those to store beside the label, such as "zip:text".
    text_encoding: str | None = None

    def __post_init__(self) -> None:
        stated_columns(self.columns)


class LabelRow(NamedTuple):
    row: int  # As a spreadsheet numbers it.
    path: str  # With forward slashes. It may be absolute, in a bucket, or lack its extension.
    label: RowLabel
    split: str | None = None
    group: str | None = None
    columns: dict[str, Any] | None = None
    table: int = 0  # Its position among the job's tables.

    @property
    def values(self) -> tuple[Any, ...]:
        """What two rows for one image must agree in. Each may give it another caption."""
        columns = {k: v for k, v in (self.columns or {}).items() if not _is_caption(k, v)}
        return self.label, self.split, self.group, columns

    def with_captions_of(self, other: "LabelRow") -> "LabelRow":
        columns = dict(self.columns or {})
        for name, more in (other.columns or {}).items():
            if _is_caption(name, more):
                cells = (each.value for each in (columns.get(name), more) if each)
                texts = (t for cell in cells for t in ([cell] if isinstance(cell, str) else cell))
                columns[name] = more._replace(value=list(dict.fromkeys(texts)))
        return self._replace(columns=columns or None)


def _is_caption(name: str, value: Any) -> bool:
    return isinstance(value, Typed) and value.column.dtype == "text" and is_caption(name)


class OpenTable:
    """A label file whose columns have been found."""

    def __init__(self, file: LabelFile, task: Task | None, *, needs_label: bool = True) -> None:
        self.table = Table(os.fspath(file.path or ""), file.text_encoding)
        label = file.label_column
        choices = ColumnChoices(
            path=file.path_column,
            labels=(label,) if isinstance(label, str) else tuple(label or ()),
            group=file.group_column,
            split=file.split_column,
            stored=stated_columns(file.columns),
            task=task,
            needs_label=needs_label,
        )
        self._is_automl = False
        sample = list(itertools.islice(self._all_rows(), SAMPLE_ROWS))
        header = find_header(sample, choices)
        if not sample or header is sample[-1]:
            raise _no_rows_error(self.table.path)
        if not header and choices == ColumnChoices(task=task) and _is_automl(sample):
            self._is_automl, sample = True, list(map(_with_split_cell, sample))
        self.columns = find_columns(self.table.path, sample, header, choices, self._all_rows)
        self.has_only_paths = not choices.labels and all(row.num_filled == 1 for row in sample)

    def rows(self) -> Iterator[TableRow]:
        """The rows of data. A header comes again where two files were joined."""
        header, first = self.columns.header, self.columns.first_row
        data = (row for row in self._all_rows() if row.number >= first)
        return (row for row in data if not header or row.cells != header.cells)

    def _all_rows(self) -> Iterator[TableRow]:
        rows = itertools.filterfalse(_is_remark, self.table.rows())
        yield from map(_with_split_cell, rows) if self._is_automl else rows


def read_label_rows(
    tables: Sequence[OpenTable], task: Task | None, warn: Callable[[str], object] = lambda _: None
) -> Iterator[LabelRow]:
    """Streams the rows of each table in turn."""
    survey, kind = Survey(), LABEL_KINDS[task]
    readers = [CellReader(each.table, each.columns, kind, each.rows, survey) for each in tables]
    for position, (each, cells) in enumerate(zip(tables, readers, strict=True)):
        path = each.table.path
        first_rows: dict[str, LabelRow] = {}
        for row in each.rows():
            entry = _read_row(path, row, each.columns, cells, position)
            first = first_rows.get(entry.path)
            if first is None:
                if len(first_rows) < _PATHS_REMEMBERED:
                    first_rows[entry.path] = entry
                yield entry
            elif first.values != entry.values:
                raise two_labels_error(path, first, path, entry)
            elif first.columns != entry.columns:
                yield entry
        if not first_rows:
            raise _no_rows_error(path)
    for each, cells in zip(tables, readers, strict=True):
        for warning in (*each.columns.warnings, *cells.warnings()):
            warn(warning)


def two_labels_error(file: str, first: LabelRow, other_file: str, second: LabelRow) -> DataError:
    """For two rows that name one image, and differ in something else."""
    names = ("labels", "splits", "groups", "sets of columns")
    cells = zip(names, first.values, second.values, strict=True)
    what, one, other = next(pair for pair in cells if pair[1] != pair[2])
    merge = (
        f", or list all its tags in one row for {option('task', 'multilabel')}"
        if what == "labels"
        else ""
    )
    rows = f"rows {first.row} and {second.row}"
    if other_file != file:
        rows = f"row {first.row}, and row {second.row} of {other_file},"
    return DataError(
        f"{file}: {rows} give {first.path!r} two {what}, {one or ''!r:.200} and "
        f"{other or ''!r:.200}. Delete the wrong row{merge}."
    )


def _is_automl(sample: list[TableRow]) -> bool:
    """Its rows are [split,]path[,label], and those of one file may differ in having a split."""
    return any(is_bucket(row.cell(0)) for row in sample) or any(
        len(row.cells) > 2 and row.cell(0) and is_split_word(row.cell(0)) for row in sample
    )


def _with_split_cell(row: TableRow) -> TableRow:
    return row if is_split_word(row.cell(0)) else TableRow(row.number, ["", *row.cells])


def _is_remark(row: TableRow) -> bool:
    is_comment = row.cells[0].startswith(("# ", "```")) and row.num_filled == 1
    is_total = row.cells[0].lower() in ("total", "grand total")
    return is_comment or (is_total and not any(map(has_image_extension, row.cells)))


def _read_row(
    file: str, row: TableRow, columns: LabelColumns, cells: CellReader, table: int
) -> LabelRow:
    def refusal(cause: str, fix: str) -> DataError:
        return DataError(f"{file}: row {row.number} {cause}. {fix}.")

    path, label = row.cell(columns.path), row.cell(next(iter(columns.labels), None))
    if columns.width is not None and any(row.cells[columns.width :]):
        raise refusal(
            "has more cells than the rows above",
            "Put a cell that holds the separator in double quotes",
        )
    if not path:
        raise refusal("names no file", "Fill in its path, or delete the row")
    if any(end in path or (end in label and not is_list(label)) for end in "\r\n"):
        raise refusal("has a line break in its path or label", 'Look for an unclosed quote (")')
    try:
        split = columns.splits.split_of(lambda name: row.cell(columns.split_numbers[name]))
    except ValueError as fault:
        raise DataError(f"{file}: row {row.number} {fault}.") from None
    stored = cells.columns(row) or None
    return LabelRow(
        row.number, _tidy(path), cells.label(row), split, cells.group(row), stored, table
    )


def _tidy(path: str) -> str:
    scheme, separator, rest = path.replace("\\", "/").rpartition("://")
    if "//" in rest or "./" in rest:
        root = "/" if rest.startswith("/") else ""
        rest = root + "/".join(part for part in rest.split("/") if part not in ("", "."))
    return scheme + separator + rest


def _no_rows_error(path: str) -> DataError:
    return DataError(f"{path}: the file lists no images. Give each a row: its path, its label.")
