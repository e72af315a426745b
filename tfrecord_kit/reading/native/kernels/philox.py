"""TensorFlow's `stateless_shuffle`, bit for bit, so that both engines have one order."""

from typing import Any

import numpy as np
from numpy import uint64

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.common.kernels import kernel

_LOW, _HALF = uint64(0xFFFFFFFF), uint64(32)


def permutation(size: int, key: int, position: int) -> Integers:
    return _permutation(int(size), uint64(key), uint64(position))


@kernel
def _block(low: Any, high: Any, key0: Any, key1: Any) -> tuple[Any, Any, Any, Any]:
    """Philox 4×32, in ten rounds, on a counter of two 64-bit halves."""
    a, b, c, d = low & _LOW, low >> _HALF, high & _LOW, high >> _HALF
    for _ in range(10):
        first, second = a * uint64(0xD2511F53), c * uint64(0xCD9E8D57)
        a, b, c, d = (
            second >> _HALF ^ b ^ key0,
            second & _LOW,
            first >> _HALF ^ d ^ key1,
            first & _LOW,
        )
        key0, key1 = (key0 + uint64(0x9E3779B9)) & _LOW, (key1 + uint64(0xBB67AE85)) & _LOW
    return a, b, c, d


@kernel
def _permutation(size: int, key: Any, position: Any) -> Integers:
    key0, key1, low, high = _block(key, position, uint64(0x3EC8F720), uint64(0x02461E29))
    numbers = np.arange(size)
    for first in range(0, size - 1, 4):
        words = _block(uint64(first // 4), low | high << _HALF, key0, key1)
        for place in range(first, min(first + 4, size - 1)):
            other = place + np.int64(words[place - first]) % (size - place)
            numbers[place], numbers[other] = numbers[other], numbers[place]
    return numbers
