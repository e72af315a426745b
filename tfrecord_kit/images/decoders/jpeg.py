"""JPEG, through libjpeg-turbo with its warnings as errors: TensorFlow would print each one."""

import io
import re

import numpy as np
import simplejpeg

from tfrecord_kit.images.decoders import jpeg_markers, jpeg_metadata
from tfrecord_kit.images.decoders.jpeg_quality import own_settings
from tfrecord_kit.images.image_file import ImageFile, JpegSettings, Pixels
from tfrecord_kit.images.jpeg.markers import END_OF_IMAGE
from tfrecord_kit.images.orientation import exif_orientation, xmp_orientation
from tfrecord_kit.images.rejection import check_pixel_count, cut_off, damaged, unsupported

_COLOURSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_FAST_SHRINKS = (8, 4, 2)  # libjpeg-turbo's other scales have no SIMD code.
# Zeros first, since an arithmetic coder leaves out those that its data ends with.
_FILLER = bytes(16) + bytes(range(37, 255, 3))


class JpegFile(ImageFile):
    format = "jpeg"

    def __init__(self, data: bytes) -> None:
        self._layout = layout = jpeg_markers.read_layout(data)
        self.conversions = []
        if layout.repairs:
            data = jpeg_markers.repaired(data, layout)
            self._layout = layout = jpeg_markers.read_layout(data)
            self.conversions.append("repaired")
        self.data = data
        self.height, self.width, self.lossless = layout.height, layout.width, layout.lossless
        self.exif_orientation = exif_orientation(layout.exif)
        self.text_orientation = xmp_orientation(layout.xmp)
        self.profile = layout.profile
        if variant := _unsupported_variant(layout):
            raise unsupported(variant)
        check_pixel_count(self.height, self.width)
        if len(layout.sampling) != 4 and not self.lossless:
            self.plain_channels, self.bytes_per_pixel = len(layout.sampling), 10
        if layout.arithmetic:  # Its decoder makes up missing data in silence.
            self._check_is_whole()

    def jpeg_settings(self) -> JpegSettings | None:
        return own_settings(self._layout, transposed=self.orientation > 4)

    def memory_to_check(self) -> int:
        return max(self.memory_to_decode(8), len(self.data))

    def memory_to_decode(self, shrink: float) -> int:
        pixels, layout = self.height * self.width, self._layout
        # Between scans, libjpeg keeps every coefficient of the full size.
        coefficients = 0 if layout.has_one_scan else 2 * len(layout.sampling) * pixels
        factor = 1 if self.lossless else _fast_shrink(shrink)
        return coefficients + pixels * self.bytes_per_pixel // factor**2

    def is_intact(self) -> bool:
        # The smallest grey decode still reads every coded bit, and does little else.
        return self._decode_strictly("GRAY", 8) is not None

    def copy(self, *, keep_metadata: bool) -> bytes:
        if keep_metadata:
            return self.data
        return jpeg_metadata.stripped(self.data, self._layout)

    def decode(self, shrink: float) -> Pixels:
        factor = _fast_shrink(shrink)
        colourspace = _COLOURSPACES[len(self._layout.sampling)]
        pixels = None if self.lossless else self._decode_strictly(colourspace, factor)
        if pixels is None:
            self._check_is_whole()
            return self._decode_leniently(self.data, factor)
        return ~pixels if colourspace == "CMYK" else pixels  # Adobe's inverted inks are the norm.

    def _decode_strictly(self, colourspace: str, factor: int) -> Pixels | None:
        """The pixels, or None if the picture is whole but only a lenient decoder will show it."""
        try:
            return self._turbo_decode(self.data, colourspace, factor)
        except ValueError as error:
            complaint = str(error)
        if "Premature end of JPEG file" in complaint:
            return self._decode_with_end_marker(colourspace, factor)
        if "premature end" in complaint or "0xd9 instead of RST" in complaint:
            raise cut_off("jpeg")
        if stray := re.search(r"(\d+) extraneous bytes", complaint):
            end = jpeg_markers.end_of_last_scan(self.data, self._layout)
            if self.data.endswith(bytes(int(stray[1]) + 64), 0, end):
                raise cut_off("jpeg")  # The picture itself ends in an unfinished download's zeros.
            self.conversions.append("stray_bytes")
        elif "subsampling" not in complaint and "Adobe color transform" not in complaint:
            raise damaged("jpeg", complaint.rpartition(": ")[2])
        return None

    def _decode_with_end_marker(self, colourspace: str, factor: int) -> Pixels:
        data = self.data + END_OF_IMAGE
        try:
            pixels = self._turbo_decode(data, colourspace, factor)
        except ValueError:
            raise cut_off("jpeg") from None
        self.data = data
        self.conversions.append("repaired")
        return pixels

    def _turbo_decode(self, data: bytes, colourspace: str, factor: int) -> Pixels:
        height, width = (-(-side // factor) * (factor > 1) for side in (self.height, self.width))
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, colourspace, min_height=height, min_width=width
        )
        return pixels

    def _check_is_whole(self) -> None:
        """Refuses a cut that libjpeg won't report: bytes after a whole picture can't change it."""
        end = jpeg_markers.end_of_last_scan(self.data, self._layout)
        filled = self.data[:end] + _FILLER + self.data[end:]
        plain = self._decode_leniently(self.data, 8)
        if not np.array_equal(plain, self._decode_leniently(filled, 8)):
            raise cut_off("jpeg")

    def _decode_leniently(self, data: bytes, factor: int) -> Pixels:
        from PIL import JpegImagePlugin

        try:
            image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
            image.decodermaxblock = len(data)  # The arithmetic decoder can't wait for more.
            if not self.lossless:
                image.draft(None, (max(1, self.width // factor), max(1, self.height // factor)))
            image.load()
        except (OSError, SyntaxError, ValueError) as error:
            raise cut_off("jpeg") if "truncated" in str(error) else damaged("jpeg", error) from None
        return np.atleast_3d(np.asarray(image))


def _fast_shrink(shrink: float) -> int:
    return next((factor for factor in _FAST_SHRINKS if factor <= shrink), 1)


def _unsupported_variant(layout: jpeg_markers.JpegLayout) -> str | None:
    if layout.precision != 8:
        return f"a JPEG with {layout.precision} bits per sample"
    if layout.hierarchical:
        return "a hierarchical JPEG"
    if layout.lossless and layout.arithmetic:
        return "a lossless JPEG with arithmetic coding"
    if len(layout.sampling) not in _COLOURSPACES:
        return f"a JPEG with {len(layout.sampling)} channels"
    if not layout.height:
        return "a JPEG that gives its height only at its end"
    if any(max(factors) % n for factors in zip(*layout.sampling, strict=True) for n in factors):
        return "a JPEG with fractional chroma sampling"
    return None
