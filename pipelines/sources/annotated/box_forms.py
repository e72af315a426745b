"""What a box's four numbers are, and which form the boxes show where their headings don't say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from pipelines.sources.annotated.download import Download
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.geometry import Size
from tfrecord_kit.images.orientation import turned_size
from tfrecord_kit.images.storing import open_image

BoxForm = Literal["corner", "centre", "two corners"]
MAX_SHARE = 1.5  # A table with no greater number is in shares of the sides.

_SAMPLES = (200, 5000)  # Images. Small objects seldom touch an edge.
_SLACK = 0.01  # Of a side, besides a pixel.
_PROOF = 3  # Boxes. One that sticks out may be a slip of the hand.


def corners_of(form: BoxForm, x: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    """x1, y1, x2, y2, for numbers or for arrays of them."""
    if form == "centre":
        x, y = x - a / 2, y - b / 2
    return (x, y, a, b) if form == "two corners" else (x, y, x + a, y + b)


def fitting_forms(
    forms: Sequence[BoxForm],
    images: Mapping[str, Any],
    boxes_of: Callable[[Any], tuple[list[Sequence[float]], Size]],
    download: Download,
) -> list[BoxForm]:
    """Those of `forms` under which the boxes stay in their images. The first is the usual one.

    `boxes_of` takes a value of `images`, and gives its boxes' numbers and its stated size or zeros.
    """
    ids = list(images)
    for count in _SAMPLES:
        sample = {id: boxes_of(images[id]) for id in ids[:: len(ids) // count + 1]}
        boxes = _with_sides({id: each for id, each in sample.items() if each[0]}, download)
        misfits = [_misfits(form, boxes) for form in forms]
        least = min(misfits)
        fitting = [form for form, n in zip(forms, misfits, strict=True) if n <= 2 * least]
        if least == len(boxes):  # There are none, or they will be rejected in any form.
            fitting = [forms[0]]
        elif forms[0] not in fitting and misfits[0] < min(_PROOF, len(boxes)):
            fitting.insert(0, forms[0])
        if len(fitting) == 1 or len(sample) == len(ids):
            break
    return fitting


def _with_sides(sample: dict[str, tuple[list[Sequence[float]], Size]], download: Download) -> Any:
    """A row for each box: its numbers, its image's width and height, and a pixel's size."""
    if all(max(box) <= MAX_SHARE for boxes, _ in sample.values() for box in boxes):
        rows = [(*box, 1, 1, 0) for boxes, _ in sample.values() for box in boxes]
    else:
        sizes = {id: size for id, (_, size) in sample.items() if all(size)}
        sizes.update(_sizes([id for id in sample if id not in sizes], download))
        rows = [(*box, *size[::-1], 1) for id, size in sizes.items() for box in sample[id][0]]
    return np.reshape(rows, (-1, 7))


def _sizes(ids: list[str], download: Download) -> Iterator[tuple[str, Size]]:
    for id, data in download.images.read(ids):
        with suppress(RejectedImage):
            file = open_image(data)
            turn = 1 if download.options.before_exif else file.orientation
            yield id, turned_size((file.height, file.width), turn)


def _misfits(form: BoxForm, boxes: Any) -> int:
    sides, slack = boxes[:, 4:6], _SLACK * boxes[:, 4:6] + boxes[:, 6:]
    with np.errstate(all="ignore"):
        first, last = np.hsplit(np.stack(corners_of(form, *boxes[:, :4].T), axis=1), 2)
    return int((~((first >= -slack) & (first <= last) & (last <= sides + slack))).any(1).sum())
