"""A dataset's features seen as an image, a label, an id and further columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar, cast

from tfrecord_kit.format.features.base import Feature, FixedLength
from tfrecord_kit.format.features.category import Category
from tfrecord_kit.format.features.image import Image
from tfrecord_kit.format.features.label import Label, Task
from tfrecord_kit.format.features.numbers import Numbers
from tfrecord_kit.format.features.text import Text

ColumnType = Literal["int64", "float32", "category", "text"]

_ROLES = ("image", "label", "id")
_RESERVED = (*_ROLES, "weight", "transform")  # The last two are names in a batch.
_PREFIX = "column/"
_NO_IMAGE = Image(key="", size_keys=None)

_Self = TypeVar("_Self", bound="HasFeatures")


@dataclass(frozen=True, kw_only=True)
class FeatureKeys:
    """Where an Example keeps each part. Adopted records have keys of their own, or lack some."""

    image: str = "image"
    label: str | None = "label"
    id: str | None = "id"


@dataclass(frozen=True, kw_only=True)
class Column:
    """A further feature as a column of a table, which is how `data.columns` and runs list it."""

    key: str  # In the record. It is the column's name, unless the record uses that otherwise.
    dtype: ColumnType
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] = ()
    several: bool = False  # A record may have any number of texts.

    @classmethod
    def of(cls, feature: FixedLength) -> "Column":
        dtype = feature.dtype if isinstance(feature, Numbers) else cast(ColumnType, feature.kind)
        key, names, several = feature.key, feature.tfds_names or (), feature.is_drawn
        return cls(key=key, dtype=dtype, shape=feature.shape, categories=names, several=several)

    @cached_property
    def feature(self) -> FixedLength:
        if self.dtype == "category":
            return Category(key=self.key, shape=self.shape, categories=self.categories)
        if self.dtype == "text":
            return Text(key=self.key, shape=self.shape, several=self.several)
        return Numbers(key=self.key, shape=self.shape, dtype=self.dtype)


def column_feature(name: str) -> str:
    """A column's name among the features, where some names are taken."""
    return _PREFIX + name if name in _RESERVED or name.startswith(_PREFIX) else name


def features_of(
    image: Image,
    label: Label | None,
    id_key: str | None = "id",
    columns: Mapping[str, Column] | None = None,
) -> dict[str, Feature]:
    """The features of an image, its label, its id and further columns, by their names."""
    roles = {"image": image, "label": label, "id": Text(key=id_key) if id_key else None}
    further = {column_feature(name): column.feature for name, column in (columns or {}).items()}
    return {name: feature for name, feature in {**roles, **further}.items() if feature}


class HasFeatures:
    """The views that a manifest and a schema share."""

    features: dict[str, Feature]

    @property
    def has_image_key(self) -> bool:
        """Whether there is an image. Only the checkers open records that have none."""
        return "image" in self.features

    @property
    def image(self) -> Image:
        return cast(Image, self.features.get("image", _NO_IMAGE))

    @property
    def label(self) -> Label | None:
        return cast("Label | None", self.features.get("label"))

    @property
    def id(self) -> Feature | None:
        return self.features.get("id")

    @cached_property
    def keys(self) -> FeatureKeys:
        label, id = (feature.key if feature else None for feature in (self.label, self.id))
        return FeatureKeys(image=self.image.key, label=label, id=id)

    @property
    def task(self) -> Task:
        return self.label.task if self.label else "classification"

    @property
    def classes(self) -> tuple[str, ...]:
        return (self.label.classes or ()) if self.label else ()

    @property
    def targets(self) -> tuple[str, ...]:
        return self.label.targets if self.label else ()

    @property
    def width(self) -> int:
        """How many classes, tags or targets there are."""
        return self.label.width if self.label else 0

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {
            name.removeprefix(_PREFIX): Column.of(feature)
            for name, feature in self.features.items()
            if name not in _ROLES and isinstance(feature, FixedLength)
        }

    def with_feature(self: _Self, name: str, feature: Feature | None) -> _Self:
        """A copy in which the feature is added, replaced or, with None, left out."""
        features = {n: f for n, f in {**self.features, name: feature}.items() if f}
        return cast(_Self, replace(cast(Any, self), features=features))

    def with_image(self: _Self, **changes: Any) -> _Self:
        return self.with_feature("image", replace(self.image, **changes))

    def with_label(self: _Self, **changes: Any) -> _Self:
        return self.with_feature("label", self.label and replace(self.label, **changes))

    def with_classes(self: _Self, classes: tuple[str, ...] | None) -> _Self:
        """A copy whose label has these classes, if it is of a kind that has any."""
        return self.with_feature("label", self.label and self.label.with_classes(classes))

    def with_columns(self: _Self, columns: Mapping[str, Column]) -> _Self:
        features = features_of(self.image, self.label, self.keys.id, columns)
        return cast(_Self, replace(cast(Any, self), features=features))
