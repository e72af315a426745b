"""A Gaussian blur, for programs. It works in integers, so every CPU gives one result."""

import numpy as np
from numpy import int32, uint8, uint16
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import astype, inlined, load, read, store
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Output, Parameters

_WEIGHT_BITS = 12
_KEPT_BITS = 6  # Of a level's fraction, between the two passes.
_LANES = 32


@inlined
def _reflected(place: int, length: int) -> int:
    """Where a place beyond an edge is mirrored to. The edge itself isn't repeated."""
    place = abs(place) % max(2 * length - 2, 1)
    return place if place < length else 2 * length - 2 - place


@kernel(fastmath=False)
def _weights(sigma: float, radius: int) -> NDArray[int32]:
    """From the centre outwards, as far as any is left after rounding."""
    bell = np.empty(radius + 1)
    for n in range(radius + 1):
        bell[n] = np.exp(-0.5 * (n / sigma) ** 2)
    scale = (1 << _WEIGHT_BITS) / (2 * bell.sum() - 1)
    # The running sum is what is rounded, so the weights add up to exactly one.
    weights, running, given, count = np.empty(radius + 1, int32), 0.0, 0, 1
    for n in range(radius, 0, -1):
        running += bell[n] * scale
        weights[n] = int(running + 0.5) - given
        given += weights[n]
        count = max(count, n + 1 if weights[n] else 1)
    weights[0] = (1 << _WEIGHT_BITS) - 2 * given
    return weights[:count]


@kernel
def blur(image: Pixels, parameters: Parameters, _: Output) -> None:
    """The parameters are the standard deviation and the radius, in pixels."""
    weights = _weights(parameters[0], int(parameters[1]))
    height, width, channels = image.shape
    radius, length, flat = len(weights) - 1, width * channels, image.reshape(-1)
    if not radius:
        return
    margin = radius * channels
    framed = np.empty((height + 2 * radius) * length + _LANES, uint8)
    for y in range(height + 2 * radius):
        simd.copy(framed, y * length, flat, _reflected(y - radius, height) * length, length)
    sums, line = np.empty(length + 2 * margin + _LANES, uint16), np.empty(length + _LANES, uint8)
    beyond = np.empty(2 * margin, np.int64)  # Where each value of the two margins comes from.
    for n in range(margin):
        x, channel = n // channels, n % channels
        beyond[n] = margin + _reflected(x - radius, width) * channels + channel
        beyond[margin + n] = margin + _reflected(width + x, width) * channels + channel
    for y in range(height):
        for x in range(0, length, _LANES):
            total = _weighted(framed, (y + radius) * length + x, length, weights)
            store(sums, margin + x, _rounded(total, _WEIGHT_BITS - _KEPT_BITS))
        for n in range(margin):
            store(sums, n, read(sums, read(beyond, n)))
            store(sums, margin + length + n, read(sums, read(beyond, margin + n)))
        for x in range(0, length, _LANES):
            total = _weighted(sums, margin + x, channels, weights)
            store(line, x, _rounded(total, _WEIGHT_BITS + _KEPT_BITS))
        simd.copy(flat, y * length, line, 0, length)


@inlined
def _weighted(
    values: NDArray[uint8] | NDArray[uint16], at: int, step: int, weights: NDArray[int32]
) -> simd.Vector:
    total = astype(load(values, at, _LANES), int32) * read(weights, 0)
    for n in range(1, len(weights)):
        before = astype(load(values, at - n * step, _LANES), uint16)
        after = astype(load(values, at + n * step, _LANES), uint16)
        total = total + astype(before + after, int32) * read(weights, n)
    return total


@inlined
def _rounded(total: simd.Vector, shift: int) -> simd.Vector:
    return (total + (1 << (shift - 1))) >> shift
