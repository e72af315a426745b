"""Checks one record against a schema, and reads ids out of what is left of damaged ones."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tfrecord_kit.dataset.foreign.inference import infer_schema
from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import (
    KIND_NAMES,
    BadRecordError,
    StoredFeatures,
    feature_named,
    features_by_key,
    one_value,
)
from tfrecord_kit.format.features import FeatureKeys, Image
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.images import deep_extent, probe, sniff_format
from tfrecord_kit.images.appearance import Appearance, appearance_of
from tfrecord_kit.images.scale import Extent

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_MAX_ID_BYTES, _MAX_IDS = 4096, 1000

_Values = tuple[tuple[str, str | int], Sequence[Any]]
"""Values to take a range of, under ("label", their position) or ("feature", its name)."""


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """What to look at, beyond the checksums and the schema."""

    headers: bool = False  # The images' headers, and the further features' values.
    features: bool = False  # The type and the length of every feature.
    decode: Literal["jpeg", "all"] | None = None  # Needs `headers`. It finds special images too.
    keep_misfits: bool = False  # Intact records that don't fit the schema count as good.
    log_writer: Callable[[str], Any] | None = None  # Makes a LogWriter that keeps more.


_HEADERS = ScanOptions(headers=True)


class CheckedRecord(NamedTuple):
    """What a good record holds."""

    image: bytes | None = None
    label: Any = NO_LABEL
    classes: tuple[int, ...] = (NO_LABEL,)  # What it adds to the class counts.
    id: bytes = b""
    header: Appearance | None = None
    class_name: bytes = b""
    values: Sequence[_Values] = ()
    extent: Extent | None = None  # Of an image file's values, if it has over 8 bits.
    is_misfit: bool = False
    totals: Mapping[int, int] | None = None  # Its objects or pixels, by class.

    @property
    def label_number(self) -> int:
        """The class, or else a hash that tells labels apart."""
        if isinstance(self.label, int):
            return self.label
        return NO_LABEL if NO_LABEL in self.classes else crc32c(repr(self.label).encode()) >> 1


def expected_schema(inventory: Inventory) -> RecordSchema:
    if inventory.manifest:
        return RecordSchema.stated_by(inventory.manifest)
    schema = infer_schema(inventory)
    # Other numbers have no range to be checked against, and no classes to be counted in.
    return schema if schema.inferred.label_is_class else schema.with_feature("label", None)


def holds_files(schema: RecordSchema) -> bool:
    """Whether the images are known to be image files."""
    return schema.has_image_key and schema.inferred.holds_images and not schema.image.is_raw


def check_record(
    record: Any, schema: RecordSchema, split: str, options: ScanOptions = _HEADERS
) -> CheckedRecord:
    """A parsed record's contents, or BadRecordError. Its image isn't decoded."""
    stored, inferred = features_by_key(record), schema.inferred
    if inferred.kinds:
        _check_kinds(stored, inferred.kinds)
    if not schema.has_image_key:
        return CheckedRecord()
    label = schema.label
    is_spatial = label is not None and label.is_spatial
    needs_header = options.headers or is_spatial
    image, header = _check_image(stored, schema, needs_header, bool(options.decode))
    value: Any = NO_LABEL
    classes: tuple[int, ...] = (NO_LABEL,)
    values: list[_Values] = []
    if label:
        value = label.read(stored, optional=split not in schema.labelled_splits)
        label.check(value)
        if header and is_spatial:
            label.check_size(value, (header.height, header.width))
        classes = label.counted(value)
        if parts := label.summarised(value):
            values = [(("label", n), [part]) for n, part in enumerate(parts)]
    if schema.columns_are_promised or options.headers:
        values += _further_values(stored, schema)
    return CheckedRecord(
        image,
        value,
        classes,
        _first_bytes(stored, schema.keys.id),
        header,
        _first_bytes(stored, inferred.name_key) if options.headers else b"",
        values,
        deep_extent(image) if header and header.special else None,
        totals=label.totals(value) if label and is_spatial else None,
    )


def misfit(record: Any, schema: RecordSchema) -> CheckedRecord:
    """What counts of an intact record that doesn't fit the schema: its image file, if any."""
    with suppress(BadRecordError):
        if isinstance(image := schema.image.read(features_by_key(record)), bytes):
            return CheckedRecord(image, is_misfit=True)
    return CheckedRecord(is_misfit=True)


def id_text(id_bytes: bytes) -> str:
    return id_bytes[:_MAX_ID_BYTES].decode(errors="backslashreplace")


def ids_in(remains: bytes, keys: FeatureKeys) -> tuple[str, ...]:
    """The ids in damaged bytes, found by their spelling on the wire, as the rest may not parse."""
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


def _stated_size(stored: StoredFeatures, image: Image) -> tuple[int, int] | None:
    if not image.size_keys:
        return image.size
    height, width = image.size_keys
    size = one_value(stored, height, "int64_list"), one_value(stored, width, "int64_list")
    if size != (image.size or size) or min(size) < 1:
        raise BadRecordError(f"gives an impossible size for this dataset, {_sides(size)}")
    return size


def _first_bytes(features: StoredFeatures, key: str | None) -> bytes:
    values = features[key].bytes_list.value if key in features else ()
    return values[0][:_MAX_ID_BYTES] if values else b""


def _check_kinds(features: StoredFeatures, usual_kinds: dict[str, str]) -> None:
    for key, feature in features.items():
        kind = feature.WhichOneof("kind")
        if kind and kind != (usual := usual_kinds.get(key, kind)):
            raise BadRecordError(
                f"has {KIND_NAMES[kind]} in {key!r}, where others have {KIND_NAMES[usual]}"
            )


def _further_values(stored: StoredFeatures, schema: RecordSchema) -> Iterator[_Values]:
    for name, feature in schema.features.items():
        if name not in ("image", "label", "id"):
            try:
                feature.check(value := feature.read(stored))
                yield ("feature", name), feature.summarised(value)
            except BadRecordError:
                if schema.columns_are_promised:
                    raise
                yield ("feature", name), ()


def _check_image(
    stored: StoredFeatures, schema: RecordSchema, needs_header: bool, decodes: bool
) -> tuple[bytes, Appearance | None]:
    feature, inferred = schema.image, schema.inferred
    size = _stated_size(stored, feature)
    if inferred.refusal and inferred.kinds.get(feature.key) != "bytes_list" and not feature.packing:
        image = feature_named(stored, feature.key).SerializeToString()  # Numbers, of no shape.
    else:
        image = feature.read(stored)
    header: Appearance | None = None
    if not isinstance(image, bytes):
        header, image = Appearance("raw", *image.shape[:2]), image.tobytes()
    elif feature.is_raw and size:
        if len(image) != (expected := size[0] * size[1] * feature.channels):
            raise BadRecordError(f"has {len(image):,} bytes of pixels, not {expected:,}")
        header = Appearance("raw", *size)
    elif inferred.holds_images:
        header = _check_file(image, schema, needs_header, decodes)
    if header and size and (found := (header.height, header.width)) != size:
        may_be_turned = not (feature.all_plain or feature.is_raw)
        if not (may_be_turned and found[::-1] == size):
            raise BadRecordError(f"holds an image of {_sides(found)}, not {_sides(size)}")
    return image, header


def _check_file(
    data: bytes, schema: RecordSchema, needs_header: bool, decodes: bool
) -> Appearance | None:
    image, found = schema.image, sniff_format(data)
    if found is None:
        raise BadRecordError("holds no image in any known format")
    if found not in image.formats and "any" not in image.formats:
        raise BadRecordError(f"holds a {found} image, not {' or '.join(image.formats)}")
    if not needs_header:
        return None
    if decodes and not image.all_plain:
        header = appearance_of(data, turn=schema.turns_images)
    else:
        header = Appearance(*probed) if (probed := probe(data)) else None
    if header is None:
        raise BadRecordError(f"holds a {found} image whose header is damaged")
    return header


def _sides(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"
