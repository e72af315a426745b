"""Reads PNGs' sizes, and whether they have metadata. The bytes may be anything."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.kernels import kernel

_SIGNATURE, _END = int.from_bytes(b"\x89PNG"), int.from_bytes(b"IEND")
_PLAIN_CHUNKS = tuple(
    int.from_bytes(name)
    for name in (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"tIME")
)


@kernel
def _uint32(image: Bytes, at: int) -> int:
    number = 0
    for n in range(4):
        number = number << 8 | image[at + n]
    return number


@kernel
def find_pngs(data: Bytes, headers: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of the files are PNGs that OpenCV may be given. Their headers are filled in."""
    found = np.zeros(len(headers), np.bool_)
    for n in range(len(headers)):
        header, image = headers[n], data[headers[n].begin : headers[n].end]
        if len(image) < 26 or _uint32(image, 0) != _SIGNATURE:
            continue
        header.width, header.height = _uint32(image, 16), _uint32(image, 20)
        header.has_metadata = image[25] & 4 > 0 or image[24] > 8  # Alpha, or deep.
        at, name = 8, 0
        while at + 8 <= len(image) and name != _END:
            name = _uint32(image, at + 4)
            header.has_metadata |= name not in _PLAIN_CHUNKS
            at += 12 + _uint32(image, at)
        # OpenCV takes as much memory as a chunk claims, up to 4 GB, before it reads the chunk.
        found[n] = at <= len(image)
    return found
