"""The one scale by which a dataset's deep images, those of over 8 bits, become 8-bit."""

import math
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ValueRange = tuple[float, float]
"""The values that are black and white."""

DEEP_CONVERSIONS = ("16_bit", "stretched")

_LEAST_FILL = 1 / 4  # Of a usual range. Values that fill less get a range of their own.
LEAST_LEVELS = 17  # For a typical image. 12 bits on a scale of 16 have one fewer.
_SPREAD_SAMPLE = 100_000
_FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0))


class Extent(NamedTuple):
    """The values that one deep image holds, or several."""

    least: float
    greatest: float
    spread: float  # Within a typical image, leaving out a few hot or dead pixels.
    is_float: bool

    def lies_in(self, value_range: ValueRange) -> bool:
        """Whether the range holds the values, to within one level of 255."""
        black, white = value_range
        slack = (white - black) / 255
        return black - slack <= self.least and self.greatest <= white + slack

    def fills(self, value_range: ValueRange) -> bool:
        """Whether that range would leave enough of the contrast, if there is any."""
        span = self.greatest - self.least
        return not span or span > _LEAST_FILL * (value_range[1] - value_range[0])


class NoScaleError(ValueError):
    """No one scale suits the images. The message says why; the caller names the fix."""


def extent_of(values: NDArray[Any]) -> Extent | None:
    """The extent of the finite values, or None if there are none."""
    is_float = values.dtype.kind == "f"
    flat = values[np.isfinite(values)] if is_float else values.ravel()
    if not flat.size:
        return None
    sample = np.sort(flat[:: flat.size // _SPREAD_SAMPLE | 1])
    outliers = len(sample) // 1000
    spread = float(sample[-1 - outliers]) - float(sample[outliers])
    return Extent(float(flat.min()), float(flat.max()), spread, is_float)


def merged(extents: Iterable[Extent]) -> list[Extent]:
    """The integers' joint extent and the floats', if any. Results may be merged again."""
    extents = list(extents)
    kinds = ([e for e in extents if e.is_float == is_float] for is_float in (False, True))
    return [_union(kind) for kind in kinds if kind]


def find_range(extents: Iterable[Extent]) -> ValueRange | None:
    """A range that holds every value, and is a usual one if the values fill that well.

    None if there are both 16-bit integers and floats from 0 to 1, which their types scale rightly.
    Raises NoScaleError if the range would leave most images, or those of one type, flat.
    """
    kinds = merged(extents)
    if [*map(_range_of, kinds)] == [(0, 65535), (0, 1)]:
        return None
    whole = _union(kinds)
    black, white = _range_of(whole)
    for kind in kinds:
        if 0 < (levels := 255 * kind.spread / (white - black)) < LEAST_LEVELS:
            raise NoScaleError(
                f"the images of over 8 bits hold values from {whole.least:g} to "
                f"{whole.greatest:g}, but a typical one spans only {kind.spread:g}. On one scale "
                f"it would keep {math.ceil(levels)} of 256 levels"
            )
    return black, white


def _union(extents: list[Extent]) -> Extent:
    least, greatest, spreads, is_float = zip(*extents, strict=True)
    spread = statistics.median_high([spread for spread in spreads if spread] or [0.0])
    return Extent(min(least), max(greatest), spread, any(is_float))


def _range_of(extent: Extent) -> ValueRange:
    whole_bits = 0.0, 2.0 ** max(int(extent.greatest), 1).bit_length() - 1
    for usual in (*(_FLOAT_RANGES if extent.is_float else ()), whole_bits):
        if extent.lies_in(usual) and extent.fills(usual):
            return usual
    # Round numbers, which are easy to type, and leave later images a little room.
    digits = 1 - math.floor(math.log10(extent.greatest - extent.least or abs(extent.least)))
    step = 10.0**-digits
    black, white = math.floor(extent.least / step), math.ceil(extent.greatest / step)
    return round(black * step, digits), round(max(white, black + 1) * step, digits)
