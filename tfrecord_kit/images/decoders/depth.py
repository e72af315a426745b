"""Deep images, which have over 8 bits for each value: reading all their bits, and scaling them."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.scale import ValueRange

_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d{1,10}+)){3}")
_JPEG2000_START = b"\xff\x4f\xff\x51"
_VALUES_AT_ONCE = 100_000


def white_in_header(data: bytes, format_name: str) -> int:
    """The greatest value that the file's depth allows. Pillow doesn't tell, except for TIFF."""
    if format_name == "pnm" and (header := _PNM_HEADER.match(data)):
        return int(header[1])
    if format_name == "jpeg2000":
        bits_less_one = data.find(_JPEG2000_START) + 42
        return (2 << (int.from_bytes(data[bits_less_one : bits_less_one + 1]) & 0x7F)) - 1
    return 65535 if format_name == "png" and data[24] == 16 else 255


def scaled(values: NDArray[Any], value_range: ValueRange) -> Pixels:
    """Values outside the range are clipped, and NaN is black."""
    black, white = value_range
    pixels = np.empty(values.shape, np.uint8)
    rows = max(1, _VALUES_AT_ONCE // values[0].size)  # Floats for all would be large.
    for top in range(0, len(values), rows):
        levels = (values[top : top + rows].astype(np.float64) - black) * (255 / (white - black))
        pixels[top : top + rows] = np.rint(np.nan_to_num(levels.clip(0, 255)))
    return pixels


def exact_colours(data: bytes, top_bits: Pixels, white: int) -> NDArray[np.uint16] | None:
    """Through OpenCV, as Pillow keeps only 8 bits. None for a file that it misreads, as CMYK."""
    import cv2

    exact = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if exact is None or exact.dtype != np.uint16 or exact.ndim != 3:
        return None
    colours = exact[..., 2::-1].astype(np.uint16, copy=False)
    agree = colours.shape == top_bits.shape and all(
        np.abs(row * (255 / white) - rough).max() < 2
        for row, rough in zip(colours, top_bits, strict=True)
    )
    return colours if agree else None
