"""Random numbers, and the boxes that follow from them, for both engines.

`xp` is NumPy, or `graph.array_ops`, which spells TensorFlow's ops as NumPy does.
"""

import hashlib
import math
from functools import lru_cache
from types import ModuleType

from tfrecord_kit.common.arrays import Array

_ATTEMPTS = 10
BOX_DRAWS = 2 * _ATTEMPTS + 2

# SplitMix64, whose nth number needs none of those before it.
_STRIDE = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


@lru_cache(typed=True)
def key_for(seed: int, purpose: str) -> int:
    """Half of a stateless seed, unrelated to that of any other purpose. A position is the rest."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:7])


def draws_at(xp: ModuleType, key: int, indices: Array, count: int) -> Array:
    """float32 [B, count] in [0, 1). A row follows from the key and its example's global index."""
    bits = xp.asarray(indices[:, None] * count + xp.arange(count), "uint64") * _STRIDE + key
    for shift, multiplier in _ROUNDS:
        bits = xp.bitwise_xor(bits, xp.right_shift(bits, shift)) * multiplier
    return xp.asarray(xp.right_shift(bits, 40), "float32") * 2.0**-24


def between(draws: Array, low: float, high: float) -> Array:
    return draws * float(high - low) + float(low)


def random_boxes(
    xp: ModuleType,
    sizes: Array,
    draws: Array,
    *,
    area: tuple[float, float],
    aspect: tuple[float, float],
) -> Array:
    """(top, left, height, width) within each (height, width): the first attempt that fits."""
    # In float64, so that the engines' last bits don't decide which way a side is rounded.
    draws, whole = xp.asarray(draws, "float64"), xp.asarray(sizes, "float64")
    height, width = whole[:, :1], whole[:, 1:]
    areas = height * width * between(draws[:, :_ATTEMPTS], *area)
    aspects = xp.exp(between(draws[:, _ATTEMPTS:-2], *map(math.log, aspect)))
    # If none fits, as in a panorama, the box of the nearest allowed shape does.
    nearest = xp.clip(width / height, *aspect)
    largest = xp.minimum(height * height * nearest, width * width / nearest)
    areas = xp.concatenate([areas, xp.minimum(largest, height * width * area[1])], axis=1)
    aspects = xp.concatenate([aspects, nearest], axis=1)
    sides = xp.round(xp.sqrt(xp.stack([areas / aspects, areas * aspects], axis=-1)))
    fits = xp.all(sides <= whole[:, None], axis=-1)
    attempts = xp.arange(_ATTEMPTS + 1)
    first = xp.min(xp.where(fits, attempts, attempts[-1]), axis=1)
    chosen = xp.sum(sides * xp.asarray(xp.equal(attempts, first[:, None]), "float64")[..., None], 1)
    chosen = xp.clip(chosen, 1.0, whole)
    corners = xp.floor(draws[:, -2:] * (whole - chosen + 1))
    return xp.asarray(xp.concatenate([corners, chosen], axis=1), "int32")


def boxes_around(xp: ModuleType, size: tuple[int, int], centres: Array, sides: Array) -> Array:
    """(top, left, height, width), cut off at the edges. Centres and sides are shares of `size`."""
    whole = xp.asarray(size, "float32")
    begins = xp.clip(xp.floor((centres - sides / 2) * whole + 0.5), 0.0, whole)
    ends = xp.clip(xp.floor((centres + sides / 2) * whole + 0.5), 0.0, whole)
    return xp.asarray(xp.concatenate([begins, ends - begins], axis=1), "int32")
