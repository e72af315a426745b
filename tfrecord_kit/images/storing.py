"""From a file's bytes, or from pixels, to what a record holds."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

import numpy as np

from tfrecord_kit.errors import option
from tfrecord_kit.images import colour, resizing
from tfrecord_kit.images.decoders.jpeg import JpegFile
from tfrecord_kit.images.decoders.jpeg_markers import read_layout
from tfrecord_kit.images.decoders.png import PngFile, png_size
from tfrecord_kit.images.formats import explain_other_file, sniff_format
from tfrecord_kit.images.geometry import Crop, Size, padded
from tfrecord_kit.images.image_file import ImageFile, JpegSettings, Pixels
from tfrecord_kit.images.options import ImageEncoding, ImageOptions
from tfrecord_kit.images.orientation import turned_size
from tfrecord_kit.images.rejection import (
    RejectedImage,
    check_file_size,
    check_pixel_count,
    storage_obstacle,
)
from tfrecord_kit.images.scale import Extent, ValueRange

WORTH_BULK_BYTES = 100_000_000
"""So many bytes of files repay the 0.4 s that a process takes to load the batch decoder."""

_DEFAULT_JPEG = JpegSettings(quality=90, sampling="420")
_BYTES_PER_PIXEL_TO_ENCODE = 10

_Reserve = Callable[[int], AbstractContextManager[object]]


class StoredImage(NamedTuple):
    """An image as a record holds it, and what was done to make it so."""

    data: bytes
    encoding: ImageEncoding
    height: int
    width: int
    conversions: tuple[str, ...] = ()  # Stable words, listed in docs/files.md. A copy has none.
    is_bare_copy: bool = False  # `data` is what `without_metadata` gives for the source.
    extent: Extent | None = None  # Of a deep source's values.
    type_range: ValueRange | None = None  # Their type's, if it has an agreed white.


class _Decision(NamedTuple):
    upright: Size
    size: Size  # As it is stored.
    resized: bool
    encoding: ImageEncoding
    may_copy: bool


def normalise(
    file: bytes | ImageFile, options: ImageOptions, *, reserve: _Reserve = nullcontext
) -> StoredImage:
    """Makes an image file upright, opaque, 8-bit and sRGB, or raises RejectedImage.

    A grey JPEG or PNG stays grey, for the reader to widen. Raw pixels always have 3 channels.
    The work is done within `reserve(num_bytes)`, which hears how much memory it will take.
    """
    source = open_image(file) if isinstance(file, bytes) else file
    source.stretch, source.value_range = options.stretch, options.value_range
    upright, size, resized, encoding, may_copy = _decide(source, options)
    if may_copy:
        with reserve(source.memory_to_check()):
            if source.is_intact():
                keep = options.keep_metadata
                copy = source.copy(keep_metadata=keep)
                return StoredImage(copy, encoding, *size, _distinct(source.conversions), not keep)
    crop = resizing.stored_crop(upright, options)
    with reserve(max(source.memory_to_decode(crop.jpeg_scale), _memory_to_encode(size))):
        pixels = padded(resizing.render(source, crop), size)
        pixels = _with_channels(pixels, 3) if encoding == "raw" else pixels
        stored = _encode(pixels, encoding, _jpeg_settings(options, None if resized else source))
        del pixels  # Within the memory that was reserved.
    if source.orientation != 1:
        source.conversions.append("orientation")
    if size != upright:
        source.conversions.append("resized")
    if encoding != source.format:
        source.conversions.append(f"{source.format}_to_{encoding}")
    conversions = _distinct(source.conversions) or ("re_encoded",)
    return StoredImage(
        stored, encoding, *size, conversions, False, source.extent, source.type_range
    )


def crop_to_store(source: ImageFile, options: ImageOptions) -> Crop | None:
    """What `normalise` will decode of the upright image. None if it hopes to copy the file."""
    decision = _decide(source, options)
    return None if decision.may_copy else resizing.stored_crop(decision.upright, options)


def _decide(source: ImageFile, options: ImageOptions) -> _Decision:
    upright = turned_size((source.height, source.width), source.orientation)
    size = resizing.stored_size(upright, options)
    resized = bool(options.resize) or size != upright
    encoding = _choose_encoding(size, options, lossless=source.lossless and not resized)
    may_copy = not resized and _may_copy(source, encoding, options)
    return _Decision(upright, size, resized, encoding, may_copy)


def normalise_pixels(
    pixels: Pixels, options: ImageOptions, *, reserve: _Reserve = nullcontext
) -> StoredImage:
    """`normalise` for uint8 pixels, height × width × (1 or 3). One channel stays one."""
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,)) or not pixels.size:
        raise RejectedImage(
            "unsupported",
            f"The pixels are {pixels.dtype} {pixels.shape}, not uint8 (height, width, 1 or 3).",
        )
    original = pixels.shape[0], pixels.shape[1]
    size = resizing.stored_size(original, options)
    resized = bool(options.resize) or size != original
    encoding = _choose_encoding(size, options, lossless=not resized)
    with reserve(_memory_to_encode(size)):
        if resized:
            pixels = padded(resizing.cropped(pixels, resizing.stored_crop(original, options)), size)
        data = _encode(pixels, encoding, _jpeg_settings(options))
    return StoredImage(data, encoding, *size, ("resized",) if size != original else ())


def without_metadata(data: bytes | ImageFile) -> bytes:
    """A JPEG or PNG as `normalise` copies it: the same bytes, however its metadata was edited.

    The orientation and the colour profile go too. Nothing is decoded or checked, and any other
    file, or one whose headers are damaged, is returned as it is.
    """
    if isinstance(data, ImageFile):
        return data.copy(keep_metadata=False)
    with suppress(RejectedImage):
        if sniff_format(data) in ("jpeg", "png"):
            return open_image(data).copy(keep_metadata=False)
    return data


def deep_extent(data: bytes, *, reserve: _Reserve = nullcontext) -> Extent | None:
    """The values in an image file of over 8 bits, for `find_range`. None for any other file."""
    with suppress(RejectedImage):
        if may_be_deep(data) and (source := open_image(data)).is_deep:
            with reserve(source.memory_to_decode(1)):
                source.decode(1)
            return source.extent
    return None


def may_be_deep(first_bytes: bytes) -> bool:
    """Whether a file may have over 8 bits for each value, going by its first SNIFF_BYTES."""
    format_name = sniff_format(first_bytes)
    is_deep_png = format_name == "png" and first_bytes[24:25] == b"\x10"
    return is_deep_png or format_name in ("tiff", "pnm", "jpeg2000")


def decode_pixels(
    data: bytes,
    channels: int = 3,
    *,
    crop: Crop | None = None,
    value_range: ValueRange | None = None,
    turn: bool = True,
) -> Pixels:
    """An image file's pixels as a viewer shows them, upright and in sRGB, or RejectedImage."""
    source = open_image(data)
    source.value_range = value_range
    if not turn:
        source.exif_orientation = source.text_orientation = None
    return _with_channels(resizing.render(source, crop), channels)


def decode_as_stored(data: bytes, channels: int, *, crop: Crop | None = None) -> Pixels:
    """The pixels with no regard to orientation or colour profile, as our own records are read."""
    source = open_image(data)
    source.profile, source.primaries = None, 0
    source.exif_orientation = source.text_orientation = None
    return _with_channels(resizing.render(source, crop), channels)


def _with_channels(pixels: Pixels, channels: int) -> Pixels:
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=2)
    from PIL import Image

    return np.atleast_3d(np.asarray(Image.fromarray(pixels).convert("L")))


def probe(data: bytes) -> tuple[str, int, int] | None:
    """The format, height and width in the header, before any orientation. None for no image."""
    try:
        match sniff_format(data):
            case "jpeg":
                layout = read_layout(data, header_only=True)
                return "jpeg", layout.height, layout.width
            case "png":
                return "png", *png_size(data)
        source = _read_header(data)
    except RejectedImage:
        return None
    return source.format, source.height, source.width


def open_image(data: bytes) -> ImageFile:
    """Reads a file's header. Raises RejectedImage, also for an image too large to decode."""
    source = _read_header(data)
    check_pixel_count(source.height, source.width)
    return source


def _read_header(data: bytes) -> ImageFile:
    check_file_size(len(data))
    format_name = sniff_format(data)
    if format_name is None:
        raise explain_other_file(data)
    if format_name == "jpeg":
        return JpegFile(data)
    if format_name == "png":
        return PngFile(data)
    from tfrecord_kit.images.decoders.number_tiff import NumberTiff, is_number_tiff, tiff_tags
    from tfrecord_kit.images.decoders.pillow import PillowFile

    if format_name == "tiff" and is_number_tiff(tags := tiff_tags(data)):
        return NumberTiff(data, tags)
    return PillowFile(data, format_name)


def _choose_encoding(
    size: tuple[int, int], options: ImageOptions, *, lossless: bool
) -> ImageEncoding:
    encoding = options.encoding or ("png" if lossless else "jpeg")
    if obstacle := storage_obstacle(*size, encoding):
        raise RejectedImage(
            "too_large",
            f"The image would be {size[1]:,} wide and {size[0]:,} high, and {obstacle}. "
            f"Give {option('resize')}, or a smaller {option('short_side')}.",
        )
    return encoding


def _may_copy(source: ImageFile, encoding: ImageEncoding, options: ImageOptions) -> bool:
    return (
        source.format == encoding
        and not (options.quality and encoding == "jpeg")
        and source.orientation == 1
        and source.plain_channels is not None
        and not colour.converter_for(source, source.plain_channels)
    )


def _memory_to_encode(size: tuple[int, int]) -> int:
    return size[0] * size[1] * _BYTES_PER_PIXEL_TO_ENCODE


def _jpeg_settings(options: ImageOptions, full_size: ImageFile | None = None) -> JpegSettings:
    if options.quality:
        return _DEFAULT_JPEG._replace(quality=options.quality)
    if full_size is None:
        return _DEFAULT_JPEG
    return full_size.jpeg_settings() or _DEFAULT_JPEG


def _encode(pixels: Pixels, encoding: ImageEncoding, jpeg: JpegSettings) -> bytes:
    if encoding == "raw":
        return pixels.tobytes()
    if encoding == "jpeg":
        from tfrecord_kit.images.jpeg import encoder  # Late, since it loads Numba.

        return encoder.encode(pixels, jpeg)
    from PIL import Image

    stream, grey = io.BytesIO(), pixels.shape[2] == 1
    Image.fromarray(pixels[..., 0] if grey else pixels).save(stream, "png", compress_level=3)
    return stream.getvalue()


def _distinct(conversions: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(conversions))
