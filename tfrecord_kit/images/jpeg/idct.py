"""Dequantization and the inverse DCT (A.3), with libjpeg's accurate integer arithmetic.

Two neighbouring blocks are done together: a vector has a row of each. A scaled image gets 4, 2 or
1 samples from each side of a block.
"""

from typing import Any

from numpy import int32, uint8

from tfrecord_kit.common import simd
from tfrecord_kit.common.simd import Vector, astype, inlined, load, store, subroutine
from tfrecord_kit.images.jpeg.workspace import MARGIN, RUN, SAMPLE_ROWS

Rows = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector, Vector]

# libjpeg-turbo keeps 16 bits between its passes. No column of a real picture adds up to more than
# this, and up to here its sums can't overflow, so they equal ours.
_MAX_COLUMN_SUM = 2_940


def _in_each_block(picks: list[int]) -> Any:
    """A shuffle for 8 lanes of a and 8 of b, done for both blocks."""
    return simd.shuffler(n + (n & 8) + block for block in (0, 8) for n in picks)


_low_1, _high_1 = map(_in_each_block, ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]))
_low_2, _high_2 = map(_in_each_block, ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]))
_low_4, _high_4 = map(_in_each_block, ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]))
_by_rows = simd.shuffler(row + words for row in range(8) for words in (0, 16, 8, 24))


@subroutine
def transform_run(work: Any, lane: Any) -> bool:
    """Puts the run's samples in their rings. False if its coefficients are beyond belief."""
    at, largest = 0, simd.full(16, 0, int32)
    for n in range(lane.components_wanted):
        component = lane.components[n]
        size, stride = component.size, lane.sample_stride
        left = MARGIN + (lane.column - lane.left_mcu) * component.h * size
        for row in range(component.v):
            top = n * SAMPLE_ROWS + (lane.row * component.v + row) * size % SAMPLE_ROWS
            for column in range(0, RUN * component.h, 2):
                if column < lane.run * component.h:
                    rows = _dequantized(lane.coefficients, at, component.quantization)
                    largest = simd.maximum(largest, _sum_of_magnitudes(rows))
                    _write(
                        work,
                        _inverse(rows, size),
                        lane.samples,
                        top * stride + left + column * size,
                        stride,
                        size,
                    )
                at += 128
    return bool(not simd.mask_of_equal(simd.minimum(largest, _MAX_COLUMN_SUM), _MAX_COLUMN_SUM))


@inlined
def _row(coefficients: Any, at: int, table: Any, row: int) -> Vector:
    return astype(load(coefficients, at + 16 * row, 16), int32) * load(table, 16 * row, 16)


@inlined
def _dequantized(coefficients: Any, at: int, table: Any) -> Rows:
    a, b = _row(coefficients, at, table, 0), _row(coefficients, at, table, 1)
    c, d = _row(coefficients, at, table, 2), _row(coefficients, at, table, 3)
    e, f = _row(coefficients, at, table, 4), _row(coefficients, at, table, 5)
    return a, b, c, d, e, f, _row(coefficients, at, table, 6), _row(coefficients, at, table, 7)


@inlined
def _sum_of_magnitudes(rows: Rows) -> Vector:
    total = simd.full(16, 0, int32)
    for row in rows:
        total = total + simd.maximum(row, 0 - row)
    return total


@inlined
def _inverse(rows: Rows, size: int) -> Rows:
    """The samples' columns, before clamping. The first pass keeps two bits more than the last."""
    extra = (size < 8) + (size < 4) + (size < 2)
    rows = _pass(rows, size, 1 << (10 + extra), 11 + extra)
    level_shift = 128 << (18 + extra)
    return _pass(transposed(rows), size, level_shift + (1 << (17 + extra)), 18 + extra)


@inlined
def _pass(rows: Rows, size: int, bias: int, shift: int) -> Rows:
    """In one dimension. The constants have 13 bits of fraction. Only `size` rows mean anything."""
    f0, f1, f2, f3, f4, f5, f6, f7 = rows
    if size == 8:  # Loeffler, Ligtenberg and Moschytz's factorisation.
        inner, outer = rotated_even(f2, f6)
        total, difference = ((f0 + f4) << 13) + bias, ((f0 - f4) << 13) + bias
        e0, e1, e2, e3 = total + outer, difference + inner, difference - inner, total - outer
        o0, o1, o2, o3 = rotated_odd(f1, f3, f5, f7)
        s0, s1, s2, s3 = e0 + o0, e1 + o1, e2 + o2, e3 + o3
        f4, f5 = (e3 - o3) >> shift, (e2 - o2) >> shift
        f6, f7 = (e1 - o1) >> shift, (e0 - o0) >> shift
    elif size == 4:
        mean, even = (f0 << 14) + bias, f2 * 15137 - f6 * 6270
        o0 = f1 * 20995 + f3 * 7373 - f5 * 4926 - f7 * 4176
        o1 = f1 * 8697 - f3 * 17799 + f5 * 11893 - f7 * 1730
        s0, s1, s2, s3 = mean + even + o0, mean - even + o1, mean - even - o1, mean + even - o0
    elif size == 2:
        mean, o0 = (f0 << 15) + bias, f1 * 29692 - f3 * 10426 + f5 * 6967 - f7 * 5906
        s0 = mean + o0
        s1 = s2 = s3 = mean - o0
    else:
        s0 = s1 = s2 = s3 = (f0 << 16) + bias
    return s0 >> shift, s1 >> shift, s2 >> shift, s3 >> shift, f4, f5, f6, f7


@inlined
def rotated_even(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """This step and the next are the same in the forward transform."""
    both = (a + b) * 4433
    return both - b * 15137, both + a * 6270


@inlined
def rotated_odd(
    a: Vector, b: Vector, c: Vector, d: Vector
) -> tuple[Vector, Vector, Vector, Vector]:
    every = (a + b + c + d) * 9633
    ad, bc = (a + d) * -7373, (b + c) * -20995
    bd, ac = every - (b + d) * 16069, every - (a + c) * 3196
    return a * 12299 + ad + ac, b * 25172 + bc + bd, c * 16819 + bc + ac, d * 2446 + ad + bd


@inlined
def transposed(rows: Rows) -> Rows:
    a, b, c, d, e, f, g, h = rows
    a, b, c, d = _low_1(a, b), _high_1(a, b), _low_1(c, d), _high_1(c, d)
    e, f, g, h = _low_1(e, f), _high_1(e, f), _low_1(g, h), _high_1(g, h)
    a, b, c, d = _low_2(a, c), _high_2(a, c), _low_2(b, d), _high_2(b, d)
    e, f, g, h = _low_2(e, g), _high_2(e, g), _low_2(f, h), _high_2(f, h)
    return (
        *(_low_4(a, e), _low_4(b, f), _low_4(c, g), _low_4(d, h)),
        *(_high_4(a, e), _high_4(b, f), _high_4(c, g), _high_4(d, h)),
    )


@inlined
def level(values: Vector) -> Vector:
    return simd.minimum(simd.maximum(values, 0), 255)


@inlined
def _write(work: Any, columns: Rows, samples: Any, at: int, stride: int, size: int) -> None:
    """A row's bytes past `size` are overwritten, or fall in a margin."""
    a, b, c, d, e, f, g, h = columns
    left = level(a) | level(b) << 8 | level(c) << 16 | level(d) << 24
    right = level(e) | level(f) << 8 | level(g) << 16 | level(h) << 24
    store(work.block_rows, 0, simd.bitcast(_by_rows(left, right), uint8))
    if size == 8:
        for row in range(8):
            store(samples, at + row * stride, load(work.block_rows, 16 * row, 16))
        return
    for row in range(size):
        store(samples, at + row * stride, load(work.block_rows, 16 * row, 4))
        store(samples, at + row * stride + size, load(work.block_rows, 16 * row + 8, 4))
