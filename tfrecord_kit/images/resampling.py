"""Resizes a box of uint8 pixels with Pillow's filters, in integers, so every CPU gives one result.

Four rows of the output are made together. Each is first summed down the source's rows. The four
sums are interleaved, so that summing across then has a vector's worth to do for each pixel.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32, uint8, uint16
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import Vector, astype, inlined, load, read, store, subroutine
from tfrecord_kit.images.geometry import Box, Interpolation
from tfrecord_kit.images.image_file import Pixels

_WEIGHT_BITS = 14
_KEPT_BITS = 6  # Of a level's fraction, between the two passes.
_DOWN = 32  # Bytes of a row that are summed at once.

# One axis. Its table has, for each output, the first input and then `taps` weights.
AXIS = np.dtype([(name, np.int64) for name in ("outputs", "taps", "table", "first", "end")])
RESAMPLER = np.dtype(
    [("rows", AXIS), ("columns", AXIS), ("channels", np.int64), ("rows_done", np.int64)]
)

_interleave = simd.shuffler(n // 2 + n % 2 * _DOWN for n in range(2 * _DOWN))
# From bytes in the order [channel, row, pixel] to [row, pixel, channel], in 16 for each row.
_rgb_rows = simd.shuffler(16 * (n % 16 % 3) + 4 * (n // 16) + n % 16 // 3 for n in range(64))
_ROW_BYTES = 16
_grey_rows = simd.shuffler(4 * (n // 16) + n % 16 for n in range(64))
_row_0, _row_1, _row_2, _row_3 = (simd.shuffler(range(n, n + 16)) for n in range(0, 64, 16))


class Ring(NamedTuple):
    """The source's latest rows. Row y starts at `y % rows * stride`, and from the column `left`."""

    pixels: Pixels  # Flat, with 32 bytes to spare after the last row.
    stride: int
    rows: int
    left: int


def resample(
    pixels: Pixels, box: Box, image: Pixels, interpolation: Interpolation = "bilinear"
) -> None:
    """Fills `image`, which is contiguous. Pixels beside the box count, within reach."""
    if pixels.shape[2] not in (1, 3):
        for channel in range(pixels.shape[2]):
            plane = np.empty((*image.shape[:2], 1), uint8)
            resample(pixels[..., channel, None], box, plane, interpolation)
            image[..., channel, None] = plane
        return
    top, left, height, width = map(float, box)
    source = np.ascontiguousarray(pixels).view()
    source.flags.writeable = False  # One type, or Numba would compile for each.
    states = np.empty(1, RESAMPLER)
    _resample(states, source, (top, left, height, width), image, interpolation == "bicubic")


@kernel
def _resample(states: Any, pixels: Pixels, box: Box, image: Pixels, bicubic: bool) -> None:
    height, width, channels = pixels.shape
    state = states[0]
    tables = np.empty(begin(state, box, height, width, image.shape, bicubic), int32)
    fill_tables(state, box, height, width, bicubic, tables)
    sums_length, rows_length = scratch_lengths(state)
    sums, rows = np.empty(sums_length, uint16), np.empty(rows_length, uint8)
    # A copy of the part that is needed, since a vector would read past the end of `pixels`.
    stride, first = (state.columns.end - state.columns.first) * channels, state.columns.first
    flat, target = pixels.reshape(-1), image.reshape(-1)
    ring = Ring(
        np.empty(rows_needed(state) * stride + _DOWN, uint8), stride, rows_needed(state), first
    )
    for y in range(state.rows.first, state.rows.end):
        simd.copy(ring.pixels, y % ring.rows * stride, flat, (y * width + first) * channels, stride)
        advance(state, tables, ring, y + 1, sums, rows, target, image[0].size)


@inlined
def _reach(step: float, bicubic: bool) -> float:
    """How far the filter extends to each side, in inputs."""
    return max(step, 1.0) * (2 if bicubic else 1)


@subroutine
def begin(
    state: Any, box: Box, height: int, width: int, shape: tuple[int, int, int], bicubic: bool
) -> int:
    """Starts on a box of a source of `height` × `width`, and gives the length of its tables."""
    rows, columns = state.rows, state.columns
    rows.outputs, columns.outputs, state.channels = shape
    rows.taps = min(int(np.ceil(2 * _reach(box[2] / shape[0], bicubic))), height)
    columns.taps = min(int(np.ceil(2 * _reach(box[3] / shape[1], bicubic))), width)
    rows.table, columns.table, state.rows_done = 0, (shape[0] + 3) * (rows.taps + 1), 0
    return int(columns.table + (shape[1] + 3) * (columns.taps + 1))


@subroutine
def fill_tables(
    state: Any, box: Box, height: int, width: int, bicubic: bool, tables: NDArray[int32]
) -> None:
    """Also sets each axis's `first` and `end`, the inputs that are needed."""
    _fill_table(state.rows, box[0], box[2], height, bicubic, tables)
    _fill_table(state.columns, box[1], box[3], width, bicubic, tables)


@inlined
def _weight(distance: float, bicubic: bool) -> float:
    x = abs(distance)
    if not bicubic:
        return max(1 - x, 0.0)
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((2.5 - 0.5 * x) * x - 4) * x + 2 if x < 2 else 0.0


@subroutine
def _fill_table(
    axis: Any, start: float, length: float, inputs: int, bicubic: bool, tables: NDArray[int32]
) -> None:
    step, at, first = length / axis.outputs, axis.table, 0
    reach, narrowing = _reach(step, bicubic), 1 / max(step, 1.0)
    for n in range(axis.outputs + 3):  # The last is repeated, to fill a group of four.
        centre = start + (min(n, axis.outputs - 1) + 0.5) * step - 0.5
        first = min(max(int(np.floor(centre - reach)) + 1, 0), inputs - axis.taps)
        store(tables, at, first)
        total = 0.0
        for tap in range(axis.taps):
            total += _weight((first + tap - centre) * narrowing, bicubic)
        # The running sum is what is rounded, so the weights add up to exactly one.
        scale, running, given = (1 << _WEIGHT_BITS) / total, 0.0, 0
        for tap in range(axis.taps):
            running += _weight((first + tap - centre) * narrowing, bicubic)
            due = int(np.floor(running * scale + 0.5))
            store(tables, at + 1 + tap, due - given)
            given = due
        at += axis.taps + 1
    axis.first, axis.end = read(tables, axis.table), first + axis.taps


@inlined
def scratch_lengths(state: Any) -> tuple[int, int]:
    """Of the `sums` and the `rows` that `advance` takes."""
    inputs = (state.columns.end - state.columns.first) * state.channels
    return 4 * (inputs + _DOWN), 4 * (state.columns.outputs * state.channels + _ROW_BYTES)


@inlined
def rows_needed(state: Any) -> int:
    """The most source rows that four output rows draw on: under half the taps part each two."""
    return int(min(3 * (state.rows.taps // 2 + 1) + state.rows.taps, state.rows.end))


@subroutine
def advance(
    state: Any,
    tables: NDArray[int32],
    ring: Ring,
    rows_ready: int,
    sums: NDArray[uint16],
    rows: Pixels,
    image: Pixels,
    stride: int,
) -> None:
    """Writes the rows of the flat `image` that need only the source's first `rows_ready` rows."""
    down, length = state.rows, state.columns.outputs * state.channels
    while state.rows_done < down.outputs:
        at = state.rows_done * (down.taps + 1)
        if read(tables, at + 3 * (down.taps + 1)) + down.taps > rows_ready:
            return
        _sum_down(state, tables, at, ring, sums)
        _sum_across(state, tables, sums, rows)
        for row in range(min(4, down.outputs - state.rows_done)):
            to = (state.rows_done + row) * stride
            simd.copy(image, to, rows, row * (length + _ROW_BYTES), length)
        state.rows_done += 4


@inlined
def _rounded(total: Vector, shift: int, most: int) -> Vector:
    return simd.minimum(simd.maximum((total + (1 << (shift - 1))) >> shift, 0), most)


@inlined
def _sum_down(
    state: Any,
    tables: NDArray[int32],
    at: int,
    ring: Ring,
    sums: NDArray[uint16],
) -> None:
    """Sets `sums[4 * x + row]` for each byte x of four rows, whose table starts `at`."""
    taps, stride, capacity = state.rows.taps, ring.stride, ring.rows
    at_a, at_b, at_c, at_d = at, at + taps + 1, at + 2 * (taps + 1), at + 3 * (taps + 1)
    top_a, top_b = read(tables, at_a) % capacity * stride, read(tables, at_b) % capacity * stride
    top_c, top_d = read(tables, at_c) % capacity * stride, read(tables, at_d) % capacity * stride
    skipped = (state.columns.first - ring.left) * state.channels
    for x in range(0, (state.columns.end - state.columns.first) * state.channels, _DOWN):
        a = _column(tables, at_a, taps, ring, top_a, skipped + x)
        b = _column(tables, at_b, taps, ring, top_b, skipped + x)
        c = _column(tables, at_c, taps, ring, top_c, skipped + x)
        d = _column(tables, at_d, taps, ring, top_d, skipped + x)
        store(sums, 4 * x, simd.bitcast(_interleave(a | b << 16, c | d << 16), uint16))


@inlined
def _column(tables: NDArray[int32], at: int, taps: int, ring: Ring, row: int, x: int) -> Vector:
    total = simd.full(_DOWN, 0, int32)
    for tap in range(taps):
        total = total + astype(load(ring.pixels, row + x, _DOWN), int32) * read(
            tables, at + 1 + tap
        )
        row = row + ring.stride if row + ring.stride < ring.rows * ring.stride else 0
    return _rounded(total, _WEIGHT_BITS - _KEPT_BITS, 255 << _KEPT_BITS)


@inlined
def _sum_across(state: Any, tables: NDArray[int32], sums: NDArray[uint16], rows: Pixels) -> None:
    """Four pixels of four rows at a time. A vector holds one pixel's channels in all the rows."""
    across, channels = state.columns, state.channels
    taps, first, step = across.taps, across.first, 4 * channels
    at, length = across.table, across.outputs * channels + _ROW_BYTES
    for x in range(0, across.outputs * channels, step):
        at_b, at_c, at_d = at + taps + 1, at + 2 * (taps + 1), at + 3 * (taps + 1)
        of_a, of_b = (read(tables, at) - first) * step, (read(tables, at_b) - first) * step
        of_c, of_d = (read(tables, at_c) - first) * step, (read(tables, at_d) - first) * step
        a = b = c = d = simd.full(16, 0, int32)
        for tap in range(taps):
            a = a + astype(load(sums, of_a + tap * step, 16), int32) * read(tables, at + 1 + tap)
            b = b + astype(load(sums, of_b + tap * step, 16), int32) * read(tables, at_b + 1 + tap)
            c = c + astype(load(sums, of_c + tap * step, 16), int32) * read(tables, at_c + 1 + tap)
            d = d + astype(load(sums, of_d + tap * step, 16), int32) * read(tables, at_d + 1 + tap)
        levels = simd.bitcast(_level(a) | _level(b) << 8 | _level(c) << 16 | _level(d) << 24, uint8)
        levels = _rgb_rows(levels, levels) if channels == 3 else _grey_rows(levels, levels)
        store(rows, x, _row_0(levels, levels))
        store(rows, x + length, _row_1(levels, levels))
        store(rows, x + 2 * length, _row_2(levels, levels))
        store(rows, x + 3 * length, _row_3(levels, levels))
        at += 4 * (taps + 1)


@inlined
def _level(total: Vector) -> Vector:
    return _rounded(total, _WEIGHT_BITS + _KEPT_BITS, 255)
