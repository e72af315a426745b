"""How images are to be stored."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from tfrecord_kit.common.checks import check_choice, check_whole, wrong_option
from tfrecord_kit.common.text import parse_image_size
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.images.geometry import Fit
from tfrecord_kit.images.rejection import storage_obstacle
from tfrecord_kit.images.scale import ValueRange

ImageEncoding = Literal["jpeg", "png", "raw"]


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """How to store images. By default one is changed only if TensorFlow would misread it."""

    resize: tuple[int, int] | None = None
    """Bring each image to this (height, width)."""
    fit: Fit = "crop"
    short_side: int | None = None
    """Shrink, never enlarge, until the shorter side is this long."""
    encoding: ImageEncoding | None = None
    """By default PNG for a lossless source that isn't resized, and JPEG for the rest."""
    quality: int | None = None
    """By default a JPEG's own unless it is resized, else 90. Giving it re-encodes every JPEG."""
    stretch: bool = False
    """Scale each image of over 8 bits from its least value to its greatest."""
    value_range: ValueRange | None = None
    """The values that are black and white, in every image of over 8 bits."""
    keep_metadata: bool = False
    """Leave a copied file its EXIF, XMP and comments, and a JPEG whatever follows its picture."""

    def __post_init__(self) -> None:
        check_choice(self, "encoding", get_args(ImageEncoding))
        check_choice(self, "fit", get_args(Fit))
        check_whole(self, "short_side", most=2**31)
        check_whole(self, "quality", most=100)
        if self.quality is not None and self.encoding in ("png", "raw"):
            encoding = option("encoding", self.encoding)
            raise OptionError(f"{option('quality')} is for JPEG. Drop it, or {encoding}.")
        if self.value_range is not None:
            black, white = self.value_range
            if not 0 < white - black < math.inf:
                raise wrong_option("value_range", "a number and a greater one", self.value_range)
            if self.stretch:
                raise _clash(option("value_range"), option("stretch", True), "scale")
        self._check_size()

    def _check_size(self) -> None:
        if self.resize is None:
            return
        if self.short_side is not None:
            raise _clash(option("resize"), option("short_side"), "size")
        size = parse_image_size(self.resize)
        object.__setattr__(self, "resize", size)
        if obstacle := storage_obstacle(*size, self.encoding or "jpeg"):
            raise OptionError(f"{option('resize')} is too large: {obstacle}.")


def _clash(first: str, second: str, what: str) -> OptionError:
    return OptionError(f"{first} and {second} both set the {what}. Give only one.")
