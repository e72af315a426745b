"""What the kinds of feature that can be an example's label have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from tfrecord_kit.format.example import SIZE_KEYS
from tfrecord_kit.format.features.base import Feature, RecordBatch
from tfrecord_kit.format.labels import NO_LABEL, label_bytes
from tfrecord_kit.images.geometry import Size

Task = Literal["classification", "multilabel", "regression", "detection", "segmentation"]
LabelStorage = Literal["int64", "float", "text", "one_hot_int64", "one_hot_float"]

_LIST_KINDS = {"int64": "int64_list", "float": "float_list", "text": "bytes_list"}
_HASHES = 2**63 - 1


class Label(Feature):
    """A feature that a model can learn to predict. Its kind decides the dataset's task."""

    task: ClassVar[Task]
    is_single_class: ClassVar[bool] = False
    unit: ClassVar[str | None] = None  # What `totals` counts.
    # The keys of the other features, in the records that we write with it.
    image_key: ClassVar[str] = "image"
    size_keys: ClassVar[tuple[str, str]] = SIZE_KEYS
    id_key: ClassVar[str] = "id"

    classes: tuple[str, ...] | None = ()  # None if they are unknown.
    targets: tuple[str, ...] = ()  # The names of a regression's numbers.
    storage: LabelStorage = "int64"  # Other people's records have other ways than ours.

    @classmethod
    def named(cls, names: tuple[str, ...], key: str = "label") -> "Label":
        """One whose classes or targets have these names."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many classes, tags or targets there are."""
        return len(self.targets or self.classes or ())

    @property
    def all_keys(self) -> tuple[str, ...]:
        """The keys that it takes up in a record."""
        return (self.key,)

    def with_classes(self, classes: tuple[str, ...] | None) -> "Label":
        """A copy with these classes, if it is of a kind that has any."""
        return self

    def joined(self, others: Sequence["Label"]) -> "Label":
        """The label of a join with datasets whose labels have the same description."""
        return self

    def counted(self, value: Any) -> tuple[int, ...]:
        """The classes whose counts a value adds to, or NO_LABEL."""
        raise NotImplementedError

    def totals(self, value: Any) -> Mapping[int, int]:
        """How many objects or pixels of each class a value has."""
        return {}

    def check_size(self, value: Any, size: Size) -> None:
        """Raises BadRecordError if a value doesn't fit an upright image of that size."""

    def is_given(self, value: Any) -> bool:
        """Whether a value is other than what stands for no label. An empty list of tags is."""
        return min(self.counted(value), default=0) >= 0

    def caption(self, value: Any) -> str:
        """A value in words."""
        raise NotImplementedError

    def are_given(self, labels: Any) -> Any:
        """`is_given` for each row of a batch, in NumPy or TensorFlow."""
        raise NotImplementedError

    def are_usable(self, labels: Any) -> Any:
        """For each number in a batch, whether a loss may be computed from it."""
        raise NotImplementedError

    def memberships(
        self, records: RecordBatch, *, optional: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each class that a record has: the record's position, and the class."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Classes(Label):
    """A label that is one or several of a list of classes."""

    key: str = "label"
    classes: tuple[str, ...] | None = None
    storage: LabelStorage = "int64"

    @classmethod
    def named(cls, names: tuple[str, ...], key: str = "label") -> "Classes":
        return cls(key=key, classes=names)

    @property
    def is_one_hot(self) -> bool:
        return self.storage.startswith("one_hot")

    @property
    def list_kind(self) -> str:
        return _LIST_KINDS[self.storage.removeprefix("one_hot_")]

    @property
    def tfds_names(self) -> tuple[str, ...]:
        return self.classes or ()

    @cached_property
    def class_numbers(self) -> dict[bytes, int]:
        """What each label stands for, where labels are text."""
        names = self.classes if self.storage == "text" else None
        return {label_bytes(name): number for number, name in enumerate(names or ())}

    def with_classes(self, classes: tuple[str, ...] | None) -> "Label":
        return replace(self, classes=classes)

    def validate(self) -> None:
        if self.classes is None:
            raise ValueError("its classes are missing")

    def caption(self, value: Any) -> str:
        if not self.is_given(value):
            return "no label"
        names = self.classes or ()
        words = (names[n] if n < len(names) else str(n) for n in self.counted(value))
        return " + ".join(words) or "no tags"

    def graph_lookup(self, tf: Any) -> Any:
        """A function from a tensor of names to their classes, and whether each is known."""
        # Sorted hashes, since a lookup table is a resource that other hosts would need too.
        by_name = {**self.class_numbers, b"": NO_LABEL}
        names, numbers = tf.constant(list(by_name)), tf.constant(list(by_name.values()), tf.int64)
        hashes = tf.strings.to_hash_bucket_fast(names, _HASHES)
        order, hashes = tf.argsort(hashes), tf.sort(hashes)

        def lookup(values: Any) -> tuple[Any, Any]:
            places = tf.searchsorted(hashes, tf.strings.to_hash_bucket_fast(values, _HASHES))
            rows = tf.gather(order, tf.minimum(places, tf.size(order) - 1))
            return tf.gather(numbers, rows), tf.gather(names, rows) == values

        return lookup


@dataclass(frozen=True, kw_only=True)
class Spatial(Classes):
    """A label that says where in the image its classes are, and so moves with the pixels."""

    is_spatial = True
    image_key = "image/encoded"
    size_keys = ("image/height", "image/width")
    id_key = "image/filename"

    source_ids: tuple[int | str, ...] = ()  # Each class's id, value or colour in the source.

    @classmethod
    def named(cls, names: tuple[str, ...], key: str = "label") -> "Spatial":
        return cls(classes=names) if key == "label" else cls(key=key, classes=names)

    def validate(self) -> None:
        super().validate()
        if len(self.source_ids) not in (0, self.width):
            raise ValueError("its source_ids don't fit its classes")

    def with_classes(self, classes: tuple[str, ...] | None) -> "Label":
        ids = self.source_ids if len(classes or ()) == self.width else ()
        return replace(self, classes=classes, source_ids=ids)

    def as_example(
        self, value: Any, size: Size, label_map: Sequence[int] | None = None
    ) -> dict[str, Any]:
        """Its arrays in `examples()`, for an image of that size. Raises BadRecordError."""
        raise NotImplementedError
