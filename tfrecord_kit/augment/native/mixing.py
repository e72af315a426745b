"""Kernels that mix each image of a batch with the one before it."""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.images.image_file import Pixels


@kernel
def paste_from_previous(images: Pixels, boxes: NDArray[np.int32]) -> None:
    columns, channels = images.shape[2:]
    flats = images.reshape(len(images), -1)
    last = flats[-1].copy()
    for row in range(len(images) - 1, -1, -1):  # Backwards, so that the partner is still whole.
        partner = flats[row - 1] if row else last
        top, left, height, width = boxes[row]
        for y in range(top, top + height if width else top):
            at = (y * columns + left) * channels
            simd.copy(flats[row], at, partner, at, width * channels)


@kernel
def _blend(flat: Pixels, partner: Pixels, share: Any) -> None:
    for i in range(len(flat)):
        own = float32(flat[i])
        flat[i] = np.int32(own + share * (float32(partner[i]) - own) + float32(0.5))


@kernel
def blend_with_previous(images: Pixels, shares: NDArray[float32]) -> None:
    flats = images.reshape(len(images), -1)
    last = flats[-1].copy()
    for row in range(len(images) - 1, 0, -1):
        _blend(flats[row], flats[row - 1], shares[row])
    _blend(flats[0], last, shares[0])
