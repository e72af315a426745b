"""`balance=`: a window's examples drawn again, so that rare classes come more often."""

import numpy as np

from tfrecord_kit.common.arrays import Integers


def rarest_tags(owners: Integers, tags: Integers, rows: int) -> Integers:
    """The rarest class of each row, or -1 if it has none. `owners` has the row of each tag."""
    rarest_first = np.lexsort((tags, np.bincount(tags + 1)[tags + 1]))
    tagged, firsts = np.unique(owners[rarest_first], return_index=True)
    classes = np.full(rows, -1)
    classes[tagged] = tags[rarest_first[firsts]]
    return classes


def balanced(classes: Integers, power: float, permutation: Integers) -> Integers:
    """As many positions in `classes` as it has, each class's in proportion to count^(1 - power).

    The draws are evenly spaced, so a class's total, and an example's, is off by less than one.
    `classes` must be in a random order, since that decides which examples are left out.
    """
    by_class = np.argsort(classes, kind="stable")
    counts = np.unique(classes, return_counts=True)[1]
    ends = np.cumsum(np.repeat(counts.astype(float) ** -power, counts))
    size = len(classes)
    points = (np.arange(size) + (permutation[0] + 0.5) / size) * (ends[-1] / size)
    drawn: Integers = by_class[ends[:-1].searchsorted(points, side="right")]
    return drawn[permutation]
