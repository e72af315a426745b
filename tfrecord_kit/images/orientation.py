"""Orientation in EXIF and XMP, read here so that copying a camera's JPEG needs no Pillow."""

import re
import struct

from tfrecord_kit.images.image_file import Pixels

ORIENTATION_TAG = 0x0112
_LONG = 4
_IN_XMP = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])\s*["'<]""")


def exif_orientation(exif: bytes) -> int | None:
    """The orientation, 1 to 8, or None. Like a viewer, takes any other value as upright."""
    if not exif:
        return None
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + "HI"[kind == _LONG], tiff, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return None


def xmp_orientation(xmp: bytes) -> int | None:
    match = _IN_XMP.search(xmp)
    return int(match[1]) if match else None


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation > 4 else size


def turn_upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation == 1:
        return pixels
    import cv2  # Several times faster than copying a strided NumPy view.

    turned = cv2.transpose(pixels) if orientation > 4 else pixels
    axis = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    if axis is not None:
        turned = cv2.flip(turned, axis)
    return turned.reshape(*turned.shape[:2], -1).astype("uint8", copy=False)
