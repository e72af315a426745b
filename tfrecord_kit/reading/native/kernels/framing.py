"""Finds the records in a part of a shard, and checks both checksums of each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint64

from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.format.records import FOOTER, HEADER, MAX_RECORD_BYTES, crc32c

HEADER_BYTES, FOOTER_BYTES = HEADER.size, FOOTER.size
_ONES = 0xFFFFFFFF
# Row n: what a byte leaves in the register once n more have followed it.
_TABLES = np.array(
    [[crc32c(bytes([b]) + bytes(n), _ONES) ^ _ONES for b in range(256)] for n in range(8)], uint64
)


def _crc_of_word_by_table(crc: Any, word: Any) -> Any:
    word, crc = word ^ crc, uint64(0)
    for n in range(8):
        crc ^= _TABLES[7 - n, word >> uint64(8 * n) & uint64(255)]
    return crc


@intrinsic
def _crc_of_word(_typing: Any, _crc: Any, _word: Any) -> Any:
    """The CPU's own instruction, where it has one. google_crc32c would hold the GIL."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if "+sse4.2" not in context.codegen().magic_tuple()[2]:
            return context.compile_internal(builder, _crc_of_word_by_table, signature, arguments)
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        instruction = builder.module.declare_intrinsic("llvm.x86.sse42.crc32.64.64", fnty=kind)
        return builder.call(instruction, arguments)

    return types.uint64(types.uint64, types.uint64), generate


@kernel
def _number_at(data: Bytes, at: int, length: int) -> Any:
    number = uint64(0)
    for n in range(length):
        number |= uint64(data[at + n]) << uint64(8 * n)
    return number


@kernel
def _passes(data: Bytes, begin: int, end: int) -> bool:
    """Whether the four bytes at `end` are the masked CRC32C of those from `begin`."""
    crc, in_words = uint64(_ONES), end - (end - begin) % 8
    for word in data[begin:in_words].view(np.uint64):
        crc = _crc_of_word(crc, word)  # type: ignore[call-arg]
    for byte in data[in_words:end]:
        crc = _TABLES[0, (crc ^ uint64(byte)) & uint64(255)] ^ crc >> uint64(8)
    crc ^= uint64(_ONES)
    masked = ((crc >> uint64(15) | crc << uint64(17)) + uint64(0xA282EAD8)) & uint64(_ONES)
    return bool(masked == _number_at(data, end, 4))


@kernel
def find_records(data: Bytes) -> tuple[Integers, int]:
    """Where each whole, sound record begins, and where the last one ends.

    Then how many bytes the next one takes, as far as its start tells, or -1 if it is damaged.
    """
    bounds, count, at = np.zeros(64, np.int64), 0, 0
    while len(data) - at >= HEADER_BYTES:
        length = _number_at(data, at, 8)
        if not _passes(data, at, at + 8) or length > MAX_RECORD_BYTES:
            return bounds[: count + 1], -1
        end: Any = at + HEADER_BYTES + np.int64(length)
        if end + FOOTER_BYTES > len(data):
            return bounds[: count + 1], end + FOOTER_BYTES - at
        if not _passes(data, at + HEADER_BYTES, end):
            return bounds[: count + 1], -1
        count, at = count + 1, end + FOOTER_BYTES
        if count == len(bounds):
            longer = np.zeros(4 * count, np.int64)
            for n in range(count):
                longer[n] = bounds[n]
            bounds = longer
        bounds[count] = at
    return bounds[: count + 1], HEADER_BYTES
