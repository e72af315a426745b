"""Decodes and moves a chunk of masks in one call. The bytes may be anything.

It takes only what `encode_mask` writes: a grey PNG whose one stream holds unfiltered rows. That
stream is nearly all long repeats, which zlib copies a byte at a time. The names are RFC 1951's.
"""

import numpy as np
from numpy import int64, uint8, uint16
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import inlined, load, read, read_big_endian, store
from tfrecord_kit.format.features import IGNORED
from tfrecord_kit.images.geometry import Matrices
from tfrecord_kit.images.mask_warps import warp_mask

_SPARE = 32  # Bytes after the inflated rows, into which a vector may reach.
_GREY_8_BITS, _IDAT = 8 << 32, int.from_bytes(b"IDAT")
_STREAM_AT, _TRAILER = 43, 20  # Reads overshoot the stream by fewer bytes than follow it.
_FIXED, _DYNAMIC, _END_OF_BLOCK = 1, 2, 256
_LITERALS, _DISTANCES, _LONGEST_CODE = 288, 32, 15
_FIXED_LENGTHS = np.repeat(np.array([8, 9, 7, 8, 5], uint8), [144, 112, 24, 8, _DISTANCES])
_LENGTH_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])
_LENGTH_BITS = np.array([*(max(n // 4 - 1, 0) for n in range(28)), 0])
_LENGTHS = np.array([*np.cumsum([3, *(1 << _LENGTH_BITS[:27])]), 258])
_DISTANCE_BITS = np.array([max(n // 2 - 1, 0) for n in range(30)])
_DISTANCE_BASES = np.cumsum([1, *(1 << _DISTANCE_BITS[:29])])

Table = NDArray[uint16]
"""For each value of the next bits, a symbol × 16 + its code's length, or 0 for no code."""


@kernel
def fill_masks(
    data: Bytes, spans: Integers, sizes: Integers, ways: Matrices, classes: int, masks: Bytes
) -> NDArray[np.bool_]:
    """Fills each of `masks` from its file, which should be of its size. True for each declined."""
    declined = np.ones(len(masks), np.bool_)
    rows = np.empty((sizes[:, 0] * (sizes[:, 1] + 1)).max() + 1 + _SPARE, uint8)
    tables = np.empty((2, 1 << _LONGEST_CODE), uint16)
    for n in range(len(masks)):
        file, height, width = data[max(spans[n, 0], 0) : spans[n, 1]], sizes[n, 0], sizes[n, 1]
        if (
            len(file) > _STREAM_AT + _TRAILER
            and read_big_endian(file, 16) == width << 32 | height
            and read_big_endian(file, 24) >> 24 == _GREY_8_BITS
            and read_big_endian(file, 33) == (len(file) - 57) << 32 | _IDAT
            and _inflate(file, rows[: height * (width + 1) + _SPARE], classes, tables)
            and not rows[: height * (width + 1) : width + 1].any()
        ):
            warp_mask(rows[1:], height, width, width + 1, ways[n], masks[n])
            declined[n] = False
    return declined


@kernel
def _inflate(file: Bytes, out: Bytes, classes: int, tables: Table) -> bool:
    """Whether the stream fills `out` but for its _SPARE bytes, and only with classes or IGNORED."""
    bit, at, is_last = 8 * _STREAM_AT, 0, 0
    lengths = np.empty(_LITERALS + _DISTANCES, uint8)
    while not is_last:
        is_last, kind, count = _bits(file, bit, 1), _bits(file, bit + 1, 2), _LITERALS
        bit += 3
        if kind == _DYNAMIC:
            bit, count = _read_lengths(file, bit, lengths, tables[0])
        elif kind == _FIXED:
            lengths[:] = _FIXED_LENGTHS
        else:
            return False
        bit, at = _inflate_block(file, bit, lengths, count, tables, out, at, classes)
        if at < 0:
            return False
    return at == len(out) - _SPARE


@kernel
def _inflate_block(
    file: Bytes,
    bit: int,
    lengths: Bytes,
    count: int,
    tables: Table,
    out: Bytes,
    at: int,
    classes: int,
) -> tuple[int, int]:
    """Where the block ends in the file, and in `out`: there at -1, if it is damaged."""
    literals, distances = tables[0], tables[1]
    literal_bits = _tabulate(lengths[:count], literals)
    distance_bits = _tabulate(lengths[count : count + _DISTANCES], distances)
    while True:
        entry = _look_up(file, bit, literals, literal_bits)
        symbol, bit = entry >> 4, bit + (entry & 15)
        if symbol == _END_OF_BLOCK:
            return bit, at
        if symbol < _END_OF_BLOCK:
            if not entry or at == len(out) - _SPARE or classes <= symbol < IGNORED:
                break
            store(out, at, symbol)
            at += 1
            continue
        symbol -= _END_OF_BLOCK + 1
        if symbol >= len(_LENGTHS):
            break
        length = _LENGTHS[symbol] + _bits(file, bit, _LENGTH_BITS[symbol])
        bit += _LENGTH_BITS[symbol]
        entry = _look_up(file, bit, distances, distance_bits)
        symbol, bit = entry >> 4, bit + (entry & 15)
        if not entry or symbol >= len(_DISTANCE_BASES):
            break
        distance = _DISTANCE_BASES[symbol] + _bits(file, bit, _DISTANCE_BITS[symbol])
        bit += _DISTANCE_BITS[symbol]
        if distance > at or at + length > len(out) - _SPARE:
            break
        _repeat(out, at, distance, length)
        at += length
    return bit, -1


@inlined
def _look_up(file: Bytes, bit: int, table: Table, longest: int) -> int:
    """The entry for the next code. Past the stream's end there is none."""
    return int(read(table, _bits(file, bit, longest))) if bit <= 8 * (len(file) - _TRAILER) else 0


@inlined
def _bits(file: Bytes, bit: int, count: int) -> int:
    """Up to 17."""
    at = bit >> 3
    three = read(file, at) | read(file, at + 1) << 8 | read(file, at + 2) << 16
    return int(three >> (bit & 7) & (1 << count) - 1)


@inlined
def _repeat(out: Bytes, at: int, distance: int, length: int) -> None:
    if distance == 1:
        for to in range(at, at + length, _SPARE):
            store(out, to, simd.full(_SPARE, read(out, at - 1), uint8))
    elif distance >= _SPARE:
        for to in range(at, at + length, _SPARE):
            store(out, to, load(out, to - distance, _SPARE))
    else:
        for to in range(at, at + length):
            store(out, to, read(out, to - distance))


@kernel
def _read_lengths(file: Bytes, bit: int, lengths: Bytes, table: Table) -> tuple[int, int]:
    """Where a block's header ends, and how many literal codes it has. Damaged, it has none."""
    count, coded = _bits(file, bit, 5) + 257, _bits(file, bit + 10, 4) + 4
    total, bit = count + _bits(file, bit + 5, 5) + 1, bit + 14
    lengths[:] = 0
    for n in range(coded):
        lengths[_LENGTH_ORDER[n]], bit = _bits(file, bit, 3), bit + 3
    longest, at = _tabulate(lengths[: len(_LENGTH_ORDER)], table), 0
    while at < total:
        entry = _look_up(file, bit, table, longest)
        if not entry:
            return bit, 0
        value, times, bit = entry >> 4, 1, bit + (entry & 15)
        if value >= 16:
            extra, least = (2, 3) if value == 16 else (3, 3) if value == 17 else (7, 11)
            times, bit = least + _bits(file, bit, extra), bit + extra
            value = read(lengths, max(at - 1, 0)) if value == 16 else 0
        lengths[at : at + times], at = value, at + times
    return bit, count if at == total else 0


@kernel
def _tabulate(lengths: Bytes, table: Table) -> int:
    """Fills as much of the table as the longest code needs, and gives that length."""
    longest, code = int64(lengths.max()) if len(lengths) else 0, 0
    table[: 1 << longest] = 0
    for length in range(1, longest + 1):
        for symbol in range(len(lengths)):
            if lengths[symbol] == length:
                backwards = 0
                for n in range(length):
                    backwards = backwards << 1 | code >> n & 1
                table[backwards : 1 << longest : 1 << length] = symbol << 4 | length
                code += 1
        code <<= 1
    return int(longest)
