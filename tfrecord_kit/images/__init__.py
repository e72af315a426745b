"""Turns any image file into bytes that TensorFlow reads correctly, or says why it can't.

Every function is thread-safe, and the codecs release the GIL. Pillow, libheif and OpenCV are
imported by the first image that needs them: copying plain JPEGs and PNGs needs none. Only
resizing and `bulk` import Numba.
"""

from tfrecord_kit.images.formats import SNIFF_BYTES, has_image_extension, sniff_format
from tfrecord_kit.images.options import ImageOptions
from tfrecord_kit.images.rejection import MAX_FILE_BYTES, RejectedImage, check_file_size
from tfrecord_kit.images.storing import (
    StoredImage,
    decode_as_stored,
    decode_as_viewed,
    decode_pixels,
    deep_extent,
    may_be_deep,
    normalise,
    normalise_pixels,
    probe,
    without_metadata,
)

__all__ = [
    "MAX_FILE_BYTES",
    "SNIFF_BYTES",
    "ImageOptions",
    "RejectedImage",
    "StoredImage",
    "check_file_size",
    "decode_as_stored",
    "decode_as_viewed",
    "decode_pixels",
    "deep_extent",
    "has_image_extension",
    "may_be_deep",
    "normalise",
    "normalise_pixels",
    "probe",
    "sniff_format",
    "without_metadata",
]
