"""What a label file writes for an image with no label, other than an empty cell."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

from pipelines.labels.cells import GAPS, without_point_zero
from pipelines.labels.label_file import LabelRow
from tfrecord_kit.errors import DataError, option

_MINUS_ONE = re.compile(r"-1(\.0+)?")
_ONE = re.compile(r"\+?1(\.0+)?")


def with_gaps_unlabelled(
    read: Callable[[], Iterable[LabelRow]],
    classes: Collection[str] | None,
    doubt_in: Callable[[LabelRow], str | None],
) -> Iterator[LabelRow]:
    """A name that is among `classes` is always a class.

    `doubt_in` gives the row's table, unless the row is one for testing, which often has no label.
    """
    gaps, others, has_minus_one = GAPS.difference(classes or ()), set(), False
    for row in read():
        if not isinstance(row.label, str):
            yield row
        elif row.label in gaps:
            yield row._replace(label=None)
        elif _MINUS_ONE.fullmatch(row.label):
            has_minus_one = True
        else:
            others.add(row.label)
            yield row
    if not has_minus_one:
        return
    # What -1 means shows only at the end. A second pass needs no memory for its rows.
    is_class = any(map(_MINUS_ONE.fullmatch, classes)) if classes else is_signed(others)
    is_unsure = not classes and set(map(without_point_zero, others)) == {"0", "1"}
    for row in read():
        if isinstance(row.label, str) and _MINUS_ONE.fullmatch(row.label):
            if is_unsure and (table := doubt_in(row)):
                raise DataError(
                    f"{table}: row {row.row} has the label -1, which beside 0 and 1 may be a "
                    f"class or stand for no label. Give {option('classes')}, with a file that "
                    "lists -1, 0 and 1, or only 0 and 1."
                )
            yield row if is_class else row._replace(label=None)


def is_signed(labels: set[str]) -> bool:
    """Whether they are the other half of -1 and 1, or a scale that goes below zero."""
    is_binary = bool(labels) and all(map(_ONE.fullmatch, labels))
    return is_binary or any(re.match(r"-\d", label) for label in labels)
