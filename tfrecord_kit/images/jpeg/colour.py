"""From rows of samples to rows of pixels: libjpeg's smooth upsampling, and JFIF's YCbCr to RGB."""

from typing import Any

from numpy import int16, int32, uint8

from tfrecord_kit.common import simd
from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.simd import Vector, astype, inlined, load, read, store, subroutine
from tfrecord_kit.images.jpeg.idct import level
from tfrecord_kit.images.jpeg.workspace import MARGIN, SAMPLE_ROWS

_PIXELS, _HALF = 32, 16  # At a time.
_interleave = simd.shuffler(n // 2 + n % 2 * _HALF for n in range(_PIXELS))
_without_fourth = simd.shuffler(n + n // 3 for n in range(3 * _PIXELS))
_tripled = simd.shuffler(n // 3 for n in range(3 * _PIXELS))


@inlined
def _row_start(lane: Any, component: int, row: int) -> int:
    """Where that row would have the image's first sample."""
    own = lane.components[component]
    ring_row = component * SAMPLE_ROWS + row % SAMPLE_ROWS
    return int(ring_row * lane.sample_stride + MARGIN - lane.left_mcu * own.h * own.size)


@inlined
def extend_edges(lane: Any) -> None:
    """Repeats the first and last chroma samples of the row of MCUs, where they are the image's."""
    for component in range(1, 3):
        own = lane.components[component]
        for row in range(lane.row * own.size, (lane.row + 1) * own.size):
            start = _row_start(lane, component, row)
            if lane.left_mcu == 0:
                store(lane.samples, start - 1, read(lane.samples, start))
            if lane.right_mcu == lane.mcus_across:
                end = start + own.columns
                store(lane.samples, end, read(lane.samples, end - 1))


@subroutine
def convert_row(lane: Any, y: int, channels: int, pixels: Bytes, to: int) -> None:
    """Writes columns `lane.left` to `lane.right` of row y, and up to 31 pixels after them."""
    samples, left, right = lane.samples, lane.left, lane.right
    luma = _row_start(lane, 0, y)
    if lane.components_wanted == 1:
        for x in range(left, right, _PIXELS):
            grey, at = load(samples, luma + x, _PIXELS), to + channels * (x - left)
            if channels == 1:
                store(pixels, at, grey)
            else:
                store(pixels, at, _tripled(grey, grey))
        return
    chroma = lane.components[1]
    is_wide, is_tall = lane.is_wide, lane.is_tall
    # libjpeg merely repeats samples at the smallest scale, and in the narrowest images.
    reach = int(lane.components[0].size > 1 and chroma.columns > 2)
    near = far = y
    if is_tall:
        near = y >> 1
        far = min(max(near + (reach if y & 1 else -reach), 0), chroma.rows - 1)
    near, far = _row_start(lane, 1, near), _row_start(lane, 1, far)
    to_cr, biases = SAMPLE_ROWS * lane.sample_stride, (8, 7) if is_tall else (4, 8)
    for x in range(left, right, _PIXELS):
        if is_wide:
            half = x >> 1
            cb = _upsampled(samples, near + half, far + half, reach, biases)
            cr = _upsampled(samples, near + to_cr + half, far + to_cr + half, reach, biases)
        else:
            cb = astype(load(samples, near + x, _PIXELS), int32)
            cr = astype(load(samples, near + to_cr + x, _PIXELS), int32)
        luminance = astype(load(samples, luma + x, _PIXELS), int32)
        store(pixels, to + 3 * (x - left), _rgb(luminance, cb - 128, cr - 128))


@inlined
def _between_rows(samples: Bytes, near: int, far: int) -> Vector:
    return astype(load(samples, near, _HALF), int16) * 3 + astype(load(samples, far, _HALF), int16)


@inlined
def _upsampled(samples: Bytes, near: int, far: int, reach: int, biases: tuple[int, int]) -> Vector:
    """Each way, three quarters of the nearer sample and a quarter of the farther."""
    nearer = _between_rows(samples, near, far) * 3
    even = nearer + _between_rows(samples, near - reach, far - reach) + biases[0]
    odd = nearer + _between_rows(samples, near + reach, far + reach) + biases[1]
    return astype(_interleave(even >> 4, odd >> 4), int32)


@inlined
def _rgb(y: Vector, cb: Vector, cr: Vector) -> Vector:
    """The factors are 1.402, 0.34414, 0.71414 and 1.772, with 16 bits of fraction."""
    y = (y << 16) + (1 << 15)
    red, green, blue = y + cr * 91881, y - cb * 22554 - cr * 46802, y + cb * 116130
    packed = simd.bitcast(
        level(red >> 16) | level(green >> 16) << 8 | level(blue >> 16) << 16, uint8
    )
    return _without_fourth(packed, packed)
