"""The label, the split, the group and the further columns among a sample's named values."""

import datetime
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from pipelines.labels.class_names import clean_class_name
from pipelines.labels.gaps import is_signed
from pipelines.labels.kinds import LABEL_KINDS, LabelKind
from pipelines.labels.splits import (
    SplitColumns,
    find_split_columns,
    how_to_ignore,
    is_fold,
    is_fold_heading,
    may_declare_split,
)
from pipelines.labels.stated_types import (
    CAPTION,
    find_caption,
    is_caption,
    stated_columns,
    text_column,
    typed,
)
from pipelines.labels.tags import is_multi_hot
from pipelines.options import ShardOptions
from pipelines.source_image import SourceImage
from pipelines.sources.packed.split_files import SplitFiles
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.features import Column
from tfrecord_kit.format.split_names import declared_split, split_rank

_LABEL_KEYS = ("cls", "label", "labels", "class", "category", "target")
_KEYS_SHOWN = 30

# The values that a field takes, as far as they can be had cheaply, each after its file's split.
ValuesOf = Callable[[str], Iterable[tuple[str, Any]]]


class FieldChoices(NamedTuple):
    """What the user asked for."""

    image_key: str | None
    label_key: str | Sequence[str] | None  # "" asks for no label.
    columns: Sequence[str]
    group_column: str | None
    split_column: str | None  # "" asks that no field gives the split.


@dataclass(frozen=True, kw_only=True)
class FieldReader:
    labels: tuple[str, ...]
    columns: Mapping[str, tuple[str, Column | None]]  # By name: the field, and any stated type.
    group: str | None
    splits: SplitColumns
    watches_splits: bool  # The first samples named no split, but a later one may.
    file_splits: frozenset[str]
    names: Mapping[str, Sequence[str]]  # Of the numbers, for each field that has them.
    typed: bool  # Whether the source declares that the label's values are classes' numbers.
    has_minus_one: bool  # Whether -1 is a class.
    kind: LabelKind
    classes: tuple[str, ...] | None
    warnings: tuple[str, ...]

    @property
    def keys(self) -> set[str]:
        columns = (key for key, _ in self.columns.values())
        return set(filter(None, (*self.labels, *columns, self.group, *self.splits.kinds)))

    def described(self, image: SourceImage, fields: Mapping[str, Any], file: str) -> SourceImage:
        try:
            return replace(
                image,
                label=self._label(fields),
                columns={
                    name: typed(self._value(fields, key), column)
                    for name, (key, column) in self.columns.items()
                },
                group=self._value(fields, self.group),
                split=self._split(fields, image.split),
                warnings=self.warnings,
            )
        except ValueError as error:
            raise DataError(f"{file}: in {image.id}, {error}.") from None

    def _label(self, fields: Mapping[str, Any]) -> Any:
        if self.kind.is_numeric:
            targets = {key: _plain(fields.get(key)) for key in self.labels}
            lists = [value for value in targets.values() if isinstance(value, list)]
            return lists[0] if lists and len(targets) == 1 else targets or None
        if len(self.labels) > 1:
            return self._flagged({key: _plain(fields.get(key)) for key in self.labels})
        if self.kind.is_list and self.labels and (hot := self._multi_hot(fields)):
            return hot
        value = self._value(fields, self.labels[0]) if self.labels else None
        if isinstance(value, list) and isinstance(fields[self.labels[0]], np.ndarray):
            value = value[0] if len(value) == 1 and not self.kind.is_list else value
        if not isinstance(value, list | dict):
            return self._class(value)
        if not self.kind.is_list or isinstance(value, dict):
            fix = (
                f"Give {option('task', 'multilabel')} or {option('task', 'regression')}, or "
                f"another {option('label_key')}"
            )
            raise ValueError(f"{self.labels[0]!r} is {value!r:.60}, and no one class. {fix}")
        return [tag for tag in map(self._class, value) if tag is not None]

    def _multi_hot(self, fields: Mapping[str, Any]) -> list[Any] | None:
        """The label, if it has a place for each tag, as against a list of tags' numbers."""
        value, names = _plain(fields.get(self.labels[0])), self.names.get(self.labels[0])
        if not (isinstance(value, list) and is_multi_hot(value)):
            return None
        lists_both = self.typed and value in ([0, 1], [1, 0])
        return None if names and (len(value) != len(names) or lists_both) else value

    def _class(self, value: Any) -> str | None:
        if value in (None, "") or (value in (-1, "-1") and not self.has_minus_one):
            return None
        return str(value)

    def _flagged(self, flags: dict[str, Any]) -> Any:
        if all(flag is None for flag in flags.values()):
            return None
        allowed = (0, 1, -1, None) if self.kind.is_list else (0, 1)
        for key, flag in flags.items():
            if flag not in allowed:
                raise ValueError(
                    f"{key!r} is {flag!r:.60}, not 0 or 1. Give {option('task', 'regression')}"
                )
        if self.kind.is_list:
            return {key: int(flag or 0) for key, flag in flags.items()}
        ones = [key for key, flag in flags.items() if flag]
        if len(ones) != 1:
            raise ValueError(
                f"{len(ones)} of the labels are 1. Give {option('task', 'multilabel')}"
            )
        return ones[0]

    def _split(self, fields: Mapping[str, Any], of_file: str | None) -> str | None:
        for key in filter(may_declare_split, fields if self.watches_splits else ()):
            if key not in self.labels and split_rank(
                declared_split(cell := self.cell(fields, key)) or ""
            ):
                raise ValueError(f"{key!r} is {cell!r}. {_settle(key)}")
        try:
            split = self.splits.split_of(lambda key: self.cell(fields, key))
        except ValueError as error:
            raise ValueError(f"the sample {error}") from None
        if is_fold(split) and split_rank(of_file or "") == split_rank("test"):
            return of_file  # Folds divide only train and validation.
        if not split or self.splits.chosen or len(self.file_splits) == 1:
            return split or of_file
        # The files give splits too. A field may only hold out more of train.
        if of_file != "train" or not split_rank(split):
            return of_file
        if split in self.file_splits:
            key = next(iter(self.splits.kinds))
            raise ValueError(f"{key!r} says {split}, and the file train. {_settle(key)}")
        return split

    def cell(self, fields: Mapping[str, Any], key: str) -> str:
        """A field's value as a table would have it."""
        value = self._value(fields, key)
        return "" if value is None else str(value).strip()

    def _value(self, fields: Mapping[str, Any], key: str | None) -> Any:
        value = _plain(fields.get(key)) if key else None
        if key is None or key not in self.names:
            return value
        if isinstance(value, list):
            return [self._named(number, key) for number in value]
        return self._named(value, key)

    def _named(self, value: Any, key: str) -> Any:
        if not isinstance(value, int):
            return value
        if value >= len(names := self.names[key]):
            raise ValueError(
                f"{key!r} is {value}, and the names go from 0 to {len(names) - 1}. If the source "
                "counts from 1, put a name for 0 first"
            )
        return names[value] if value >= 0 else None


def _settle(key: str) -> str:
    return f"To split by it, give {option('split_column', key)}. {how_to_ignore()}"


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested value gets a key such as meta/age."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_nested = isinstance(value, dict)
        flat |= flattened(value, f"{prefix}{key}/") if is_nested else {f"{prefix}{key}": value}
    return flat


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float | Decimal):  # Scripts write 3 as 3.0 in a column with gaps.
        value = float(value)
        return None if math.isnan(value) else int(value) if _is_small_whole(value) else value
    return value


def _is_small_whole(value: float) -> bool:
    return value.is_integer() and abs(value) < 2**53


def choose_fields(
    src: str,
    keys: Collection[str],
    names: Mapping[str, Sequence[str]],
    values_of: ValuesOf,
    choices: FieldChoices,
    options: ShardOptions,
    files: SplitFiles,
) -> FieldReader:
    """`keys` are the fields that the source has, and `names` what it calls their numbers."""
    columns = {key: (key, column) for key, column in stated_columns(choices.columns).items()}
    labels = label_keys(src, keys, names, choices)
    asked = {
        option("label_key"): labels,
        option("columns"): list(columns),
        option("group_column"): [choices.group_column],
        option("split_column"): [choices.split_column or None],
    }
    for flag, wanted in asked.items():
        for key in wanted:
            if key is not None and key not in keys:
                raise OptionError(f"{src}: there is no field {key!r}. {_offer(flag, keys)}.")
    unused = [key for key in keys if key not in (*labels, *names)]
    caption = find_caption(unused, has_label=bool(labels))
    if caption and not any(map(is_caption, columns)):
        columns[CAPTION] = caption, text_column(CAPTION)
    kind = LABEL_KINDS[options.task]
    has_minus_one = "-1" in (options.classes or ())
    is_typed = bool(labels) and labels[0] in names
    names, classes, warnings = dict(names), options.classes, list(files.warnings)
    if len(labels) > 1 and not kind.is_numeric:
        classes = classes or labels
    elif labels and not kind.is_numeric:
        own = names.pop(labels[0], ())
        if numbered := _names_of_numbers(own, classes):
            names[labels[0]] = _distinct(numbered, warnings)
            classes = classes or names[labels[0]]
            has_minus_one = "-1" in classes
        if not classes and not kind.is_list:
            has_minus_one = _is_minus_one_a_class(src, labels[0], values_of)
    reader = FieldReader(
        labels=labels,
        columns=columns,
        group=choices.group_column,
        splits=SplitColumns({}),
        watches_splits=False,
        file_splits=frozenset(files.splits.values()),
        names=names,
        typed=is_typed,
        has_minus_one=has_minus_one,
        kind=kind,
        classes=None if classes is None else tuple(classes),
        warnings=tuple(warnings),
    )
    if choices.split_column == "":
        return reader
    return _with_splits(reader, src, keys, values_of, choices.split_column)


def _is_minus_one_a_class(src: str, key: str, values_of: ValuesOf) -> bool:
    """In test, or among many classes, -1 is the usual mark of an image with no label."""
    found: dict[str, set[str]] = defaultdict(set)
    for split, value in values_of(key):
        found[split] |= {str(_plain(value))} - {"None"}
    others = found["train"] - {"-1"}
    is_class = "-1" in found["train"] and is_signed(others)
    if found["train"] == {"-1", "0", "1"} or (is_class and {"-1"} in found.values()):
        raise DataError(
            f"{src}: {key!r} is -1 for some training images, which could be a class or mean no "
            f"label. List the classes in {option('classes')}, with -1 or without it."
        )
    return is_class or set().union(*found.values()) == {"1"}  # Sorted by class, -1 comes later.


def _with_splits(
    reader: FieldReader,
    src: str,
    keys: Collection[str],
    values_of: ValuesOf,
    chosen: str | None,
) -> FieldReader:
    likely = [k for k in keys if k == chosen or (may_declare_split(k) and k not in reader.labels)]
    try:
        cells = {key: {reader.cell({key: v}, key) for _, v in values_of(key)} for key in likely}
        splits = find_split_columns(cells, chosen)
    except ValueError as error:
        raise DataError(f"{src}: {error}.") from None
    unused = () if chosen else tuple(key for key in likely if key not in splits.kinds)
    warnings = [
        f"{src}: the field {key!r} wasn't used. To split by it, give {option('split_column')}."
        for key in filter(is_fold_heading, unused)
    ]
    return replace(
        reader,
        splits=splits,
        watches_splits=not splits.kinds,
        warnings=(*reader.warnings, *warnings),
    )


def label_keys_given(choices: FieldChoices) -> list[str]:
    return (
        [choices.label_key] if isinstance(choices.label_key, str) else list(choices.label_key or ())
    )


def usual_labels(keys: Collection[str]) -> list[str]:
    return [key for word in _LABEL_KEYS for key in keys if key.lower() in (word, f"{word}.npy")]


def label_keys(
    src: str, keys: Collection[str], named: Collection[str], choices: FieldChoices
) -> tuple[str, ...]:
    if given := label_keys_given(choices):
        return tuple(filter(None, given))
    usual = usual_labels(keys)
    if usual or len(named) == 1 or all(key.endswith("/path") for key in keys):
        return tuple(usual[:1] or named)
    if not named and any(map(is_caption, keys)):
        return ()
    raise OptionError(
        f"{src}: it doesn't say which field is the label. "
        f"{_offer(option('label_key'), named or keys)}, or with '' to store no labels."
    )


def _offer(flag: str, keys: Collection[str]) -> str:
    if not keys:
        return f"It holds only images, so leave out {flag}"
    return f"Give {flag} with one of {', '.join(list(keys)[:_KEYS_SHOWN])}"


def _names_of_numbers(own: Sequence[str], given: Sequence[str] | None) -> Sequence[str]:
    """--classes names the numbers that have no names. Otherwise it only orders the classes."""
    if given and _are_numbers(own) and not _are_numbers(given):
        return given
    return own


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)


def _distinct(names: Sequence[str], warnings: list[str]) -> list[str]:
    """ImageNet's short names have two cranes."""
    names = list(map(clean_class_name, names))
    counts = Counter(names)
    distinct = [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]
    if renamed := [name for name in distinct if name not in counts]:
        warnings.append(
            f"Classes that share a name got their numbers added, as in {' and '.join(renamed[:2])}."
        )
    return distinct
