"""Blends a transparent image over a background on which its picture can be seen."""

import numpy as np
from PIL import Image

from tfrecord_kit.images.image_file import Pixels

_WHITE, _GREY, _BLACK = 255, 128, 0
_LEAST_CONTRAST = 32  # Levels of 255. A pixel that is nearer to the background vanishes in it.


def flattened(colours: Image.Image, alpha: Image.Image, conversions: list[str]) -> Pixels:
    """Grey or RGB `colours` over a background. Adds what was done to `conversions`."""
    least, most = np.array(alpha.getextrema())
    if least == 255:
        return np.asarray(colours)
    conversions.append("alpha")
    if not most and np.ptp(np.array(colours.getextrema()), axis=-1).any():
        return np.asarray(colours)  # A wholly invisible picture: its writer left alpha unset.
    if (background := _background_for(colours, alpha, int(most))) != _WHITE:
        conversions.append("dark_ground")
    canvas = Image.new("L", colours.size, background).convert(colours.mode)
    canvas.paste(colours, mask=alpha)
    return np.asarray(canvas)


def _background_for(colours: Image.Image, alpha: Image.Image, most_opaque: int) -> int:
    visible = alpha.point(lambda opacity: 255 * (2 * opacity > most_opaque))
    counts = colours.convert("L").histogram(visible)
    drawn, light, dark = sum(counts), sum(counts[-_LEAST_CONTRAST:]), sum(counts[:_LEAST_CONTRAST])
    # A nearly opaque picture, such as a page with round corners, vanishes only if it is all light.
    is_cut_out = drawn < 0.9 * alpha.width * alpha.height
    if light <= (0.5 if is_cut_out else 0.99) * drawn:
        return _WHITE
    return _GREY if dark else _BLACK
