"""Every format that isn't on the hot path, through Pillow."""

import importlib
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tfrecord_kit.images.decoders import containers, depth
from tfrecord_kit.images.decoders.missing_codecs import missing_codec
from tfrecord_kit.images.image_file import ImageFile, Pixels
from tfrecord_kit.images.orientation import ORIENTATION_TAG, exif_orientation, xmp_orientation
from tfrecord_kit.images.rejection import (
    MAX_PIXELS,
    RejectedImage,
    cut_off,
    damaged,
    unsupported,
)
from tfrecord_kit.images.scale import LEAST_LEVELS
from tfrecord_kit.images.transparency import flattened

# Pillow has only process-wide settings for these. Its own limit would refuse images within ours,
# and its warnings, about metadata, name no file.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.(TiffImagePlugin|JpegImagePlugin)")

_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262
_RLE4 = 2
_OPAQUE_MODES = {"1": "L", "L": "L", "LA": "L", "La": "L", "CMYK": "CMYK"}
_PLUGINS = {
    "avif": ("PIL.AvifImagePlugin", "AvifImageFile"),
    "bmp": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "gif": ("PIL.GifImagePlugin", "GifImageFile"),
    "heic": ("pillow_heif", "HeifImageFile"),
    "jpeg2000": ("PIL.Jpeg2KImagePlugin", "Jpeg2KImageFile"),
    "png": ("PIL.PngImagePlugin", "PngImageFile"),
    "pnm": ("PIL.PpmImagePlugin", "PpmImageFile"),
    "tiff": ("PIL.TiffImagePlugin", "TiffImageFile"),
    "webp": ("PIL.WebPImagePlugin", "WebPImageFile"),
}


class PillowFile(ImageFile):
    def __init__(self, data: bytes, format_name: str) -> None:
        self.format, self._data = format_name, data
        self.conversions = []
        self._tags: dict[int, Any] = {}  # A TIFF's.
        with self._failures_as_rejections():
            self._image = image = _open(data, format_name)
            self._tags = dict(getattr(image, "tag_v2", {}))
            if containers.is_camera_raw(data, self._tags):
                raise unsupported("a camera's raw file, or a TIFF that starts with a preview")
            self.width, self.height = image.size
            self.lossless = self._is_lossless()
            bits = self._tags.get(_BITS_PER_SAMPLE)
            self._white = (
                2 ** min(bits[0], 32) - 1 if bits else depth.white_in_header(data, format_name)
            )
            self.is_deep = self._white > 255 or image.mode.startswith(("I", "F"))
            profile, exif = image.info.get("icc_profile"), image.info.get("exif")
        self.profile = profile if isinstance(profile, bytes) else None
        if format_name in ("avif", "heic"):
            self.primaries = containers.coded_primaries(data)
        self.exif_orientation = exif_orientation(exif) if isinstance(exif, bytes) else None
        # Taken away, or Pillow would turn a TIFF by it and still give the old size.
        xmp = image.info.pop("xmp", None)
        # In HEIC and AVIF only the container's own boxes turn a picture.
        obeys_xmp = format_name in ("tiff", "webp") and ORIENTATION_TAG not in self._tags
        if obeys_xmp and isinstance(xmp, bytes | str):
            self.text_orientation = xmp_orientation(xmp.encode() if isinstance(xmp, str) else xmp)
        if self._tags.get(ORIENTATION_TAG) in range(2, 9):  # Pillow turns a TIFF by itself.
            self.conversions.append("orientation")

    def decode(self, shrink: float) -> Pixels:
        with self._failures_as_rejections():
            if self.format == "bmp" and self._image.info.get("compression") == _RLE4:
                if (unpacked := containers.rle4_bmp_pixels(self._data)) is None:
                    raise damaged("bmp", "its runs are cut off or invalid")
                return unpacked
            self._image.load()
            pixels = self._opaque_8_bit(self._image)
            if self._has_more_frames():
                self.conversions.append("first_frame")
        del self._image  # Its memory goes now, while the caller still answers for it.
        return np.atleast_3d(pixels)

    def _opaque_8_bit(self, image: Image.Image) -> Pixels:
        if image.mode.startswith(("I", "F")):
            pixels = depth.to_8_bit(self._deep_grey(image), self, self._white)
            return ~pixels if self._tags.get(_PHOTOMETRIC) == 0 else pixels  # White is zero.
        mode = _OPAQUE_MODES.get(image.mode, "RGB")
        alpha = None
        if image.has_transparency_data:
            image = image.convert(mode + "A")
            alpha = image.getchannel("A")
        image = image if image.mode == mode else image.convert(mode)
        if self.is_deep:
            pixels = depth.to_8_bit(self._deep_colours(np.asarray(image)), self, self._white)
            image = Image.frombytes(mode, image.size, pixels.tobytes())
        return flattened(image, alpha, self.conversions) if alpha else np.asarray(image)

    def _deep_grey(self, image: Image.Image) -> NDArray[Any]:
        """The values as the file has them."""
        values = np.asarray(image)
        if self.format in ("pnm", "jpeg2000") and self._white < 65535:  # Pillow widens these.
            return np.asarray(np.rint(values * np.float32(self._white / 65535)), np.uint16)
        if self.format == "pnm":
            return values.astype(np.uint16)
        return depth.without_gaps(values, self._tags)

    def _deep_colours(self, top_bits: Pixels) -> NDArray[Any]:
        if (exact := depth.exact_colours(self._data, top_bits, self._white)) is not None:
            return exact
        if self.value_range and 0 < np.ptp(top_bits) < LEAST_LEVELS:
            raise unsupported(f"the low bits of this {self.format.upper()}, which hold its picture")
        return top_bits * np.uint16(min(self._white, 65535) // 255)

    def _is_lossless(self) -> bool:
        if self.format == "webp":
            return containers.is_lossless_webp(self._data)
        if self.format == "tiff":
            return "jpeg" not in self._image.info.get("compression", "")
        return self.format not in ("avif", "heic", "jpeg2000")

    def _has_more_frames(self) -> bool:
        try:
            return bool(getattr(self._image, "is_animated", False))
        except Exception:  # Looking for a GIF's second frame fails in many ways if it is damaged.
            return True

    @contextmanager
    def _failures_as_rejections(self) -> Iterator[None]:
        try:
            yield
        except (RejectedImage, MemoryError, ImportError):
            raise  # The last two are the machine's fault, not the image's.
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise RejectedImage(
                "too_large", "The image is over the limit of 180 megapixels."
            ) from None
        except Exception as error:  # Decoders raise nearly every built-in type on bad input.
            raise self._rejection_for(" ".join(str(error).split()).rstrip(".")) from None

    def _rejection_for(self, complaint: str) -> RejectedImage:
        ends_early = re.search("truncated|not enough (image )?data|end of file", complaint, re.I)
        if ends_early or containers.promises_more_bytes(self._data, self.format, self._tags):
            return cut_off(self.format)
        if variant := missing_codec(self._data, self.format, complaint):
            return unsupported(variant)
        return damaged(self.format, complaint or "the decoder gives no reason")


def _open(data: bytes, format_name: str) -> Image.Image:
    # By the plugin's class, because Image.open hides why a file failed, and imports every plugin.
    module, plugin = _PLUGINS[format_name]
    try:
        image: Image.Image = getattr(importlib.import_module(module), plugin)(io.BytesIO(data))
    except OSError as error:
        if "BMP bitfields" not in str(error):
            raise
        return Image.fromarray(containers.bit_field_bmp_pixels(data))
    return image
