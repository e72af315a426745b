"""Converts pixels from one RGB colour space to another, by lookups and additions alone."""

from collections.abc import Callable

import numpy as np

from tfrecord_kit.common.arrays import Bytes, Floats, Integers
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import read, store
from tfrecord_kit.images.image_file import Pixels

_WHITE = 2**15  # In linear light. A step of it is at most a tenth of a level.
_FIELD_BITS = 21
_FIELD = (1 << _FIELD_BITS) - 1
_MOST_WEIGHT = 8  # So that a sum fits its field. ProPhoto's greatest is 2.


class ColourTables:
    """What each level of each channel adds to the light, and the new level for each sum.

    `curves` have the light by level and channel, and `level_of` takes it back to the range 0 to 1.
    """

    def __init__(
        self, curves: Floats, matrix: Floats, level_of: Callable[[Floats], Floats]
    ) -> None:
        weights = matrix.clip(-_MOST_WEIGHT, _MOST_WEIGHT) * _WHITE
        shares = np.rint(curves.T[:, :, None] * weights.T[:, None, :]).astype(np.int64)
        # One integer has a field for red, green and blue, so none may be negative.
        offsets = shares.min(axis=(1, 2), keepdims=True)
        shares -= offsets
        self._shares = (shares << _FIELD_BITS * np.arange(3)).sum(axis=2).ravel()
        light = np.arange(shares.max(axis=1).sum(axis=0).max() + 1) + offsets.sum()
        self._levels = np.rint(255 * level_of(light.clip(0, _WHITE) / _WHITE)).astype(np.uint8)

    def convert(self, pixels: Pixels) -> Pixels:
        converted = np.array(pixels, order="C")
        _convert(converted.reshape(-1), self._shares, self._levels)
        return converted


@kernel(_nrt=False)
def _convert(pixels: Bytes, shares: Integers, levels: Bytes) -> None:
    for at in range(0, len(pixels) - 2, 3):
        red, green, blue = read(pixels, at), read(pixels, at + 1), read(pixels, at + 2)
        light = read(shares, red) + read(shares, 256 + green) + read(shares, 512 + blue)
        store(pixels, at, read(levels, light & _FIELD))
        store(pixels, at + 1, read(levels, light >> _FIELD_BITS & _FIELD))
        store(pixels, at + 2, read(levels, light >> 2 * _FIELD_BITS))
