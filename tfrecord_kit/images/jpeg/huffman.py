"""Entropy decoding (F.2.2): from the scans of four files at once to their coefficients.

Nothing in the inner loop asks whether a symbol is DC or AC, or which component it is in. Each slot
names its own table, and a table's entry says all that is to be done:

    take    minus the number of bits to take: the code's, and the SSSS after them
    zeros   the zeros to skip. The end of a block is a skip so long that it is clamped.
    bias    what to add to the bits taken to get the coefficient (F.2.2.1's EXTEND)

The bias depends on the first bit after the code, so the lookup includes that bit. An entry is
missing where a code is too long for the lookup, or invalid. The slot after a run names a table in
which all are missing, and that is what ends the loop.

A file that is only checked needs no coefficients. So an entry can stand for a pair of symbols,
wherever both codes fit in the lookup, which saves a third of the steps.
"""

from typing import Any

import numpy as np
from numpy import uint16

from tfrecord_kit.common import simd
from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.simd import inlined, load, read, shift_right, store, subroutine
from tfrecord_kit.images.jpeg import markers
from tfrecord_kit.images.jpeg.headers import count_codes
from tfrecord_kit.images.jpeg.workspace import (
    FIRST_TABLE,
    IDLE_TABLE,
    LANES,
    LOOKUP_BITS,
    RUN,
    RUN_BYTES,
    SCAN_BYTES,
    SPECIFICATION_BYTES,
    STOP_TABLE,
    TABLES,
)

_DC, _AC, _AC_PAIRS = 1, 2, 3  # A table's class. An unused table has 0.
_PAIR_REACH = 4  # The most slots that a pair's first symbol takes. It mustn't end the block.
_PAIRED_SLOTS = 64 - _PAIR_REACH
_ZRL = 0xF0  # Sixteen zeros.

Entry = tuple[int, int, int]  # Take, zeros and bias. Each has its own array, to save unpacking.
_Place = tuple[int, int]  # A lane's bit and slot.
_MISSING = 1, 0, 0
_STAY = 0, -1, 0  # It takes no bits, and skips back over its own slot.

# Figure A.6, as places in the left block of a pair.
_DIAGONALS = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[1 - sum(at) % 2]))
ZIGZAG = np.array([16 * row + column for row, column in _DIAGONALS], uint16)


# Tables.


@inlined
def _entry(code: int, length: int, symbol: int, is_dc: bool, next_bit: int) -> Entry:
    size, zeros = symbol & 15, symbol >> 4
    if not (is_dc or size or symbol == _ZRL):
        zeros = 63
    bias = -(code << size) - (0 if next_bit else (1 << size) - 1)
    return -(length + size), zeros, bias


@subroutine
def _build_table(work: Any, table: int, data: Bytes, bits: int, kind: int) -> bool:
    """Annex C. False for a table that libjpeg refuses."""
    specification, code, place = table * SPECIFICATION_BYTES, 0, 0
    at, end = table << LOOKUP_BITS, (table + 1) << LOOKUP_BITS
    store(work.specifications, specification, 0)
    for length in range(1, 17):
        count = read(data, bits + length - 1)
        if code + count >= 1 << length:  # No code may be all ones.
            return False
        store(work.code_offsets, 17 * table + length, place - code)
        store(work.code_limits, 17 * table + length, code + count)
        for n in range(count):
            symbol = read(data, bits + 16 + place + n)
            if kind == _DC and symbol > 15:
                return False
            for next_bit in range(2 if length < LOOKUP_BITS else 0):
                entry = _entry(code + n, length, symbol, kind == _DC, next_bit)
                _fill(work, at, 1 << (LOOKUP_BITS - length - 1), entry)
                at += 1 << (LOOKUP_BITS - length - 1)
        code, place = (code + count) << 1, place + count
    _fill(work, at, end - at, _MISSING)
    if kind == _AC_PAIRS:
        _pair_up(work, table)
    store(work.specifications, specification, kind)
    simd.copy(work.specifications, specification + 1, data, bits, 16 + place)
    return True


@subroutine
def _fill(work: Any, at: int, count: int, entry: Entry) -> None:
    for n in range(count):
        store(work.takes, at + n, entry[0])
        store(work.zeros, at + n, entry[1])
        store(work.biases, at + n, entry[2])


@subroutine
def _pair_up(work: Any, table: int) -> None:
    """Adds to each entry the symbol after it, where the lookup has that one's whole code."""
    at, size, filled = table << LOOKUP_BITS, 1 << LOOKUP_BITS, 0
    simd.copy(work.single_takes, 0, work.takes, at, size)
    simd.copy(work.single_zeros, 0, work.zeros, at, size)
    for length in range(1, LOOKUP_BITS + 1):  # The longest stands for the missing entries.
        end = read(work.code_limits, 17 * table + length) << (LOOKUP_BITS - length)
        for n in range(filled, size if length == LOOKUP_BITS else end):
            store(work.code_lengths, n, length)
        filled = end
    for first in range(size):
        take, zeros = read(work.single_takes, first), read(work.single_zeros, first)
        if take < 0 and zeros < _PAIR_REACH:
            second = (first << -take) % size
            if read(work.code_lengths, second) - take <= LOOKUP_BITS:
                store(work.takes, at + first, take + read(work.single_takes, second))
                store(work.zeros, at + first, zeros + 1 + read(work.single_zeros, second))


@subroutine
def _table_for(work: Any, data: Bytes, bits: int, kind: int) -> int:
    """Its number, or 0 if it is invalid. Files that have the same table share it, and the cache."""
    length = 16 + count_codes(data, bits)
    for table in range(FIRST_TABLE, TABLES):
        at, same = table * SPECIFICATION_BYTES, 0
        if read(work.specifications, at) == kind:
            while same < length and read(work.specifications, at + 1 + same) == read(
                data, bits + same
            ):
                same += 1
            if same == length:
                return table
    in_use = 0  # A bit for each table.
    for lane in range(LANES):
        for n in range(3):
            component = work.lanes[lane].components[n]
            in_use |= 1 << component.dc_table | 1 << component.ac_table | 1 << component.pair_table
    table = FIRST_TABLE
    while in_use >> table & 1:  # The lane that asks has given up its own, so one is free.
        table += 1
    return table if _build_table(work, table, data, bits, kind) else 0


@subroutine
def begin_scan(work: Any, lane: Any, data: Bytes, header: Any, only_checks: bool) -> bool:
    """Gives each slot its table and its destination. False if a table is invalid."""
    for n in range(3):
        component = lane.components[n]
        component.dc_table = component.ac_table = component.pair_table = 0
    for n in range(header.components):
        component = lane.components[n]
        component.dc_table = _table_for(work, data, header.dc_tables[n], _DC)
        component.ac_table = _table_for(work, data, header.ac_tables[n], _AC)
        if not (component.dc_table and component.ac_table):
            return False
        if only_checks:
            component.pair_table = _table_for(work, data, header.ac_tables[n], _AC_PAIRS)
    slot = 0
    for mcu in range(RUN):
        first_block = 0  # A component's blocks lie in `coefficients` as they do in the image.
        for n in range(header.components):
            component = lane.components[n]
            for block in range(component.h * component.v):  # A.2.3.
                row, column = block // component.h, mcu * component.h + block % component.h
                place = first_block + row * RUN * component.h + column
                store(
                    lane.destinations, slot, load(ZIGZAG, 0, 64) + place // 2 * 128 + place % 2 * 8
                )
                store(
                    lane.selectors, slot, simd.full(64, component.ac_table << LOOKUP_BITS, uint16)
                )
                if only_checks:
                    pairs = simd.full(_PAIRED_SLOTS, component.pair_table << LOOKUP_BITS, uint16)
                    store(lane.selectors, slot, pairs)
                store(lane.selectors, slot, component.dc_table << LOOKUP_BITS)
                slot += 64
            first_block += RUN * component.h * component.v
    lane.blocks_per_mcu, lane.stop, lane.restarts = slot // 64 // RUN, slot, 0
    _begin_interval(lane, header, header.scan)
    return True


@subroutine
def make_idle(work: Any, lane: Any) -> None:
    """The lane then stays at one slot, so the loop needs no test for it."""
    if not read(work.takes, STOP_TABLE << LOOKUP_BITS):  # The workspace is new.
        _fill(work, STOP_TABLE << LOOKUP_BITS, 1 << LOOKUP_BITS, _MISSING)
        _fill(work, IDLE_TABLE << LOOKUP_BITS, 1 << LOOKUP_BITS, _STAY)
    lane.job, lane.bit, lane.slot = -1, 0, 1  # It steps back to slot 0, and writes there.
    store(lane.selectors, 1, IDLE_TABLE << LOOKUP_BITS)
    store(lane.destinations, 0, 0)


# The scan's bytes.


@inlined
def _begin_interval(lane: Any, header: Any, source: int) -> None:
    lane.source, lane.filled, lane.bit, lane.at_marker = source, 0, 0, False
    lane.to_restart = header.restart_interval or 1 << 40
    for n in range(3):
        lane.components[n].prediction = 0


@subroutine
def _refill(lane: Any, data: Bytes, end: int) -> None:
    """Copies on from the file without the zero after each 0xFF (B.1.1.5), up to a marker."""
    used = lane.bit >> 3
    to, at = lane.filled - used, lane.source
    if used:  # `scan` was full, and under RUN_BYTES are left, so these don't overlap.
        simd.copy(lane.scan, 0, lane.scan, used, to)
    while to < SCAN_BYTES:
        if at + 32 <= end:
            vector = load(data, at, 32)
            store(lane.scan, to, vector)
            found = simd.mask_of_equal(vector, 0xFF)
            if not found:  # A constant step, so that the next load needn't wait for this one.
                to, at = to + 32, at + 32
                continue
            plain = simd.trailing_zeros(found)
            to, at = to + plain, at + plain
        if at + 1 >= end or (read(data, at) == 0xFF and read(data, at + 1)):
            lane.at_marker = True
            break
        store(lane.scan, to, read(data, at))
        to, at = to + 1, at + (2 if read(data, at) == 0xFF else 1)
    lane.filled, lane.source, lane.bit = to, at, lane.bit & 7


@inlined
def is_at(lane: Any, data: Bytes, header: Any, marker: int) -> bool:
    """Whether only the last byte's padding is left before that marker."""
    if not lane.at_marker or (lane.bit + 7) // 8 != lane.filled or lane.source + 1 >= header.end:
        return False
    return bool(read(data, lane.source) == 0xFF and read(data, lane.source + 1) == marker)


@inlined
def restart(lane: Any, data: Bytes, header: Any) -> bool:
    """E.2.4. False if the interval doesn't end at the next restart marker."""
    if not is_at(lane, data, header, markers.RST0 + lane.restarts % 8):
        return False
    lane.restarts += 1
    _begin_interval(lane, header, lane.source + 2)
    return True


# Runs.


@inlined
def begin_run(lane: Any, data: Bytes, header: Any) -> None:
    """Of `lane.run` MCUs."""
    if not lane.at_marker and lane.filled - (lane.bit >> 3) < RUN_BYTES:
        _refill(lane, data, header.end)
    # The last run's stop may be the first slot of an MCU in this one.
    store(lane.selectors, lane.stop, read(lane.selectors, 0))
    lane.slot, lane.stop = 0, 64 * lane.blocks_per_mcu * lane.run
    store(lane.selectors, lane.stop, STOP_TABLE << LOOKUP_BITS)
    for at in range(0, 64 * RUN * lane.blocks_per_mcu if lane.is_wanted else 0, 128):
        store(lane.coefficients, at, simd.full(128, 0, uint16))


@inlined
def end_run(lane: Any) -> bool:
    """False if a code was invalid, or the data ran out."""
    lane.to_restart -= lane.run
    return bool(lane.slot == lane.stop and lane.bit <= 8 * lane.filled)


@inlined
def add_predictions(lane: Any, header: Any) -> None:
    """F.2.1.3.1: a block's DC coefficient is coded as the difference from the last one's."""
    slot = 0
    for _ in range(lane.run):
        for n in range(header.components):
            component = lane.components[n]
            for _ in range(component.h * component.v):
                at = read(lane.destinations, slot)
                component.prediction += read(lane.coefficients, at)
                store(lane.coefficients, at, component.prediction)
                slot += 64


@subroutine
def decode_until_one_stops(work: Any, only_checks: bool) -> int:
    """Gives the lane whose run has ended, or which met an invalid code. One must not be idle."""
    return _take_turns(work, False) if only_checks else _take_turns(work, True)  # A loop for each.


@inlined
def _take_turns(work: Any, stores: bool) -> int:
    a, b, c, d = work.lanes[0], work.lanes[1], work.lanes[2], work.lanes[3]
    at_a, at_b, at_c, at_d = (a.bit, a.slot), (b.bit, b.slot), (c.bit, c.slot), (d.bit, d.slot)
    while True:
        stopped, (goes_on, at_a) = 0, _decode_symbol(work, a, at_a, stores)
        if not goes_on:
            break
        stopped, (goes_on, at_b) = 1, _decode_symbol(work, b, at_b, stores)
        if not goes_on:
            break
        stopped, (goes_on, at_c) = 2, _decode_symbol(work, c, at_c, stores)
        if not goes_on:
            break
        stopped, (goes_on, at_d) = 3, _decode_symbol(work, d, at_d, stores)
        if not goes_on:
            break
    (a.bit, a.slot), (b.bit, b.slot), (c.bit, c.slot), (d.bit, d.slot) = at_a, at_b, at_c, at_d
    return stopped


@inlined
def _decode_symbol(work: Any, lane: Any, at: _Place, stores: bool) -> tuple[bool, _Place]:
    bit, slot = at
    bits = simd.read_big_endian(lane.scan, shift_right(bit, 3)) << (bit & 7)
    selector = read(lane.selectors, slot)
    index = selector + shift_right(bits, 64 - LOOKUP_BITS)
    take, zeros, bias = read(work.takes, index), read(work.zeros, index), read(work.biases, index)
    if simd.rarely(take > 0):
        if selector != STOP_TABLE << LOOKUP_BITS:
            take, zeros, bias = _long_entry(work, selector >> LOOKUP_BITS, bits)
        if take > 0:
            return False, at
    # libjpeg too puts a coefficient that is past the block's end in its last place.
    slot = min(slot + zeros, slot | 63)
    if stores:
        store(lane.coefficients, read(lane.destinations, slot), shift_right(bits, take) + bias)
    return True, (bit - take, slot + 1)


@inlined
def _long_entry(work: Any, table: int, bits: int) -> Entry:
    """F.2.2.3's search, for the lengths that the lookup leaves out."""
    for length in range(LOOKUP_BITS, 17):
        code = shift_right(bits, 64 - length)
        if code < read(work.code_limits, 17 * table + length):
            at = table * SPECIFICATION_BYTES
            place = code + read(work.code_offsets, 17 * table + length)
            is_dc, symbol = (
                read(work.specifications, at) == _DC,
                read(work.specifications, at + 17 + place),
            )
            return _entry(code, length, symbol, is_dc, shift_right(bits << length, 63))
    return _MISSING
