import csv

import pytest

from tfrecord_kit.common.csv_text import csv_line, formula_warnings

FORMULAS = [
    "=A1",
    "-2+3",
    "+1-555-0100",
    "=",
    "+SUM(1)",
    "-2+cmd|' /C calc'!A0",
    "@f(x)",
    "-Sheet!A1",
    '+a,"\n(b)',
]
PLAIN = ["-1", "+1", "-1.5e-07", "-1-2.jpg", "@home", "a=b", "f(x)", "'=A1", ""]


@pytest.mark.parametrize("cell", FORMULAS + PLAIN)
def test_only_a_cell_that_would_run_gets_a_quote(cell):
    (row,) = csv.reader([csv_line(["id", cell]).decode()])

    assert row == ["id", f"'{cell}" if cell in FORMULAS else cell]


def test_the_warning_counts_the_cells_and_shows_the_first():
    (warning,) = formula_warnings("p.csv", PLAIN + FORMULAS)

    assert all(part in warning for part in ("p.csv", "9 cells", "'=A1'"))
    assert formula_warnings("p.csv", PLAIN) == []
