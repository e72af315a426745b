"""Reads JPEGs' headers (B.2), and decides which files the decoder takes.

It takes only what libjpeg-turbo reads without a warning: 8-bit sequential Huffman coding in one
scan, as grey or as YCbCr at 4:4:4, 4:2:2 or 4:2:0.
"""

from typing import Any

import numpy as np
from numpy import int64, uint8
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import inlined, read, subroutine
from tfrecord_kit.images.jpeg import markers

# Positions count from the start of the buffer that holds the files.
HEADER = np.dtype(
    [
        ("begin", int64),
        ("end", int64),
        ("frame", int64),  # SOF0, SOF1 or SOF2. For any other file it is 0, as the size is.
        ("height", int64),
        ("width", int64),
        ("has_metadata", int64),  # It may have EXIF, XMP or a colour profile.
        ("is_taken", int64),  # The rest is set only if so.
        ("components", int64),
        ("h", int64),  # The first component's sampling factors. The others' are 1.
        ("v", int64),
        ("restart_interval", int64),
        ("scan", int64),  # Where the entropy-coded data begins.
        # Where the metadata ends. It is 0 if some comes later, or if the spans below aren't all.
        ("tables", int64),
        *((f"{name}{end}", int64) for name in ("exif", "xmp", "profile") for end in ("", "_end")),
        ("quantization_tables", int64, 3),  # Where each component's tables are.
        ("dc_tables", int64, 3),
        ("ac_tables", int64, 3),
    ]
)

_MAX_SIDE = 65_500  # libjpeg's.
_MAX_SEGMENTS = 1_000
_JFIF, _EXIF, _XMP, _ICC, _ADOBE = (
    np.frombuffer(name, uint8)
    for name in (markers.JFIF, markers.EXIF, markers.XMP, markers.ICC, markers.ADOBE)
)
_RGB_IDS = int.from_bytes(b"RGB")
# The places in `tables` of the four tables of each kind.
_DC, _AC, _QUANTIZATION = 0, 4, 8

_segment_at = inlined(markers.segment_at)


def read_headers(data: Bytes, spans: NDArray[int64]) -> NDArray[Any]:
    """A HEADER for each (begin, end) in `data`, whatever those bytes are."""
    headers = np.zeros(len(spans), HEADER)
    headers["begin"], headers["end"] = spans.T
    _read_each(data, headers, np.empty(12, int64))
    return headers


@kernel(_nrt=False)
def _read_each(data: Bytes, headers: NDArray[Any], tables: NDArray[int64]) -> None:
    for n in range(len(headers)):
        for table in range(len(tables)):
            tables[table] = 0
        _read_header(data[: headers[n].end], headers[n], tables)


@subroutine
def _read_header(jpeg: Bytes, header: Any, tables: NDArray[int64]) -> None:
    marker, _, end = _segment_at(jpeg, header.begin)
    if marker != markers.SOI or end != header.begin + 2:
        return
    frame, is_sound, profile_parts, profile_count = 0, True, 0, 0
    header.tables, segments = end, 0
    while marker != markers.SOS:
        (marker, at, end), segments = _segment_at(jpeg, end), segments + 1
        if marker in (markers.NO_MARKER, markers.SOI, markers.EOI) or end > len(jpeg):
            header.has_metadata = True  # Stray bytes may hide some.
            return
        if markers.SOF0 <= marker <= markers.SOF2 and not frame and end - at >= 6:
            header.frame, frame = marker, at
            header.height, header.width = _uint16(jpeg, at + 1), _uint16(jpeg, at + 3)
            is_sound &= marker != markers.SOF2 and _read_frame(jpeg, at, end, header)
        elif marker == markers.SOS:
            is_sound = is_sound and frame > 0 and _read_scan(jpeg, at, end, frame, tables, header)
        elif marker == markers.APP2 and _starts_with(jpeg, at, end, _ICC):
            # libjpeg-turbo refuses a profile whose parts are empty or misnumbered.
            profile_parts += 1
            is_sound &= end - at > 14 and read(jpeg, at + 12) == profile_parts
            profile_count = profile_count or (read(jpeg, at + 13) if is_sound else 0)
            is_sound = is_sound and read(jpeg, at + 13) == profile_count > 0
        else:
            is_sound &= _read_other_segment(jpeg, marker, at, end, tables, header)
        if markers.APP0 <= marker <= markers.APP15 or marker == markers.COM:
            _note_metadata(jpeg, marker, at, end, header)
    header.is_taken = is_sound and profile_parts == profile_count and segments < _MAX_SEGMENTS


@subroutine
def _note_metadata(jpeg: Bytes, marker: int, at: int, end: int, header: Any) -> None:
    header.has_metadata |= marker in (markers.APP1, markers.APP2)
    is_usual = header.tables == at - 4
    if marker == markers.APP1 and _starts_with(jpeg, at, end, _EXIF):
        is_usual, header.exif, header.exif_end = is_usual and not header.exif, at + 6, end
    elif marker == markers.APP1 and _starts_with(jpeg, at, end, _XMP):
        is_usual, header.xmp, header.xmp_end = is_usual and not header.xmp, at, end
    elif marker == markers.APP2 and _starts_with(jpeg, at, end, _ICC):
        is_usual, header.profile, header.profile_end = is_usual and not header.profile, at + 14, end
    header.tables = end if is_usual else 0


@subroutine
def _read_frame(jpeg: Bytes, at: int, end: int, header: Any) -> bool:
    """B.2.2: the precision, the size, and then each component's id, factors and table."""
    header.components = count = read(jpeg, at + 5)
    if read(jpeg, at) != 8 or count not in (1, 3) or end - at != 6 + 3 * count:
        return False
    if not (0 < header.height <= _MAX_SIDE and 0 < header.width <= _MAX_SIDE):
        return False
    h, v = read(jpeg, at + 7) >> 4, read(jpeg, at + 7) & 15
    if count == 1:  # Its MCU is one block, whatever the factors (A.2.2).
        header.h = header.v = 1
        return bool(1 <= h <= 4 and 1 <= v <= 4)
    header.h, header.v = h, v
    y, cb, cr = read(jpeg, at + 6), read(jpeg, at + 9), read(jpeg, at + 12)
    is_ycbcr = y != cb != cr != y and y << 16 | cb << 8 | cr != _RGB_IDS
    is_sampled = 1 <= v <= h <= 2 and read(jpeg, at + 10) == read(jpeg, at + 13) == 0x11
    return bool(is_ycbcr and is_sampled)


@subroutine
def _read_scan(
    jpeg: Bytes, at: int, end: int, frame: int, tables: NDArray[int64], header: Any
) -> bool:
    """B.2.3: each component's id and tables, and then which coefficients and bits are coded."""
    count, header.scan = header.components, end
    if end - at != 4 + 2 * count or read(jpeg, at) != count:
        return False
    for n in range(count):
        component, in_frame = at + 1 + 2 * n, frame + 6 + 3 * n
        dc, ac = read(jpeg, component + 1) >> 4, read(jpeg, component + 1) & 15
        quantization = read(jpeg, in_frame + 2)
        if read(jpeg, component) != read(jpeg, in_frame) or max(dc, ac, quantization) > 3:
            return False
        header.dc_tables[n], header.ac_tables[n] = tables[_DC + dc], tables[_AC + ac]
        header.quantization_tables[n] = tables[_QUANTIZATION + quantization]
        if not min(header.dc_tables[n], header.ac_tables[n], header.quantization_tables[n]):
            return False
    return _uint16(jpeg, end - 3) == 63 and read(jpeg, end - 1) == 0


@subroutine
def _read_other_segment(
    jpeg: Bytes, marker: int, at: int, end: int, tables: NDArray[int64], header: Any
) -> bool:
    if _uint16(jpeg, at - 2) < 2:
        return False
    if marker == markers.DQT:  # B.2.4.1. A number over 3 also stands for 16-bit values.
        while at + 65 <= end and read(jpeg, at) <= 3:
            tables[_QUANTIZATION + read(jpeg, at)] = at + 1
            at += 65
        return at == end
    if marker == markers.DHT:  # B.2.4.2: the class and number, BITS, and HUFFVAL.
        while at + 17 < end and not read(jpeg, at) & ~0x13 and count_codes(jpeg, at + 1) <= 256:
            tables[(_AC if read(jpeg, at) >> 4 else _DC) + (read(jpeg, at) & 3)] = at + 1
            at += 17 + count_codes(jpeg, at + 1)
        return at == end
    if marker == markers.DRI and end - at == 2:
        header.restart_interval = _uint16(jpeg, at)
        return True
    if marker == markers.APP0 and _starts_with(jpeg, at, end, _JFIF):
        return end - at > 5 and read(jpeg, at + 5) == 1  # The major version.
    if marker == markers.APP14 and _starts_with(jpeg, at, end, _ADOBE):
        return end - at > 11 and read(jpeg, at + 11) == 1  # The transform is YCbCr.
    return markers.APP0 <= marker <= markers.APP15 or marker == markers.COM


@subroutine
def count_codes(jpeg: Bytes, bits: int) -> int:
    count = 0
    for length in range(16):
        count += read(jpeg, bits + length)
    return count


@inlined
def _uint16(jpeg: Bytes, at: int) -> int:
    return int(read(jpeg, at) << 8 | read(jpeg, at + 1))


@subroutine
def _starts_with(jpeg: Bytes, at: int, end: int, name: Bytes) -> bool:
    same = end - at >= len(name)
    for n in range(len(name)):
        same = same and read(jpeg, at + n) == read(name, n)
    return same
