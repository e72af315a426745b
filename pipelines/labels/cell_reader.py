"""Reads the label and the further columns in each row of a label file."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pipelines.labels.cells import (
    DecimalMarks,
    either_number,
    is_gap,
    number_in,
    sign_in,
    without_point_zero,
)
from pipelines.labels.columns import LabelColumns
from pipelines.labels.kinds import LabelKind
from pipelines.labels.stated_types import Typed
from pipelines.labels.table import Table, TableRow
from pipelines.labels.tags import is_multi_hot, listed_texts, marked_tags
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.features import Column
from tfrecord_kit.format.text_file import class_name

RowLabel = str | tuple[str, ...] | dict[str, float] | None
"""A class or a cell of tags, the names of the columns with a 1, or numbers by name."""

_CODE = re.compile(r"0[0-9]+|[0-9]{19,}")  # A number would lose some of its digits.
_COMMA_ZERO = re.compile(r"-?[0-9]+,0")
_BLANKS = ("", "NaN", "nan")  # As pandas may write an empty cell.


def _is_text(stated: Column | None) -> bool:
    return stated is not None and stated.dtype in ("text", "category")


@dataclass
class _ColumnSurvey:
    marks: DecimalMarks = field(default_factory=DecimalMarks)
    numbers: int = 0
    texts: int = 0
    has_codes: bool = False
    first_text: str = ""

    def add(self, row: str, cell: str) -> None:
        if is_gap(cell):
            return
        if number_in(cell) is None:
            self.texts += 1
            self.first_text = self.first_text or f"{row} has {cell[:40]!r}"
        else:
            self.numbers += 1
            self.has_codes |= bool(_CODE.fullmatch(cell))
            self.marks.add(cell)

    @property
    def is_text(self) -> bool:
        return self.texts > 0 or self.has_codes


@dataclass
class Survey:
    """What all of a job's tables show, so that a cell reads the same in each."""

    columns: dict[str, _ColumnSurvey] = field(default_factory=dict)
    # Where 3 and 3.0 both occur, the first names the class or the group.
    class_spellings: dict[str, str] = field(default_factory=dict)
    group_spellings: dict[str, str] = field(default_factory=dict)
    flagged: set[str] = field(default_factory=set)  # The label columns that have a 1.


class CellReader:
    """Reads one table's cells. A cell's meaning may depend on its column, which `rows` gives."""

    def __init__(
        self,
        table: Table,
        columns: LabelColumns,
        kind: LabelKind,
        rows: Callable[[], Iterable[TableRow]],
        survey: Survey,
    ) -> None:
        self._file, self._columns, self._kind, self._rows = table.path, columns, kind, rows
        self._survey = survey
        self._is_continental = table.separator not in (",", "")  # It may write 1.234,5.
        self._label_names = {column: columns.name(column) for column in columns.labels}
        stored = (n for name, n in columns.stored.items() if not _is_text(columns.types[name]))
        numeric = (*(columns.labels if kind.is_numeric else ()), *stored)
        self._surveys = {
            column: survey.columns.setdefault(columns.name(column), _ColumnSurvey())
            for column in numeric
        }
        for row in rows() if numeric else ():
            for column, each in self._surveys.items():
                each.add(f"{table.path}: row {row.number}", row.cell(column))

    def label(self, row: TableRow) -> RowLabel:
        if not self._columns.labels:
            return None
        if self._kind.is_numeric:
            return self._targets(row)
        if self._columns.are_flags:
            return self._flags(row)
        return self._tags(row) if self._kind.is_list else self._class(row)

    def columns(self, row: TableRow) -> dict[str, Any]:
        return {
            name: Typed(self._stated_value(row, column, stated), stated)
            if (stated := self._columns.types[name])
            else self._value(row, column)
            for name, column in self._columns.stored.items()
        }

    def warnings(self) -> Iterator[str]:
        """Complete once every row has been read."""
        for column, survey in self._surveys.items():
            if survey.numbers >= survey.texts > 0 and not self._is_stated(column):
                yield (
                    f"{survey.first_text} in the column {self._columns.name(column)!r}, so its "
                    "numbers are stored as text. To store numbers, mend or empty each such cell."
                )
        unused = [name for name in self._label_names.values() if name not in self._survey.flagged]
        if self._survey.flagged and unused:
            yield (
                f"{self._file}: no row has a 1 under {', '.join(unused[:10])}. Such a column is a "
                f"class only if {option('classes')} lists it."
            )

    def _is_stated(self, column: int) -> bool:
        return bool(self._columns.types.get(self._columns.name(column)))

    def refusal(self, row: TableRow, column: int, cause: str, fix: str) -> DataError:
        cell = row.cell(column)
        return DataError(
            f"{self._file}: row {row.number}, column {self._columns.name(column)!r}: "
            f"{repr(cell[:60]) if cell else 'an empty cell'} {cause}. {fix}."
        )

    def _class(self, row: TableRow) -> str | None:
        label = class_name(row.cell(self._columns.labels[0]))
        if self._is_continental and _COMMA_ZERO.fullmatch(label):
            label = label.replace(",", ".")
        return self._survey.class_spellings.setdefault(without_point_zero(label), label) or None

    def group(self, row: TableRow) -> str | None:
        group = row.cell(self._columns.group)
        return self._survey.group_spellings.setdefault(without_point_zero(group), group) or None

    def _tags(self, row: TableRow) -> str:
        """The planner cuts the cell, since it sees how the whole column separates its tags."""
        (column,) = self._columns.labels
        cells = row.cells[column:] if self._columns.tags_run_on else [row.cell(column)]
        cell = class_name(",".join(filter(None, cells)))
        if "\n" in cell:  # NumPy wraps a long list.
            cell = " ".join(cell.split())
        try:
            marked_tags(cell)
        except ValueError as error:
            fix = "Write it as ['red', 'round'] within double quotes, or as red|round"
            raise self.refusal(row, column, str(error), fix) from None
        return cell

    @functools.cached_property
    def _blank_is_absent(self) -> bool:
        """Whether some row fills only part of its tags, as CheXpert's do."""
        columns = self._columns.labels
        return any(len({row.cell(n) in _BLANKS for n in columns}) > 1 for row in self._rows())

    def _flags(self, row: TableRow) -> RowLabel:
        cells = {column: row.cell(column) for column in self._columns.labels}
        are_tags = self._kind.is_list
        if all(map(is_gap, cells.values())):
            is_blank = all(cell in _BLANKS for cell in cells.values())
            return () if are_tags and is_blank and self._blank_is_absent else None
        signs = {}
        for column, cell in cells.items():
            if (sign := 0 if cell in _BLANKS else sign_in(cell)) is None:
                fix = (
                    f"Write one of those, or for other numbers give {option('task', 'regression')}"
                )
                fix = "Write one of those, or leave it blank for absent" if is_gap(cell) else fix
                raise self.refusal(row, column, "is neither 0 nor 1", fix)
            signs[self._label_names[column]] = float(sign)
        names = tuple(name for name, sign in signs.items() if sign == 1)
        self._survey.flagged.update(names)
        if are_tags:  # The planner decides what -1 means, since it sees every row.
            return signs if -1 in signs.values() or is_multi_hot(names) else names
        if len(names) != 1:
            where = f"a 1 under {' and '.join(map(repr, names[:5]))}" if names else "only zeros"
            raise DataError(
                f"{self._file}: row {row.number} has {where}, and a one-hot row has a single 1. "
                f"Mend the row, or give {option('task', 'multilabel')} if an image may have any "
                "number of tags."
            )
        return names[0]

    def _targets(self, row: TableRow) -> dict[str, float] | None:
        columns = self._columns.labels
        if all(is_gap(row.cell(column)) for column in columns):
            return None
        targets = {}
        for column in columns:
            if (number := self._number(row, column)) is None:
                fix = "Write one such as 2.5, or empty all of the row's targets for no label"
                raise self.refusal(row, column, "is no number", fix)
            targets[self._columns.name(column)] = float(number)
        return targets

    def _value(self, row: TableRow, column: int) -> str | float | None:
        if is_gap(cell := row.cell(column)):
            return None
        return class_name(cell) if self._surveys[column].is_text else self._number(row, column)

    def _stated_value(self, row: TableRow, column: int, stated: Column) -> Any:
        cell = row.cell(column)
        if _is_text(stated):
            return (stated.dtype == "text" and listed_texts(cell)) or cell
        if is_gap(cell):
            return None
        if (number := self._number(row, column)) is not None:
            return number
        with suppress(ValueError, RecursionError):
            return json.loads(cell)  # An array.
        raise self.refusal(row, column, f"is no {stated.dtype}", "Mend it, or state another type")

    def _number(self, row: TableRow, column: int) -> float | None:
        cell, marks = row.cell(column), self._surveys[column].marks
        if cell.replace("\u2212", "-") == marks.doubt(points_may_group=self._is_continental):
            cause, _, fix = either_number(cell).partition(". ")
            raise self.refusal(row, column, cause, fix)
        return number_in(cell, thousands=marks.thousands)
