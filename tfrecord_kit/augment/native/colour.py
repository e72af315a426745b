"""Colour operations, for programs. Each changes one image in place.

They are written so that LLVM vectorises them: flat loops, and float32 throughout. That makes each
several times quicker than a lookup table.
"""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Output, Parameters

_RED, _GREEN, _BLUE = map(float32, (0.299, 0.587, 0.114))


@kernel
def _level(value: Any) -> Any:
    return np.uint8(np.int32(min(max(value + float32(0.5), float32(0)), float32(255))))


@kernel
def _rescale(image: Pixels, gains: NDArray[float32], offsets: NDArray[float32]) -> None:
    """value × gain + offset, with a gain and an offset for each channel."""
    height, width, channels = image.shape
    line_gains = np.empty(width * channels, float32)
    line_offsets = np.empty(width * channels, float32)
    for x in range(width):
        for channel in range(channels):
            line_gains[x * channels + channel] = gains[channel]
            line_offsets[x * channels + channel] = offsets[channel]
    for line in image.reshape(height, -1):
        for i in range(len(line)):
            line[i] = _level(float32(line[i]) * line_gains[i] + line_offsets[i])


@kernel
def _measure(image: Pixels) -> NDArray[np.float64]:
    """[C, 3]: each channel's mean, lowest value and highest value."""
    height, width, channels = image.shape
    sums = np.zeros(width * channels, np.uint32)
    lows, highs = image[0].copy().reshape(-1), image[0].copy().reshape(-1)
    for line in image.reshape(height, -1):
        for i in range(len(line)):
            sums[i] += line[i]
            lows[i] = min(lows[i], line[i])
            highs[i] = max(highs[i], line[i])
    measures = np.empty((channels, 3))
    for channel in range(channels):
        total, low, high = 0.0, 255.0, 0.0
        for i in range(channel, len(sums), channels):
            total, low, high = total + sums[i], min(low, lows[i]), max(high, highs[i])
        measures[channel, 0] = total / (height * width)
        measures[channel, 1], measures[channel, 2] = low, high
    return measures


@kernel
def rescale(image: Pixels, parameters: Parameters, _: Output) -> None:
    """The parameters are a gain and an offset."""
    flat, gain, offset = image.reshape(-1), float32(parameters[0]), float32(parameters[1])
    for i in range(len(flat)):
        flat[i] = _level(float32(flat[i]) * gain + offset)


@kernel
def contrast(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Scales the distance from each channel's mean or, with a second parameter, from their grey."""
    factor, means = parameters[0], _measure(image)[:, 0]
    if parameters[1] and len(means) == 3:
        means[0] = means[1] = means[2] = _RED * means[0] + _GREEN * means[1] + _BLUE * means[2]
    gains, offsets = np.empty(len(means), float32), np.empty(len(means), float32)
    for channel in range(len(means)):
        gains[channel], offsets[channel] = factor, means[channel] * (1 - factor)
    _rescale(image, gains, offsets)


@kernel
def autocontrast(image: Pixels, parameters: Parameters, _: Output) -> None:
    measures = _measure(image)
    gains, offsets = np.empty(len(measures), float32), np.empty(len(measures), float32)
    for channel in range(len(measures)):
        low, high = measures[channel, 1], measures[channel, 2]
        gains[channel] = 255 / (high - low) if high > low else 1
        offsets[channel] = -low * gains[channel] if high > low else 0
    _rescale(image, gains, offsets)


@kernel
def saturate(image: Pixels, parameters: Parameters, _: Output) -> None:
    flat, factor = image.reshape(-1), float32(parameters[0])
    for i in range(len(flat) // 3):
        red, green, blue = float32(flat[3 * i]), float32(flat[3 * i + 1]), float32(flat[3 * i + 2])
        largest = max(red, green, blue)
        scale = min(factor, largest / (largest - min(red, green, blue) + float32(1e-4)))
        base = largest - largest * scale + float32(0.5)
        flat[3 * i] = np.int32(base + red * scale)
        flat[3 * i + 1] = np.int32(base + green * scale)
        flat[3 * i + 2] = np.int32(base + blue * scale)


@kernel
def _channel_at(away: Any, largest: Any, spread: Any) -> Any:
    """A channel is at its largest within a sixth of its own hue, and at its smallest beyond two."""
    distance = abs(away - float32(6) * np.floor(away * float32(1 / 6) + float32(0.5)))
    return _level(largest - spread * min(max(distance - float32(1), float32(0)), float32(1)))


@kernel
def turn_hue(image: Pixels, parameters: Parameters, _: Output) -> None:
    flat, turn = image.reshape(-1), float32(6) * float32(parameters[0])
    for i in range(len(flat) // 3):
        red, green, blue = float32(flat[3 * i]), float32(flat[3 * i + 1]), float32(flat[3 * i + 2])
        largest = max(red, green, blue)
        spread = largest - min(red, green, blue)
        arc = red - green + float32(4) * spread
        arc = blue - red + float32(2) * spread if green == largest else arc
        arc = green - blue if red == largest else arc
        sixths = arc / (spread + float32(1e-4)) + turn
        flat[3 * i] = _channel_at(sixths, largest, spread)
        flat[3 * i + 1] = _channel_at(sixths - float32(2), largest, spread)
        flat[3 * i + 2] = _channel_at(sixths - float32(4), largest, spread)


@kernel
def blend_with_grey(image: Pixels, parameters: Parameters, _: Output) -> None:
    flat, factor = image.reshape(-1), float32(parameters[0])
    for i in range(len(flat) // 3):
        red, green, blue = float32(flat[3 * i]), float32(flat[3 * i + 1]), float32(flat[3 * i + 2])
        base = (_RED * red + _GREEN * green + _BLUE * blue) * (float32(1) - factor)
        flat[3 * i] = _level(base + red * factor)
        flat[3 * i + 1] = _level(base + green * factor)
        flat[3 * i + 2] = _level(base + blue * factor)


@kernel
def sharpen(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Moves away from a 3×3 mean in which the pixel itself counts five times. The edge stays."""
    height, width, channels = image.shape
    columns = np.empty(width * channels, float32)
    middles, rights = columns[channels:], columns[2 * channels :]
    lines, factor = image.reshape(height, -1), float32(parameters[0])
    before, weight = lines.copy(), (float32(1) - factor) / float32(13)
    for y in range(1, height - 1):
        above, here, below = before[y - 1], before[y], before[y + 1]
        for i in range(len(columns)):
            columns[i] = float32(above[i]) + float32(here[i]) + float32(below[i])
        inner = lines[y][channels:]
        for i in range(len(rights)):
            own = float32(inner[i])
            around = columns[i] + middles[i] + rights[i] + float32(4) * own
            inner[i] = _level(around * weight + own * factor)


@kernel
def posterize(image: Pixels, parameters: Parameters, _: Output) -> None:
    flat, kept = image.reshape(-1), np.uint8(255 << int(parameters[0]) & 255)
    for i in range(len(flat)):
        flat[i] &= kept


@kernel
def solarize(image: Pixels, parameters: Parameters, _: Output) -> None:
    flat, threshold = image.reshape(-1), np.uint8(np.ceil(float32(parameters[0])))
    for i in range(len(flat)):
        flat[i] = np.uint8(255 - flat[i]) if flat[i] >= threshold else flat[i]


@kernel
def equalize(image: Pixels, parameters: Parameters, _: Output) -> None:
    """Spreads each channel's values evenly, leaving its brightest out of the count."""
    channels = image.shape[2]
    pixels = image.reshape(-1, channels)
    for channel in range(channels):
        counts, brightest = np.zeros(256, np.int64), 0
        for i in range(len(pixels)):
            counts[pixels[i, channel]] += 1
        for value in range(256):
            brightest = counts[value] if counts[value] else brightest
        step = (len(pixels) - brightest) // 255
        if step:
            table, below = np.empty(256, np.uint8), step // 2
            for value in range(256):
                table[value] = min(below // step, 255)
                below += counts[value]
            for i in range(len(pixels)):
                pixels[i, channel] = table[pixels[i, channel]]
