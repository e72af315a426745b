"""A dataset's examples by name rather than by number, for `tfrk shard records` and `export`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfrecord_kit.checking.scan.scanning import named_classes
from tfrecord_kit.checking.slicing import keeps
from tfrecord_kit.common.progress import Progress
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.foreign.columns import COLUMN_TYPES
from tfrecord_kit.dataset.model import StoredDataset, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.example import (
    SIZE_KEYS,
    BadRecordError,
    Record,
    StoredFeatures,
    feature_values,
    features_by_key,
    values_under,
)
from tfrecord_kit.format.features import Column
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.records import FRAMING_BYTES, DamagedRecordError, read_records
from tfrecord_kit.images import may_be_deep
from tfrecord_kit.images.appearance import says_to_turn
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.storage import map_requests

_MAX_PADDED = 4096
_MAX_RARE = 100  # Some people make up a key for each record.


class PlacedRecord(NamedTuple):
    """A record, and where it lies among its file's uncompressed bytes."""

    path: str
    number: int
    offset: int
    payload: bytes

    @contextmanager
    def parsed(self) -> Iterator[StoredFeatures]:
        """Its features. A BadRecordError in the block gets the record's place."""
        try:
            yield features_by_key(Record.FromString(self.payload))
        except (BadRecordError, DecodeError) as error:
            reason = str(error) if isinstance(error, BadRecordError) else "is no tf.train.Example"
            raise DamagedRecordError(self.path, self.number, self.offset, reason) from None


def placed_records(shard: StoredShard) -> Iterator[PlacedRecord]:
    """Its records, or those that a slice keeps."""
    offset = count = 0
    with open_records(shard.path, shard.compression) as stream:
        for count, payload in enumerate(read_records(stream, shard.path), start=1):
            if keeps(shard, count - 1):
                yield PlacedRecord(shard.path, count - 1, offset, payload)
            if shard.kept and count == shard.kept[-1].stop:
                return
            offset += len(payload) + FRAMING_BYTES
    if shard.num_records not in (None, count):
        raise DataError(
            f"{shard.path}: it has {count:,} of its {shard.num_records:,} examples. Restore it."
        )


@dataclass(frozen=True)
class ExampleReader:
    """Reads each feature of a record. Its methods raise BadRecordError."""

    schema: RecordSchema
    padded: frozenset[str] = frozenset()  # Columns of numbers whose count varies.

    def id(self, stored: StoredFeatures, shard: StoredShard, number: int) -> str:
        """The stored id, or else the record's place, as `tfrk verify` names it."""
        key = self.schema.keys.id
        ids = stored[key].bytes_list.value if key in stored else ()
        return (ids and ids[0].decode(errors="surrogateescape")) or f"{shard.name}:{number}"

    def label(self, stored: StoredFeatures, shard: StoredShard) -> Any:
        """The label as its feature reads it, or None. `classes` names its numbers."""
        schema, label = self.schema, self.schema.label
        if label is None or shard.split in schema.inferred.label_faults:
            return None
        value = label.read(stored, optional=shard.split not in schema.labelled_splits)
        if not label.is_spatial:
            label.check(value)
        return value if label.is_given(value) else None

    def class_numbers(self, label: Any, shard: StoredShard) -> list[int]:
        """The classes that a label has, as the whole dataset numbers them."""
        numbers = (
            self.schema.label.counted(label) if self.schema.label and label is not None else ()
        )
        if shard.label_map and max(numbers, default=0) >= len(shard.label_map):
            raise BadRecordError(f"has the label {max(numbers)}, which is no class")
        return [shard.label_map[n] if shard.label_map else n for n in numbers]

    def columns(self, stored: StoredFeatures) -> dict[str, Any]:
        """Each is None, a text or category, a list of texts, a number, or an array."""
        values: dict[str, Any] = {}
        for name, column in self.schema.columns.items():
            if name in self.padded:
                values[name] = _padded(stored, column)
            elif not self.schema.columns_are_promised and _is_gap(stored, column):
                values[name] = None
            else:
                values[name] = _column_value(stored, column)
        return values

    def image(self, stored: StoredFeatures, *, scales_deep: bool = True) -> bytes | Pixels:
        """The stored file. Pixels where there is none, or alone it would be read another way."""
        image = self.schema.image
        data = image.read(stored)
        if not isinstance(data, bytes):
            return np.ascontiguousarray(data)
        if image.is_raw and image.size:
            if len(data) != (expected := image.size[0] * image.size[1] * image.channels):
                raise BadRecordError(f"has {len(data):,} bytes of pixels, not {expected:,}")
            return np.frombuffer(data, np.uint8).reshape(*image.size, image.channels)
        is_deep = scales_deep and "deep" in image.special_images and may_be_deep(data)
        stays_unturned = not self.schema.turns_images and says_to_turn(data)
        return self.schema.decode(data) if is_deep or stays_unturned else data


def _is_gap(stored: StoredFeatures, column: Column) -> bool:
    """img2dataset writes an empty text for a missing number."""
    return column.key not in stored or feature_values(stored[column.key]) in ([], [b""])


def _padded(stored: StoredFeatures, column: Column) -> Any:
    values = [] if _is_gap(stored, column) else feature_values(stored[column.key])
    filler = -1 if column.dtype == "int64" else np.nan
    return np.array(values + [filler] * (column.shape[0] - len(values)))


def _column_value(stored: StoredFeatures, column: Column) -> Any:
    values = column.feature.read(stored)
    if column.dtype == "text":
        try:
            texts = [value.decode() for value in values]
        except UnicodeDecodeError:
            raise BadRecordError(f"has bytes that are no text in {column.key!r}") from None
        return texts if texts[1:] else texts[0] or None
    if column.dtype == "category":
        column.feature.check(values)
        return column.categories[values[0]] if values[0] >= 0 else None
    array = np.reshape(values, column.shape)
    return None if np.isnan(array).all() else array if column.shape else values[0]


@dataclass
class ShardSurvey:
    """What a pass over a shard found of each of its records."""

    numbers: list[int] = field(default_factory=list)  # In the shard.
    ids: list[str] = field(default_factory=list)
    classes: list[tuple[int, ...] | None] = field(default_factory=list)  # None with no label.
    new_ids: dict[int, str] = field(default_factory=dict)  # Where an earlier record has the id.
    names: dict[int, bytes | None] = field(default_factory=dict)  # Of classes. None if in doubt.
    # The counts of values that records have in each column, with None where it can't be read.
    lengths: dict[str, set[int | None]] = field(default_factory=lambda: defaultdict(set))
    rare: dict[str, Column] = field(default_factory=dict)  # The schema's sample lacked these.


class Contents(NamedTuple):
    """A dataset whose classes all have names, and whose columns fit every record."""

    reader: ExampleReader
    surveys: dict[str, ShardSurvey]  # By path. Empty unless a pass was needed or asked for.
    warnings: tuple[str, ...] = ()
    with_gaps: frozenset[str] = frozenset()  # The columns that some records lack.

    def new_ids(self, shard: StoredShard) -> dict[int, str]:
        return self.surveys[shard.path].new_ids if self.surveys else {}


def contents_of(stored: StoredDataset, *, survey: bool = False, progress: bool = False) -> Contents:
    """Our own manifest tells all. Other people's records, and joined datasets, take a pass."""
    if stored.mixture:
        raise OptionError(
            f"{stored.root}: weights apply only in reading, and files can't hold them. Give a list "
            "of the paths to write each example once, or write each dataset alone and give the "
            "weights to open_dataset."
        )
    schema = stored.schema
    is_ours = schema.columns_are_promised and not stored.joined
    if is_ours and not survey:
        return Contents(ExampleReader(schema), {})
    reader = ExampleReader(schema.with_columns(_candidates(schema)))
    surveys = {}
    with Progress(
        "Reading labels", total=len(stored.shards), unit="files", enabled=progress
    ) as bar:
        found = map_requests(partial(_survey, reader), stored.shards, near=stored.shard_root)
        for shard, each in zip(stored.shards, found, strict=True):
            surveys[shard.path] = each
            bar.advance()
    if is_ours:
        return Contents(reader, surveys)
    parts = list(surveys.values())
    rare = sorted({name: column for part in parts for name, column in part.rare.items()}.items())
    reader = ExampleReader(
        reader.schema.with_columns(reader.schema.columns | dict(rare[:_MAX_RARE]))
    )
    lengths = {
        name: {length for part in parts for length in part.lengths.get(name, ())}
        for name in reader.schema.columns
    }
    named = _with_class_names(reader.schema, parts)
    reader, notes = (
        (ExampleReader(named), []) if schema.columns_are_promised else _fit(named, lengths)
    )
    notes += [f"{cause} It is left out." for cause in stored.clashing_columns.values()]
    notes += [f"only {_MAX_RARE} of the features that few records have are kept."] * (
        len(rare) >= _MAX_RARE
    )
    warnings = tuple(f"{stored.root}: {text}" for text in (*_rename_repeats(parts), *notes))
    gaps = frozenset(name for name in lengths if 0 in lengths[name]) - reader.padded
    return Contents(reader, surveys, warnings, gaps)


def _own_keys(schema: RecordSchema) -> set[Any]:
    """The keys of what every record that we write has anyway."""
    packing, label = schema.image.packing, schema.label
    of_label = [*label.to_json().values(), label.to_tfds()] if label and label.is_spatial else []
    nested = (key for keys in of_label if isinstance(keys, tuple | dict) for key in keys)
    sizes = (*SIZE_KEYS, *(schema.image.size_keys or ()), *(packing.size_keys if packing else ()))
    return {*vars(schema.keys).values(), *sizes, *nested}


def _candidates(schema: RecordSchema) -> dict[str, Column]:
    """A column for each further feature that a sample of the records has."""
    if schema.columns_are_promised:
        return schema.columns
    known = {"image", *(column.key for column in schema.columns.values())}
    columns = schema.columns | {
        key: Column(key=key, dtype=COLUMN_TYPES[kind])
        for key, kind in schema.inferred.kinds.items()
        if key not in known
    }
    taken = _own_keys(schema)
    return {
        name: replace(column, dtype="int64", categories=())
        if column.categories and column.shape
        else column
        for name, column in columns.items()
        if column.key not in taken
    }


def _length(stored: StoredFeatures, column: Column) -> int | None:
    if _is_gap(stored, column):
        return 0
    try:
        values = values_under(stored, column.key, column.feature.list_kind)
        for text in values if column.dtype == "text" else ():
            text.decode()
    except (BadRecordError, UnicodeDecodeError):
        return None
    return len(values)


def _survey(reader: ExampleReader, shard: StoredShard) -> ShardSurvey:
    survey, schema = ShardSurvey(), reader.schema
    known = {"image", *_own_keys(schema), *(column.key for column in schema.columns.values())}
    for record in placed_records(shard):
        with record.parsed() as stored:
            label = reader.label(stored, shard)
            numbers = tuple(reader.class_numbers(label, shard))
        survey.numbers.append(record.number)
        survey.ids.append(reader.id(stored, shard, record.number))
        survey.classes.append(None if label is None else numbers)
        key = schema.inferred.name_key
        for name in stored[key].bytes_list.value[:1] if len(numbers) == 1 and key in stored else ():
            if survey.names.setdefault(numbers[0], name) != name:
                survey.names[numbers[0]] = None
        if schema.columns_are_promised:
            continue
        for new in stored.keys() - known if len(survey.rare) < _MAX_RARE else ():
            if kind := stored[new].WhichOneof("kind"):
                survey.rare[new] = Column(key=new, dtype=COLUMN_TYPES[kind])
                survey.lengths[new].add(0)
                known.add(new)
        for heading, column in (schema.columns | survey.rare).items():
            survey.lengths[heading].add(_length(stored, column))
    return survey


def _with_class_names(schema: RecordSchema, parts: list[ShardSurvey]) -> RecordSchema:
    if schema.label is None or schema.label.classes is not None:
        return schema
    names: dict[int, bytes | None] = {}
    for number, name in (pair for part in parts for pair in part.names.items()):
        names[number] = name if names.get(number, name) == name else None
    last = max((max(c) for part in parts for c in part.classes if c), default=NO_LABEL)
    return schema.with_classes(named_classes(last + 1, names))


def _fit(
    schema: RecordSchema, lengths: dict[str, set[int | None]]
) -> tuple[ExampleReader, list[str]]:
    """Gives each column a shape that every record fits. Also returns warnings."""
    columns, padded, lost = {}, [], []
    for name, column in schema.columns.items():
        counts = set(filter(None, lengths[name]))
        most = max(counts, default=0)
        is_ragged = most > 1 and len(lengths[name]) > 1
        if None in lengths[name] or (is_ragged and (column.categories or most > _MAX_PADDED)):
            lost.append(name)
        elif most and column.dtype == "text":
            columns[name] = replace(column, shape=(), several=most > 1)
        elif most:
            is_right = math.prod(column.shape) == most
            columns[name] = column if is_right else replace(column, shape=(most,) * (most > 1))
            padded += [name] * is_ragged
    causes = {
        "vary in length, so they are padded with NaN or -1": padded,
        "hold other bytes than text, or vary too much, and are left out": lost,
    }
    warnings = [
        f"these features {cause}: {', '.join(map(repr, names[:20]))}."
        for cause, names in causes.items()
        if names
    ]
    return ExampleReader(schema.with_columns(columns), frozenset(padded)), warnings


def _rename_repeats(parts: list[ShardSurvey]) -> Iterator[str]:
    counts = Counter(id for part in parts for id in part.ids)
    seen: Counter[str] = Counter()
    for part in parts:
        for number, id in zip(part.numbers, part.ids, strict=True):
            if counts[id] > 1:
                seen[id] += 1
                while seen[id] > 1 and f"{id}~{seen[id]}" in counts:
                    seen[id] += 1
                if seen[id] > 1:
                    part.new_ids[number] = f"{id}~{seen[id]}"
    if new := [id for part in parts for id in part.new_ids.values()]:
        yield f"{plural(len(new), 'repeated id')} got a number, as in {new[0]!r}."
