"""Works out how other people's records store their labels, and finds the classes of text."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tfrecord_kit.dataset.foreign.keys import key_option
from tfrecord_kit.dataset.foreign.votes import commonest, most
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import StoredFeatures, feature_values, features_by_key
from tfrecord_kit.format.features import Label, LabelStorage, Numbers, Tags
from tfrecord_kit.format.labels import MAX_CLASSES, NO_LABEL, label_text
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.storage import map_requests

_MAX_NAME_BYTES = 1000
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_SHOWN_VALUES = 6


def with_labels(
    schema: RecordSchema, examples: list[StoredFeatures], splits: Iterable[str], *, is_named: bool
) -> RecordSchema:
    """The schema with the label that the sample shows. `is_named`: the user chose its key."""
    key = schema.keys.label
    labels = _labels_under(key, examples)
    if not labels:
        return schema
    storages = [_storage_of(values) for values in labels]
    storage = commonest(storages)
    misfits = [values for values, s in zip(labels, storages, strict=True) if s is None]
    # Scores and tags often look like classes, by chance. One odd record is only damage.
    is_classes = storage is not None and len(misfits) <= 1 and len({*storages}) <= 2
    has_lists = sum(len(values) > 1 for values in labels) > 1
    if (not is_classes or (storage == "int64" and has_lists)) and (
        other := _as_other_label(schema, labels)
    ):
        meaning = "a regression's targets" if other.targets else "tags"
        return _with_label(schema, other).assuming(
            f"Feature {key!r} is read as {meaning}, since its values are no single class. If that "
            f"is wrong, name another with {key_option('label')}."
        )
    if storage is None or (storage != "int64" and len(misfits) > 1):
        return refusing_labels(schema, f"feature {key!r} holds {_describe(misfits[0])}", splits)
    schema = schema.with_label(storage=storage, may_be_tags=True)
    if storage == "int64":
        in_range = most([NO_LABEL <= v[0] < MAX_CLASSES for v in labels if type(v[0]) is int])
        return schema.with_inferred(label_is_class=is_named or (in_range and not has_lists))
    if storage.startswith("one_hot") and not schema.classes:
        return schema.with_classes(tuple(map(str, range(commonest(map(len, labels))))))
    return schema


def with_tags(schema: RecordSchema, examples: list[StoredFeatures], root: str) -> RecordSchema:
    """The schema for labels that the user says are tags, however many these records have."""
    labels = _labels_under(schema.keys.label, examples)
    found = _as_other_label(schema, labels, are_tags=True) if labels else None
    if not isinstance(found, Tags):
        cause = f"{schema.keys.label!r} holds neither" if labels else "the records show no labels"
        raise DataError(
            f"{root}: tags are whole numbers or names, but {cause}. Leave out --task, or name "
            "another feature with --label-key."
        )
    return _with_label(schema, found)


def _with_label(schema: RecordSchema, label: Label) -> RecordSchema:
    return schema.with_feature("label", label).with_inferred(name_key=None)


def _labels_under(key: str | None, examples: list[StoredFeatures]) -> list[list[Any]]:
    if key is None:
        return []
    return [values for e in examples if key in e and (values := feature_values(e[key]))]


def _as_other_label(
    schema: RecordSchema, labels: list[list[Any]], *, are_tags: bool = False
) -> Label | None:
    """Tags or a regression's targets, if all the sample's labels say so."""
    key, lengths = str(schema.keys.label), {*map(len, labels)}
    values = [value for label in labels for value in label]
    kinds, width = {*map(type, values)}, max(lengths)
    are_sets = most([len({*label}) == len(label) for label in labels])
    if len(kinds) > 1:
        return None
    if len(lengths) == 1 and width > 1 and {*values} <= {0, 1}:
        storage: LabelStorage = "one_hot_int64" if kinds == {int} else "one_hot_float"
        classes = schema.classes if schema.width == width else tuple(map(str, range(width)))
        return Tags(key=key, classes=classes, storage=storage)
    if kinds == {float} and len(lengths) == 1:
        return Numbers.named(target_names(key, width), key)
    if (are_tags or (len(lengths) > 1 and are_sets)) and all(map(_is_class_number, values)):
        return Tags(key=key, classes=schema.classes)
    if kinds == {bytes} and (are_tags or width > 1) and all(map(_is_name, values)):
        return Tags(key=key, classes=schema.classes, storage="text")
    return None


def target_names(key: str, width: int) -> tuple[str, ...]:
    return (key,) if width == 1 else tuple(f"{key}[{n}]" for n in range(width))


def refusing_labels(schema: RecordSchema, cause: str, splits: Iterable[str]) -> RecordSchema:
    fault = (
        f"{cause}. A label is a class, a list of tags or a fixed number of floats, under one key. "
        f'Name another feature with {key_option("label")}, or give "" to read '
        "the images with no labels."
    )
    faults = dict.fromkeys(splits, fault) | schema.inferred.label_faults
    return schema.with_inferred(label_is_class=False, label_faults=faults)


def text_classes(inventory: Inventory, key: str) -> tuple[str, ...]:
    names = sorted(label_text(name) for name in _all_labels(inventory, key, _is_name) if name)
    return tuple(sorted(names, key=int) if all(map(str.isdecimal, names)) else names)


def numbered_classes(inventory: Inventory, key: str) -> tuple[str, ...]:
    return tuple(map(str, range(max(_all_labels(inventory, key, _is_class_number), default=0) + 1)))


def _all_labels(inventory: Inventory, key: str, fits: Callable[[Any], bool]) -> set[Any]:
    """The labels of every record, since a sample would miss the rare classes."""
    names: set[Any] = set()
    shards = inventory.present
    for found in map_requests(partial(_labels_in, key=key, fits=fits), shards, near=shards[0].path):
        names |= found
        if len(names) > MAX_CLASSES:
            raise DataError(
                f"{inventory.root}: feature {key!r} holds over {MAX_CLASSES:,} different texts, "
                f"so they are no classes. Name another with {key_option('label')}."
            )
    return names


def _labels_in(shard: StoredShard, key: str, fits: Callable[[Any], bool]) -> set[Any]:
    names: set[Any] = set()
    for found in shard.salvage():
        features = {} if isinstance(found.record, Damage) else features_by_key(found.record)
        if key in features:
            names.update(filter(fits, feature_values(features[key])))
        if len(names) > MAX_CLASSES:
            break
    return names


def _is_name(value: Any) -> bool:
    return isinstance(value, bytes) and len(value) <= _MAX_NAME_BYTES and not _BINARY.search(value)


def _is_class_number(value: Any) -> bool:
    return isinstance(value, int) and NO_LABEL <= value < MAX_CLASSES


def _storage_of(values: list[Any]) -> LabelStorage | None:
    match values:
        case [int(number)] if abs(number) < 2**31:
            return "int64"
        case [float(number)] if number.is_integer() and NO_LABEL <= number < MAX_CLASSES:
            return "float"
        case [bytes(name)] if _is_name(name):
            return "text"
    if values.count(1) == 1 and values.count(0) == len(values) - 1:
        return "one_hot_int64" if isinstance(values[0], int) else "one_hot_float"
    return None


def _describe(values: list[Any]) -> str:
    match values:
        case [int(number)]:
            return f"int64 values that are too large for a label, such as {number}"
        case [float(number)]:
            return f"floats that are no class's number, such as {number:g}"
        case [bytes(data)]:
            return f"bytes that are no name, such as {data[:12]!r}"
        case [bytes(), *_]:
            return f"lists of texts, such as {len(values)} in one record"
    shown = ", ".join(f"{value:g}" for value in values[:_SHOWN_VALUES])
    kind = "int64" if isinstance(values[0], int) else "float"
    more = ", ..." * (len(values) > _SHOWN_VALUES)
    return f"{kind} lists that aren't one-hot, such as [{shown}{more}]"
