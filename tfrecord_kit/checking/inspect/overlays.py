"""Draws boxes and masks over a picture, in one colour for each class."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tfrecord_kit.format.features import IGNORED

_GOLDEN = 0.618034  # Steps of this share of a turn keep neighbours' hues far apart.
_TINT = 0.45


def colour_of(number: int) -> tuple[int, ...]:
    shade = colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.9, 1 - number // 5 % 3 * 0.2)
    return tuple(round(255 * part) for part in shade)


def annotated(
    image: Image.Image, arrays: Mapping[str, NDArray[Any]], size: tuple[int, ...]
) -> tuple[Image.Image, set[int]]:
    """The picture with an example's arrays, which are for an image of `size`; and their classes."""
    if "mask" in arrays:
        return _with_mask(image, arrays["mask"]), {*np.unique(arrays["mask"]).tolist()} - {IGNORED}
    draw, labels = ImageDraw.Draw(image), arrays["labels"]
    boxes = arrays["boxes"] * np.tile(np.divide(image.size, size[1::-1]), 2)
    for n in np.flatnonzero(labels >= 0):
        x1, y1, x2, y2 = boxes[n].round().tolist()
        width = 1 if "crowd" in arrays and arrays["crowd"][n] else 2
        corners = x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)
        draw.rectangle(corners, outline=colour_of(int(labels[n])), width=width)
    return image, {*labels[labels >= 0].tolist()}


def _with_mask(image: Image.Image, mask: NDArray[Any]) -> Image.Image:
    """Classes are tinted and outlined. What is ignored is hatched."""
    resized = Image.fromarray(mask.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    mask = np.asarray(resized)
    numbers, places = np.unique(mask, return_inverse=True)
    colours = np.array([*map(colour_of, numbers.tolist())])[places.reshape(mask.shape)]
    is_edge = np.diff(mask, axis=0, append=mask[-1:]) | np.diff(mask, append=mask[:, -1:]) != 0
    is_ignored, is_stripe = mask == IGNORED, np.indices(mask.shape).sum(axis=0) % 6 == 0
    colours[is_ignored] = 255
    tint = np.where(is_ignored, is_stripe, np.where(is_edge, 1, _TINT))[..., None]
    return Image.fromarray((np.asarray(image) * (1 - tint) + colours * tint).astype(np.uint8))
