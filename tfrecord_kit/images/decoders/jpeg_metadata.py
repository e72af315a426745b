"""Strips a JPEG down to what decoding needs, without touching its coded pixels."""

from tfrecord_kit.images.decoders.jpeg_markers import JpegLayout, next_marker
from tfrecord_kit.images.jpeg.markers import END_OF_IMAGE

_START_OF_IMAGE = b"\xff\xd8"
_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"  # Says only that the colours are YCbCr or grey.
_ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"  # One more byte names the colour transform.

BARE_START = _START_OF_IMAGE + _JFIF
"""What comes before the tables of a stripped file, if it is grey or YCbCr."""


def stripped(data: bytes, layout: JpegLayout) -> bytes:
    """The file without its APPn segments, its comments and whatever follows its last scan.

    Files that differ only in those give the same bytes. A bare file is returned itself.
    """
    view, end = memoryview(data), next_marker(data, layout.last_scan_start)
    pieces: list[bytes | memoryview] = [_START_OF_IMAGE, _colour_segment(layout)]
    position = len(_START_OF_IMAGE)
    for start, stop in layout.metadata_spans:
        if start < end:
            pieces.append(view[position:start])
            position = stop
    bare = b"".join([*pieces, view[position:end], END_OF_IMAGE])
    return data if bare == data else bare


def _colour_segment(layout: JpegLayout) -> bytes:
    """The shortest segment from which libjpeg takes the same colour space as from the file's."""
    channels, transform = len(layout.sampling), layout.adobe_transform
    if channels == 1 or (channels == 3 and (layout.has_jfif or transform == b"\1")):
        return _JFIF
    if transform:
        return _ADOBE + transform
    is_ycbcr = channels == 3 and layout.channel_ids != b"RGB" and not layout.lossless
    return _JFIF if is_ycbcr else b""
