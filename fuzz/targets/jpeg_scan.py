"""The compiled walk over a JPEG's Huffman codes, against libjpeg.

Atheris sees only the Python around it, so here the mutations are mostly blind.
"""

from pathlib import Path
from typing import Any

import numba
import numpy as np
import simplejpeg

from fuzz.targets import Checks
from tests.support.images import picture, saved
from tfrecord_kit.images.decoders import jpeg_scan
from tfrecord_kit.images.decoders.jpeg import JpegFile

WORDS = [b"\xff\x00", b"\xff\xc4", b"\xff\xd1"]
_MAX_PIXELS = 100_000
_load, _store = jpeg_scan._word, jpeg_scan._put_word


# Numba checks no bound within an intrinsic.
@numba.njit
def _checked_load(data: Any, at: int) -> Any:
    assert 0 <= at <= len(data) - 8
    return _load(data, at)


@numba.njit
def _checked_store(data: Any, at: int, word: Any) -> None:
    assert 0 <= at <= len(data) - 8
    _store(data, at, word)


jpeg_scan._word, jpeg_scan._put_word = _checked_load, _checked_store


def _huffman_walk(data: bytes, _folder: Path) -> None:
    top, left = len(data) % 20, len(data) % 97
    bottom, right = top + 5, left + 66
    array = np.frombuffer(data, np.uint8)
    jpeg_scan.flawless_end(array)
    cut, (above, before, *_) = jpeg_scan.cut_jpeg(array, top - 1, left - 1, bottom + 1, right + 1)
    if not data.startswith(b"\xff\xd8"):
        return
    file = JpegFile(data)
    if file.height * file.width > _MAX_PIXELS:
        return
    assert not file._is_flawless() or file._decode_strictly("GRAY", 8) is not None
    try:
        whole, part = simplejpeg.decode_jpeg(data), simplejpeg.decode_jpeg(cut)
    except ValueError:  # Either is damaged, or nothing was cut.
        return
    expected = whole[top:bottom, left:right]
    found = part[top - above :, left - before :][: expected.shape[0], : expected.shape[1]]
    assert np.array_equal(found, expected)


_PICTURE = picture(48, 192)
CHECKS: Checks = {
    _huffman_walk: [
        saved(_PICTURE, "jpeg", quality=60),
        saved(_PICTURE, "jpeg", quality=80, subsampling=0, optimize=True),
        saved(_PICTURE, "jpeg", quality=30, subsampling=1, restart_marker_blocks=3),
        saved(_PICTURE[..., 0], "jpeg", optimize=True),
    ]
}
