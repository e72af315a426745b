"""Images that other people's records hold in some other way than as the bytes of a file."""

import base64
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfrecord_kit.format.example import (
    BadRecordError,
    StoredFeatures,
    Tensor,
    feature_named,
    one_value,
)
from tfrecord_kit.format.records import MAX_RECORD_BYTES

Values = NDArray[Any]
Container = Literal["bytes", "list", "tensor", "base64", "zlib"]
PixelType = Literal[
    "file", "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
]

OVERSHOOT = 0.15
"""How far values may stray, as a share of their range, and be clipped. Resizing leaves such."""
BASE64_FILLER = r"^data:[^,]*,|[\s=]"
CONTAINER_NAMES: dict[Container, str] = {
    "list": "a list of numbers",
    "tensor": "a serialised tensor",
    "zlib": "zlib data",
    "base64": "base64 text",
    "bytes": "bytes",
}

_STRING = 7
_TENSOR_TYPES = {  # By TensorFlow's numbers for them.
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    9: "int64",
    17: "uint16",
    19: "float16",
}


@dataclass(frozen=True, kw_only=True)
class Packing:
    """How the image feature holds pixels, or with the type "file" an image file."""

    container: Container
    dtype: PixelType
    depth: Literal[1, 3, 4] = 3
    channels_first: bool = False
    value_range: tuple[float, float] = (0.0, 255.0)  # Black and white.
    size: tuple[int, int] | None = None  # Or else each record gives its own:
    size_keys: tuple[str, ...] = ()  # in these features or, if there are none, in its tensor.

    @property
    def is_scaled(self) -> bool:
        return (self.dtype, self.value_range) != ("uint8", (0, 255))

    @property
    def is_like_ours(self) -> bool:
        """Whether the bytes are those that `--encoding raw` stores."""
        is_in_order = self.depth == 1 or (self.depth == 3 and not self.channels_first)
        return self.container == "bytes" and is_in_order and not self.is_scaled


def unpack(features: StoredFeatures, key: str, packing: Packing) -> bytes | Values:
    """An image file, or uint8 pixels of height × width × (1 or 3)."""
    held = unwrap(features, key, packing.container)
    if packing.dtype == "file":
        if not isinstance(held, bytes):
            raise BadRecordError(f"has pixels in {key!r}, where others have an image file")
        return held
    height, width = packing.size or sides_in(shape_of(features, held, packing.size_keys), packing)
    values = _as_values(held, height * width * packing.depth, packing)
    if packing.channels_first:
        pixels = values.reshape(packing.depth, height, width).transpose(1, 2, 0)
    else:
        pixels = values.reshape(height, width, packing.depth)
    return _as_bytes(pixels[..., :3], packing)


def unwrap(features: StoredFeatures, key: str, container: Container) -> bytes | Values:
    if container == "list":
        return _numbers(feature_named(features, key), key)
    data: bytes = one_value(features, key, "bytes_list")
    try:
        if container == "tensor":
            return _tensor(data)
        if container == "zlib":
            return zlib.decompressobj().decompress(data, MAX_RECORD_BYTES)
        return _from_base64(data) if container == "base64" else data
    except (ValueError, LookupError, DecodeError, zlib.error):
        raise BadRecordError(f"doesn't have {CONTAINER_NAMES[container]} in {key!r}") from None


def shape_of(
    features: StoredFeatures, held: bytes | Values, size_keys: tuple[str, ...]
) -> list[int]:
    """What the record says, in two features, in one, or else in its tensor."""
    if not size_keys:
        return [] if isinstance(held, bytes) else list(held.shape)
    return [side for key in size_keys for side in feature_named(features, key).int64_list.value]


def sides_in(shape: list[int], packing: Packing) -> tuple[int, int]:
    sides = shape[-2:] if packing.channels_first or len(shape) == 2 else shape[-3:-1]
    if len(sides) != 2 or min(sides) < 1:
        raise BadRecordError(f"gives an impossible shape for an image, {shape[:5]}")
    return sides[0], sides[1]


def fits_range(least: float, most: float, value_range: tuple[float, float]) -> bool:
    black, white = value_range
    slack = OVERSHOOT * (white - black)
    return black - slack <= least and most <= white + slack


def _numbers(feature: Any, key: str) -> Values:
    if count := len(feature.float_list.value):
        # They are packed at the end of the message, which is far faster than one at a time.
        return np.frombuffer(feature.float_list.SerializeToString()[-4 * count :], "<f4")
    if count := len(feature.int64_list.value):
        return np.fromiter(feature.int64_list.value, np.int64, count)
    raise BadRecordError(f"doesn't have a list of numbers in {key!r}")


def _tensor(data: bytes) -> bytes | Values:
    tensor = Tensor.FromString(data)
    if tensor.dtype == _STRING:
        return bytes(tensor.strings[0])
    values = np.frombuffer(tensor.content, _TENSOR_TYPES[tensor.dtype])
    return values.reshape([dimension.size for dimension in tensor.shape.dimensions])


def _from_base64(data: bytes) -> bytes:
    text = data.partition(b",")[2] if data.startswith(b"data:") else data
    text = text.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n=")
    return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)


def _as_values(held: bytes | Values, count: int, packing: Packing) -> Values:
    if isinstance(held, bytes):
        if len(held) != (expected := count * np.dtype(packing.dtype).itemsize):
            raise BadRecordError(f"has {len(held):,} bytes of pixels, not {expected:,}")
        return np.frombuffer(held, packing.dtype)
    if (held.size, held.dtype.name) != (count, packing.dtype):
        raise BadRecordError(
            f"has {held.size:,} pixel values of {held.dtype}, not {count:,} of {packing.dtype}"
        )
    return held


def _as_bytes(pixels: Values, packing: Packing) -> Values:
    if not packing.is_scaled:
        return pixels
    black, white = packing.value_range
    least, most = float(pixels.min()), float(pixels.max())
    if not fits_range(least, most, packing.value_range):
        raise BadRecordError(
            f"has pixel values from {least:g} to {most:g}, outside {black:g} to {white:g}, which "
            "`tfrk adopt --pixel-range` sets"
        )
    levels: Values = np.rint((pixels.astype(np.float32) - black) * (255 / (white - black)))
    return levels.clip(0, 255).astype(np.uint8)
