"""The structure of a JPEG file: what its markers say, and the lossless repairs that it needs."""

import re
import struct
from dataclasses import dataclass, field

from tfrecord_kit.images.jpeg.markers import (
    ADOBE,
    APP0,
    APP1,
    APP2,
    APP14,
    APP15,
    COM,
    DQT,
    EOI,
    EXIF,
    ICC,
    JFIF,
    NO_MARKER,
    SOI,
    SOS,
    XMP,
    segment_at,
)
from tfrecord_kit.images.rejection import cut_off, damaged, unsupported

_JFIF, _EXIF_OR_XMP, _ICC, _ADOBE, _JPEG_LS = APP0, APP1, APP2, APP14, 0xF7
_METADATA = frozenset(range(APP0, APP15 + 1)) | {COM}
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_OF_INTEREST = _FRAMES | {SOI, SOS, DQT, _JPEG_LS, _JFIF, _EXIF_OR_XMP, _ICC, _ADOBE}
_CODES = frozenset(range(2, 0xFF)) - set(range(0xD0, 0xD8))  # They end a scan or start a segment.
_MARKER = re.compile(rb"\xff[%s]" % re.escape(bytes(sorted(_CODES))))
_WHOLE_BLOCKS = b"\x00\x3f\x00"  # A scan of coefficients 0 to 63, with every bit.
_JFIF_BYTES = 14  # libjpeg ignores a shorter segment.
_MAX_SEGMENTS = 20_000
_MAX_SCANS = 100  # Encoders write about ten, and each costs a pass over the whole image.


@dataclass
class JpegLayout:
    frame_marker: int = 0
    precision: int = 0
    height: int = 0
    width: int = 0
    sampling: list[tuple[int, int]] = field(default_factory=list)  # Across and down, per channel.
    channel_ids: bytes = b""
    has_jfif: bool = False
    adobe_transform: bytes = b""
    metadata_spans: list[tuple[int, int]] = field(default_factory=list)  # APPn and comments.
    exif: bytes = b""
    xmp: bytes = b""
    profile_parts: list[bytes] = field(default_factory=list)  # Each starts "n of m".
    profile_spans: list[tuple[int, int]] = field(default_factory=list)
    quantisation: bytes = b""  # Every table, each after a byte with its precision and number.
    first_channel_table: int = 0
    scan_headers: list[bytes] = field(default_factory=list)
    last_scan_start: int = 0
    repairs: list[tuple[int, int, bytes]] = field(default_factory=list)  # Start, end, new bytes.

    @property
    def progressive(self) -> bool:
        return self.frame_marker & 3 == 2

    @property
    def lossless(self) -> bool:
        return self.frame_marker & 3 == 3

    @property
    def hierarchical(self) -> bool:
        return bool(self.frame_marker & 4)

    @property
    def arithmetic(self) -> bool:
        return bool(self.frame_marker & 8)

    @property
    def has_one_scan(self) -> bool:
        return not self.progressive and self.scan_headers[0][0] >= len(self.sampling)

    @property
    def profile(self) -> bytes:
        return b"".join(part[2:] for part in sorted(self.profile_parts))


def read_layout(data: bytes, *, header_only: bool = False) -> JpegLayout:
    """Reads up to the first scan, and on to the end where more scans must follow."""
    layout, position, after_scan, size = JpegLayout(), 2, False, len(data)
    for _ in range(_MAX_SEGMENTS):
        marker, body, end = segment_at(data, position)
        if not marker:
            start = next_marker(data, position)
            if not after_scan and start < size and data[position:start].strip(b"\xff"):
                layout.repairs.append((position, start, b""))
            marker, body, end = segment_at(data, start)
        if marker in (NO_MARKER, EOI):
            _check_scans_are_complete(layout)
            return layout
        position, after_scan = end, marker == SOS
        if position > size:
            raise cut_off("jpeg")
        if marker in _METADATA:
            layout.metadata_spans.append((body - 4, end))
        if marker in _OF_INTEREST:
            _read_segment(layout, marker, data[body:end], end)
        if after_scan and (header_only or layout.has_one_scan):
            return layout
    raise damaged("jpeg", f"it has over {_MAX_SEGMENTS:,} segments")


def next_marker(data: bytes, start: int) -> int:
    """Where the next marker that isn't a restart begins, or else the file's length."""
    match = _MARKER.search(data, start)
    return match.start() if match else len(data)


def repaired(data: bytes, layout: JpegLayout) -> bytes:
    pieces, position = [], 0
    for start, end, replacement in sorted(layout.repairs):
        pieces += [data[position:start], replacement]
        position = end
    return b"".join([*pieces, data[position:]])


def end_of_last_scan(data: bytes, layout: JpegLayout) -> int:
    if (end := next_marker(data, layout.last_scan_start)) < len(data):
        return end
    raise cut_off("jpeg")


def _read_segment(layout: JpegLayout, marker: int, body: bytes, end: int) -> None:
    if marker == SOS:
        _read_scan_header(layout, body, end)
    elif marker in _FRAMES:
        _read_frame_header(layout, marker, body)
    elif marker == SOI:
        raise damaged("jpeg", "a second image starts inside the first")
    elif marker == _JPEG_LS and not layout.frame_marker:
        raise unsupported("JPEG-LS")
    elif not layout.scan_headers:
        _read_tables_or_metadata(layout, marker, body, end)


def _read_tables_or_metadata(layout: JpegLayout, marker: int, body: bytes, end: int) -> None:
    if marker == DQT:
        layout.quantisation += body
    elif marker == _JFIF and body.startswith(JFIF) and len(body) >= _JFIF_BYTES:
        layout.has_jfif = True
        if body[5] != 1:  # libjpeg warns of any other major version.
            version = end - len(body) + 5
            layout.repairs.append((version, version + 1, b"\x01"))
    elif marker == _ADOBE and body.startswith(ADOBE):
        layout.adobe_transform = body[11:12] or layout.adobe_transform
    elif marker == _EXIF_OR_XMP and body.startswith(EXIF):
        layout.exif = layout.exif or body[6:]
    elif marker == _EXIF_OR_XMP and body.startswith(XMP):
        layout.xmp = layout.xmp or body
    elif marker == _ICC and body.startswith(ICC):
        layout.profile_parts.append(body[12:])
        layout.profile_spans.append((end - len(body) - 4, end))


def _drop_broken_profile(layout: JpegLayout) -> None:
    """Drops a profile that is empty or misnumbered, for which libjpeg-turbo refuses the file."""
    count = len(layout.profile_parts)
    numbers = sorted(tuple(part[:2]) for part in layout.profile_parts)
    if numbers != [(n + 1, count) for n in range(count)] or not layout.profile:
        layout.repairs += [(start, end, b"") for start, end in layout.profile_spans]


def _read_frame_header(layout: JpegLayout, marker: int, body: bytes) -> None:
    if layout.frame_marker or len(body) < 9 or len(body) != 6 + 3 * body[5]:
        raise damaged("jpeg", "its frame header is invalid")
    layout.frame_marker = marker
    layout.precision, layout.height, layout.width = struct.unpack_from(">BHH", body)
    layout.sampling = [divmod(factors, 16) for factors in body[7::3]]
    layout.channel_ids, layout.first_channel_table = body[6::3], body[8]
    if not layout.width or not all(1 <= n <= 4 for pair in layout.sampling for n in pair):
        raise damaged("jpeg", "its frame header is invalid")


def _read_scan_header(layout: JpegLayout, body: bytes, end: int) -> None:
    if not layout.frame_marker or len(body) < 6 or len(body) != 4 + 2 * body[0]:
        raise damaged("jpeg", "a scan header is invalid or comes too early")
    if len(layout.scan_headers) == _MAX_SCANS:
        raise unsupported(f"a JPEG with over {_MAX_SCANS} scans")
    if layout.profile_parts and not layout.scan_headers:
        _drop_broken_profile(layout)
    layout.scan_headers.append(body)
    layout.last_scan_start = end
    if not (layout.progressive or layout.lossless or body.endswith(_WHOLE_BLOCKS)):
        layout.repairs.append((end - 3, end, _WHOLE_BLOCKS))  # Some phones leave zeros here.


def _check_scans_are_complete(layout: JpegLayout) -> None:
    # libjpeg has no complaint about a file that was cut between two scans.
    finished: dict[int, int] = {}  # For each channel, a bit per coefficient.
    for header in layout.scan_headers:
        first, last, bits = header[-3:] if layout.progressive else _WHOLE_BLOCKS
        if bits & 15 == 0:
            for channel in header[1:-3:2]:
                finished[channel] = finished.get(channel, 0) | (2 << last) - (1 << first)
    if not finished or list(finished.values()) != [2**64 - 1] * len(layout.sampling):
        raise cut_off("jpeg")
