"""Groups near copies by their fingerprints, without comparing all with all.

The hashes are sorted many times, each time by other bytes of theirs, and each is compared with its
next few neighbours (Charikar, 2002). Two that differ in few bits are neighbours in some order.
Unlike a table of buckets, this takes no longer when many images look alike.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.checking.verify.fingerprints import HASH_BYTES, Fingerprints, dot
from tfrecord_kit.common.kernels import kernel

_LEAST_RICHNESS = 0.15  # Below it, there is too little to tell a copy from a look-alike.
# The distance allowed between details of unit length, at two levels of richness. The more detail
# two pictures have, the less of it can agree by chance.
_RICHNESS, _TOLERANCE = (0.65, 0.85), (0.18, 0.4)
_NEIGHBOURS = 4
_MAX_BITS = 56  # The widest tolerance makes 33 bits differ, give or take 5.


def is_plain(prints: Fingerprints) -> NDArray[np.bool_]:
    plain: NDArray[np.bool_] = prints["richness"] < _LEAST_RICHNESS
    return plain


def first_of_group(prints: Fingerprints) -> NDArray[np.int64]:
    """For each image, the number of the first that a chain of near copies joins it to."""
    firsts, chosen = np.arange(len(prints)), np.flatnonzero(~is_plain(prints))
    # A plain image is grouped only with its identical copies, and a blank one not at all.
    plain = np.flatnonzero(is_plain(prints) & (prints["richness"] > 0))
    _, first, kinds = np.unique(prints["digest"][plain], return_index=True, return_inverse=True)
    firsts[plain] = plain[first[kinds]]
    hashes = prints["hash"][chosen]
    tolerances = np.interp(prints["richness"], _RICHNESS, _TOLERANCE)
    for order in _orders(hashes):
        words = hashes.view(np.uint64).take(order, axis=0)
        _join_neighbours(words, chosen[order], prints["details"], tolerances, firsts)
    while not np.array_equal(firsts, earlier := firsts[firsts]):
        firsts = earlier
    return firsts


def _orders(hashes: NDArray[np.uint8]) -> Iterator[NDArray[np.int64]]:
    # Sorting keys that end in their own position is several times faster than `argsort`.
    positions = np.arange(len(hashes), dtype=np.uint64)
    low = np.uint64((1 << len(hashes).bit_length()) - 1)
    for first in range(HASH_BYTES):
        columns = (first + np.array([0, 1, 3, 7, 12, 20, 30, 22])) % HASH_BYTES
        keys = hashes.take(columns, axis=1).view(">u8")[:, 0]
        yield (np.sort(keys & ~low | positions) & low).astype(np.int64)


@kernel(fastmath=False)
def _join_neighbours(
    words: NDArray[np.uint64],
    numbers: NDArray[np.int64],
    details: NDArray[np.int8],
    tolerances: NDArray[np.float64],
    firsts: NDArray[np.int64],
) -> None:
    for i in range(len(words)):
        for j in range(i + 1, min(i + 1 + _NEIGHBOURS, len(words))):
            bits = 0
            for k in range(words.shape[1]):
                bits += _count_ones(words[i, k] ^ words[j, k])
            if bits > _MAX_BITS:
                continue
            a, b = numbers[i], numbers[j]
            one, other = _first(firsts, a), _first(firsts, b)
            tolerance = min(tolerances[a], tolerances[b])
            if one != other and _distance(details[a], details[b]) <= tolerance:
                firsts[max(one, other)] = min(one, other)


@kernel
def _count_ones(word: Any) -> int:
    count = 0
    while word:  # LLVM makes one instruction of this loop.
        word &= word - np.uint64(1)
        count += 1
    return count


@kernel
def _first(firsts: NDArray[np.int64], n: int) -> int:
    """Union-find's root, with path halving."""
    while firsts[n] != n:
        firsts[n] = firsts[firsts[n]]
        n = firsts[n]
    return n


@kernel(fastmath=False)
def _distance(a: NDArray[np.int8], b: NDArray[np.int8]) -> float:
    cosine = dot(a, b) / math.sqrt(float(dot(a, a)) * dot(b, b))
    return math.sqrt(max(2 - 2 * cosine, 0))
