"""Operations that move pixels, for programs. Each changes one image in place."""

import numpy as np
from numpy import int32, uint8

from tfrecord_kit.common import simd
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import astype, load, store
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Output, Parameters

_PIXELS, _BYTES = 16, 48  # Of RGB, mirrored at a time.
_mirrored = simd.shuffler(3 * (_PIXELS - 1 - n // 3) + n % 3 for n in range(_BYTES))
_ONE = 1 << 32  # A pixel, in the fixed point of a warp.


@kernel
def mirror(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Left to right."""
    height, width, channels = image.shape
    flat, length = image.reshape(-1), width * channels
    line = np.empty(length, uint8)
    for start in range(0, height * length, length):
        simd.copy(line, 0, flat, start, length)
        if channels == 3 and width >= _PIXELS:
            for at in range(0, length, _BYTES):
                at = min(at, length - _BYTES)
                vector = load(line, length - _BYTES - at, _BYTES)
                store(flat, start + at, _mirrored(vector, vector))
        else:
            for channel in range(channels):
                for at in range(channel, length, channels):
                    store(flat, start + at, simd.read(line, length - channels - at + 2 * channel))


@kernel
def turn_over(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Top to bottom."""
    flat, length = image.reshape(-1), image[0].size
    before = flat.copy()
    for start in range(0, len(flat), length):
        simd.copy(flat, start, before, len(flat) - length - start, length)


@kernel
def shift(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Moves by whole pixels (down, right), over black."""
    height, width, channels = image.shape
    down, right, length = int(parameters[0]), int(parameters[1]) * channels, width * channels
    flat = image.reshape(-1)
    before = flat.copy()
    for i in range(len(flat)):
        flat[i] = 0
    for y in range(max(down, 0), min(height + down, height) if abs(right) < length else 0):
        at = (y - down) * length + max(-right, 0)
        simd.copy(flat, y * length + max(right, 0), before, at, length - abs(right))


@kernel
def paint(image: Pixels, parameters: Parameters, _: Output) -> None:
    """The parameters are a box inside the image, and a value."""
    top, left, channels = int(parameters[0]), int(parameters[1]), image.shape[2]
    for y in range(top, top + int(parameters[2])):
        line = image[y].reshape(-1)[left * channels : (left + int(parameters[3])) * channels]
        for i in range(len(line)):
            line[i] = uint8(parameters[4])


@kernel(fastmath=False)
def warp(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Bilinear, over black. The parameters are a 2×3 matrix, from a new (x, y, 1) to the old."""
    height, width, channels = image.shape
    flat, length, stride = image.reshape(-1), width * channels, (width + 3) * channels
    # With a black pixel before each row and column and two after, any place can be clamped.
    framed, line = np.zeros((height + 3) * stride + 4, uint8), np.empty(length + 4, uint8)
    for y in range(height):
        simd.copy(framed, (y + 1) * stride + channels, flat, y * length, length)
    step_x, step_y = int(parameters[0] * _ONE), int(parameters[3] * _ONE)
    for y in range(height):
        old_x = int((parameters[1] * y + parameters[2] + 1 + 1 / 512) * _ONE)
        old_y = int((parameters[4] * y + parameters[5] + 1 + 1 / 512) * _ONE)
        for to in range(0, length, channels):
            across = min(max(old_x >> 24, 0), width + 1 << 8)
            down = min(max(old_y >> 24, 0), height + 1 << 8)
            at = (down >> 8) * stride + (across >> 8) * channels
            a, b = astype(load(framed, at, 4), int32), astype(load(framed, at + channels, 4), int32)
            at += stride
            c, d = astype(load(framed, at, 4), int32), astype(load(framed, at + channels, 4), int32)
            upper, lower = (a << 8) + (b - a) * (across & 255), (c << 8) + (d - c) * (across & 255)
            store(line, to, (upper << 8) + (lower - upper) * (down & 255) + (1 << 15) >> 16)
            old_x, old_y = old_x + step_x, old_y + step_y
        simd.copy(flat, y * length, line, 0, length)
