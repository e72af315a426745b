"""Finds the type of each further column from its values, whatever source gave them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from pipelines.job.context import NO_SOURCE_NAME
from pipelines.labels.cells import MAX_FLOAT32
from pipelines.labels.class_names import escape_stray_bytes, sorted_classes
from pipelines.labels.stated_types import Typed, is_caption, text_column
from pipelines.source_image import SourceImage
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import SIZE_KEYS
from tfrecord_kit.format.features import Column, FeatureKeys
from tfrecord_kit.format.naming import tfds_names_file

ColumnValues = tuple[tuple[str, Any], ...]
"""(name, value). A value is None, text, a number or an array's (shape, flat values), or a `Typed`.

That holds one of those, or a list of texts.
"""

_MAX_CATEGORIES = 1000
_ALWAYS_CATEGORIES = 20  # With more, values must repeat: the others are names or notes.
_EXACT_IN_FLOAT32 = 2**24
_KEYS = FeatureKeys()


def values_of(image: SourceImage) -> ColumnValues:
    if not image.columns or image.ignored:
        return ()
    return tuple((name, _any_value(value, name, image)) for name, value in image.columns.items())


def flat_values(values: ColumnValues) -> dict[str, Any]:
    """The values by name, as their features encode them."""
    plain = ((name, v.value if isinstance(v, Typed) else v) for name, v in values)
    return {name: value[1] if isinstance(value, tuple) else value for name, value in plain}


def _any_value(given: Any, name: str, image: SourceImage) -> Any:
    if isinstance(given, list | tuple) and given and all(isinstance(v, str) for v in given):
        given = Typed(given, text_column(name))
    if not isinstance(given, Typed):
        return _value(given, name, image)
    value, column = given
    if column.dtype == "text" and isinstance(value, list | tuple):
        texts = [escape_stray_bytes(str(text)) for text in value if text or column.shape]
        return Typed(texts if texts[1:] else next(iter(texts), None), column)
    value = _value(value, name, image)
    if value is None or column.dtype in ("text", "category"):
        fits = not isinstance(value, tuple)
        value = value if value is None else str(value)
        if column.dtype == "category" and value:
            fits = fits and value.strip().splitlines() == [value]
    else:
        first = value[1][0] if isinstance(value, tuple) else value
        fits = isinstance(first, int if column.dtype == "int64" else int | float)
    if not fits:
        raise DataError(
            f"{image.id}: the column {name!r} has {given.value!r:.60}, which is no {column.dtype}. "
            "Mend it, or state another type."
        )
    return Typed(value, column)


def _value(value: Any, name: str, image: SourceImage) -> Any:
    if value is None or isinstance(value, str):
        return escape_stray_bytes(str(value)) if value else None
    if type(value) is int and abs(value) < 2**63:
        return value
    if type(value) is float and not abs(value) > MAX_FLOAT32:
        return None if math.isnan(value) else value
    try:
        array = np.asarray(value)
    except ValueError:  # Its lists differ in length.
        array = np.asarray(None)
    limit = MAX_FLOAT32 if array.dtype.kind == "f" else 2**63 - 1
    if array.dtype.kind not in "biuf" or not array.size or (array > limit).any():
        raise DataError(
            f"{image.id}: the column {name!r} has {value!r:.60}. A column holds text, numbers "
            "that fit int64 or float32, or arrays of such numbers: convert it, or leave it out."
        )
    flat = tuple(array.astype(float if array.dtype.kind == "f" else int).ravel().tolist())
    return (array.shape, flat) if array.shape else _value(flat[0], name, image)


@dataclass
class ColumnStats:
    """What the values of one column have been."""

    position: int = 0
    num_values: int = 0
    kinds: dict[str, str] = field(default_factory=dict)  # The id of an image with each.
    shape: tuple[int, ...] = ()
    texts: set[str] = field(default_factory=set)  # Until they are too many.
    has_floats: bool = False
    has_long_ints: bool = False
    has_several: bool = False
    stated: Column | None = None

    @property
    def _wants_texts(self) -> bool:
        return (
            self.stated.dtype == "category" if self.stated else len(self.texts) <= _MAX_CATEGORIES
        )

    def add(self, value: Any, id: str) -> None:
        if isinstance(value, Typed):
            value, self.stated = value
        if value is None:
            return
        self.num_values += 1
        if isinstance(value, str | list):
            self.kinds.setdefault("text", id)
            if isinstance(value, list):
                self.has_several = True
            elif self._wants_texts:
                self.texts.add(value)
            return
        self.shape, numbers = value if isinstance(value, tuple) else ((), (value,))
        self.kinds.setdefault(f"shape {list(self.shape)}" if self.shape else "a number", id)
        if isinstance(numbers[0], float):
            self.has_floats = True
        elif max(map(abs, numbers)) > _EXACT_IN_FLOAT32:
            self.has_long_ints = True

    def merge(self, other: "ColumnStats") -> None:
        self.position = max(self.position, other.position)
        self.num_values += other.num_values
        self.kinds = other.kinds | self.kinds
        self.shape = self.shape or other.shape
        self.stated = self.stated or other.stated
        if self._wants_texts:
            self.texts |= other.texts
        self.has_several |= other.has_several
        self.has_floats |= other.has_floats
        self.has_long_ints |= other.has_long_ints


def add_values(stats: dict[str, ColumnStats], values: ColumnValues, id: str) -> None:
    for position, (name, value) in enumerate(values):
        if name not in stats:
            stats[name] = ColumnStats(position=position)
        stats[name].add(value, id)


def find_column_types(
    parts: Iterable[Mapping[str, ColumnStats]], num_rows: int
) -> tuple[dict[str, Column], list[str]]:
    """The columns in the source's order, and any warnings."""
    totals: dict[str, ColumnStats] = {}
    for part in parts:
        for name, stats in part.items():
            totals.setdefault(name, ColumnStats()).merge(stats)
    names = sorted(totals, key=lambda name: (totals[name].position, name))
    columns = {
        name: _column(name, key, totals[name], num_rows)
        for name, key in zip(names, _feature_keys(names), strict=True)
    }
    warnings = [
        f"The column {name!r} has fractions, so it is stored as float32, which rounds its "
        f"whole numbers above {_EXACT_IN_FLOAT32:,}. Give every image a whole number to keep them."
        for name, column in columns.items()
        if column.dtype == "float32" and totals[name].has_long_ints and not totals[name].stated
    ]
    return columns, warnings


def _column(name: str, key: str, stats: ColumnStats, num_rows: int) -> Column:
    if name in ("", "image"):
        raise DataError(
            f"{NO_SOURCE_NAME}: a column can't be called {name!r}, since a batch holds its images "
            "as 'image' and each column under its name. Rename it, or leave it out."
        )
    if len(stats.kinds) > 1:
        (kind, id), (other_kind, other_id) = sorted(stats.kinds.items())[:2]
        raise DataError(
            f"{NO_SOURCE_NAME}: the column {name!r} has {kind} for {id}, and {other_kind} for "
            f"{other_id}. Give it one type and one shape."
        )
    if stats.stated:
        return _stated_column(name, replace(stats.stated, key=key), stats, num_rows)
    if not stats.texts:
        is_whole = stats.num_values == num_rows and not stats.has_floats
        if stats.has_long_ints and not (is_whole or stats.has_floats):
            raise DataError(
                f"{NO_SOURCE_NAME}: the column {name!r} has gaps, which only float32 can store, "
                f"and that would change its whole numbers above {_EXACT_IN_FLOAT32:,}. Give every "
                "image a number, or leave the column out."
            )
        return Column(key=key, dtype="int64" if is_whole else "float32", shape=stats.shape)
    limit = min(max(_ALWAYS_CATEGORIES, stats.num_values // 2), _MAX_CATEGORIES)
    # TFDS reads the names from trimmed lines.
    are_names = all(text.strip().splitlines() == [text] for text in stats.texts)
    if len(stats.texts) > limit or is_caption(name) or not are_names:
        return Column(key=key, dtype="text")
    return Column(key=key, dtype="category", categories=sorted_classes(stats.texts))


def _stated_column(name: str, column: Column, stats: ColumnStats, num_rows: int) -> Column:
    if column.dtype == "category":
        further = sorted_classes(stats.texts.difference(column.categories))
        return replace(column, categories=column.categories + further)
    if column.dtype == "text":
        # Texts of a fixed number become several, since a missing one has no place to be kept in.
        return replace(column, shape=(), several=column.several or stats.has_several)
    if column.dtype == "int64" and stats.num_values < num_rows:
        raise DataError(
            f"{NO_SOURCE_NAME}: the column {name!r} has gaps, which int64 can't store. Give every "
            "image a number, or state float32."
        )
    return replace(column, shape=stats.shape or column.shape)


def _feature_keys(names: list[str]) -> Iterator[str]:
    """A name, unless the record has such a feature, or TFDS couldn't name a file after it."""
    taken = {_KEYS.image, _KEYS.label, _KEYS.id, *SIZE_KEYS}
    for name in names:
        spelled = "column_" + re.sub(r"\W", "_", name[:80], flags=re.ASCII)
        numbered = (f"{spelled}_{number}" for number in count(2))
        is_plain = tfds_names_file(name) and "/" not in name  # TFDS would nest it.
        key = name if is_plain and name.lower() not in taken else spelled
        while key.lower() in taken:
            key = next(numbered)
        taken.add(key.lower())
        yield key
