"""The quality and the chroma sampling that a JPEG was saved with."""

import functools

import numpy as np
import simplejpeg

from tfrecord_kit.images.decoders.jpeg_markers import JpegLayout, read_layout
from tfrecord_kit.images.image_file import JpegSettings

_STEPS = 64
# By the pixels across and down that share one sample of chroma.
_SAMPLINGS = {(2, 1): "422", (1, 2): "440", (2, 2): "420", (4, 1): "411"}


def own_settings(layout: JpegLayout, *, transposed: bool) -> JpegSettings | None:
    """A JPEG's quality and sampling. A camera's own tables get the least quality as fine."""
    coarseness = _coarseness(layout)
    if coarseness is None:
        return None
    quality = next(q for q in range(1, 101) if _standard_coarseness(q) <= coarseness)
    luma, chroma = layout.sampling[0], layout.sampling[:2][-1]
    across, down = luma[0] // chroma[0], luma[1] // chroma[1]
    shared = (down, across) if transposed else (across, down)
    return JpegSettings(quality, _SAMPLINGS.get(shared, "444"))


def _coarseness(layout: JpegLayout) -> float | None:
    """The mean logarithm of the steps in which brightness is stored. None without a table."""
    tables, position, coarseness = layout.quantisation, 0, None
    while position < len(tables):
        precision, number = divmod(tables[position], 16)
        step_bytes = 2 if precision else 1
        start, position = position + 1, position + 1 + _STEPS * step_bytes
        if number == layout.first_channel_table and position <= len(tables):
            steps = np.frombuffer(tables, f">u{step_bytes}", _STEPS, start)
            coarseness = float(np.log(steps.clip(1), dtype=float).mean())
    return coarseness


@functools.cache
def _standard_coarseness(quality: int) -> float:
    blank = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8), quality)
    return _coarseness(read_layout(blank)) or 0.0
