"""From the colours of a file to sRGB."""

import functools
import io
import itertools
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_kit.images.source import Pixels

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_CHANNELS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}
# sRGB profiles come in many makes, so one is known by what it does: it moves colours by less
# than this on average, in levels of 255.
_SRGB_TOLERANCE = 1.5


def changes_colours(profile: bytes | None) -> bool:
    return bool(profile and _transform_for(profile))


def to_srgb(pixels: Pixels, profile: bytes | None, conversions: list[str]) -> Pixels:
    """Grey or RGB. Like a viewer, ignores a profile that is damaged or for other channels."""
    channels = pixels.shape[2]
    if channels == 4:
        conversions.append("cmyk")
    if profile and _profile_channels(profile) == channels and (found := _transform_for(profile)):
        conversions.append("colour_profile")
        return _apply(found, pixels)[..., :channels]
    return _apply(None, pixels) if channels == 4 else pixels


def _profile_channels(profile: bytes) -> int | None:
    return _CHANNELS.get(profile[16:20])


@functools.lru_cache(maxsize=32)
def _transform_for(profile: bytes) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    channels = _profile_channels(profile)
    if channels is None:
        return None
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            _MODES[channels],
            "RGB",
        )
    except (ImageCms.PyCMSError, OSError):
        return None
    if channels == 4:
        return transform
    samples = np.array([list(itertools.product(range(0, 256, 17), repeat=channels))], np.uint8)
    shift = np.abs(_apply(transform, samples).astype(int) - samples).mean()
    return transform if shift > _SRGB_TOLERANCE else None


def _apply(transform: "ImageCmsTransform | None", pixels: Pixels) -> Pixels:
    from PIL import Image

    height, width, channels = pixels.shape
    image = Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())
    return np.asarray(transform.apply(image) if transform else image.convert("RGB"))
