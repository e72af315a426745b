"""A record's label as its class's number, its tags or its targets, however it is stored."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tfrecord_kit.common.text import plural
from tfrecord_kit.format.example import (
    BadRecordError,
    Features,
    StoredLabel,
    feature_named,
    one_value,
    values_under,
)
from tfrecord_kit.format.manifest import LabelStorage

NO_LABEL = -1
MAX_CLASSES = 1_000_000
LABEL_KINDS = {
    "int64": "int64_list",
    "float": "float_list",
    "text": "bytes_list",
    "one_hot_int64": "int64_list",
    "one_hot_float": "float_list",
}


def has_label(features: Features, key: str) -> bool:
    """TensorFlow takes a feature of no type for an absent one."""
    return key in features and features[key].WhichOneof("kind") is not None


def is_given(label: StoredLabel) -> bool:
    """Whether it is other than what stands for no label. An empty list of tags is given."""
    values = label if isinstance(label, tuple) else (label,)
    return not any(math.isnan(v) if isinstance(v, float) else v < 0 for v in values)


def stored_label(
    features: Features, key: str, storage: LabelStorage, numbers: Mapping[bytes, int]
) -> int:
    """`numbers` has the classes by name, for text."""
    if storage == "int64":
        return int(one_value(features, key, "int64_list"))
    if storage == "float":
        value = one_value(features, key, "float_list")
        if not (value.is_integer() and NO_LABEL <= value < MAX_CLASSES):
            raise BadRecordError(f"has the label {value:g}, which is no class's number")
        return int(value)
    if storage == "text":
        name = one_value(features, key, "bytes_list")
        if name and name not in numbers:
            raise BadRecordError(f"has the label {label_text(name)!r:.80}, which is no known class")
        return numbers.get(name, NO_LABEL)
    feature = feature_named(features, key)
    values = list((feature.int64_list if storage == "one_hot_int64" else feature.float_list).value)
    if values.count(1) != 1 or values.count(0) != len(values) - 1:
        raise BadRecordError(f"doesn't have a list of zeros with a single 1 in {key!r}")
    return values.index(1)


def check_is_no_list_of_tags(features: Features, key: str, storage: LabelStorage) -> None:
    """For labels that a sample took for classes, since each of its records had one."""
    kind = LABEL_KINDS[storage]
    if storage == "float" or key not in features or features[key].WhichOneof("kind") != kind:
        return
    values = values_under(features, key, kind)
    are_flags = storage.startswith("one_hot")
    count = values.count(1) if are_flags else len(values)
    if count != 1 and (not are_flags or {*values} <= {0, 1}):
        raise BadRecordError(
            f"has {count} labels in {key!r}, where most records have one. If the labels are "
            "tags, run `tfrk adopt --task multilabel` on the records"
        )


def stored_tags(
    features: Features, key: str, storage: LabelStorage, count: int, numbers: Mapping[bytes, int]
) -> tuple[int, ...]:
    """The numbers of its tags, out of `count` that there are, or else just NO_LABEL."""
    values = values_under(features, key, LABEL_KINDS[storage])
    if storage.startswith("one_hot"):
        if values and (len(values) != count or not {*values} <= {0, 1}):
            raise BadRecordError(f"doesn't have a list of {count} zeros and ones in {key!r}")
        return tuple(n for n, value in enumerate(values) if value) if values else (NO_LABEL,)
    if values == [NO_LABEL]:
        return (NO_LABEL,)
    tags = [numbers.get(value, NO_LABEL) for value in values] if storage == "text" else values
    for tag, value in zip(tags, values, strict=True):
        if not 0 <= tag < count:
            shown = label_text(value) if storage == "text" else value
            raise BadRecordError(f"has the tag {shown!r:.80}, which is no known class")
    return tuple(sorted(set(tags)))


def stored_targets(
    features: Features, key: str, count: int, *, optional: bool
) -> tuple[float, ...]:
    """All are NaN where there is no label."""
    values = values_under(features, key, "float_list")
    if optional and not has_label(features, key):
        return (math.nan,) * count
    if len(values) != count:
        raise BadRecordError(f"has {plural(len(values), 'value')} in {key!r}, not {count}")
    return tuple(values)


def looks_sorted(labels: Counter[Any], changes: int) -> bool:
    """Whether neighbours' labels differ less than half as often as they would after a shuffle."""
    records = labels.total()
    expected = records - sum(count * count for count in labels.values()) / max(1, records)
    return expected >= 20 and changes < expected / 2


def label_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def label_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
