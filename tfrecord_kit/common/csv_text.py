"""The one writer of CSV, which keeps users' text from running as a formula in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

from tfrecord_kit.common.text import plural

# A sign starts a formula too, but -1 and @home compute nothing, so they stay as they are.
_FORMULA = re.compile(r"=|[-+@][^(|!]*[(|!]|[-+][\d. ]+([-+*/^][\d. ]+)+$")


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(as_text, cells))
    return line.getvalue().encode(errors="backslashreplace")


def formula_warnings(path: str, cells: Iterable[str]) -> list[str]:
    """What to tell the user once `cells` are in the file."""
    formulas = filter(_FORMULA.match, cells)
    if (first := next(formulas, None)) is None:
        return []
    count = plural(1 + sum(1 for _ in formulas), "cell")
    return [
        f"{path} has ' before {count} that a spreadsheet would run as a formula, such as {first!r}."
    ]
