"""Tells a file that failed for want of a codec from one that is damaged."""

import re

from PIL import TiffImagePlugin

from tfrecord_kit.images.decoders.number_tiff import tiff_tags

# The words of Pillow, libheif and libavif. Built without WebP, Pillow fails on a missing name.
_COMPLAINTS = re.compile(
    "unsupported|unknown (pixel mode|compression)|not (installed|available|implemented)"
    "|not been built in|no (codec|decoding plugin)|invalid opening codec|name '_webp'",
    re.IGNORECASE,
)
_HEIF_CODECS = {"heic": b"hvc1", "avif": b"av01"}
_HEIF_ITEM_TYPE = re.compile(rb"infe\x02.{7}(\w{4})", re.DOTALL)


def missing_codec(data: bytes, format_name: str, complaint: str) -> str | None:
    """What no decoder here reads, given the `complaint` with which one failed."""
    if format_name == "tiff" and (compression := _missing_tiff_compression(data)):
        return f"a TIFF with the compression {compression}"
    if format_name in _HEIF_CODECS:
        item_types = _HEIF_ITEM_TYPE.findall(data, 0, 65_536)
        if item_types and _HEIF_CODECS[format_name] not in item_types:
            return f"{format_name.upper()} coded as {item_types[0].decode()}"
    return (
        f"this kind of {format_name.upper()} ({complaint})"
        if _COMPLAINTS.search(complaint)
        else None
    )


def _missing_tiff_compression(data: bytes) -> str | None:
    number = tiff_tags(data).get(TiffImagePlugin.COMPRESSION, 1)
    name = TiffImagePlugin.COMPRESSION_INFO.get(number)
    if name is None:
        return str(number)
    # Pillow's wheels lack this one. It can't be asked, and trying to encode with it may crash.
    return name if name == "webp" else None
