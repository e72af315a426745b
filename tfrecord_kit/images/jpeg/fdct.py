"""The forward DCT and quantization (A.3), with libjpeg's accurate integer arithmetic.

As in `idct`, two neighbouring blocks are done together, and a vector has a row of each.
"""

from typing import Any

from numpy import int32

from tfrecord_kit.common import simd
from tfrecord_kit.common.simd import Vector, astype, inlined, load, store, subroutine
from tfrecord_kit.images.jpeg.idct import Rows, rotated_even, rotated_odd, transposed

RECIPROCAL_BITS = 19  # Enough to divide 11 bits by 8 bits exactly.


@subroutine
def transform_pair(samples: Any, at: int, stride: int, table: Any, coefficients: Any) -> None:
    """`table` has half of each step for the 128 coefficients, and then each step's reciprocal."""
    a, b = _row(samples, at, stride, 0), _row(samples, at, stride, 1)
    c, d = _row(samples, at, stride, 2), _row(samples, at, stride, 3)
    e, f = _row(samples, at, stride, 4), _row(samples, at, stride, 5)
    rows = a, b, c, d, e, f, _row(samples, at, stride, 6), _row(samples, at, stride, 7)
    to = 0
    for row in _pass(transposed(_pass(transposed(rows), 11)), 15):
        sign = row >> 31 | 1
        # The transform leaves them 8 times too large.
        magnitude = (row * sign + load(table, to, 16)) >> 3
        store(coefficients, to, (magnitude * load(table, 128 + to, 16) >> RECIPROCAL_BITS) * sign)
        to += 16


@inlined
def _row(samples: Any, at: int, stride: int, row: int) -> Vector:
    return astype(load(samples, at + row * stride, 16), int32) - 128


@inlined
def _pass(rows: Rows, shift: int) -> Rows:
    """In one dimension. The constants have 13 bits of fraction."""
    s0, s1, s2, s3, s4, s5, s6, s7 = rows
    e0, e1, e2, e3 = s0 + s7, s1 + s6, s2 + s5, s3 + s4
    f6, f2 = rotated_even(e0 - e3, e1 - e2)
    f1, f3, f5, f7 = rotated_odd(s0 - s7, s1 - s6, s2 - s5, s3 - s4)
    f0, f4 = (e0 + e3 + e1 + e2) << 13, (e0 + e3 - e1 - e2) << 13
    half = simd.full(16, 1 << (shift - 1), int32)
    return (
        *((f0 + half) >> shift, (f1 + half) >> shift, (f2 + half) >> shift, (f3 + half) >> shift),
        *((f4 + half) >> shift, (f5 + half) >> shift, (f6 + half) >> shift, (f7 + half) >> shift),
    )
