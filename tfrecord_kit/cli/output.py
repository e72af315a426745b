"""Results on stdout, remarks on stderr. Whatever came from the user's data is escaped."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from tfrecord_kit.common.text import printable
from tfrecord_kit.errors import DataWarning

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
_data_warnings: list[str] = []


@contextmanager
def gathering_data_warnings() -> Iterator[None]:
    """Shows each of the library's warnings once, as a line of ours, and keeps it for the JSON."""
    usual = warnings.showwarning

    def show_warning(message: Warning | str, *details: Any, **keywords: Any) -> None:
        if not isinstance(message, DataWarning):
            usual(message, *details, **keywords)
        elif str(message) not in _data_warnings:
            _data_warnings.append(str(message))
            warn(str(message))

    warnings.showwarning = show_warning
    try:
        yield
    finally:
        warnings.showwarning = usual
        _data_warnings.clear()


def show_json(result: dict[str, Any]) -> None:
    if _data_warnings:
        all_warnings = dict.fromkeys([*_data_warnings, *result.get("warnings", ())])
        result = result | {"warnings": list(all_warnings)}
    click.echo(json.dumps(result, indent=2, allow_nan=False))


def show(line: str = "") -> None:
    click.echo(printable(line))


def remark(line: str) -> None:
    click.echo(printable(line), err=True)


def warn(line: str) -> None:
    remark(f"Warning: {line}")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """Prints columns. `align` has a < or > for each; by default only the first is to the left."""
    cells = [
        [f"{cell:,}" if type(cell) is int else printable(str(cell)) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = (align or "<").ljust(len(header), ">")
    for row in cells:
        columns = zip(row, sides, widths, strict=True)
        click.echo("  ".join(f"{cell:{side}{width}}" for cell, side, width in columns).rstrip())
