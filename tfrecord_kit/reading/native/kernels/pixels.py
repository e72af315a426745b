"""Copies, converts and resizes uint8 pixels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32, uint32, uint64

from tfrecord_kit.augment.draws import Array
from tfrecord_kit.common.kernels import kernel

_EXPONENT_BITS = {"float16": 5, "bfloat16": 8}


@kernel
def gather_rows(data: Array, begins: Array, rows: Array) -> None:
    for n in range(len(rows)):
        source, row = data[begins[n] :], rows[n]
        for i in range(len(row)):
            row[i] = source[i]


def scale_to_one(images: Array, floats: Array) -> None:
    """Fills in float32(level / 255), rounded to the type of `floats`."""
    levels, floats = images.reshape(-1), floats.reshape(-1)
    if floats.dtype == float32:
        _as_float32(levels, floats)
    elif floats.dtype.name in _EXPONENT_BITS:  # Numba has no 16-bit floats.
        _as_16_bits(levels, floats.view(np.uint16), _EXPONENT_BITS[floats.dtype.name])
    else:
        floats[:] = levels / float32(255)


@kernel
def _as_float32(levels: Array, floats: Array) -> None:
    for i in range(len(levels)):
        floats[i] = levels[i] * (1 / 255)  # In float64, or it wouldn't round as a division does.


@kernel
def _as_16_bits(levels: Array, floats: Array, exponent_bits: int) -> None:
    # The casts keep every step in 32 bits, which doubles what one instruction does.
    spare_bits, bias = uint32((8 - exponent_bits) & 7), uint32(128 - (1 << exponent_bits - 1) << 23)
    for i in range(len(levels)):
        bits = float32(float32(levels[i]) * float32(1 / 255)).view(uint32)
        rounded = uint32(uint32(uint32(bits - bias) << spare_bits) + uint32(0x8000))
        floats[i] = rounded >> uint32(16) if levels[i] else 0


@kernel
def _taps(length: int, wanted: int) -> tuple[Array, Array]:
    """Each output's first input, and the weights from there on: a triangle as wide as it covers."""
    step = length / wanted
    reach = max(step, 1.0)
    count = min(int(np.ceil(2 * reach)), length)
    firsts, weights = np.empty(wanted, np.int64), np.empty((wanted, count), float32)
    for n in range(wanted):
        centre, total = (n + 0.5) * step - 0.5, 0.0
        firsts[n] = min(max(int(np.floor(centre - reach)) + 1, 0), length - count)
        for tap in range(count):
            weights[n, tap] = max(1 - abs(firsts[n] + tap - centre) / reach, 0.0)
            total += weights[n, tap]
        for tap in range(count):
            weights[n, tap] /= total
    return firsts, weights


@kernel
def shrink(pixels: Array, top: int, left: int, height: int, width: int, image: Array) -> None:
    """A box of `pixels` into `image`, antialiased as TensorFlow and Pillow do. OpenCV can't."""
    channels = image.shape[2]
    (tops, downs), (lefts, acrosses) = _taps(height, image.shape[0]), _taps(width, image.shape[1])
    lines, line = pixels.reshape(len(pixels), -1), np.empty(width * channels, float32)
    for y in range(image.shape[0]):
        for i in range(len(line)):
            line[i] = 0.5
        for tap in range(downs.shape[1]):
            source, weight = lines[top + tops[y] + tap][left * channels :], downs[y, tap]
            for i in range(len(line)):
                line[i] += weight * float32(source[i])
        for x in range(image.shape[1]):
            red = green = blue = float32(0)
            for tap in range(acrosses.shape[1]):
                # Unsigned, so that Numba needn't allow for a negative index.
                at, weight = np.uint64((lefts[x] + tap) * channels), acrosses[x, tap]
                red += weight * line[at]
                if channels == 3:
                    green += weight * line[at + np.uint64(1)]
                    blue += weight * line[at + np.uint64(2)]
            image[y, x, 0] = np.int32(red)
            if channels == 3:
                image[y, x, 1], image[y, x, 2] = np.int32(green), np.int32(blue)


@intrinsic
def _blend_four(
    _typing: Any, target: Any, _to: Any, source: Any, _at: Any, _step: Any, _share: Any
) -> Any:
    """target[to : to + 4] = a + share * (b - a). a is source[at : at + 4], and b is `step` on.

    Numba wouldn't work on a pixel's channels together.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats = ir.VectorType(ir.FloatType(), 4)
        target, to, source, at, step, share = arguments

        def four_at(array: Any, index: Any) -> Any:
            data = context.make_array(signature.args[0])(context, builder, array).data
            return builder.bitcast(builder.gep(data, [index]), floats.as_pointer())

        a, b = (builder.load(four_at(source, i), align=4) for i in (at, builder.add(at, step)))
        shares = floats(ir.Undefined)
        for lane in range(4):
            shares = builder.insert_element(shares, share, ir.IntType(32)(lane))
        blend = builder.fadd(a, builder.fmul(shares, builder.fsub(b, a)))
        builder.store(blend, four_at(target, to), align=4)

    return types.none(
        target, types.int64, source, types.int64, types.int64, types.float32
    ), generate


@kernel
def _neighbours(length: int, wanted: int) -> tuple[Array, Array]:
    """Each output's first input, and the share of the next one."""
    firsts, shares = np.empty(wanted, np.int64), np.empty(wanted, float32)
    for n in range(wanted):
        centre = min(max((n + 0.5) * length / wanted - 0.5, 0), length - 1)
        firsts[n], shares[n] = int(centre), centre - int(centre)
    return firsts, shares


@kernel
def interpolate(pixels: Array, top: int, left: int, height: int, width: int, image: Array) -> None:
    """A box of `pixels` into `image`, bilinearly."""
    rows, columns, channels = image.shape
    (tops, downs), (lefts, acrosses) = _neighbours(height, rows), _neighbours(width, columns)
    for x in range(columns):
        lefts[x] *= channels
    sources, targets = pixels.reshape(len(pixels), -1), image.reshape(rows, -1)
    line, blended = (
        np.zeros(width * channels + 8, float32),
        np.empty(columns * channels + 4, float32),
    )
    begin = uint64(left * channels)
    for y in range(rows):
        upper, lower, down = top + tops[y], top + min(tops[y] + 1, height - 1), downs[y]
        for i in range(uint64(width * channels)):
            above = float32(sources[upper, begin + i])
            line[i] = above + down * (float32(sources[lower, begin + i]) - above) + float32(0.5)
        for x in range(columns):
            at, share = lefts[x], acrosses[x]
            _blend_four(blended, x * channels, line, at, channels, share)  # type: ignore[call-arg]
        for i in range(columns * channels):
            targets[y, i] = np.int32(blended[i])
