"""Checks one record against a schema, and reads ids out of what is left of damaged ones."""

import math
import re
from typing import Any, NamedTuple

from tfrecord_kit.dataset.foreign.inference import infer_schema
from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.columns import NO_CATEGORY, stored_values
from tfrecord_kit.format.example import (
    KIND_NAMES,
    BadRecordError,
    StoredFeatures,
    StoredLabel,
    feature_named,
    features_by_key,
    one_value,
)
from tfrecord_kit.format.features import Column, FeatureKeys
from tfrecord_kit.format.labels import MAX_CLASSES, NO_LABEL, is_given
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.images import (
    RejectedImage,
    decode_pixels,
    deep_extent,
    probe,
    sniff_format,
)
from tfrecord_kit.images.appearance import Appearance, appearance_of
from tfrecord_kit.images.scale import Extent
from tfrecord_kit.images.storing import open_image

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_MAX_ID_BYTES, _MAX_IDS = 4096, 1000


class CheckedRecord(NamedTuple):
    image: bytes = b""
    label: StoredLabel = -1
    id: bytes = b""
    header: Appearance | None = None
    class_name: bytes = b""
    values: tuple[
        tuple[str, list[Any]], ...
    ] = ()  # By column. Those that are missing are left out.
    extent: Extent | None = None  # Of an image file's values, if it has over 8 bits.

    @property
    def counted_labels(self) -> tuple[int, ...]:
        """Its class or its tags, or -1 with no label. A regression's targets count as no tag."""
        if not isinstance(self.label, tuple):
            return (self.label,)
        tags = tuple(value for value in self.label if isinstance(value, int))
        return tags if is_given(self.label) else (NO_LABEL,)

    @property
    def label_number(self) -> int:
        """The class, or else a hash that tells labels apart."""
        if not isinstance(self.label, tuple):
            return self.label
        return (
            NO_LABEL if NO_LABEL in self.counted_labels else crc32c(repr(self.label).encode()) >> 1
        )


def expected_schema(inventory: Inventory) -> RecordSchema:
    if inventory.manifest:
        return RecordSchema.stated_by(inventory.manifest)
    schema = infer_schema(inventory)
    if schema.label_is_class:
        return schema
    # Other numbers have no range to be checked against, and no classes to be counted in.
    return schema.with_feature("label", None)


def check_record(
    record: Any,
    schema: RecordSchema,
    split: str,
    *,
    read_header: bool = False,
    find_special: bool = False,
    check_jpeg: bool = False,
    decode: bool = False,
) -> CheckedRecord:
    features = features_by_key(record)
    if schema.kinds:
        _check_kinds(features, schema.kinds)
    keys = schema.keys
    if not schema.has_image_key:
        return CheckedRecord()
    size = _stated_size(features, schema)
    if schema.refusal and schema.kinds.get(keys.image) != "bytes_list" and not schema.packing:
        image = feature_named(features, keys.image).SerializeToString()  # Numbers, of no shape.
    else:
        image = schema.image_in(features)
    label = schema.label_in(features, optional=split not in schema.labelled_splits)
    _check_label(label, schema)
    if isinstance(image, bytes):
        header = _check_image(image, size, schema, read_header or decode, find_special or decode)
    else:
        header, image = Appearance("raw", *image.shape[:2]), image.tobytes()
        _check_size(header, size, schema)
    if decode and header and not schema.is_raw:
        _decode(image)
    elif check_jpeg and header and header.format == "jpeg":
        _decode(image, only_to_check=True)
    columns = schema.columns.items() if schema.columns_are_promised or read_header else ()
    values = tuple((name, _known_values(features, column, schema)) for name, column in columns)
    name = _first_bytes(features, schema.name_key) if read_header else b""
    extent = deep_extent(image) if find_special and header and header.special else None
    id = _first_bytes(features, keys.id)
    return CheckedRecord(image, label, id, header, name, values, extent)


def decoding_fault(record: Any, schema: RecordSchema) -> str:
    """Why the image file in a record that is unlike the others won't decode, if it has one."""
    try:
        image = schema.image_in(features_by_key(record)) if schema.formats else None
    except BadRecordError:
        return ""
    try:
        if isinstance(image, bytes) and not schema.is_raw:
            _decode(image)
    except BadRecordError as error:
        return str(error)
    return ""


def id_text(id_bytes: bytes) -> str:
    return id_bytes[:_MAX_ID_BYTES].decode(errors="backslashreplace")


def ids_in(remains: bytes, keys: FeatureKeys) -> tuple[str, ...]:
    """Finds the id feature by its spelling on the wire, since the rest may not parse."""
    key = (keys.id or "id").encode()
    start = re.escape(bytes([10, len(key) & 0x7F]) + key)
    ids: list[str] = []
    for match in re.finditer(start + rb"\x12%s\n%s\n(%s)" % ((_VARINT,) * 3), remains):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        if length <= min(_MAX_ID_BYTES, len(remains) - match.end()):
            ids.append(id_text(remains[match.end() : match.end() + length]))
        if len(ids) == _MAX_IDS:
            break
    return tuple(ids)


def _stated_size(features: StoredFeatures, schema: RecordSchema) -> tuple[int, int] | None:
    if not schema.size_keys:
        return schema.image_size
    height, width = schema.size_keys
    size = one_value(features, height, "int64_list"), one_value(features, width, "int64_list")
    if size != (schema.image_size or size) or min(size) < 1:
        raise BadRecordError(f"gives an impossible size for this dataset, {_sides(size)}")
    return size


def _first_bytes(features: dict[str, Any], key: str | None) -> bytes:
    values = features[key].bytes_list.value if key in features else ()
    return values[0][:_MAX_ID_BYTES] if values else b""


def _check_kinds(features: dict[str, Any], usual_kinds: dict[str, str]) -> None:
    for key, feature in features.items():
        kind = feature.WhichOneof("kind")
        if kind and kind != (usual := usual_kinds.get(key, kind)):
            raise BadRecordError(
                f"has {KIND_NAMES[kind]} in {key!r}, where others have {KIND_NAMES[usual]}"
            )


def _known_values(features: StoredFeatures, column: Column, schema: RecordSchema) -> list[Any]:
    try:
        values = stored_values(features, column)
        if column.dtype == "category":
            values = [value for value in values if value != NO_CATEGORY]
            if not all(0 <= value < len(column.categories) for value in values):
                raise BadRecordError(f"has {values[0]} in {column.key!r}, which is no category")
    except BadRecordError:
        if schema.columns_are_promised:
            raise
        return []
    return values


def _check_label(label: StoredLabel, schema: RecordSchema) -> None:
    if isinstance(label, tuple):
        if not (all(map(math.isfinite, label)) or all(map(math.isnan, label))):
            raise BadRecordError(f"has the targets {list(label)}, some of which aren't finite")
        return
    count = MAX_CLASSES if schema.label is None or schema.label.classes is None else schema.width
    if not -1 <= label < count:
        raise BadRecordError(f"has the label {label}, outside the range -1 to {count - 1}")


def _check_image(
    image: bytes,
    size: tuple[int, int] | None,
    schema: RecordSchema,
    read_header: bool,
    find_special: bool,
) -> Appearance | None:
    if schema.is_raw and size:
        if len(image) != (expected := size[0] * size[1] * schema.channels):
            raise BadRecordError(f"has {len(image):,} bytes of pixels, not {expected:,}")
        return Appearance("raw", *size)
    if not schema.formats:
        return None
    found = sniff_format(image)
    if found is None:
        raise BadRecordError("holds no image in any known format")
    if found not in schema.formats and "any" not in schema.formats:
        raise BadRecordError(f"holds a {found} image, not {' or '.join(schema.formats)}")
    if not read_header:
        return None
    if find_special and not schema.all_plain:
        header = appearance_of(image)
    else:
        header = Appearance(*probed) if (probed := probe(image)) else None
    if header is None:
        raise BadRecordError(f"holds a {found} image whose header is damaged")
    _check_size(header, size, schema)
    return header


def _check_size(header: Appearance, size: tuple[int, int] | None, schema: RecordSchema) -> None:
    found = header.height, header.width
    may_be_turned = not (schema.all_plain or schema.is_raw)
    if size and found != size and not (may_be_turned and found[::-1] == size):
        raise BadRecordError(f"holds an image of {_sides(found)}, not {_sides(size)}")


def _decode(image: bytes, *, only_to_check: bool = False) -> None:
    try:
        if only_to_check:  # The smallest size still reads every coded bit.
            open_image(image).decode(8)
        else:
            decode_pixels(image)
    except RejectedImage as error:
        raise BadRecordError(f"holds an image that won't decode: {error}".rstrip(".")) from None


def _sides(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"
