"""From the colours of a file to sRGB."""

import functools
import io
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_kit.images import matrix_profile
from tfrecord_kit.images.image_file import ImageFile, Pixels

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_Converter = Callable[[Pixels], Pixels]

_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_CHANNELS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}
_SRGB_TOLERANCE = 4.5  # Levels of 255, on average. A plain gamma of 2.2 is within it.
_LEAST_CONTRAST = 32


def to_srgb(pixels: Pixels, source: ImageFile) -> Pixels:
    """The pixels in sRGB, as grey or RGB."""
    channels = pixels.shape[2]
    if channels == 4:
        source.conversions.append("cmyk")
    if convert := converter_for(source, channels):
        source.conversions.append("colour_profile")
        return convert(pixels)[..., :channels]
    return _through_pillow(None, pixels) if channels == 4 else pixels


def converter_for(source: ImageFile, channels: int) -> _Converter | None:
    """A function to sRGB, if needed. Like a viewer, ignores a damaged or unfitting profile."""
    if source.profile:
        fits = _CHANNELS.get(source.profile[16:20]) == channels
        return _icc_converter(source.profile, channels) if fits else None
    return matrix_profile.from_coded_primaries(source.primaries) if channels == 3 else None


@functools.lru_cache(maxsize=64)
def _icc_converter(profile: bytes, channels: int) -> _Converter | None:
    if channels == 3 and (matrix := matrix_profile.from_icc(profile)):
        return None if matrix.is_like_srgb() or _has_no_contrast(matrix, channels) else matrix
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            _MODES[channels],
            "RGB",
        )
    except (ImageCms.PyCMSError, OSError):
        return None
    convert = functools.partial(_through_pillow, transform)
    if channels == 4:
        return convert
    samples = np.array([list(itertools.product(range(0, 256, 17), repeat=channels))], np.uint8)
    shift = np.abs(convert(samples).astype(int) - samples).mean()
    return convert if shift > _SRGB_TOLERANCE and not _has_no_contrast(convert, channels) else None


def _has_no_contrast(convert: _Converter, channels: int) -> bool:
    """Whether black and white come out alike, as from a profile whose numbers were zeroed."""
    black, white = convert(np.array([[[0] * channels, [255] * channels]], np.uint8))[0]
    return bool(abs(white.mean() - black.mean()) < _LEAST_CONTRAST)


def _through_pillow(transform: "ImageCmsTransform | None", pixels: Pixels) -> Pixels:
    from PIL import Image

    height, width, channels = pixels.shape
    image = Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())
    return np.asarray(transform.apply(image) if transform else image.convert("RGB"))
