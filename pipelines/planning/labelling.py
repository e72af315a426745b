"""From the labels that a source gives, for any task, to those that the records hold."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, TypeGuard

from pipelines.annotations.mask_classes import find_mask_classes
from pipelines.annotations.mask_forms import MaskValues
from pipelines.job.context import NO_SOURCE_NAME
from pipelines.labels.cells import (
    MAX_FLOAT32,
    DecimalMarks,
    either_number,
    is_gap,
    number_in,
    sign_in,
)
from pipelines.labels.class_names import (
    clean_class_name,
    escape_stray_bytes,
    listed_names,
    sorted_classes,
)
from pipelines.labels.doubts import class_fault, disjoint_fault, spelling_fault
from pipelines.labels.tags import is_multi_hot, marked_tags, read_tags
from pipelines.options import ShardOptions
from pipelines.source_image import SourceBoxes, SourceImage, SourceMask
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.example import StoredLabel
from tfrecord_kit.format.features import (
    IGNORED,
    Boxes,
    ClassLabel,
    Label,
    Mask,
    Numbers,
    Spatial,
    Tags,
    Task,
)
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.manifest import Split
from tfrecord_kit.format.text_file import class_name


class SignedTags(NamedTuple):
    """Tags among which some are -1. What that means shows only in the whole source."""

    present: tuple[str, ...]
    negative: tuple[str, ...]
    has_zeros: bool


LabelKey = str | tuple[str, ...] | SignedTags | MaskValues | None
"""What the planner counts: a class, a cell of tags, a list of names, or the values in a mask."""
VOID = -2
"""In place of a class, for a value of a mask that is to be ignored."""
_NO_CLASS = "(ignored)"

_class_name = functools.lru_cache(maxsize=1 << 16)(clean_class_name)


def label_of(image: SourceImage, task: Task | None) -> tuple[LabelKey, tuple[float, ...]]:
    """The label's key, and for a regression its numbers."""
    if image.label is None or image.ignored:
        return None, ()
    try:
        return _RULES[task].read(image.label)
    except ValueError as cause:
        raise DataError(f"{image.id}: the label {image.label!r:.60} {cause}.") from None


def _class(label: Any) -> tuple[LabelKey, tuple[float, ...]]:
    return _class_name(str(label)), ()


def _tags(label: Any) -> tuple[LabelKey, tuple[float, ...]]:
    label = _without_numpy(label)
    if isinstance(label, str):
        cell = class_name(escape_stray_bytes(label))
        try:
            marked_tags(cell)
        except ValueError as cause:
            raise ValueError(f"{cause}. Mend it") from None
        return cell, ()
    if isinstance(label, Mapping):
        return _flagged_tags(label), ()
    tags = [_class_name(str(tag)) for tag in (label if isinstance(label, Iterable) else [label])]
    return tuple(tags if is_multi_hot(tags) else sorted(set(tags))), ()


def _boxes(label: Any) -> tuple[LabelKey, tuple[float, ...]]:
    if not isinstance(label, SourceBoxes):
        raise ValueError("is no boxes. For those, use `tfrk shard coco`, `voc` or `yolo`")
    return tuple(sorted(set(label.names))), ()


def _mask(label: Any) -> tuple[LabelKey, tuple[float, ...]]:
    if not isinstance(label, SourceMask):
        raise ValueError("is no mask. For masks in files, use `tfrk shard masks`")
    return label.painted or label.values, ()


def _without_numpy(label: Any) -> Any:
    return label.tolist() if hasattr(label, "tolist") else label


def _flagged_tags(signs: Mapping[Any, Any]) -> tuple[str, ...] | SignedTags:
    if not all(sign in (-1, 0, 1) for sign in signs.values()):
        raise ValueError("has a value that is neither 0 nor 1. Mend it")
    present, negative = (
        tuple(sorted({_class_name(str(name)) for name in signs if signs[name] == sign}))
        for sign in (1, -1)
    )
    # Tags that are named 0 and 1 mustn't be taken for a list of flags.
    if negative or is_multi_hot(present):
        return SignedTags(present, negative, 0 in signs.values())
    return present


def _targets(label: Any) -> tuple[LabelKey, tuple[float, ...]]:
    label = _without_numpy(label)
    if isinstance(label, list | tuple):
        label = {f"label{n}": value for n, value in enumerate(label)}
    elif not isinstance(label, Mapping):
        label = {"label": label}
    numbers = tuple(map(_target, label.values()))
    if all(map(math.isnan, numbers)):
        return None, ()
    if not all(abs(number) <= MAX_FLOAT32 for number in numbers):
        raise ValueError("lacks one of its numbers, or has one that float32 can't hold. Mend it")
    return _shared(tuple(map(str, label))), numbers


def _target(value: Any) -> float:
    if value is None or (isinstance(value, str) and is_gap(value)):
        return math.nan
    number = value
    if isinstance(value, str):
        marks, number = DecimalMarks(), number_in(value.strip())
        marks.add(value.strip())
        if cell := marks.doubt():
            raise ValueError(either_number(cell))
    if not isinstance(number, Real):
        raise ValueError(f"is no number, as {option('task', 'regression')} needs. Mend it")
    return float(number)


@functools.lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One object for all rows, which is then pickled once."""
    return names


class Labelling(NamedTuple):
    """The label's feature, and what a record holds for each key."""

    feature: Label
    stored: Mapping[LabelKey, StoredLabel]  # A regression's row brings its own numbers.

    @property
    def classes(self) -> tuple[str, ...]:
        return self.feature.classes or ()

    def classes_of(self, key: LabelKey) -> tuple[int, ...]:
        """The classes that a key counts towards, or -1 if it stands for no label."""
        stored: Any = self.stored[key]
        if self.feature.is_spatial:  # It has the class of each of the key's names or values.
            return tuple(sorted({*stored} - {VOID}))
        return self.feature.counted(stored)

    @property
    def identity(self) -> tuple[object, ...]:
        """What a build depends on, besides each image's key."""
        if not isinstance(self.feature, Spatial):
            return self.classes
        masks = (f"{key} {self.stored[key]}" for key in self.stored if isinstance(key, MaskValues))
        return *self.classes, *self.feature.source_ids, *sorted(masks)

    def split(self, counts: Counter[LabelKey]) -> Split:
        labels: Counter[int] = Counter()
        for key, count in counts.items():
            labels.update(dict.fromkeys(self.classes_of(key), count))
        return Split.counting(labels, len(self.classes), num_examples=counts.total())


def find_labelling(
    keys: Collection[LabelKey], options: ShardOptions, earlier: tuple[str, ...] = ()
) -> Labelling:
    """The labelling of a source that has these keys. The `earlier` classes keep their numbers."""
    return _RULES[options.task].find(keys, options, earlier)


def _class_labelling(
    keys: Collection[LabelKey], options: ShardOptions, earlier: tuple[str, ...]
) -> Labelling:
    classes = _classes({key for key in keys if isinstance(key, str)}, options, earlier)
    stored: dict[LabelKey, int] = {name: number for number, name in enumerate(classes)}
    return Labelling(ClassLabel.named(classes), stored | {None: NO_LABEL})


def _is_list(key: LabelKey) -> TypeGuard[tuple[str, ...]]:
    return type(key) is tuple


def _target_labelling(keys: Collection[LabelKey], *_: object) -> Labelling:
    targets = _only_targets(sorted({key for key in keys if _is_list(key)}))
    return Labelling(Numbers.named(targets), {None: (math.nan,) * len(targets), targets: ()})


def _tag_labelling(
    keys: Collection[LabelKey], options: ShardOptions, earlier: tuple[str, ...]
) -> Labelling:
    cells = [key for key in keys if isinstance(key, str)]
    listed: dict[LabelKey, tuple[str, ...] | SignedTags] = {k: k for k in keys if _is_list(k)}
    for cell, names in read_tags(cells, set(options.classes or ())).items():
        listed[cell] = tuple(map(_class_name, names))
    places = _places(listed.values(), options)
    for key, items in listed.items():
        if places and items:
            listed[key] = _flagged_tags(dict(zip(places, map(sign_in, items), strict=True)))
    listed |= {key: key for key in keys if isinstance(key, SignedTags)}
    tags = _without_signs(listed, options)
    classes = _classes(
        {*places, *(tag for names in tags.values() for tag in names)}, options, earlier
    )
    if not classes:
        raise DataError(
            f"{NO_SOURCE_NAME}: no image has a tag. Check which column holds the labels, or name "
            f"the tags with {option('classes')}."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    stored = {key: tuple(sorted({numbers[tag] for tag in names})) for key, names in tags.items()}
    stored |= dict.fromkeys((None, "") if places else (None,), (NO_LABEL,))
    return Labelling(Tags.named(classes), stored)


def _box_labelling(
    keys: Collection[LabelKey], options: ShardOptions, earlier: tuple[str, ...]
) -> Labelling:
    names: dict[LabelKey, tuple[str | None, ...]] = {key: key for key in keys if _is_list(key)}
    classes = _classes({str(name) for key in names.values() for name in key}, options, earlier)
    if not classes:
        raise DataError(f"{NO_SOURCE_NAME}: no image has a box. Check the annotations.")
    return _spatial_labelling(Boxes, classes, _ids_by_name(options), names)


def _mask_labelling(
    keys: Collection[LabelKey], options: ShardOptions, earlier: tuple[str, ...]
) -> Labelling:
    names: dict[LabelKey, tuple[str | None, ...]] = {key: key for key in keys if _is_list(key)}
    if names:  # They are to be painted.
        found = {str(name) for key in names.values() for name in key}
        classes, ids = _classes(found, options, earlier), _ids_by_name(options)
    else:
        masks = [key for key in keys if isinstance(key, MaskValues)]
        ids, by_mask = find_mask_classes(masks, options.classes or ())
        classes, names = tuple(dict.fromkeys((*earlier, *ids))), dict(by_mask.items())
        if earlier and not {*earlier} & ids.keys():
            raise DataError(
                f"{NO_SOURCE_NAME}: the masks now have the classes {', '.join(list(ids)[:5])}, and "
                f"none of the dataset's. Name their values with {option('classes')}."
            )
    if len(classes) > IGNORED and _NO_CLASS not in classes:
        classes = *classes[:IGNORED], _NO_CLASS, *classes[IGNORED:]
    return _spatial_labelling(Mask, classes, ids, names)


def _ids_by_name(options: ShardOptions) -> dict[str, int | str]:
    ids = reversed(list((options.source_ids or {}).items()))
    return {name: id if isinstance(id, int) else str(id) for id, name in ids}


def _spatial_labelling(
    kind: type[Spatial],
    classes: tuple[str, ...],
    ids: Mapping[str, int | str],
    names: Mapping[LabelKey, tuple[str | None, ...]],
) -> Labelling:
    numbers: dict[str | None, int] = {None: VOID} | {name: n for n, name in enumerate(classes)}
    stored = {key: tuple(numbers[name] for name in own) for key, own in names.items()}
    source_ids = tuple(ids.get(name, name) for name in classes) if ids else ()
    return Labelling(kind(classes=classes, source_ids=source_ids), stored | {None: (NO_LABEL,)})


class _Rules(NamedTuple):
    read: Callable[[Any], tuple[LabelKey, tuple[float, ...]]]  # One image's label.
    find: Callable[[Collection[LabelKey], ShardOptions, tuple[str, ...]], Labelling]


_RULES: dict[str | None, _Rules] = {
    None: _Rules(_class, _class_labelling),
    ClassLabel.task: _Rules(_class, _class_labelling),
    Tags.task: _Rules(_tags, _tag_labelling),
    Numbers.task: _Rules(_targets, _target_labelling),
    Boxes.task: _Rules(_boxes, _box_labelling),
    Mask.task: _Rules(_mask, _mask_labelling),
}


def _places(lists: Iterable[Any], options: ShardOptions) -> tuple[str, ...]:
    """The tag of each place, if the lists are of 0 and 1. Empty if they name their tags."""
    filled = [items for items in lists if items]
    if not filled or not all(sign_in(item) is not None for items in filled for item in items):
        return ()
    shortest, longest = min(map(len, filled)), max(map(len, filled))
    if shortest != longest and any(len(set(items)) < len(items) for items in filled):
        raise DataError(
            f"{NO_SOURCE_NAME}: the labels are lists of 0 and 1, but some have "
            f"{plural(shortest, 'place')} and others {longest}. Give each a place for every tag."
        )
    if shortest != longest or longest == 1:
        return ()
    if options.classes is not None and len(options.classes) != longest:
        raise DataError(
            f"{NO_SOURCE_NAME}: the labels are lists of 0 and 1 with {longest} places, and "
            f"{option('classes')} names {len(options.classes)}. List a name for each place."
        )
    return tuple(options.classes or map(str, range(longest)))


def _without_signs(
    listed: Mapping[LabelKey, tuple[str, ...] | SignedTags], options: ShardOptions
) -> dict[LabelKey, tuple[str, ...]]:
    """Where every tag is -1 or 1, -1 is absent. Beside 0 or a blank, it is uncertain."""
    signed = [tags for tags in listed.values() if isinstance(tags, SignedTags)]
    negative = {tag for tags in signed for tag in tags.negative}
    is_uncertain = any(
        tags.has_zeros if isinstance(tags, SignedTags) else not negative.issubset(tags)
        for key, tags in listed.items()
        if key != ""
    )
    if negative and is_uncertain and options.uncertain is None:
        raise DataError(
            f"{NO_SOURCE_NAME}: the tag {min(negative)!r} is -1 for some images, beside tags that "
            "are 0 or blank, so -1 seems to mean uncertain. Say how it counts, with "
            f"{option('uncertain', 'absent')} or {option('uncertain', 'present')}."
        )
    counts = is_uncertain and options.uncertain == "present"
    return {
        key: tags.present + (tags.negative if counts else ())
        if isinstance(tags, SignedTags)
        else tags
        for key, tags in listed.items()
    }


def check_classes(
    labelling: Labelling,
    counts: Mapping[str, Counter[LabelKey]],
    options: ShardOptions,
    *,
    earlier: tuple[str, ...],
    has_table: bool,
) -> None:
    """Stops at classes that can't be meant. `counts` are by split."""
    if options.classes is not None:
        return
    splits_of: dict[str, dict[str, None]] = {name: {} for name in labelling.classes}
    totals: Counter[str] = Counter()
    for split, keys in counts.items():
        for key, count in keys.items():
            for number in set(labelling.classes_of(key)) - {NO_LABEL}:
                splits_of[labelling.classes[number]][split] = None
                totals[labelling.classes[number]] += count
    is_open = has_table and options.task is None and not earlier
    if fault := (is_open and class_fault(totals)) or spelling_fault(splits_of, earlier):
        raise DataError(f"{NO_SOURCE_NAME}: {fault}.")
    may_differ = earlier or options.val_fraction or not labelling.feature.is_single_class
    if not may_differ and (fault := disjoint_fault(splits_of)):
        raise DataError(f"{NO_SOURCE_NAME}: {fault}.")


def _only_targets(found: list[tuple[str, ...]]) -> tuple[str, ...]:
    if not found:
        raise DataError(
            f"{NO_SOURCE_NAME}: no image has a number for a label. Check which column holds the "
            f"labels, or leave out {option('task', 'regression')}."
        )
    if found[1:]:
        raise DataError(
            f"{NO_SOURCE_NAME}: some images have the targets {', '.join(found[0])}, and others "
            f"{', '.join(found[1])}. Give each the same ones, in the same order."
        )
    return found[0]


def _classes(found: set[str], options: ShardOptions, earlier: tuple[str, ...]) -> tuple[str, ...]:
    if options.classes is None:
        return (*earlier, *sorted_classes(found.difference(earlier)))
    listed = listed_names(options.classes, found)
    if unlisted := sorted(found.difference(listed)):
        first = f" It starts with {listed[0][:60]!r}." if listed else ""
        raise DataError(
            f"{NO_SOURCE_NAME}: {option('classes')} lacks "
            f"{plural(len(unlisted), 'class', 'classes')} of the source: "
            f"{', '.join(unlisted[:10])}. Add each, or remove its images.{first}"
        )
    return tuple(dict.fromkeys((*earlier, *listed)))


def with_room(label: Label, max_boxes: int) -> Label:
    """Only the written records tell how many boxes one may have."""
    return replace(label, max_boxes=max_boxes) if isinstance(label, Boxes) else label
