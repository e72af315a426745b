"""Matches a list of class names with the labels that records have, which are never renumbered."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tfrecord_kit.checking.scan.record_check import id_text
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.features import Boxes
from tfrecord_kit.format.text_file import comparable_name

_PLACEHOLDERS = ("0", "(unused)")
_NAMES_NO_CLASS = re.compile(r"(?i)[\W_]*(0|unused|background|placeholder|dummy|none)?[\W_]*")


def match_class_list(
    listed: tuple[str, ...], path: str, stats: RecordStats, first: int | None = None
) -> tuple[tuple[str, ...], list[str]]:
    """The classes in label order, and warnings. `first` is the label of the list's first name."""
    labels = {*stats.labels} - {-1}
    names = _names_in_records(stats)
    positions = {comparable_name(name): number for number, name in enumerate(listed)}
    places = {
        label: positions[comparable_name(name)]
        for label, name in names.items()
        if comparable_name(name) in positions
    }
    highest = max(labels, default=-1)
    if first is None:
        first = _first_label(listed, path, labels, places)
    elif min(labels, default=first) < first:
        raise DataError(f"{path}: a record has the label 0, so leave out --first-label 1.")
    for label, place in places.items():
        if place + first != label:
            raise DataError(
                f"{path}: the records call label {label} {names[label]!r}, but this list makes "
                f"that class label {place}. Put the names in the order of their labels, or leave "
                "out --classes to take the records' own."
            )
    if highest >= first + len(listed):
        raise DataError(
            f"{path}: a record has the label {highest}, but the list names only {len(listed):,} "
            f"classes, for the labels {first} to {first + len(listed) - 1}. Add the names that "
            "are missing."
        )
    placeholder = next((name for name in _PLACEHOLDERS if name not in listed), "(no class)")
    classes = (placeholder,) * first + listed
    warnings = [
        f"{path}: the list lacks names that the records give, so their order can't be checked. "
        f"Label {label} is {names[label]!r} in the records, and is now {classes[label]!r}."
        for label in sorted(names.keys() - places.keys())[:1]
    ]
    return classes, warnings


def check_box_classes(listed: tuple[str, ...], found: Boxes, root: str) -> None:
    """Raises unless the list fits the classes that the records' boxes have."""
    for number, name in enumerate(found.classes or ()):
        ours = comparable_name(listed[number]) if number < len(listed) else None
        if ours is None or (name != str(number) and comparable_name(name) != ours):
            raise DataError(
                f"{root}: the boxes' label {number + found.first_label} is {name!r}, which "
                f"{option('classes')} doesn't have as its name number {number + 1}. List a name "
                f"for each label from {found.first_label} on, in order, or leave it out."
            )


def _first_label(
    listed: tuple[str, ...], path: str, labels: set[int], places: dict[int, int]
) -> int:
    """The label of the list's first name. `places` has the records' own names' places in it."""
    if not labels or 0 in labels:
        return 0
    if places:
        return int(all(place == label - 1 for label, place in places.items()))
    if max(labels) >= len(listed):
        return 1
    if _NAMES_NO_CLASS.fullmatch(listed[0]):
        return 0
    least = min(labels)
    raise DataError(
        f"{path}: no record has the label 0, so label {least} could be {listed[least - 1]!r} or "
        f"{listed[least]!r}. Give --first-label 1 if the list's first name is label 1, or "
        "--first-label 0 if it is label 0."
    )


def placeholder_warnings(classes: Sequence[str], examples_of_class_0: int) -> Iterator[str]:
    if len(classes) > 1 and classes[0] in _PLACEHOLDERS and not examples_of_class_0:
        yield (
            "No record has the label 0, so the labels are taken to count from 1. They aren't "
            f"renumbered: class 0, {classes[0]!r}, is a placeholder with no examples."
        )


def _names_in_records(stats: RecordStats) -> dict[int, str]:
    """The names that tell labels apart: ImageNet has two classes named "crane"."""
    names = {n: id_text(name) for n, name in stats.class_names.items() if name and n >= 0}
    uses = Counter(names.values())
    return {n: name for n, name in names.items() if uses[name] == 1 and name != str(n)}
