"""Encodes baseline JPEGs to libjpeg-turbo's bytes with its accurate DCT, on any CPU.

simplejpeg takes the rough DCT below quality 96, and is slower. It gives us the headers, and so the
tables.
"""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy import int16, int32, int64, uint8, uint32
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import astype, inlined, load, read, store, subroutine
from tfrecord_kit.images.image_file import JpegSettings, Pixels
from tfrecord_kit.images.jpeg import fdct, markers
from tfrecord_kit.images.jpeg.decoder import side_by_side
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.jpeg.huffman import ZIGZAG

_PIXELS = 32  # At a time. Rows are padded to a multiple, which also holds whole pairs of blocks.
_BLOCK_BYTES = 64 * 27 // 8  # At most: each coefficient has a code of 16 bits, and 11 more.
_OFFSET = 2048  # No value is as far from zero.
_DC, _RUNS = 16, 17  # A value has a code after each run of 0 to 15 zeros, and one for DC.
_LENGTH_BITS = 6

_red, _green, _blue = (simd.shuffler(range(n, 3 * _PIXELS, 3)) for n in range(3))
_left_block, _right_block = (simd.shuffler(ZIGZAG + n) for n in (0, 8))
_ALTERNATING = np.arange(16, dtype=int16) % 2

_Writer = tuple[int, int, int]  # The next byte's place, bits that wait, and how many there are.


class _Template(NamedTuple):
    before_size: bytes
    after_size: bytes
    factors: tuple[int, int]  # The first component's, across and down. The others' are 1.
    quantization: NDArray[int32]  # For each component, as `fdct` wants it.
    codes: NDArray[uint32]


class _Buffers(NamedTuple):
    """For a row of MCUs. Each component has 16 rows of `samples`, and as much of `blocks`."""

    stride: int
    row: Bytes  # Of pixels, with room for a vector that overshoots.
    samples: NDArray[int16]
    pair: NDArray[int16]
    blocks: NDArray[int16]  # Coefficients, in zig-zag order.
    predictions: NDArray[int64]


def encode(pixels: Pixels, settings: JpegSettings) -> bytes:
    """Grey or RGB pixels as a JPEG."""
    if (template := _template_for(settings, pixels.shape[2])) is None:
        return _by_libjpeg(pixels, settings)
    scan = _encode(np.require(pixels, requirements=["C", "W"]), *template[2:]).tobytes()
    size, stuffed = struct.pack(">HH", *pixels.shape[:2]), scan.replace(b"\xff", b"\xff\0")
    return b"".join(
        (template.before_size, size, template.after_size, stuffed, markers.END_OF_IMAGE)
    )


def _by_libjpeg(pixels: Pixels, settings: JpegSettings) -> bytes:
    colourspace, sampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", settings.sampling)
    contiguous = np.ascontiguousarray(pixels)
    return bytes(simplejpeg.encode_jpeg(contiguous, settings.quality, colourspace, sampling, False))


@functools.cache
def _template_for(settings: JpegSettings, channels: int) -> _Template | None:
    """None for a rare sampling, which the decoder doesn't take either."""
    sample = _by_libjpeg(np.zeros((1, 1, channels), uint8), settings)
    data, spans = side_by_side([sample])
    header = read_headers(data, spans)[0]
    if not header["is_taken"]:
        return None
    steps = np.empty((channels, 128), int32)
    for own, at in zip(steps, header["quantization_tables"], strict=False):
        own[ZIGZAG] = own[ZIGZAG + 8] = data[at : at + 64]
    places = [header[kind][n] for n in range(channels) for kind in ("dc_tables", "ac_tables")]
    specifications = tuple(sample[at : at + 16 + sum(sample[at : at + 16])] for at in places)
    size = sample.index(bytes([0xFF, markers.SOF0, 0, 8 + 3 * channels, 8])) + 5
    return _Template(
        before_size=sample[:size],
        after_size=sample[size + 4 : header["scan"]],
        factors=(int(header["h"]), int(header["v"])),
        quantization=np.hstack([4 * steps, -(-(1 << fdct.RECIPROCAL_BITS) // steps)]),
        codes=_code_tables(specifications),
    )


@functools.cache
def _code_tables(specifications: tuple[bytes, ...]) -> NDArray[uint32]:
    """For each component, value and run of zeros: the code, the value's bits and their length."""
    values = np.arange(-_OFFSET, _OFFSET)[:, None]
    sizes = np.frexp(values)[1]  # F.1.2.1.
    bits = (values - (values < 0)) % (1 << sizes)
    tables = []
    for dc, ac in zip(specifications[::2], specifications[1::2], strict=True):
        symbols = np.hstack([_codes(ac)[16 * np.arange(16) + sizes], _codes(dc)[sizes]])
        codes, lengths = np.moveaxis(symbols, -1, 0)
        tables.append(((codes << sizes | bits) << _LENGTH_BITS | lengths + sizes).ravel())
    return np.array(tables).astype(uint32)


def _codes(specification: bytes) -> NDArray[int64]:
    """Annex C: each symbol's code and length."""
    codes, code, symbols = np.zeros((256, 2), int64), 0, iter(specification[16:])
    for length, count in enumerate(specification[:16], 1):
        for n in range(count):
            codes[next(symbols)] = code + n, length
        code = (code + count) << 1
    return codes


@kernel(fastmath=False)
def _encode(pixels: Pixels, factors: tuple[int, int], quantization: Any, codes: Any) -> Bytes:
    """The scan, without the zero after each 0xFF."""
    (height, width, _), (h, v) = pixels.shape, factors
    stride, down = -(-width // _PIXELS) * _PIXELS, -(-height // (8 * v))
    scan = np.empty(down * stride // (8 * h) * (h * v + 2) * _BLOCK_BYTES + 8, uint8)
    buffers = _Buffers(
        stride,
        np.empty(3 * stride + _PIXELS, uint8),
        np.empty(3 * 16 * stride, int16),
        np.empty(128, int16),
        np.empty(3 * 16 * stride, int16),
        np.zeros(3, int64),
    )
    writer = 0, 0, 0
    for top in range(0, height, 8 * v):
        rows = pixels[top : top + 8 * v]
        _transform_row(rows, factors, quantization, buffers)
        writer = _code_row(rows.shape, factors, codes, buffers, scan, writer)
    return scan[: _put(scan, writer, 0x7F << _LENGTH_BITS | 7)[0]]  # Ones fill the last byte.


@subroutine
def _transform_row(
    pixels: Pixels, factors: tuple[int, int], quantization: Any, buffers: _Buffers
) -> None:
    """From the pixels of a row of MCUs to its blocks."""
    (rows, width, channels), (h, v) = pixels.shape, factors
    stride, row, samples, pair, blocks, _ = buffers
    for y in range(8 * v):
        _pad_row(pixels[min(y, rows - 1)], row, stride)
        _convert_row(row, channels, samples, y * stride, stride)
    for n in range(channels):
        plane, table = 16 * stride * n, quantization[n]
        if n and h == 2:
            _downsample(samples, plane, stride, v, rows)
        for top in range(plane, plane + 8 * stride * (1 if n else v), 8 * stride):
            for x in range(0, -(-width // (h if n else 1)), 16):
                fdct.transform_pair(samples, top + x, stride, table, pair)
                first, second = load(pair, 0, 64), load(pair, 64, 64)
                store(blocks, top + 8 * x, _left_block(first, second))
                store(blocks, top + 8 * x + 64, _right_block(first, second))


@subroutine
def _pad_row(pixels: Any, row: Bytes, stride: int) -> None:
    """Repeats its last pixel."""
    width, channels = pixels.shape
    simd.copy(row, 0, pixels.reshape(-1), 0, width * channels)
    for at in range(width * channels, stride * channels):
        store(row, at, read(row, at - channels))


@subroutine
def _convert_row(row: Bytes, channels: int, samples: Any, to: int, stride: int) -> None:
    """JFIF's RGB to YCbCr, with 16 bits of fraction."""
    for x in range(0, stride, _PIXELS):
        if channels == 1:
            store(samples, to + x, load(row, x, _PIXELS))
            continue
        a, b = load(row, 3 * x, 64), load(row, 3 * x + 64, 64)
        red, green = astype(_red(a, b), int32), astype(_green(a, b), int32)
        blue, middle = astype(_blue(a, b), int32), (128 << 16) + 32767
        store(samples, to + x, (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16)
        cb = (blue << 15) - red * 11059 - green * 21709
        cr = (red << 15) - green * 27439 - blue * 5329
        store(samples, to + x + 16 * stride, (cb + middle) >> 16)
        store(samples, to + x + 32 * stride, (cr + middle) >> 16)


@subroutine
def _downsample(samples: Any, plane: int, stride: int, v: int, rows: int) -> None:
    """Halves a plane's width in place, and with `v` its height. Ties go down and up in turn."""
    bias = load(_ALTERNATING, 0, 16) + (v - 1)
    for y in range(8):
        to, at = plane + y * stride, plane + y * v * stride
        if y * v >= rows:
            simd.copy(samples, to, samples, to - stride, stride)
            continue
        for x in range(0, stride, _PIXELS):
            sums = load(samples, at + x, _PIXELS)
            if v == 2:
                sums = sums + load(samples, at + stride + x, _PIXELS)
            pairs = simd.bitcast(sums, int32)
            store(samples, to + x // 2, (astype(pairs + (pairs >> 16), int16) + bias) >> v)


@subroutine
def _code_row(
    shape: tuple[int, int, int],
    factors: tuple[int, int],
    codes: Any,
    buffers: _Buffers,
    scan: Bytes,
    writer: _Writer,
) -> _Writer:
    """A.2.3: each MCU's blocks in turn."""
    (rows, width, channels), (h, v) = shape, factors
    stride, _, _, _, blocks, predictions = buffers
    for mcu in range(-(-width // (8 * h))):
        for n in range(channels):
            own_h, own_v, own_codes = 1 if n else h, 1 if n else v, codes[n]
            for y in range(own_v):
                for x in range(mcu * own_h, (mcu + 1) * own_h):
                    at = (2 * n + y) * 8 * stride + 64 * x
                    if 8 * y >= rows or 8 * x >= width:  # It only completes the MCU (A.2.4).
                        store(blocks, at, simd.full(64, 0, int16))
                        store(blocks, at, predictions[n])
                    writer = _code_block(blocks, at, predictions[n], own_codes, scan, writer)
                    predictions[n] = read(blocks, at)
    return writer


@inlined
def _code_block(
    blocks: Any, at: int, prediction: int, codes: Any, scan: Bytes, writer: _Writer
) -> _Writer:
    """F.1.2. A mask of the coefficients leads from each to the next that isn't zero."""
    writer = _put(scan, writer, _code(codes, _DC, read(blocks, at) - prediction))
    remaining, last = ~simd.mask_of_equal(load(blocks, at, 64), 0) & -2, 0
    while remaining:
        k = simd.trailing_zeros(remaining)
        zeros, last, remaining = k - last - 1, k, remaining & (remaining - 1)
        while simd.rarely(zeros > 15):
            writer, zeros = _put(scan, writer, _code(codes, 15, 0)), zeros - 16  # ZRL.
        writer = _put(scan, writer, _code(codes, zeros, read(blocks, at + k)))
    return _put(scan, writer, _code(codes, 0, 0) if last < 63 else 0)  # EOB.


@inlined
def _code(codes: Any, run: int, value: int) -> int:
    return int(read(codes, (value + _OFFSET) * _RUNS + run))


@inlined
def _put(scan: Bytes, writer: _Writer, code: int) -> _Writer:
    """It may write 8 bytes ahead."""
    (at, bits, count), length = writer, code % (1 << _LENGTH_BITS)
    bits, count = bits << length | code >> _LENGTH_BITS, count + length
    simd.write_big_endian(scan, at, bits << (-count & 63))
    return at + (count >> 3), bits, count & 7
