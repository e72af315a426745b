"""Copies uint8 pixels, and turns them into floats."""

from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Operation, Output, Parameters, Program, run_one
from tfrecord_kit.reading.normalization import Normalization


@kernel
def gather_rows(
    data: Pixels, begins: NDArray[np.int64], images: Pixels, program: Program, outputs: Output
) -> None:
    """Copies each image from where it begins in `data`, and runs its program."""
    for n in range(len(images)):
        simd.copy(images[n].reshape(-1), 0, data, begins[n], images[n].size)
        run_one(program, n, images[n], outputs[n])


def conversion(dtype: np.dtype[Any]) -> Operation | None:
    """The operation that writes value × gain + offset in that type. NumPy must do a rare one."""
    return {"float32": _to_float32, "float16": _to_float16, "bfloat16": _to_bfloat16}.get(
        dtype.name
    )


def gains_and_offsets(normalization: Normalization | None) -> NDArray[np.float64]:
    """Three of each, one for each channel: the parameters of a conversion."""
    mean, std = (np.resize(values, 3) for values in normalization or (0, 1))
    return np.concatenate([1 / (255 * std), -mean / std])


@kernel
def _along_a_line(image: Pixels, parameters: Parameters, dtype: Any) -> tuple[Any, Any]:
    """A gain and an offset for each byte of a row, so that the loops needn't know of channels."""
    width, channels = image.shape[1:]
    gains, offsets = np.empty(width * channels, dtype), np.empty(width * channels, dtype)
    for x in range(width):
        for channel in range(channels):
            gains[x * channels + channel] = parameters[channel]
            offsets[x * channels + channel] = parameters[3 + channel]
    return gains, offsets


@kernel
def _to_float32(image: Pixels, parameters: Parameters, output: Output) -> None:
    # In float64, or it wouldn't round as a division by 255 does.
    gains, offsets = _along_a_line(image, parameters, np.float64)
    pixels, floats = image.reshape(len(image), -1), output.view(float32).reshape(len(image), -1)
    for y in range(len(pixels)):
        for i in range(len(gains)):
            floats[y, i] = pixels[y, i] * gains[i] + offsets[i]


# Numba has no 16-bit floats. The casts keep each step in 32 bits, which halves the instructions.


@kernel
def _to_bfloat16(image: Pixels, parameters: Parameters, output: Output) -> None:
    gains, offsets = _along_a_line(image, parameters, float32)
    pixels, floats = image.reshape(len(image), -1), output.view(np.uint16).reshape(len(image), -1)
    for y in range(len(pixels)):
        for i in range(len(gains)):
            bits = float32(float32(pixels[y, i]) * gains[i] + offsets[i]).view(uint32)
            floats[y, i] = uint32(bits + uint32(0x8000)) >> uint32(16)


@kernel(fastmath={"contract"})
def _to_float16(image: Pixels, parameters: Parameters, output: Output) -> None:
    gains, offsets = _along_a_line(image, parameters, float32)
    pixels, floats = image.reshape(len(image), -1), output.view(np.uint16).reshape(len(image), -1)
    for y in range(len(pixels)):
        for i in range(len(gains)):
            # The factor moves the exponent to float16's bias, for subnormal numbers too.
            value = float32(float32(pixels[y, i]) * gains[i] + offsets[i])
            bits = float32(value * float32(2.0**-112)).view(uint32)
            magnitude = uint32(uint32(bits << uint32(3)) + uint32(0x8000))
            floats[y, i] = uint32(magnitude | bits & uint32(0x80000000)) >> uint32(16)
