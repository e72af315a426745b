"""Deep images, which have over 8 bits for each value: reading all their bits, and scaling them."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.images.image_file import ImageFile, Pixels
from tfrecord_kit.images.scale import ValueRange, extent_of

_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d{1,10}+)){3}")
_JPEG2000_START = b"\xff\x4f\xff\x51"
_VALUES_AT_ONCE = 100_000
_GDAL_NO_DATA = 42113
_LEAST_NO_DATA = 1e30  # Maps mark their gaps with a float's greatest or least value.


def white_in_header(data: bytes, format_name: str) -> int:
    """The greatest value that the file's depth allows. Pillow doesn't tell, except for TIFF."""
    if format_name == "pnm" and (header := _PNM_HEADER.match(data)):
        return int(header[1])
    if format_name == "jpeg2000":
        bits_less_one = data.find(_JPEG2000_START) + 42
        return (2 << (int.from_bytes(data[bits_less_one : bits_less_one + 1]) & 0x7F)) - 1
    return 65535 if format_name == "png" and data[24] == 16 else 255


def without_gaps(values: NDArray[Any], tiff_tags: Mapping[int, Any]) -> NDArray[Any]:
    """The values, with NaN wherever a float stands for no data."""
    if values.dtype.kind != "f":
        return values
    is_data = np.abs(values) < _LEAST_NO_DATA
    with suppress(KeyError, ValueError, TypeError), np.errstate(over="ignore"):
        is_data &= values != float(tiff_tags[_GDAL_NO_DATA])
    return np.where(is_data, values, np.nan)


def to_8_bit(values: NDArray[Any], source: ImageFile, unsigned_white: int = 65535) -> Pixels:
    """Scales the values as `source` asks, and notes there what they were."""
    source.extent = extent = extent_of(values)
    least, greatest = (extent.least, extent.greatest) if extent else (0.0, 0.0)
    # Other floats, and signed or 32-bit integers, have no agreed white.
    if values.dtype.kind == "u":
        source.type_range = 0, unsigned_white
    elif values.dtype.kind == "f" and least >= 0 and greatest <= 1:
        source.type_range = 0, 1
    is_stretched = source.stretch and least < greatest
    shared = None if is_stretched else source.value_range or source.type_range
    source.conversions.append("16_bit" if shared else "stretched")
    return scaled(values, shared or (least, greatest if least < greatest else math.inf))


@np.errstate(invalid="ignore")
def scaled(values: NDArray[Any], value_range: ValueRange) -> Pixels:
    """The values as 8-bit pixels. Those outside the range are clipped, and NaN is black."""
    black, white = value_range
    pixels = np.empty(values.shape, np.uint8)
    rows = max(1, _VALUES_AT_ONCE // values[0].size)  # Floats for all would be large.
    for top in range(0, len(values), rows):
        levels = (values[top : top + rows].astype(np.float64) - black) * (255 / (white - black))
        pixels[top : top + rows] = np.rint(np.nan_to_num(levels.clip(0, 255)))
    return pixels


def exact_values(data: bytes) -> NDArray[Any] | None:
    """Grey or RGB, with all their bits, through OpenCV. None if it can't decode the file."""
    import cv2

    # It would warn of each tag that it doesn't know, as a GeoTIFF's, and name no file.
    logging = cv2.utils.logging
    logging.setLogLevel(min(logging.getLogLevel(), logging.LOG_LEVEL_ERROR))
    with suppress(cv2.error):
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        return None if values is None else np.atleast_3d(values)[..., 2::-1]
    return None


def exact_colours(data: bytes, top_bits: Pixels, white: int) -> NDArray[Any] | None:
    """All bits of colours whose top ones Pillow gave. None if OpenCV misreads them, as CMYK."""
    exact = exact_values(data)
    if exact is None or exact.dtype != np.uint16 or exact.shape != top_bits.shape:
        return None
    rows = zip(exact, top_bits, strict=True)
    return exact if all(np.abs(row * (255 / white) - top).max() < 2 for row, top in rows) else None
