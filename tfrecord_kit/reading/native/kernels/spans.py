"""Copies ranges of bytes from one buffer to another."""

from tfrecord_kit.common import simd
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.kernels import kernel


@kernel
def copy_spans(source: Bytes, spans: Integers, target: Bytes, starts: Integers) -> None:
    for n in range(len(spans)):
        simd.copy(target, starts[n], source, spans[n, 0], spans[n, 1] - spans[n, 0])
