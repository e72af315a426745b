"""Masks as records hold them: image files whose numbers are classes, not brightness."""

import io
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_DATA_AT = 41  # In a PNG that has no chunk between its header and its data.
_END = 16  # The data's checksum, and the last chunk.
_MAX_PIXELS = 2**28


def encode_mask(pixels: NDArray[Any]) -> bytes:
    """A grey PNG of uint8 or uint16 [H, W]. No row is filtered, so to decode it is to inflate."""
    height, width = pixels.shape
    rows = np.zeros((height, 1 + width * pixels.itemsize), np.uint8)
    rows[:, 1:] = np.ascontiguousarray(pixels, f">u{pixels.itemsize}").view(np.uint8)
    header = _HEADER.pack(width, height, 8 * pixels.itemsize, 0, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 7), b"IEND"
    return _SIGNATURE + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def decode_mask(data: bytes) -> NDArray[Any]:
    """The numbers [H, W], or a palette's indices. A ValueError continues "a mask that"."""
    pixels = _unfiltered(data)
    return _any_file(data) if pixels is None else pixels


def _unfiltered(data: bytes) -> NDArray[np.uint8] | None:
    """The pixels of an 8-bit file that is as `encode_mask` writes it."""
    if not data.startswith(_SIGNATURE) or data[_DATA_AT - 4 : _DATA_AT] != b"IDAT":
        return None
    width, height, *kind = _HEADER.unpack_from(data, 16)
    if kind != [8, 0, 0, 0, 0] or not 0 < width * height <= _MAX_PIXELS:
        return None
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(data[_DATA_AT:-_END], height * (width + 1) + 1)
    except zlib.error:
        return None
    if not inflater.eof or len(raw) != height * (width + 1):
        return None
    rows = np.frombuffer(raw, np.uint8).reshape(height, -1)
    return None if rows[:, 0].any() else rows[:, 1:].copy()


def _any_file(data: bytes) -> NDArray[Any]:
    from PIL import Image  # Late, as most datasets have no masks.

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "GIF", "BMP")) as image:
            pixels = np.array(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow lets out many kinds.
        raise ValueError(f"is no whole PNG file ({type(error).__name__})") from None
    if pixels.ndim == 3:
        if pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
            raise ValueError("holds colours, not class numbers")
        pixels = np.ascontiguousarray(pixels[..., 0])
    return pixels.astype(np.uint8) if pixels.dtype == np.bool_ else pixels
