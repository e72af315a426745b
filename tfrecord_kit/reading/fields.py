"""What a batch holds beside its images, and the tuple in which both engines deliver it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.features import Column

_COLUMN_PREFIX = "column/"  # So that no column's name is taken for another field's.
_COLUMN_TYPES = {"int64": np.int64, "float32": np.float32, "category": np.int32, "text": object}


class Field(NamedTuple):
    """One example's part of an array. Text has the type `object`."""

    shape: tuple[int, ...]
    dtype: Any


def chosen_columns(stored: StoredDataset, names: Iterable[str]) -> dict[str, Column]:
    """By the name of the field."""
    columns = stored.schema.columns
    for name in names:
        if clash := stored.clashing_columns.get(name):
            raise OptionError(f"{clash} Leave it out, or shard both from one table.")
        if name not in columns:
            known = f"Name some of: {', '.join(map(repr, columns))}."
            raise OptionError(
                f"{stored.root}: there is no column {name!r}. "
                + (known if columns else "`tfrk shard --columns` stores columns.")
            )
    return {_COLUMN_PREFIX + name: columns[name] for name in names}


def stored_fields(
    schema: RecordSchema, columns: Mapping[str, Column], *, with_ids: bool
) -> dict[str, Field]:
    """Those that are parsed from a record."""
    is_class = schema.task == "classification"
    fields = {"label": Field((), np.int32) if is_class else Field((schema.width,), np.float32)}
    fields |= {name: Field(c.shape, _COLUMN_TYPES[c.dtype]) for name, c in columns.items()}
    return fields | ({"id": Field((), object)} if with_ids else {})


def as_batch(images: Any, fields: Mapping[str, Any]) -> tuple[Any, ...]:
    """Of arrays or tensors, or of their shapes or types."""
    columns = {
        name.removeprefix(_COLUMN_PREFIX): values
        for name, values in fields.items()
        if name.startswith(_COLUMN_PREFIX)
    }
    others = (fields[name] for name in ("label", "weight", "id") if name in fields)
    return {"image": images, **columns} if columns else images, *others
