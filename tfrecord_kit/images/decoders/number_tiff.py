"""TIFFs of numbers that Pillow has no mode for, as NumPy's arrays are saved: through OpenCV."""

import io
import struct
from contextlib import suppress
from typing import Any

from PIL import TiffImagePlugin as Tiff

from tfrecord_kit.images.decoders import containers, depth
from tfrecord_kit.images.image_file import ImageFile, Pixels
from tfrecord_kit.images.orientation import ORIENTATION_TAG
from tfrecord_kit.images.rejection import cut_off, damaged

_SIGNED, _FLOAT = 2, 3
# By photometric interpretation and channels: the sample formats, each with its bits.
_KINDS = {
    (1, 1): {(_SIGNED, 8), (_FLOAT, 64)},
    (2, 3): {(_SIGNED, 8), (_SIGNED, 16), (_SIGNED, 32), (_FLOAT, 32), (_FLOAT, 64)},
}


class NumberTiff(ImageFile):
    format = "tiff"
    lossless = is_deep = True
    bytes_per_pixel = 80

    def __init__(self, data: bytes, tags: dict[int, Any]) -> None:
        self._data, self._tags = data, tags
        self.height, self.width = tags[Tiff.IMAGELENGTH], tags[Tiff.IMAGEWIDTH]
        self.conversions = []

    def decode(self, shrink: float) -> Pixels:
        if containers.promises_more_bytes(self._data, "tiff", self._tags):
            raise cut_off("tiff")
        values = depth.exact_values(self._data)
        if values is None or values.shape[:2] != (self.height, self.width):
            raise damaged("tiff", "libtiff can't decode it")
        return depth.to_8_bit(depth.without_gaps(values, self._tags), self)


def is_number_tiff(tags: dict[int, Any]) -> bool:
    kind = tags.get(Tiff.PHOTOMETRIC_INTERPRETATION, 0), tags.get(Tiff.SAMPLESPERPIXEL, 1)
    samples = *tags.get(Tiff.SAMPLEFORMAT, ())[:1], *tags.get(Tiff.BITSPERSAMPLE, ())[:1]
    sides = tags.get(Tiff.IMAGELENGTH), tags.get(Tiff.IMAGEWIDTH)
    return (
        samples in _KINDS.get(kind, ())
        and all(type(side) is int and side > 0 for side in sides)
        and tags.get(Tiff.PLANAR_CONFIGURATION, 1) == tags.get(ORIENTATION_TAG, 1) == 1
    )


def tiff_tags(data: bytes) -> dict[int, Any]:
    """The tags of the first page, or none if they are damaged."""
    with suppress(SyntaxError, KeyError, ValueError, TypeError, OverflowError, struct.error):
        tags = Tiff.ImageFileDirectory_v2(data[: 16 if b"+" in data[:4] else 8])
        stream = io.BytesIO(data)
        stream.seek(tags.next)
        tags.load(stream)
        return dict(tags)
    return {}
