"""Image files in other people's records, which nothing has made upright, opaque and sRGB."""

from contextlib import suppress
from typing import NamedTuple

from tfrecord_kit.images import colour
from tfrecord_kit.images.decoders.jpeg_markers import read_layout
from tfrecord_kit.images.image_file import ImageFile
from tfrecord_kit.images.jpeg.markers import END_OF_IMAGE
from tfrecord_kit.images.orientation import turned_size
from tfrecord_kit.images.rejection import RejectedImage
from tfrecord_kit.images.storing import open_image, probe

_DESCRIPTIONS = {
    "orientation": "turned photos",
    "colour_profile": "images with a colour profile",
    "deep": "images of over 8 bits",
    "alpha": "transparent images",
    "lossless_jpeg": "lossless JPEGs",
    "no_end_marker": "JPEGs with no end marker",
}
_PNG_COLOUR_TYPE, _HAS_ALPHA = 25, 4


class Appearance(NamedTuple):
    format: str
    height: int  # Once upright, unless `turn` is off.
    width: int
    special: str | None = None  # A stable word for why TensorFlow would misread or refuse it.


def appearance_of(data: bytes, *, decode: bool = True, turn: bool = True) -> Appearance | None:
    """How an image looks, or None. Without `decode`, a PNG with alpha counts as transparent."""
    try:
        source = open_image(data)
        size = turned_size((source.height, source.width), source.orientation if turn else 1)
        return Appearance(source.format, *size, _special(source, data, decode))
    except RejectedImage:  # Decoding it will say why.
        header = probe(data)
        return Appearance(*header) if header else None


def says_to_turn(data: bytes) -> bool:
    """Whether a viewer would turn or mirror the file's pixels."""
    with suppress(RejectedImage):
        return open_image(data).orientation != 1
    return False


def describe_special(kind: str) -> str:
    return _DESCRIPTIONS.get(kind, f"{kind.upper()} images")


def _special(source: ImageFile, data: bytes, decode: bool) -> str | None:
    if source.format not in ("jpeg", "png"):
        return source.format
    if source.orientation != 1:
        return "orientation"
    kinds = (source.plain_channels,) if source.plain_channels else (1, 3, 4)
    if any(colour.converter_for(source, channels) for channels in kinds):
        return "colour_profile"
    if source.is_deep:
        return "deep"
    if source.format == "png":
        return "alpha" if _is_transparent(source, data, decode) else None
    if source.lossless:
        return "lossless_jpeg"
    has_end = data.endswith(END_OF_IMAGE) or (
        data.find(END_OF_IMAGE, read_layout(data).last_scan_start) >= 0
    )
    return None if has_end else "no_end_marker"


def _is_transparent(png: ImageFile, data: bytes, decode: bool) -> bool:
    could_be = not png.plain_channels and bool(
        data[_PNG_COLOUR_TYPE] & _HAS_ALPHA or b"tRNS" in data
    )
    if not (could_be and decode):
        return could_be
    png.decode(1)
    return "alpha" in png.conversions
