"""tf.train.Example and SequenceExample, through protobuf alone so that TensorFlow isn't needed."""

import functools
from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SIZE_KEYS = ("height", "width")
TRANSFORM_KEY = "image/transform"  # Nine floats: the matrix from the source's pixels, if resized.
KIND_NAMES = {"bytes_list": "bytes", "int64_list": "int64", "float_list": "float"}

StoredLabel = int | tuple[int, ...] | tuple[float, ...]
"""The number of a class, the numbers of the tags, or the values of a regression's targets."""

StoredFeatures = dict[str, Any]
"""Protobuf's Feature messages, by key."""

_Field = descriptor_pb2.FieldDescriptorProto
_REPEATED, _OPTIONAL = _Field.LABEL_REPEATED, _Field.LABEL_OPTIONAL

# Each message's fields, numbered from 1. Maps are spelled as the lists of entries that they are
# on the wire: protobuf orders a real map as it likes, and shards must be the same everywhere.
_SCHEMA: dict[str, list[tuple[str, Any, Any]]] = {
    "BytesList": [("value", _REPEATED, _Field.TYPE_BYTES)],
    "FloatList": [("value", _REPEATED, _Field.TYPE_FLOAT)],
    "Int64List": [("value", _REPEATED, _Field.TYPE_INT64)],
    "Feature": [
        ("bytes_list", _OPTIONAL, "BytesList"),
        ("float_list", _OPTIONAL, "FloatList"),
        ("int64_list", _OPTIONAL, "Int64List"),
    ],
    "FeatureEntry": [("key", _OPTIONAL, _Field.TYPE_STRING), ("value", _OPTIONAL, "Feature")],
    "Features": [("feature", _REPEATED, "FeatureEntry")],
    "FeatureList": [("feature", _REPEATED, "Feature")],
    "ListEntry": [("key", _OPTIONAL, _Field.TYPE_STRING), ("value", _OPTIONAL, "FeatureList")],
    "FeatureLists": [("feature_list", _REPEATED, "ListEntry")],
    # An Example is a SequenceExample without the second field.
    "Record": [("features", _OPTIONAL, "Features"), ("feature_lists", _OPTIONAL, "FeatureLists")],
    # What `tf.io.serialize_tensor` writes.
    "Dimension": [("size", _OPTIONAL, _Field.TYPE_INT64)],
    "Shape": [("unused", _OPTIONAL, _Field.TYPE_INT64), ("dimensions", _REPEATED, "Dimension")],
    "Tensor": [
        ("dtype", _OPTIONAL, _Field.TYPE_INT64),
        ("shape", _OPTIONAL, "Shape"),
        ("version", _OPTIONAL, _Field.TYPE_INT64),
        ("content", _OPTIONAL, _Field.TYPE_BYTES),
        ("floats", _REPEATED, _Field.TYPE_FLOAT),
        ("doubles", _REPEATED, _Field.TYPE_DOUBLE),
        ("integers", _REPEATED, _Field.TYPE_INT64),
        ("strings", _REPEATED, _Field.TYPE_BYTES),
    ],
}


class BadRecordError(Exception):
    """A record that doesn't fit its schema. The message continues "record 7 at byte 123"."""


def _message_classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, start=1):
            field = message.field.add(name=field_name, number=number, label=label)
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, kind
            else:
                field.type = kind
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Record, Tensor = _message_classes("Record", "Tensor")
"""The protobuf messages. `FromString` raises protobuf's DecodeError on other bytes."""


def encode_example(
    *, image: bytes, label: StoredLabel, id: str, height: int, width: int, columns: bytes = b""
) -> bytes:
    """A record of `tfrk shard`'s layout, for made-up data. `columns` are more entries."""
    values = label if isinstance(label, tuple) else (label,)
    kind = "float_list" if values and isinstance(values[0], float) else "int64_list"
    entries = b"".join(
        (
            feature_entry("image", "bytes_list", [image]),
            feature_entry("label", kind, values),
            feature_entry("id", "bytes_list", [id.encode()]),
            *map(int_entry, SIZE_KEYS, (height, width)),
            columns,
        )
    )
    return field_head(1, len(entries)) + entries


def feature_entry(key: str, kind: str, values: Sequence[Any]) -> bytes:
    """One feature as an Example holds it. `kind` is a key of KIND_NAMES."""
    features = Record().features
    listed = getattr(features.feature.add(key=key).value, kind)
    listed.SetInParent()  # An empty list has its type too.
    listed.value.extend(values)
    return bytes(features.SerializeToString())


def field_head(number: int, length: int) -> bytes:
    """The tag of a field that holds bytes or a message, then its length as a varint."""
    head = [number << 3 | 2]
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*head, length))


@functools.lru_cache(maxsize=1024)
def bytes_entry_head(key: str, length: int) -> bytes:
    """An entry of Features up to its value, built outwards: BytesList, Feature, FeatureEntry."""
    name, head = key.encode(), field_head(1, length)
    head = field_head(1, len(head) + length) + head
    head = field_head(1, len(name)) + name + field_head(2, len(head) + length) + head
    return field_head(1, len(head) + length) + head


@functools.lru_cache(maxsize=1 << 15)
def int_entry(key: str, value: int) -> bytes:
    return feature_entry(key, "int64_list", [value])


def feature_values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def features_by_key(record: Any) -> StoredFeatures:
    return {entry.key: entry.value for entry in record.features.feature}


def feature_named(features: StoredFeatures, key: str) -> Any:
    if key not in features:
        raise BadRecordError(f"has no feature {key!r}")
    return features[key]


def one_value(features: StoredFeatures, key: str, kind: str) -> Any:
    values = getattr(feature_named(features, key), kind).value
    if len(values) != 1:
        raise BadRecordError(f"doesn't have exactly one {KIND_NAMES[kind]} value in {key!r}")
    return values[0]


def values_under(features: StoredFeatures, key: str, kind: str) -> list[Any]:
    """A feature's values. An absent feature has none, as in TensorFlow."""
    found = features[key].WhichOneof("kind") if key in features else None
    if found not in (None, kind):
        raise BadRecordError(f"has {KIND_NAMES[found]} values in {key!r}, not {KIND_NAMES[kind]}")
    return list(getattr(features[key], kind).value) if found else []


def values_by_key(record: Any) -> dict[str, list[Any]]:
    """An Example's features, or a SequenceExample's context, as lists of bytes, int or float."""
    return {entry.key: feature_values(entry.value) for entry in record.features.feature}


def parse_features(payload: bytes) -> dict[str, list[Any]]:
    return values_by_key(Record.FromString(payload))
