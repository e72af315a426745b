"""Copies and converts uint8 pixels."""

import math

import numpy as np
from numpy import float32

from tfrecord_kit.augment.draws import Array
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.reading.normalization import Normalization


@kernel
def gather_rows(data: Array, begins: Array, rows: Array) -> None:
    for n in range(len(rows)):
        source, row = data[begins[n] :], rows[n]
        for i in range(len(row)):
            row[i] = source[i]


def convert(images: Array, floats: Array, normalization: Normalization | None) -> None:
    """Fills in float32((level / 255 - mean) / std), rounded to the type of `floats`."""
    # One for each byte of a row, so that the loops needn't know of channels.
    mean, std = (np.resize(v, math.prod(images.shape[-2:])) for v in normalization or (0, 1))
    gains, offsets = 1 / (255 * std), -mean / std
    levels, floats = images.reshape(-1, len(gains)), floats.reshape(-1, len(gains))
    if floats.dtype == float32:
        _as_float32(levels, floats, gains, offsets)
    else:
        floats[:] = (levels * gains + offsets).astype(float32)


@kernel
def _as_float32(levels: Array, floats: Array, gains: Array, offsets: Array) -> None:
    for y in range(len(levels)):
        for i in range(len(gains)):
            floats[y, i] = levels[y, i] * gains[i] + offsets[i]
