"""What Pillow doesn't tell of some formats, or can't read in them."""

import struct
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.rejection import check_pixel_count, cut_off

_OFFSET_AND_LENGTH_TAGS = ((273, 279), (324, 325))  # Of a TIFF's strips, and of its tiles.
_SUBFILE_TYPE, _DNG_VERSION = 254, 50706
_MAX_PARTS = 10_000


def is_lossless_webp(data: bytes) -> bool:
    position = 12
    for _ in range(_MAX_PARTS):
        kind = data[position : position + 4]
        if kind in (b"VP8L", b"VP8 ", b""):
            return kind == b"VP8L"
        length = int.from_bytes(data[position + 4 : position + 8], "little")
        position += 8 + (16 if kind == b"ANMF" else length + length % 2)  # Into the first frame.
    return False


def coded_primaries(heif: bytes) -> int:
    """The number that a HEIC or AVIF file gives for its colour primaries, or 0."""
    box = heif.find(b"colrnclx", 0, 65_536)
    return int.from_bytes(heif[box + 8 : box + 10]) if box >= 0 else 0


def is_camera_raw(data: bytes, tiff_tags: Mapping[int, Any]) -> bool:
    """Whether a TIFF is a camera's raw file, whose first picture is only a preview."""
    is_canons = bool(tiff_tags) and data[8:11] == b"CR\x02"
    return is_canons or _DNG_VERSION in tiff_tags or tiff_tags.get(_SUBFILE_TYPE) == 1


def promises_more_bytes(data: bytes, format_name: str, tiff_tags: Mapping[int, Any]) -> bool:
    if format_name == "webp":
        return 8 + int.from_bytes(data[4:8], "little") > len(data)
    if format_name == "gif":
        return _end_of_first_gif_frame(data) > len(data)
    if format_name == "tiff":
        return _end_of_tiff(data, tiff_tags) > len(data)
    return format_name in ("avif", "heic", "jpeg2000") and _end_of_boxes(data) != len(data)


def bit_field_bmp_pixels(data: bytes) -> Pixels:
    """RGBA from a BMP with any channel masks. Pillow knows only the usual ones."""
    start, header_bytes, width, height, _, bits = struct.unpack_from("<IIiiHH", data, 10)
    check_pixel_count(abs(height), abs(width))
    row_bytes = (width * bits + 31) // 32 * 4
    if start + row_bytes * abs(height) > len(data):
        raise cut_off("bmp")
    packed = np.frombuffer(data, f"<u{bits // 8}", row_bytes * abs(height) * 8 // bits, start)
    packed = packed.reshape(abs(height), -1)[:: -1 if height > 0 else 1, :width]
    pixels = np.full((abs(height), width, 4), (0, 0, 0, 255), np.uint8)
    for channel, mask in enumerate(struct.unpack_from("<4I", data, 54)[: 3 + (header_bytes >= 56)]):
        if mask:
            pixels[..., channel] = np.rint((packed & mask) * (255 / mask))
    return pixels


def rle4_bmp_pixels(data: bytes) -> Pixels | None:
    """An RLE4 BMP's pixels, or None if damaged. Pillow before 13 misreads a run of odd length."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    return None if pixels is None else pixels.astype(np.uint8, copy=False)


def _end_of_first_gif_frame(data: bytes) -> int:
    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    try:
        position, kind = 13 + palette_bytes(data[10]), ord("!")
        while kind == ord("!"):  # Extensions come first. All hold blocks of up to 255 bytes.
            kind = data[position]
            position += 2 if kind == ord("!") else 11 + palette_bytes(data[position + 9])
            while data[position]:
                position += 1 + data[position]
            position += 1
    except IndexError:
        return len(data) + 1
    return position


def _end_of_tiff(data: bytes, tags: Mapping[int, Any]) -> int:
    order: Literal["little", "big"] = "little" if data.startswith(b"II") else "big"
    directory = int.from_bytes(data[4:8], order)
    ends = [directory + 2 + 12 * int.from_bytes(data[directory : directory + 2], order)]
    for offsets, lengths in _OFFSET_AND_LENGTH_TAGS:
        pieces = zip(tags.get(offsets, ()), tags.get(lengths, ()), strict=False)
        ends += [sum(piece) for piece in pieces if all(type(n) is int for n in piece)]
    return max(ends)


def _end_of_boxes(data: bytes) -> int:
    position = 0
    for _ in range(_MAX_PARTS):
        if position + 8 > len(data):
            break
        length = int.from_bytes(data[position : position + 4])
        if length == 1:
            length = int.from_bytes(data[position + 8 : position + 16])
        position += length if length >= 8 else len(data) - position
    return position
