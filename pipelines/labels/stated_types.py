"""Columns whose type is stated, as in `zip:text`, or follows from their being captions."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast, get_args

from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.features import Column, ColumnType

CAPTION = "caption"  # The name of the caption that a source brings unasked, whatever it calls it.
_CAPTIONS = ("captions?", "txt", "texts?", ".*captions?", "prompts?", "sentences?")  # Best first.


class Typed(NamedTuple):
    """A value of a column whose type isn't left to be found from the values."""

    value: Any
    column: Column


def stated_columns(specs: Sequence[str | Column]) -> dict[str, Column | None]:
    """The names that `columns` lists, each with its type if it has one."""
    if isinstance(specs, str):
        raise OptionError("`columns` must be a list of column names.")
    stated: dict[str, Column | None] = {}
    for spec in specs:
        if isinstance(spec, Column):
            stated[spec.key] = spec
            continue
        name, _, dtype = spec.rpartition(":")
        if name and dtype in get_args(ColumnType):
            stated[name] = Column(key=name, dtype=cast(ColumnType, dtype))
        else:
            stated[spec] = text_column(spec) if is_caption(spec) else None
    return stated


def text_column(name: str) -> Column:
    return Column(key=name, dtype="text")


def typed(value: Any, column: Column | None) -> Any:
    return value if column is None else Typed(value, column)


@functools.lru_cache(maxsize=1024)
def is_caption(name: str) -> bool:
    return find_caption([name], has_label=False) is not None


def find_caption(names: Iterable[str], *, has_label: bool) -> str | None:
    """The field that holds the captions. Beside a label, only one that is plainly called so."""
    names = list(names)
    patterns = _CAPTIONS[:2] if has_label else _CAPTIONS
    return next((n for p in patterns for n in names if re.fullmatch(p, n, re.IGNORECASE)), None)
