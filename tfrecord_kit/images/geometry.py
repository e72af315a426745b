"""Which part of an image is kept, for the writer, both engines and `predict`.

A box is (top, left, height, width) in pixels, whose edges are whole numbers. A box's own edges
need not be. A matrix takes (x, y, 1) in such pixels from before a move to after it.
`xp` is NumPy, or `augment.graph.array_ops` for tensors.
"""

from functools import lru_cache
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interpolation = Literal["bilinear", "bicubic"]
Fit = Literal["crop", "pad", "stretch"]
Size = tuple[int, int]
Box = tuple[float, float, float, float]
Matrices = NDArray[np.float64]  # [..., 3, 3]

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

    @property
    def matrix(self) -> Matrices:
        return crop_matrices(np.array(self.box), np.array(self.size))


@lru_cache(_SIZES_KEPT)
def _jpeg_scale(box: Box, size: Size) -> int:
    return int(JPEG_SCALES[jpeg_scales(np, np.array([box]), size)[0]])


def whole(source: Size, size: Size | None = None) -> Crop:
    return Crop((0, 0, *source), size or source)


@lru_cache(_SIZES_KEPT)
def centre_crop(source: Size, size: Size) -> Crop:
    return Crop(tuple(centre_boxes(np, [source], size)[0].tolist()), size)


@lru_cache(_SIZES_KEPT)
def fitted_crop(source: Size, size: Size, fit: Fit) -> Crop:
    """With "pad", the crop's size is the part of `size`, from the top left, that it fills."""
    if fit == "crop":
        return centre_crop(source, size)
    return whole(source, tuple(fitted_sizes(np.array([source]), size, fit)[0].tolist()))


def fitted_sizes(sizes: NDArray[Any], frames: ArrayLike, fit: Fit) -> NDArray[np.int64]:
    """The sizes [B, 2] at which whole images cover their frames, fit in them, or equal them."""
    zooms = np.divide(frames, sizes)
    if fit != "stretch":
        zooms = (np.max if fit == "crop" else np.min)(zooms, axis=1, keepdims=True)
    return np.asarray(np.round(sizes * zooms).clip(1), np.int64)


def padded(pixels: NDArray[Any], size: Size) -> NDArray[Any]:
    """An image [H, W, C] at the top left of a black one of that size."""
    below, beside = size[0] - pixels.shape[0], size[1] - pixels.shape[1]
    return np.pad(pixels, [(0, below), (0, beside), (0, 0)]) if below or beside else pixels


def upright_matrices(zooms: ArrayLike, shifts: ArrayLike) -> Matrices:
    """Matrices that zoom and then shift. Both are [..., 2], for down and then across."""
    zooms, shifts = np.broadcast_arrays(zooms, shifts)
    matrices = np.zeros((*zooms.shape[:-1], 3, 3))
    matrices[..., [1, 0], [1, 0]], matrices[..., [1, 0], 2], matrices[..., 2, 2] = zooms, shifts, 1
    return matrices


def crop_matrices(boxes: NDArray[Any], sizes: ArrayLike) -> Matrices:
    """The matrices that bring boxes [..., 4] to sizes [..., 2]."""
    zooms = np.divide(sizes, boxes[..., 2:])
    return upright_matrices(zooms, -boxes[..., :2] * zooms)


def centre_boxes(xp: ModuleType, sizes: Any, size: Size, crop_fraction: float = 1.0) -> Any:
    """float64 [B, 4]: what torchvision's `Resize` and then `CenterCrop` keep of sizes [B, 2].

    Those round the resized image, and the crop's corner in it, to whole pixels.
    """
    sizes, wanted = xp.asarray(sizes, "float64"), xp.asarray(size, "float64")
    filled = xp.floor(wanted / crop_fraction + _NOISE)
    resized = xp.floor(sizes / xp.min(sizes / filled, axis=1)[:, None] + _NOISE)
    steps = sizes / resized
    return xp.concatenate([xp.round((resized - wanted) / 2) * steps, wanted * steps], axis=1)


def jpeg_scales(xp: ModuleType, boxes: Any, size: ArrayLike) -> Any:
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
