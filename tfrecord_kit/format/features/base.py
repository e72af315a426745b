"""What every kind of feature can do, and what it needs from the two engines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.common.text import plural
from tfrecord_kit.format.example import BadRecordError, StoredFeatures, feature_named, values_under

Checked = Callable[[Any, Any], Any]
"""Gives its first tensor, and fails the step unless the second one is all true."""


class RecordBatch(Protocol):
    """Records in memory, as the native engine holds them. Its errors name the record at fault."""

    def __len__(self) -> int: ...

    def integers(self, key: str, *, optional: bool = False) -> NDArray[np.int32]:
        """The one int64 of each record, or -1 where an optional one is absent."""

    def strings(self, key: str) -> NDArray[np.object_]:
        """The one bytes value of each record."""

    def lists(self, key: str, kind: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """All the numbers in one array, and each record's count, which is negative if malformed."""

    def each(self, read: Callable[[StoredFeatures], Any]) -> list[Any]:
        """The slow way: `read` gets each record as protobuf parses it."""

    def renumbered(self, labels: NDArray[Any], owners: NDArray[Any] | None = None) -> NDArray[Any]:
        """Stored classes as joined datasets number them. `owners` has the record of each."""


class GraphParser(NamedTuple):
    """How the graph engine parses a feature."""

    spec: dict[str, Any]  # For `tf.io.parse_example`.
    convert: Callable[[dict[str, Any], Callable[..., Any]], Any]  # Takes that, and `renumbered`.


@dataclass(frozen=True, kw_only=True)
class Feature:
    """One named part of an example. Its fields are its entry in the manifest."""

    kind: ClassVar[str]
    padding: ClassVar[Any] = 0  # Fills the rows that pad a batch.
    is_spatial: ClassVar[bool] = False  # Whether it moves with the pixels.

    key: str  # In the record.

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of one example's part of a batch."""
        return ()

    @property
    def batch_dtype(self) -> DTypeLike:
        raise NotImplementedError

    @property
    def description(self) -> str:
        """What it holds, for errors. Datasets can be joined only where these words agree."""
        raise NotImplementedError

    @property
    def tfds_names(self) -> tuple[str, ...] | None:
        """The lines of TFDS's `{key}.labels.txt`, if it has that file."""
        return None

    @property
    def is_drawn(self) -> bool:
        """Whether a record holds several values, of which training takes one with `draw`."""
        return False

    def validate(self) -> None:
        """Raises ValueError if its fields, as a manifest gives them, are impossible."""

    def encode(self, value: Any) -> bytes:
        """Its entries in a serialised Example."""
        raise NotImplementedError

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> Any:
        """One record's value. Raises BadRecordError."""
        raise NotImplementedError

    def check(self, value: Any) -> None:
        """Raises BadRecordError for a value that can be read, but is out of range."""

    def summarised(self, value: Any) -> Sequence[Any]:
        """The parts of a value whose range is of interest."""
        return ()

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        """The values of many records, as a batch holds them."""
        values = records.each(partial(self.read, optional=optional))
        return np.array(values, self.batch_dtype).reshape(-1, *self.batch_shape)

    def draw(self, records: RecordBatch, draws: NDArray[np.float32]) -> NDArray[Any]:
        """`parse` for training, given a number from 0 up to 1 for each record."""
        return self.parse(records)

    def graph_parser(self, tf: Any, checked: Checked, *, optional: bool = False) -> GraphParser:
        """`parse` in TensorFlow's ops. The caller passes the module, which is slow to import."""
        raise NotImplementedError

    def warp(self, values: Any, matrices: NDArray[np.floating[Any]]) -> Any:
        """A batch's values, once each example's pixels have moved by its 3 × 3 matrix."""
        return values

    def to_json(self) -> dict[str, Any]:
        """Its entry in the manifest, which has the fields that it is compared by."""
        values = asdict(self)
        return {"kind": self.kind} | {f.name: values[f.name] for f in fields(self) if f.compare}

    def to_tfds(self) -> dict[str, Any]:
        """Its entries in TFDS's features.json, by key."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class FixedLength(Feature):
    """A feature of which each record has the same number of values, in row-major order."""

    shape: tuple[int, ...] = ()

    @property
    def list_kind(self) -> str:
        return "int64_list"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def description(self) -> str:
        return f"{self.kind} {list(self.shape)}" if self.shape else self.kind

    def validate(self) -> None:
        if not all(0 < side < 2**31 for side in self.shape):
            raise ValueError("its shape is impossible")

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> tuple[Any, ...]:
        feature_named(stored, self.key)
        values, count = values_under(stored, self.key, self.list_kind), math.prod(self.shape)
        if len(values) != count:
            raise BadRecordError(f"has {plural(len(values), 'value')} in {self.key!r}, not {count}")
        return tuple(values)

    def summarised(self, value: Any) -> Sequence[Any]:
        return tuple(value)

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        if self.list_kind != "bytes_list":
            numbers, counts = records.lists(self.key, self.list_kind)
            if (counts == math.prod(self.shape)).all():
                return numbers.astype(self.batch_dtype, copy=False).reshape(-1, *self.shape)
        return super().parse(records, optional=optional)

    def graph_parser(self, tf: Any, checked: Checked, *, optional: bool = False) -> GraphParser:
        absent = np.full(self.shape, math.nan, np.float32) if optional else None
        spec = tf.io.FixedLenFeature(self.shape, tensor_type(tf, self.list_kind), absent)
        return GraphParser({self.key: spec}, lambda parsed, _: parsed[self.key])


def tensor_type(tf: Any, list_kind: str) -> Any:
    return {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}[list_kind]
