"""Checks an annotation against its image, and moves it as the stored pixels were moved."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipelines.annotations.mask_forms import distinct, read_mask, turned_mask
from pipelines.annotations.outlines import paint, parse_outlines
from pipelines.job.encoder import ImageEncoder
from pipelines.planning.labelling import VOID
from pipelines.planning.rows import Row
from pipelines.source_image import SourceBoxes, SourceMask
from pipelines.sources.packed.scratch import read_packed
from tfrecord_kit.format.features import IGNORED, MaskFile, Objects
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.box_geometry import areas, warped_boxes
from tfrecord_kit.images.geometry import Matrices, Size, box_as_stored
from tfrecord_kit.images.image_file import ImageFile
from tfrecord_kit.images.orientation import turned_size
from tfrecord_kit.images.resizing import stored_crop, stored_size
from tfrecord_kit.images.storing import open_image

MISFIT = "annotation_misfit"
_MAX_OVERHANG = 0.2  # Of the image's side. Any more, and the numbers mean something else.
_ROUNDING = 0.01  # Of a pixel, as shares with a few digits are off.
_TURNS_BACK = {6: 8, 8: 6}  # Each other turn undoes itself.


class Placed(NamedTuple):
    """What a record holds for an annotation, and what became of its objects."""

    value: Objects | MaskFile
    counts: Counter[str]
    matrix: Matrices | None = None  # From the source's upright pixels, if the image was resized.


class _Frame(NamedTuple):
    """An image's size before EXIF turns it, and that turn."""

    size: Size
    orientation: int

    @property
    def upright(self) -> Size:
        return turned_size(self.size, self.orientation)

    def turn_for(self, stated: Size, what: str, before_exif: bool) -> int:
        """The turn that annotations still need, if they were made for the `stated` size."""
        fitting = {1: self.upright, self.orientation: self.size}
        turns = [turn for turn, size in fitting.items() if stated == size or not all(stated)]
        if not turns:
            raise _misfit(f"Its {what} for {stated[1]}x{stated[0]} pixels", self.upright)
        return turns[-1 if before_exif else 0]


def load_mask(row: Row, encoder: ImageEncoder) -> Any:
    """What `place` needs besides the image. It waits on storage."""
    if row.rejected or not isinstance(mask := row.annotation, SourceMask):
        return None
    return (read_packed if mask.painted else encoder.load)(mask.as_image(row.id))


def place(row: Row, image: Any, mask: Any, encoder: ImageEncoder) -> Placed:
    """`image` and `mask` are as they were loaded or opened. Raises RejectedImage."""
    if isinstance(image, bytes | ImageFile):
        header = open_image(image) if isinstance(image, bytes) else image
        frame = _Frame((header.height, header.width), header.orientation)
    else:
        frame = _Frame(image.shape[:2], 1)
    size = stored_size(frame.upright, encoder.options)
    matrix = None if size == frame.upright else stored_crop(frame.upright, encoder.options).matrix
    if isinstance(row.annotation, SourceBoxes):
        return _place_boxes(row.annotation, _numbers(row), frame, matrix, encoder)
    assert row.annotation is not None
    with encoder.budget.decoding(frame.size[0] * frame.size[1] * 16):
        classes, counts = (_painted if row.annotation.painted else _read)(row, mask, frame, encoder)
        if matrix is not None:
            from tfrecord_kit.images.mask_warps import warped_mask  # Late, since it loads Numba.

            classes = warped_mask(classes, matrix, size)
        return Placed(MaskFile.of(classes), counts, matrix)


def _numbers(row: Row) -> dict[str, int]:
    assert isinstance(row.label, tuple)
    assert isinstance(row.stored_label, tuple)
    return dict(zip(map(str, row.label), map(int, row.stored_label), strict=True))


def _place_boxes(
    source: SourceBoxes,
    numbers: Mapping[str, int],
    frame: _Frame,
    matrix: Matrices | None,
    encoder: ImageEncoder,
) -> Placed:
    turn = frame.turn_for(source.size, "boxes are", encoder.before_exif)
    drawn_on, given = frame.upright if turn == 1 else frame.size, source.corners()
    sides = np.array(drawn_on[::-1] * 2, float)
    boxes = given * sides if source.are_shares else given
    overhang = np.maximum(-boxes, boxes - sides)
    is_sound = (overhang <= _MAX_OVERHANG * sides).all(1) & (boxes[:, :2] <= boxes[:, 2:]).all(1)
    for box in boxes[~is_sound]:
        raise _misfit("It has a box from ({:g}, {:g}) to ({:g}, {:g})".format(*box), drawn_on)
    if not source.are_shares and given.max(initial=0) <= 1 + _ROUNDING and (given % 1).any():
        raise _misfit("Its boxes all lie in one pixel, as shares of its sides would", drawn_on)
    boxes = boxes.clip(0, sides)
    if turn != 1:
        x1, y1, x2, y2 = boxes.T
        top, left, height, width = box_as_stored(
            (y1, x1, y2 - y1, x2 - x1), drawn_on, _TURNS_BACK.get(turn, turn)
        )
        boxes = np.stack([left, top, left + width, top + height], axis=1)
    size = stored_size(frame.upright, encoder.options)
    moved = boxes if matrix is None else warped_boxes(boxes[None], matrix[None], size)[1][0]
    has_area, kept = areas(boxes) > 0, areas(moved) > 0
    places = kept.nonzero()[0].tolist()
    counts = {
        "written": kept,
        "clipped": kept & (overhang > _ROUNDING).any(axis=1),
        "no_area": ~has_area,
        "outside_the_crop": has_area & ~kept,
    }
    objects = Objects(
        boxes=tuple(map(tuple, (moved[kept] / (size[::-1] * 2)).tolist())),
        labels=tuple(numbers[source.names[n]] for n in places),
        crowd=tuple(bool(source.crowd[n]) for n in places),
    )
    totals = Counter({name: each.tolist().count(True) for name, each in counts.items()})
    return Placed(objects, totals, matrix)


def _read(
    row: Row, file: Any, frame: _Frame, encoder: ImageEncoder
) -> tuple[NDArray[Any], Counter[str]]:
    mask = read_mask(file, row.id)
    codes, classes = mask.codes, np.array(row.stored_label)
    turn = frame.turn_for(codes.shape[:2], "mask is", encoder.before_exif)
    classes = _narrowed(np.where(classes == VOID, IGNORED, classes))
    values = distinct(codes)
    if codes.dtype == np.uint32:
        pixels = classes[np.searchsorted(values, codes)]
    else:
        table = np.zeros(int(values[-1]) + 1, classes.dtype)
        table[values] = classes
        pixels = table.take(codes)
    is_thresholded = mask.is_lossy or len(values) > 2 == len({*classes.tolist()})
    return turned_mask(pixels, turn), Counter(written=1, thresholded=int(is_thresholded))


def _painted(
    row: Row, data: bytes, frame: _Frame, encoder: ImageEncoder
) -> tuple[NDArray[Any], Counter[str]]:
    numbers = _numbers(row)
    try:
        outlines = parse_outlines(data)
        turn = frame.turn_for(outlines.size, "polygons are", encoder.before_exif)
        size = frame.upright if turn == 1 else frame.size
        pixels, counts = paint(outlines, size, numbers, background=next(iter(numbers.values())))
    except ValueError as cause:
        raise _misfit(f"Its objects can't be painted ({cause})", frame.upright) from None
    return turned_mask(_narrowed(pixels), turn), counts


def _narrowed(classes: NDArray[Any]) -> NDArray[Any]:
    return classes.astype(np.uint8 if classes.max() <= IGNORED else np.uint16)


def _misfit(cause: str, size: Size) -> RejectedImage:
    return RejectedImage(MISFIT, f"{cause}, and the image has {size[1]}x{size[0]}.")  # type: ignore[arg-type]
