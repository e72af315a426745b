"""Follows the Huffman codes of a plain JPEG to its end, without working out a single value.

That is all of decoding that can fail, and it takes half as long as libjpeg-turbo's quickest decode.
It only ever vouches for a flawless scan: libjpeg judges all others, and says what is wrong.

A "step" says what a code does. Its low byte has the bits to skip, and its high byte the number of
the block's 64 coefficients that they stand for. The steps of several codes add up to a "run".
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.images.decoders.jpeg_markers import JpegLayout

_Bytes = NDArray[np.uint8]
_Steps = NDArray[np.uint16]  # By table, then by the next bits. 0 where the code is longer.
_LongCodes = NDArray[np.int32]  # By table: the range of 16 bits that each one starts, and its step.

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_FIRST_AC_TABLE, _TABLES = 4, 8  # A block starts with a DC table, and goes on with an AC table.
_PEEK = 10  # The bits that one look-up sees. More would take longer to set up than they save.
_END_OF_BLOCK = 0x81  # It counts as one coefficient, and its top bit ends the block.
_SLACK_BYTES = 512  # More than one block can read beyond the end of the data.


def is_flawless(data: bytes, layout: JpegLayout) -> bool:
    """Whether one scan holds just the picture's blocks. libjpeg must have accepted the headers."""
    scan = layout.scan_headers[0]
    if layout.frame_marker not in _SEQUENTIAL_FRAMES or scan[1:-3:2] != layout.channel_ids:
        return False
    sampling = layout.sampling if len(layout.sampling) > 1 else [(1, 1)]
    across, down = map(max, zip(*sampling, strict=True))
    units = -(-layout.width // (8 * across)) * -(-layout.height // (8 * down))
    blocks = b"".join(scan[2 + 2 * n : 3 + 2 * n] * (h * v) for n, (h, v) in enumerate(sampling))
    start, interval = layout.last_scan_start, layout.restart_interval or units
    return _follow_scan(data, start, layout.huffman, blocks, units, interval)


@kernel
def _follow_scan(
    data: bytes, position: int, huffman: bytes, blocks: bytes, units: int, interval: int
) -> bool:
    """`blocks` names the tables of each block in a unit. A marker follows `interval` units."""
    steps, lengths, long_codes = _read_tables(huffman)
    runs = _runs(steps, lengths)
    coded = np.empty(len(data) + _SLACK_BYTES, np.uint8)
    for done in range(0, units, interval):
        size, position = _unstuff(data, position, coded)
        marker = _FIRST_RESTART + done // interval % 8 if done + interval < units else _END_OF_IMAGE
        if position + 1 >= len(data) or data[position + 1] != marker:
            return False
        if not _fills(coded, size, blocks, min(interval, units - done), steps, runs, long_codes):
            return False
        position += 2
    return True


@kernel
def _unstuff(data: bytes, start: int, coded: _Bytes) -> tuple[int, int]:
    """Copies up to a marker, less the zero after each 0xFF. Gives the size, and where it ended."""
    one, size, position, last = uint64(1), uint64(0), uint64(start), uint64(len(data) - 1)
    while position < last:
        coded[size] = byte = data[position]
        if byte == 0xFF:
            if data[position + one]:
                break
            position += one
        size, position = size + one, position + one
    return np.int64(size), np.int64(position)  # type: ignore[return-value]


@kernel
def _fills(
    coded: _Bytes,
    size: int,
    blocks: bytes,
    units: int,
    steps: _Steps,
    runs: _Steps,
    long_codes: _LongCodes,
) -> bool:
    """Whether so many units take exactly `size` bytes. Unsigned indices spare Numba a branch."""
    bits, held, position = _word_at(coded, uint64(0)), uint64(56), uint64(7)
    for _ in range(units):
        for block in range(len(blocks)):
            table, passed = uint64(blocks[block] >> 4 & 3), uint64(0)
            ac_table = uint64(_FIRST_AC_TABLE + (blocks[block] & 3))
            while passed < uint64(64):
                seen = bits >> uint64(64 - _PEEK)
                bits |= _word_at(coded, position) >> held
                position += (uint64(63) - held) >> uint64(3)
                held |= uint64(56)
                step = uint64(runs[table, seen])
                # A full block has no code for its end, so a run may reach into the next one.
                if not step or passed + (step >> uint64(8) & uint64(0x7F)) > uint64(64):
                    step = uint64(steps[table, seen])
                    step = step or _long_step(long_codes, table, bits)
                    if not step:
                        return False
                bits <<= step & uint64(63)
                held -= step & uint64(63)
                passed += step >> uint64(8)
                table = ac_table
            if position > uint64(size + 8):
                return False
    return bool(position - (held >> uint64(3)) == uint64(size))


@kernel
def _word_at(coded: _Bytes, position: uint64) -> uint64:
    word = uint64(0)
    for offset in range(8):  # The compiler makes one load of this.
        word = word << uint64(8) | uint64(coded[position + uint64(offset)])
    return word


@kernel
def _long_step(long_codes: _LongCodes, table: uint64, bits: uint64) -> uint64:
    seen = np.int64(bits >> uint64(48))
    for code in range(long_codes.shape[1]):
        if long_codes[table, code, 0] <= seen < long_codes[table, code, 1]:
            return uint64(long_codes[table, code, 2])
    return uint64(0)


@kernel
def _read_tables(huffman: bytes) -> tuple[_Steps, _Bytes, _LongCodes]:
    """Each has its number, a count for each length of code, then the symbols in order of code."""
    steps = np.zeros((_TABLES, 1 << _PEEK), np.uint16)
    lengths = np.zeros((_TABLES, 1 << _PEEK), np.uint8)
    long_codes = np.zeros((_TABLES, 256, 3), np.int32)
    start = 0
    while start < len(huffman):
        table, symbol = _FIRST_AC_TABLE * (huffman[start] >> 4) + (huffman[start] & 3), start + 17
        steps[table], long_codes[table] = 0, 0  # A later table replaces one of the same number.
        low = long = 0
        for length in range(1, 17):
            for _ in range(huffman[start + length]):
                zeros, value_bits = huffman[symbol] >> 4, huffman[symbol] & 15
                is_end = table >= _FIRST_AC_TABLE and not value_bits and zeros < 15
                step = (_END_OF_BLOCK if is_end else zeros + 1) << 8 | length + value_bits
                high = low + (1 << 16 - length)
                if length <= _PEEK:
                    steps[table, low >> 16 - _PEEK : high >> 16 - _PEEK] = step
                    lengths[table, low >> 16 - _PEEK : high >> 16 - _PEEK] = length
                else:
                    code = long_codes[table, long]
                    code[0], code[1], code[2] = low, high, step
                    long += 1
                low, symbol = high, symbol + 1
        start = symbol
    return steps, lengths, long_codes


@kernel
def _runs(steps: _Steps, lengths: _Bytes) -> _Steps:
    """Adds to each AC step those of the following codes that the look-up sees whole."""
    runs = steps.copy()
    for table in range(_FIRST_AC_TABLE, _TABLES):
        for seen in range(1 << _PEEK):
            run = int(steps[table, seen])
            while run and run >> 8 < 64 and run & 0xFF < _PEEK:
                rest = seen << (run & 0xFF) & (1 << _PEEK) - 1
                if not steps[table, rest] or (run & 0xFF) + lengths[table, rest] > _PEEK:
                    break
                run += steps[table, rest]
            runs[table, seen] = run
    return runs
