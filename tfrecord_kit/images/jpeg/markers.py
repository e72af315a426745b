"""Markers and their segments (B.1). This is plain Python, which kernels compile too."""

from typing import Any

SOF0, SOF1, SOF2, DHT = 0xC0, 0xC1, 0xC2, 0xC4
RST0, SOI, EOI, SOS, DQT, DRI = 0xD0, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
APP0, APP1, APP2, APP14, APP15, COM = 0xE0, 0xE1, 0xE2, 0xEE, 0xEF, 0xFE
NO_MARKER = 0
END_OF_IMAGE = bytes([0xFF, EOI])

# What application segments begin with.
JFIF, EXIF, XMP = b"JFIF\0", b"Exif\0", b"http://ns.adobe.com/xap/1.0/"
ICC, ADOBE = b"ICC_PROFILE\0", b"Adobe"


def segment_at(jpeg: Any, position: int) -> tuple[int, int, int]:
    """The marker there, after any fill bytes, and where its segment's parameters begin and end.

    They may end past the file's end. A restart marker belongs in a scan, and counts as none.
    """
    while position + 1 < len(jpeg) and jpeg[position] == 0xFF == jpeg[position + 1]:
        position += 1
    if position + 1 >= len(jpeg) or jpeg[position] != 0xFF:
        return NO_MARKER, position, position
    marker = jpeg[position + 1] + 0  # The sum is an int64 in a kernel.
    if marker < 2 or RST0 <= marker < SOI:
        return NO_MARKER, position, position
    if marker in (SOI, EOI):
        return marker, position + 2, position + 2
    length = 256 * jpeg[position + 2] + jpeg[position + 3] if position + 3 < len(jpeg) else 2
    return marker, position + 4, position + 2 + max(length, 2)
