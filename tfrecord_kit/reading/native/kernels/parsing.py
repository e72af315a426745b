"""Finds features in serialised Examples, without copying them.

No bound is checked for these loops, so each checks its own: the bytes may be anything.
"""

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.kernels import kernel

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3  # Fields of a Feature.
ABSENT, NOT_SINGLE, MALFORMED = -1, -2, -3
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST_FIELD, _SECOND_FIELD = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED


@kernel
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The value, and where it ends: -1 if it doesn't."""
    value = 0
    for n in range(min(10, end - at)):
        value |= int(data[at + n] & 127) << 7 * n
        if data[at + n] < 128:
            return value, at + n + 1
    return 0, -1


@kernel
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The tag, and where the contents begin and end. They end at -1 if they are malformed."""
    tag, at = _varint(data, at, end)
    kind, length = tag & 7, -1
    if at < 0 or tag < 8:
        return tag, at, -1
    if kind == _VARINT:
        return tag, at, _varint(data, at, end)[1]
    if kind == _DELIMITED:
        length, at = _varint(data, at, end)
    elif kind in (_FIXED64, _FIXED32):
        length = 8 if kind == _FIXED64 else 4
    return tag, at, at + length if at >= 0 and 0 <= length <= end - at else -1


@kernel
def _single_value(data: Bytes, at: int, end: int, wanted: int) -> tuple[int, int]:
    """Where the one value of a Feature begins and ends, or else (why there is none, 0)."""
    if at == end:
        return ABSENT, 0
    tag, at, end = _field(data, at, end)
    if end < 0:
        return MALFORMED, 0
    if tag != wanted << 3 | _DELIMITED or at == end:
        return NOT_SINGLE, 0
    tag, begin, after = _field(data, at, end)
    if after < 0:
        return MALFORMED, 0
    if wanted == BYTES_LIST:
        is_single = tag == _FIRST_FIELD
    else:  # Packed or not.
        is_single = tag >> 3 == 1 and _varint(data, begin, after)[1] == after
    return (begin, after) if is_single and after == end else (NOT_SINGLE, 0)


@kernel
def _is_key(data: Bytes, begin: int, end: int, key: Bytes) -> bool:
    same = end - begin == len(key)
    for n in range(len(key)):
        same = same and data[begin + n] == key[n]
    return same


@kernel
def _feature(data: Bytes, at: int, end: int, key: Bytes) -> tuple[int, int]:
    """Where the last Feature under `key` in one Features begins and ends."""
    found = ABSENT, 0
    while at < end:
        tag, inner, at = _field(data, at, end)
        matches, value = False, (0, 0)
        while tag == _FIRST_FIELD and 0 <= inner < at:
            part, begin, inner = _field(data, inner, at)
            if inner < 0:
                return MALFORMED, 0
            if part == _FIRST_FIELD:
                matches = _is_key(data, begin, inner, key)
            elif part == _SECOND_FIELD:
                value = begin, inner
        if at < 0:
            return MALFORMED, 0
        found = value if matches else found
    return found


@kernel
def _feature_in_example(data: Bytes, at: int, end: int, key: Bytes) -> tuple[int, int]:
    found = ABSENT, 0
    while at < end and found[0] != MALFORMED:
        tag, begin, at = _field(data, at, end)
        if at < 0:
            found = MALFORMED, 0
        elif tag == _FIRST_FIELD:
            feature = _feature(data, begin, at, key)
            found = found if feature[0] == ABSENT else feature
    return found


@kernel
def find_values(data: Bytes, payloads: Integers, key: Bytes, kind: int) -> tuple[Integers, int]:
    """For each Example's (begin, end), that of its one value under `key`, or (why not, 0).

    Then the lowest of those first numbers, which tells whether all is well.
    """
    spans, lowest = np.empty((len(payloads), 2), np.int64), 0
    for n in range(len(payloads)):
        found = _feature_in_example(data, payloads[n, 0], payloads[n, 1], key)
        if found[0] >= 0:
            found = _single_value(data, found[0], found[1], kind)
        spans[n, 0], spans[n, 1] = found
        lowest = min(lowest, found[0])
    return spans, lowest


@kernel
def _read_numbers(data: Bytes, at: int, end: int, kind: int, numbers: Integers, first: int) -> int:
    """Writes a Feature's numbers from `first` on, and gives their count or why there is none."""
    if at == end:
        return ABSENT
    tag, at, end = _field(data, at, end)
    if end < 0 or tag != kind << 3 | _DELIMITED:
        return MALFORMED
    place = first
    while at < end:
        tag, begin, at = _field(data, at, end)
        if at < 0 or tag >> 3 != 1 or (kind == FLOAT_LIST and (at - begin) % 4):
            return MALFORMED
        while begin < at:  # Packed or not.
            if kind == FLOAT_LIST:
                numbers[place] = 0
                for n in range(4):
                    numbers[place] |= int(data[begin + n]) << 8 * n
                begin += 4
            else:
                numbers[place], begin = _varint(data, begin, at)
                if begin < 0:
                    return MALFORMED
            place += 1
    return place - first


@kernel
def find_numbers(
    data: Bytes, payloads: Integers, key: Bytes, kind: int
) -> tuple[Integers, Integers]:
    """The Examples' lists under `key`, end to end, and the length of each or why it has none.

    Floats are given as their bits. A list of another kind counts as malformed.
    """
    spans, room = np.empty((len(payloads), 2), np.int64), 0
    for n in range(len(payloads)):
        begin, end = _feature_in_example(data, payloads[n, 0], payloads[n, 1], key)
        spans[n, 0], spans[n, 1] = begin, end
        room += end - begin if begin >= 0 else 0  # A number takes a byte at least.
    numbers, counts, used = np.empty(room, np.int64), spans[:, 0].copy(), 0
    for n in range(len(payloads)):
        if spans[n, 0] >= 0:
            counts[n] = _read_numbers(data, spans[n, 0], spans[n, 1], kind, numbers, used)
            used += max(counts[n], 0)
    return numbers[:used], counts


@kernel
def integers_at(data: Bytes, spans: Integers) -> NDArray[np.int32]:
    """-1 where a value is absent."""
    values = np.empty(len(spans), np.int32)
    for n in range(len(spans)):
        values[n] = _varint(data, spans[n, 0], spans[n, 1])[0] if spans[n, 0] >= 0 else -1
    return values
