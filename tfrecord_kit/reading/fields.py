"""What a batch holds, and the tuple or dict in which users get it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.features import Boxes, Feature, column_feature
from tfrecord_kit.images.geometry import Size
from tfrecord_kit.reading.options import BatchOptions, EvalBatchOptions

Batch = dict[str, NDArray[Any]]
"""Arrays with a row for each example, by the feature's name. Boxes are several: "label/…"."""

_PART = "label/"


class Field(NamedTuple):
    """One example's part of an array of a batch. Text has the type `object`."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    padding: Any = 0


class Layout:
    """The names that a batch has, and how they are arranged for the user."""

    def __init__(
        self, stored: StoredDataset, options: BatchOptions, added: Sequence[str] | None = ()
    ) -> None:
        """`added` are the features that ExampleSteps add, or None until those are known."""
        if options.with_ids and not stored.schema.id:
            raise OptionError(f"{stored.root}: the records have no ids. Leave out with_ids.")
        self._columns = chosen_columns(stored, options.columns or ())
        self._columns |= {name: name for name in added or ()}
        self.pixel_names = "image", *(options.views or ())
        self._is_dict = options.features is not None
        names = [*(options.features or ("image", "label")), *self._columns.values()]
        names += ["id"] * bool(options.with_ids)
        weight = ["weight"] * isinstance(options, EvalBatchOptions)
        known = [
            *stored.schema.features,
            "transform",
            *weight,
            *(options.views or ()),
            *(added or ()),
        ]
        for name in options.features or () if added is not None else ():
            _check_is_known(stored, name, known, "feature")
        self.names = list(dict.fromkeys(names + weight))
        self._parts: list[str] = []
        if "label" in names and isinstance(stored.schema.label, Boxes):
            self._parts = ["boxes", "labels", *["crowd"] * len(weight)]

    @property
    def array_names(self) -> list[str]:
        """The arrays of a flat batch that users get."""
        whole = [name for name in self.names if name != "label" or not self._parts]
        return whole + [_PART + part for part in self._parts]

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        """A batch's arrays, tensors or specs, less any names that it lacks, as users get them."""
        if self._parts:
            batch = {**batch, "label": {part: batch[_PART + part] for part in self._parts}}
        batch = {name: batch[name] for name in self.names if name in batch}
        if self._is_dict:
            return batch
        inputs = batch["image"]
        if self._columns:
            inputs = {"image": inputs} | {c: batch[name] for c, name in self._columns.items()}
        return inputs, *[batch[name] for name in ("label", "weight", "id") if name in batch]


def chosen_columns(stored: StoredDataset, names: Iterable[str]) -> dict[str, str]:
    """The name that each of these columns has among the features."""
    for name in names:
        _check_is_known(stored, name, list(stored.schema.columns), "column")
    return {name: column_feature(name) for name in names}


def field_of(feature: Feature) -> Field:
    return Field(feature.batch_shape, feature.batch_dtype, feature.padding)


def spatial_fields(label: Feature, size: Size) -> dict[str, Field]:
    """The arrays that hold a mask or boxes, in images of that size."""
    if not isinstance(label, Boxes):
        return {"label": Field(size, label.batch_dtype, label.padding)}
    return {
        _PART + part: Field(shape, dtype, label.padding if part in ("boxes", "labels") else 0)
        for part, (shape, dtype) in label.parsed_arrays.items()
    }


def label_parts(batch: Batch) -> Batch:
    return {n.removeprefix(_PART): values for n, values in batch.items() if n.startswith(_PART)}


def named_as_parts(parts: Batch) -> Batch:
    return {_PART + name: values for name, values in parts.items()}


def empty_batch(fields: Mapping[str, Field], rows: int) -> Batch:
    return {name: np.empty((rows, *shape), dtype) for name, (shape, dtype, _) in fields.items()}


def rows_of(batch: Batch, rows: slice | NDArray[np.int64]) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def _check_is_known(stored: StoredDataset, name: str, known: list[str], noun: str) -> None:
    if name in known:
        return
    if clash := stored.clashing_columns.get(name):
        raise OptionError(f"{clash} Leave it out, or shard both from one table.")
    fix = f"Name some of: {', '.join(map(repr, known))}."
    raise OptionError(
        f"{stored.root}: there is no {noun} {name!r}. "
        + (fix if known else "`tfrk shard --columns` stores columns.")
    )
