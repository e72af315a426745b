"""The rows of `--labels CSV`. Matching them with files is the folder source's job."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pipelines.labels.cell_reader import CellReader, RowLabel
from pipelines.labels.columns import ColumnChoices, LabelColumns, find_columns, find_header
from pipelines.labels.splits import is_split_word, split_in_cell
from pipelines.labels.table import SAMPLE_ROWS, TableRow, read_rows
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Task
from tfrecord_kit.images import has_image_extension

# So that a small file's conflicts show before any listing. The join with the files finds them all.
_PATHS_REMEMBERED = 100_000


class LabelRow(NamedTuple):
    row: int  # As a spreadsheet numbers it.
    path: str  # With forward slashes. It may be absolute, on gs://, or lack its extension.
    label: RowLabel
    split: str | None = None
    group: str | None = None
    columns: dict[str, Any] | None = None


def read_label_rows(
    path: str,
    *,
    path_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    columns: Sequence[str] = (),
    task: Task | None = None,
    text_encoding: str | None = None,
    warn: Callable[[str], object] = lambda _: None,
) -> Iterator[LabelRow]:
    """Streams the rows. A column is chosen by its heading, or by its number from 1."""
    choices = ColumnChoices(
        path=path_column,
        labels=(label_column,) if isinstance(label_column, str) else tuple(label_column or ()),
        group=group_column,
        split=split_column,
        stored=tuple(columns),
        task=task,
    )
    rows, found = _open_table(path, choices, text_encoding)
    cells = CellReader(
        path, found, task or "classification", lambda: _open_table(path, choices, text_encoding)[0]
    )
    first_rows: dict[str, LabelRow] = {}
    for row in rows:
        entry = _read_row(path, row, found, cells, fold_numbers=split_column is not None)
        first = first_rows.get(entry.path)
        if first is None:
            if len(first_rows) < _PATHS_REMEMBERED:
                first_rows[entry.path] = entry
            yield entry
        elif first[2:] != entry[2:]:
            raise two_labels_error(path, first, entry)
    if not first_rows:
        raise _no_rows_error(path)
    for warning in (*found.warnings, *cells.warnings()):
        warn(warning)


def two_labels_error(label_file: str, first: LabelRow, second: LabelRow) -> DataError:
    """For two rows that name one file, and differ in something else."""
    names = ("labels", "splits", "groups", "sets of columns")
    cells = zip(names, first[2:], second[2:], strict=True)
    what, one, other = next(pair for pair in cells if pair[1] != pair[2])
    merge = ", or list all its tags in one row for --task multilabel" if what == "labels" else ""
    return DataError(
        f"{label_file}: rows {first.row} and {second.row} give {first.path!r} two {what}, "
        f"{one or ''!r} and {other or ''!r}. Delete the wrong row{merge}."
    )


def _open_table(
    path: str, choices: ColumnChoices, encoding: str | None
) -> tuple[Iterator[TableRow], LabelColumns]:
    """The rows of data, and what their columns hold."""
    rows: Iterator[TableRow] = itertools.filterfalse(_is_remark, read_rows(path, encoding))
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    header = find_header(sample, choices)
    if not sample or header is sample[-1]:
        raise _no_rows_error(path)
    if not header and choices == ColumnChoices(task=choices.task) and _is_automl(sample):
        sample, rows = list(map(_with_split_cell, sample)), map(_with_split_cell, rows)
    columns = find_columns(path, sample, header, choices)
    data = (row for row in itertools.chain(sample, rows) if row.number >= columns.first_row)
    # A header comes again where two files were joined.
    return (row for row in data if not header or row.cells != header.cells), columns


def _is_automl(sample: list[TableRow]) -> bool:
    """Its rows are [split,]path[,label], and those of one file may differ in having a split."""
    return any(row.cell(0).startswith("gs://") for row in sample) or any(
        len(row.cells) > 2 and row.cell(0) and is_split_word(row.cell(0)) for row in sample
    )


def _with_split_cell(row: TableRow) -> TableRow:
    return row if is_split_word(row.cell(0)) else TableRow(row.number, ["", *row.cells])


def _is_remark(row: TableRow) -> bool:
    is_comment = row.cells[0].startswith(("# ", "```")) and row.num_filled == 1
    is_total = row.cells[0].lower() in ("total", "grand total")
    return is_comment or (is_total and not any(map(has_image_extension, row.cells)))


def _read_row(
    file: str, row: TableRow, columns: LabelColumns, cells: CellReader, *, fold_numbers: bool
) -> LabelRow:
    def refusal(cause: str, fix: str) -> DataError:
        return DataError(f"{file}: row {row.number} {cause}. {fix}.")

    path, label = row.cell(columns.path), row.cell(columns.labels[0])
    if columns.width is not None and any(row.cells[columns.width :]):
        raise refusal(
            "has more cells than the rows above",
            "Put a cell that holds the separator in double quotes",
        )
    if not path:
        raise refusal("names no file", "Fill in its path, or delete the row")
    if any(end in path or end in label for end in "\r\n"):
        raise refusal("has a line break in its path or label", 'Look for an unclosed quote (")')
    try:
        split = split_in_cell(row.cell(columns.split), fold_numbers=fold_numbers)
    except ValueError as fix:
        where = f"in the column {columns.name(columns.split or 0)!r}"
        raise refusal(f"has the split {row.cell(columns.split)!r} {where}", str(fix)) from None
    group = cells.group(row)
    return LabelRow(
        row.number, _tidy(path), cells.label(row), split, group, cells.columns(row) or None
    )


def _tidy(path: str) -> str:
    scheme, separator, rest = path.replace("\\", "/").rpartition("://")
    if "//" in rest or "./" in rest:
        root = "/" if rest.startswith("/") else ""
        rest = root + "/".join(part for part in rest.split("/") if part not in ("", "."))
    return scheme + separator + rest


def _no_rows_error(path: str) -> DataError:
    return DataError(f"{path}: the file lists no images. Give each a row: its path, its label.")
