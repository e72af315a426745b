"""An example is a dict of features. Each kind is one class in one file, and is listed in KINDS."""

from collections.abc import Mapping
from typing import Any

from tfrecord_kit.format.features.base import Feature, GraphParser, RecordBatch
from tfrecord_kit.format.features.boxes import Boxes, Objects
from tfrecord_kit.format.features.category import Category
from tfrecord_kit.format.features.class_label import ClassLabel
from tfrecord_kit.format.features.image import STORED_FORMATS, Encoding, Image, encoding_of
from tfrecord_kit.format.features.label import Label, LabelStorage, Spatial, Task
from tfrecord_kit.format.features.mask import IGNORED, Mask, MaskFile
from tfrecord_kit.format.features.numbers import Numbers
from tfrecord_kit.format.features.tags import Tags
from tfrecord_kit.format.features.text import Text
from tfrecord_kit.format.features.views import (
    Column,
    ColumnType,
    FeatureKeys,
    HasFeatures,
    column_feature,
    features_of,
)

__all__ = [
    "IGNORED",
    "KINDS",
    "STORED_FORMATS",
    "TASKS",
    "Boxes",
    "Category",
    "ClassLabel",
    "Column",
    "ColumnType",
    "Encoding",
    "Feature",
    "FeatureKeys",
    "GraphParser",
    "HasFeatures",
    "Image",
    "Label",
    "LabelStorage",
    "Mask",
    "MaskFile",
    "Numbers",
    "Objects",
    "RecordBatch",
    "Spatial",
    "Tags",
    "Task",
    "Text",
    "column_feature",
    "encode_features",
    "encoding_of",
    "features_of",
    "label_for",
]

KINDS: dict[str, type[Feature]] = {
    kind.kind: kind for kind in (Image, ClassLabel, Tags, Numbers, Category, Text, Boxes, Mask)
}
TASKS: dict[Task, type[Label]] = {
    kind.task: kind for kind in KINDS.values() if issubclass(kind, Label)
}


def label_for(task: Task, names: tuple[str, ...], key: str = "label") -> Label:
    """The label of a task, whose classes or targets have these names."""
    return TASKS[task].named(names, key)


def encode_features(features: Mapping[str, Feature], values: Mapping[str, Any]) -> bytes:
    """The entries of a serialised Example. A feature that has no value is stored as missing."""
    return b"".join(feature.encode(values.get(name)) for name, feature in features.items())
