"""An image file whose header has been read, and whose pixels haven't."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.images.scale import Extent, ValueRange

Pixels = NDArray[np.uint8]
"""Height × width × channels: 1 for grey, 3 for RGB, or 4 for CMYK with 0 as no ink."""


class JpegSettings(NamedTuple):
    quality: int
    sampling: str  # Of the chroma, such as "420".


class ImageFile(ABC):
    """An opened image file of any format. Constructors and methods raise RejectedImage."""

    format: str
    height: int  # As in the file, before any orientation.
    width: int
    lossless: bool
    exif_orientation: int | None = None  # 1 to 8.
    text_orientation: int | None = None  # The same from XMP, or from a PNG's text.
    profile: bytes | None = None  # ICC.
    primaries: int = 0  # What newer formats give in place of a profile: a number of ITU-T H.273.
    conversions: list[str]  # What reading has had to change so far.
    plain_channels: int | None = None  # 1 or 3, for a kind of file that TensorFlow reads.
    bytes_per_pixel: int = 20  # At the peak of decoding, as measured with alpha, WebP and CMYK.
    is_deep: bool = False  # It has over 8 bits for each value. `decode` then scales it:
    stretch: bool = False  # from its own least value to its greatest,
    value_range: ValueRange | None = None  # or else by this,
    type_range: ValueRange | None = None  # or else by its type's, which `decode` sets,
    extent: Extent | None = None  # as it does this.
    cropped: Pixels | None = None  # What is to be stored, if it has been decoded with others.

    @property
    def orientation(self) -> int:
        # An editor that turns the pixels resets EXIF's, and may leave the other as it was.
        return self.exif_orientation or self.text_orientation or 1

    def jpeg_settings(self) -> JpegSettings | None:
        """What would save the upright picture as well as this file does, if it is a JPEG."""
        return None

    def memory_to_check(self) -> int:
        """About the most that `is_intact` takes, going by the header."""
        return self.memory_to_decode(1)

    def memory_to_decode(self, shrink: float) -> int:
        """The same for `decode`, and for what is then done to its pixels."""
        return self.height * self.width * self.bytes_per_pixel

    def is_intact(self) -> bool:
        """Whether TensorFlow would decode its `copy` silently. Only asked with plain channels."""
        return False

    def copy(self, *, keep_metadata: bool) -> bytes:
        """The file with its coded pixels unchanged. Only a JPEG or a PNG has one."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, shrink: float) -> Pixels:
        """Opaque 8-bit pixels, up to `shrink` times smaller where that is faster. Call it once."""
