"""tf.train.Example and SequenceExample, through protobuf alone so that TensorFlow isn't needed."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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
}


def _record_class() -> Any:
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
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


Record = _record_class()
"""The protobuf message. `Record.FromString` raises protobuf's DecodeError on other bytes."""


def encode_example(*, image: bytes, label: int, id: str, height: int, width: int) -> bytes:
    """Serialises one of our records."""
    record = Record()
    add = record.features.feature.add
    add(key="image").value.bytes_list.value.append(image)
    add(key="label").value.int64_list.value.append(label)
    add(key="id").value.bytes_list.value.append(id.encode())
    add(key="height").value.int64_list.value.append(height)
    add(key="width").value.int64_list.value.append(width)
    return bytes(record.SerializeToString())


def feature_values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def parse_features(payload: bytes) -> dict[str, list[Any]]:
    """An Example's features, or a SequenceExample's context, as lists of bytes, int or float."""
    entries = Record.FromString(payload).features.feature
    return {entry.key: feature_values(entry.value) for entry in entries}
