"""How a record holds the value of a column."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfrecord_kit.common.text import plural
from tfrecord_kit.format.example import (
    BadRecordError,
    StoredFeatures,
    feature_entry,
    feature_named,
    values_under,
)
from tfrecord_kit.format.features import Column

FEATURE_KINDS = {
    "int64": "int64_list",
    "float32": "float_list",
    "category": "int64_list",
    "text": "bytes_list",
}
NO_CATEGORY = -1


def stored_values(features: StoredFeatures, column: Column) -> list[Any]:
    """In row-major order. Raises BadRecordError."""
    key, count = column.key, math.prod(column.shape)
    feature_named(features, key)
    values = values_under(features, key, FEATURE_KINDS[column.dtype])
    if len(values) != count:
        raise BadRecordError(f"has {plural(len(values), 'value')} in {key!r}, not {count}")
    return values


class ColumnEncoder:
    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns
        self._positions = {
            name: {category: n for n, category in enumerate(column.categories)}
            for name, column in columns.items()
        }

    def encode(self, values: Mapping[str, Any]) -> bytes:
        """For `encode_example`. A value is text, a number or a flat tuple, or absent if missing."""
        return b"".join(
            feature_entry(column.key, FEATURE_KINDS[column.dtype], self._stored(name, values))
            for name, column in self._columns.items()
        )

    def _stored(self, name: str, values: Mapping[str, Any]) -> Sequence[Any]:
        column, value = self._columns[name], values.get(name)
        if column.dtype == "category":
            return [NO_CATEGORY if value is None else self._positions[name][value]]
        if column.dtype == "text":
            return [(value or "").encode()]
        if value is None:
            return [math.nan] * math.prod(column.shape)
        return value if column.shape else [value]
