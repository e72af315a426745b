"""Which part of an image is kept, for the writer, both engines and `predict`.

A box is (top, left, height, width) in pixels, whose edges are whole numbers. A box's own edges
need not be. `xp` is NumPy, or `augment.graph.array_ops` for tensors.
"""

from functools import lru_cache
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

Interpolation = Literal["bilinear", "bicubic"]
Size = tuple[int, int]
Box = tuple[float, float, float, float]

JPEG_SCALES = (1, 2, 4, 8)
# libjpeg shrinks with another filter than ours. If ours then shrinks by this much more, the result
# is within a level, on average, of shrinking the whole image.
_LEAST_SHRINK_AFTER_SCALING = 2.5
_SIZES_KEPT = 1_024  # Photos come in few sizes, and NumPy is slow for one at a time.
_NOISE = 1e-6  # 224 / 0.875 must round down to 256.


class Crop(NamedTuple):
    """A box of an upright image, and the size that it is brought to."""

    box: Box
    size: Size
    interpolation: Interpolation = "bilinear"

    @property
    def jpeg_scale(self) -> int:
        return _jpeg_scale(self.box, self.size)


@lru_cache(_SIZES_KEPT)
def _jpeg_scale(box: Box, size: Size) -> int:
    return int(JPEG_SCALES[jpeg_scales(np, np.array([box]), size)[0]])


def whole(source: Size, size: Size | None = None) -> Crop:
    return Crop((0, 0, *source), size or source)


@lru_cache(_SIZES_KEPT)
def centre_crop(source: Size, size: Size) -> Crop:
    return Crop(tuple(centre_boxes(np, [source], size)[0].tolist()), size)


def centre_boxes(xp: ModuleType, sizes: Any, size: Size, crop_fraction: float = 1.0) -> Any:
    """float64 [B, 4]: what torchvision's `Resize` and then `CenterCrop` keep of sizes [B, 2].

    Those round the resized image, and the crop's corner in it, to whole pixels.
    """
    sizes, wanted = xp.asarray(sizes, "float64"), xp.asarray(size, "float64")
    filled = xp.floor(wanted / crop_fraction + _NOISE)
    resized = xp.floor(sizes / xp.min(sizes / filled, axis=1)[:, None] + _NOISE)
    steps = sizes / resized
    return xp.concatenate([xp.round((resized - wanted) / 2) * steps, wanted * steps], axis=1)


def jpeg_scales(xp: ModuleType, boxes: Any, size: Size) -> Any:
    """For each box, the place in JPEG_SCALES of the smallest decode that is enough for `size`."""
    shrinks = xp.min(boxes[:, 2:] / xp.asarray(size, "float64"), axis=1)[:, None]
    least = xp.asarray(JPEG_SCALES[1:], "float64") * _LEAST_SHRINK_AFTER_SCALING
    return xp.sum(xp.asarray(shrinks >= least, "int32"), axis=1)


def box_as_stored(box: Box, upright: Size, orientation: int) -> Box:
    """Where a box of the upright picture lies in pixels that EXIF says to turn."""
    top, left, height, width = box
    if orientation in (3, 4, 7, 8):
        top = upright[0] - top - height
    if orientation in (2, 3, 6, 7):
        left = upright[1] - left - width
    return (left, top, width, height) if orientation > 4 else (top, left, height, width)
