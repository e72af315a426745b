"""Steps over a baseline JPEG's Huffman codes: to check it, or to cut a box out before decoding.

A scan is rows of units, each a few blocks. A block is its level (its mean, as a change from the
channel's block before) and then its details. Stepping over those takes a third of the time of
decoding them, and is all of decoding that can fail. Whatever is in doubt is left to libjpeg.

No bound is checked for these loops, so each checks its own: the bytes may be anything. They share
one file because a kernel can't call another file's.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import int64, uint64

from tfrecord_kit.common.kernels import kernel

Array: TypeAlias = Any

_FRAMES, _TABLES, _SCAN, _RESTART_INTERVAL, _RESTART = (0xC0, 0xC1), 0xC4, 0xDA, 0xDD, 0xD0
_NO_RESTARTS, _END_OF_IMAGE = 0xFFDD_0004_0000, 0xFFD9
_MOST_KEPT = 0.75  # Of the area. Beyond it, cutting costs more than it saves.
_LEAST_WIDTH = 64  # libjpeg doesn't smooth the colours of a very narrow image.
_LEVEL_SIZES = 12  # A change of level takes 0 to 11 bits.
_SPARE_BYTES = 4096  # More than any block takes, and enough for libjpeg-turbo's fast path.

# A step, over one code or several, is the bits that it takes, plus _LAST if it ends the block,
# plus _PLACE for each of the block's 64 places that it passes.
_BITS, _LAST, _PLACE = 63, 64, 256
_PEEK = 12  # The bits by which steps are looked up.
_END, _LENGTH, _SYMBOL = range(
    3
)  # Of a code. All 16-bit numbers that start with it are below _END.


class _Layout(NamedTuple):
    frame: int  # Where the frame's header begins.
    scan: int  # And the scan's, or 0 if the JPEG is of another kind.
    interval: int  # The units between restarts, or 0.
    tables: Array  # Where each Huffman table begins, or 0: four for levels, four for details.


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())


@intrinsic
def _load(_typing: Any, data: Any, _at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.bswap(builder.load(_word_pointer(context, builder, *call), align=1))

    return types.uint64(data, types.int64), generate


@intrinsic
def _store(_typing: Any, data: Any, _at: Any, _word: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> None:
        builder.store(builder.bswap(call[1][2]), _word_pointer(context, builder, *call), align=1)

    return types.none(data, types.int64, types.uint64), generate


# Eight bytes from anywhere in an array, as one big-endian word.
_word: Any = _load
_put_word: Any = _store


@kernel
def _bits_at(data: Array, position: Any) -> Any:
    """57 or more, from the top of a word."""
    return _word(data, position >> 3) << uint64(position & 7)


@kernel
def _has_ff(word: Any) -> Any:
    return (~word - uint64(0x0101010101010101)) & word & uint64(0x8080808080808080)


@kernel
def _short(data: Array, at: int) -> Any:
    return int64(data[at]) << 8 | data[at + 1]


@kernel
def _table_size(table: Array) -> Any:
    """A table is how many codes it has of each length from 1 to 16, and then their symbols."""
    size = 16
    for count in table[:16]:
        size += count
    return size


@kernel
def _layout_of(jpeg: Array) -> _Layout:
    at, frame, interval, tables = 2, 0, 0, np.zeros(8, int64)
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] != 0xFF:
        marker, end = jpeg[at + 1], at + 2 + _short(jpeg, at + 2)
        if end > len(jpeg) or marker < 0xC0 or _RESTART <= marker < _SCAN:  # Those have no length.
            break
        if marker == _SCAN:
            channels = jpeg[frame + 9] if frame else 0
            has_all = channels in (1, 3) and end == at + 8 + 2 * channels
            return _Layout(frame, at if has_all else 0, interval, tables)
        if marker in _FRAMES and end > at + 9 and end == at + 10 + 3 * jpeg[at + 9]:
            frame = at
        elif marker == _RESTART_INTERVAL and end == at + 6:
            interval = _short(jpeg, at + 4)
        at += 4
        while marker == _TABLES and at < end:
            size = _table_size(jpeg[at + 1 : end])
            if at + size >= end or size > 256 or jpeg[at] & 0xEC:
                return _Layout(frame, 0, interval, tables)
            tables[jpeg[at] >> 2 | jpeg[at] & 3] = at + 1
            at += 1 + size
        at = end
    return _Layout(frame, 0, interval, tables)


@kernel
def _unit_of(jpeg: Array, layout: _Layout) -> tuple[Array, int, int]:
    """Each block's channel and two tables, then the height and width. No blocks, if invalid."""
    channels = jpeg[layout.frame + 9] if layout.scan else 0
    unit, count, height, width = np.empty((3 * 4 * 4, 3), uint64), 0, 8, 8
    for channel in range(channels):
        in_frame, in_scan = layout.frame + 10 + 3 * channel, layout.scan + 5 + 2 * channel
        wide, tall = divmod(jpeg[in_frame + 1] if channels > 1 else 0x11, 16)
        for_level, for_details = divmod(jpeg[in_scan + 1], 16)
        if not (
            jpeg[in_frame] == jpeg[in_scan]
            and (0 < wide <= 4 and 0 < tall <= 4)
            and (for_level < 4 and layout.tables[for_level])
            and (for_details < 4 and layout.tables[4 + for_details])
        ):
            return unit[:0], height, width
        for _ in range(wide * tall):
            unit[count, 0], unit[count, 1], unit[count, 2] = channel, for_level, 4 + for_details
            count += 1
        height, width = max(height, 8 * tall), max(width, 8 * wide)
    return unit[:count], height, width


@kernel
def _list_codes(table: Array, codes: Array, firsts: Array) -> int:
    """Fills in the codes, and the first that may start with each byte. Gives the first free one."""
    count, end = 0, 0
    for length in range(1, 17):
        for _ in range(min(table[length - 1], (0xFFFF - end) >> 16 - length)):
            end += 1 << 16 - length
            codes[count, _END], codes[count, _LENGTH] = end, length
            codes[count, _SYMBOL] = table[16 + count]
            count += 1
    codes[count, _END], codes[count, _LENGTH], codes[count, _SYMBOL] = 1 << 16, 0, 0
    count = 0
    for byte in range(256):
        while codes[count, _END] <= byte << 8:
            count += 1
        firsts[byte] = count
    return end


@kernel
def _code_at(bits: Any, codes: Array, firsts: Array, table: Any) -> tuple[Any, Any]:
    """Its length, which is 0 if the bits start with no code, and its symbol."""
    code = uint64(firsts[table, bits >> uint64(56)])
    while codes[table, code, _END] <= int64(bits >> uint64(48)):
        code += uint64(1)
    return int64(codes[table, code, _LENGTH]), int64(codes[table, code, _SYMBOL])


@kernel
def _step(length: Any, symbol: Any) -> Any:
    zeros, size = symbol >> 4, symbol & 15
    return length + size + ((zeros + 1) * _PLACE if size or zeros == 15 else _PLACE + _LAST)


@kernel
def _list_steps(codes: Array, steps: Array) -> None:
    """Fills in, at 2**n + b, the step over all the codes that the n bits b show."""
    for n in range(len(steps)):
        steps[n] = 0
    for width in range(1, _PEEK + 1):
        at, code = 1 << width, 0
        while 0 < codes[code, _LENGTH] <= width:
            step = _step(int64(codes[code, _LENGTH]), int64(codes[code, _SYMBOL]))
            count = 1 << width - codes[code, _LENGTH]
            rest = 1 << max(width - step % _PLACE, 0)  # The step for the bits that remain.
            for n in range(count):
                steps[uint64(at + n)] = step + steps[uint64(rest + (n & rest - 1))]
            at, code = at + count, code + 1


@kernel
def _read_tables(jpeg: Array, layout: _Layout) -> tuple[Array, Array, Array, Array]:
    codes, firsts = np.empty((8, 257, 3), np.int32), np.empty((8, 256), np.uint16)
    steps, free_codes = np.empty((8, 2 << _PEEK), np.uint16), np.empty(8, int64)
    for n in range(8):
        if layout.tables[n]:
            free_codes[n] = _list_codes(jpeg[layout.tables[n] :], codes[n], firsts[n])
            if n >= 4:
                _list_steps(codes[n], steps[n])
    return codes, firsts, steps, free_codes


@kernel
def _unescaped(scan: Array) -> tuple[Array, Array, int]:
    """The bits, where each restart and their end are, then -1, and where an end marker is, or 0."""
    data, stops = np.empty(len(scan) + _SPARE_BYTES, np.uint8), np.empty(len(scan) // 2 + 2, int64)
    at = size = count = 0
    while at + 1 < len(scan):
        while at + 10 <= len(scan) and not _has_ff(_word(scan, at)):
            _put_word(data, size, _word(scan, at))
            at, size = at + 8, size + 8
        while at + 2 < len(scan) and scan[uint64(at)] != 0xFF:
            data[uint64(size)] = scan[uint64(at)]
            at, size = at + 1, size + 1
        if scan[at + 1] == 0:
            data[size] = 0xFF
            size += 1
        elif scan[at + 1] == _RESTART + count % 8:
            stops[count] = 8 * size
            count += 1
        else:
            break
        at += 2
    stops[count], stops[count + 1] = 8 * size, -1
    has_end = at + 1 < len(scan) and _short(scan, at) == _END_OF_IMAGE
    return data, stops[: count + 2], at if has_end else 0


@kernel
def _walk(
    jpeg: Array, layout: _Layout, scan: Array, stops: Array, unit: Array, across: int, edges: Any
) -> tuple[Array, bool]:
    """The pieces of a new scan for what lies within `edges`, and whether the old one ends there.

    A piece is a level's bits and their count, then a range of the old scan: only the levels after
    a gap are coded anew. There are none if the scan is damaged. `edges` and `across` are in units.
    """
    codes, firsts, steps, free_codes = _read_tables(jpeg, layout)
    top, left, bottom, right = edges
    gaps = bottom - top + len(stops) if bottom > top else 0
    pieces, count = np.empty((gaps * len(unit), 4), int64), 0
    levels, kept_levels = np.zeros(3, int64), np.zeros(3, int64)
    position, stop, until_restart = 0, 0, layout.interval or -1
    for row in range(bottom):
        for column in range(across):
            is_kept = row >= top and left <= column < right
            follows_gap = column == left or not until_restart
            if not until_restart:
                if stops[stop] - position >= 8:
                    return pieces[:0], False
                position, stop, until_restart = stops[stop], stop + 1, layout.interval
                levels[0] = levels[1] = levels[2] = 0
            until_restart -= 1
            for n in range(len(unit)):
                channel, for_level, for_details = unit[n, 0], unit[n, 1], unit[n, 2]
                bits = _bits_at(scan, position)
                length, size = _code_at(bits, codes, firsts, for_level)
                if not length or size >= _LEVEL_SIZES:
                    return pieces[:0], False
                change = int64(bits << uint64(length) >> uint64(1) >> uint64(63 - size))
                levels[channel] += change if 2 * change >> size else change + 1 - (1 << size)
                begin, bits = position + length + size, bits << uint64(length + size)
                position = _after_details(scan, begin, bits, steps, codes, firsts, for_details)
                if position > stops[stop]:
                    return pieces[:0], False
                if is_kept and follows_gap:
                    change = levels[channel] - kept_levels[channel]
                    pieces[count, 0], pieces[count, 1] = _coded(change, free_codes[for_level])
                    pieces[count, 2], count = begin, count + 1
                if is_kept:
                    pieces[count - 1, 3], kept_levels[channel] = position, levels[channel]
    return pieces[:count], stop + 2 == len(stops) and stops[stop] - position < 8


@kernel
def _after_details(
    scan: Array, position: Any, bits: Any, steps: Array, codes: Array, firsts: Array, table: Any
) -> Any:
    """Where the block ends, or past any end if it is damaged. `bits` are those at `position`."""
    place = int64(1)
    while place < 64:
        step = int64(steps[table, uint64(1 << _PEEK) + (bits >> uint64(64 - _PEEK))])
        if not step or place + step // _PLACE > 64:
            length, symbol = _code_at(bits, codes, firsts, table)
            if not length:
                return 8 * len(scan)
            step = _step(length, symbol)
        # From the old position, so that this load needn't wait for that of the step.
        bits = _bits_at(scan, position) << uint64(step & _BITS)
        position, place = position + (step & _BITS), place + step // _PLACE + (step & _LAST)
    return position


@kernel
def _coded(change: Any, free_code: Any) -> tuple[Any, Any]:
    """A change of level in the codes that `_put_level_table` adds: the bits and how many, or 0."""
    size = 0
    while abs(change) >> size:
        size += 1
    if size >= _LEVEL_SIZES or free_code + _LEVEL_SIZES > 0xFFFF:
        return 0, 0
    return (free_code + size) << size | (change - (change < 0)) & (1 << size) - 1, 16 + size


@kernel
def _append(data: Array, position: Any, last: Any, bits: Any, count: Any) -> tuple[Any, Any]:
    """Writes the top 1 to 56 of `bits`. `last` is the unfinished byte, at the top of a word."""
    used = position & 7
    last |= bits >> uint64(64 - count) << uint64(64 - count - used)
    _put_word(data, position >> 3, last)
    return position + count, last << uint64((used + count) & 56)


@kernel
def _joined(scan: Array, pieces: Array) -> Array:
    data = np.empty(len(scan) + 4 * len(pieces), np.uint8)
    position, last = 0, uint64(0)
    for n in range(len(pieces)):
        level, count, begin, end = pieces[n, 0], pieces[n, 1], pieces[n, 2], pieces[n, 3]
        position, last = _append(data, position, last, uint64(level << 64 - count), count)
        for at in range(begin, end, 56):
            position, last = _append(data, position, last, _bits_at(scan, at), min(end - at, 56))
    _append(data, position, last, ~uint64(0), 7)
    return data[: (position + 7) >> 3]


@kernel
def _put(target: Array, at: Any, source: Array) -> Any:
    for n in range(len(source)):
        target[uint64(at + n)] = source[n]
    return at + len(source)


@kernel
def _put_escaped(target: Array, at: Any, source: Array) -> Any:
    for begin in range(0, len(source), 8):
        if begin + 8 <= len(source) and not _has_ff(_word(source, begin)):
            _put_word(target, at, _word(source, begin))
            at += 8
        else:
            for n in range(begin, min(begin + 8, len(source))):
                target[uint64(at)], target[uint64(at + 1)] = source[uint64(n)], 0
                at += 1 + (source[uint64(n)] == 0xFF)
    return at


@kernel
def _put_level_table(target: Array, at: Any, number: int, table: Array) -> Any:
    """Adds a 16-bit code for each size, since it may lack some. Its other codes stay the same."""
    size = _table_size(table)
    _put_word(target, at, (0xFF00 | _TABLES) << 48 | (3 + size + _LEVEL_SIZES) << 32 | number << 24)
    end = _put(target, at + 5, table[:size])
    target[at + 5 + 15] += _LEVEL_SIZES
    for n in range(_LEVEL_SIZES):
        target[end + n] = n
    return end + _LEVEL_SIZES


@kernel
def _with_scan(jpeg: Array, layout: _Layout, scan_header: Array, scan: Array) -> Array:
    """The old segments, then ours that overrule them, the new scan, and bytes to spare."""
    cut = np.empty(layout.scan + 2 * len(scan) + 2 * _SPARE_BYTES, np.uint8)
    at = _put(cut, int64(0), jpeg[: layout.scan])
    for n in range(4):
        if layout.tables[n]:
            at = _put_level_table(cut, at, n, jpeg[layout.tables[n] :])
    _put_word(cut, at, uint64(_NO_RESTARTS) << uint64(16))
    at = _put_escaped(cut, _put(cut, at + 6, scan_header), scan)
    _put_word(cut, at, uint64(_END_OF_IMAGE) << uint64(48))
    return cut[: at + _SPARE_BYTES]


@kernel
def flawless_end(jpeg: Array) -> int:
    """Where the one scan ends, if it holds just the picture's blocks, or else 0.

    libjpeg must have accepted the headers.
    """
    layout = _layout_of(jpeg)
    unit, tall, wide = _unit_of(jpeg, layout)
    if not len(unit):
        return 0
    down = -(-_short(jpeg, layout.frame + 5) // tall)
    across = -(-_short(jpeg, layout.frame + 7) // wide)
    first = layout.scan + 2 + _short(jpeg, layout.scan + 2)
    scan, stops, end = _unescaped(jpeg[first:])
    nowhere = down, across, down, across
    return first + end if end and _walk(jpeg, layout, scan, stops, unit, across, nowhere)[1] else 0


@kernel
def cut_jpeg(jpeg: Array, top: int, left: int, bottom: int, right: int) -> tuple[Array, Any]:
    """A JPEG of the units that reach within these edges, and its (top, left, height, width).

    It is empty if the JPEG is of another kind, is damaged above `bottom`, or isn't worth cutting.
    """
    nothing = np.empty(0, np.uint8), (0, 0, 0, 0)
    layout = _layout_of(jpeg)
    unit, tall, wide = _unit_of(jpeg, layout)
    if not len(unit):
        return nothing
    whole_height, whole_width = _short(jpeg, layout.frame + 5), _short(jpeg, layout.frame + 7)
    top, bottom = max(top, 0) // tall, -(-min(bottom, whole_height) // tall)
    left, right = max(left, 0) // wide, -(-min(right, whole_width) // wide)
    height = min(bottom * tall, whole_height) - top * tall
    width = min(right * wide, whole_width) - left * wide
    if width < _LEAST_WIDTH or not 0 < height * width <= _MOST_KEPT * whole_height * whole_width:
        return nothing
    first = layout.scan + 2 + _short(jpeg, layout.scan + 2)
    scan, stops, _ = _unescaped(jpeg[first:])
    across = -(-whole_width // wide)
    pieces, _ = _walk(jpeg, layout, scan, stops, unit, across, (top, left, bottom, right))
    if not len(pieces) or not pieces[:, 1].all():
        return nothing
    cut = _with_scan(jpeg, layout, jpeg[layout.scan : first], _joined(scan, pieces))
    cut[layout.frame + 5], cut[layout.frame + 6] = divmod(height, 256)
    cut[layout.frame + 7], cut[layout.frame + 8] = divmod(width, 256)
    return cut, (top * tall, left * wide, height, width)
