"""Colour changes on uint8 batches. Each matches its namesake in tf.image to within rounding."""

from dataclasses import dataclass

import tensorflow as tf

from tfrecord_kit.augment.pixels import (
    clipped_to_uint8,
    compiled,
    per_image,
    require,
    to_float,
    to_uint8,
    uniform,
)


@dataclass(frozen=True, kw_only=True)
class Saturation:
    """Scales saturation by a factor from `lower` to `upper`. One-channel images don't change."""

    lower: float = 0.0
    upper: float = 2.0

    def __post_init__(self) -> None:
        require(0 <= self.lower <= self.upper, self, "give 0 <= lower <= upper")

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if images.shape[-1] == 1:
            return images
        return _saturate(images, uniform(images, seed, self.lower, self.upper))


@dataclass(frozen=True, kw_only=True)
class Brightness:
    """Adds up to `max_delta` of the full range, either way."""

    max_delta: float = 0.2

    def __post_init__(self) -> None:
        require(0 <= self.max_delta <= 1, self, "give a max_delta from 0 to 1")

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return _brighten(images, uniform(images, seed, -self.max_delta, self.max_delta))


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """Scales each channel's distance from its mean by a factor from `lower` to `upper`."""

    lower: float = 0.8
    upper: float = 1.2

    def __post_init__(self) -> None:
        require(0 <= self.lower <= self.upper, self, "give 0 <= lower <= upper")

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        factors = uniform(images, seed, self.lower, self.upper)
        return _stretch(images, _channel_means(images), factors)


@dataclass(frozen=True, kw_only=True)
class Hue:
    """Turns the hue by up to `max_delta` of the circle. One-channel images don't change."""

    max_delta: float = 0.05

    def __post_init__(self) -> None:
        require(0 <= self.max_delta <= 0.5, self, "give a max_delta from 0 to 0.5")

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if images.shape[-1] == 1:
            return images
        return _turn_hue(images, uniform(images, seed, -self.max_delta, self.max_delta))


def _extremes(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each pixel's largest channel, and that less its smallest."""
    # On a CPU, XLA runs reduce_max over three channels 15 times slower than this.
    red, green, blue = tf.split(images, 3, axis=-1)
    largest = to_float(tf.maximum(tf.maximum(red, green), blue))
    return largest, largest - to_float(tf.minimum(tf.minimum(red, green), blue))


@compiled
def _saturate(images: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    # No HSV is needed: each channel moves away from the largest, until the smallest reaches 0.
    largest, spread = _extremes(images)
    scale = tf.minimum(per_image(factors), largest / (spread + 1e-4))
    return to_uint8(largest - (largest - to_float(images)) * scale)


@compiled
def _brighten(images: tf.Tensor, deltas: tf.Tensor) -> tf.Tensor:
    return clipped_to_uint8(to_float(images) + per_image(deltas) * 255)


@compiled
def _channel_means(images: tf.Tensor) -> tf.Tensor:
    # Columns are summed as integers, which is exact however threads divide the work.
    _, height, width, channels = images.shape
    rows = tf.cast(tf.reshape(images, [-1, height, width * channels]), tf.int32)
    columns = tf.reshape(tf.reduce_sum(rows, axis=1), [-1, 1, width, channels])
    sums = tf.reduce_sum(tf.cast(columns, tf.int64), axis=2, keepdims=True)
    return to_float(sums) / (height * width)


@compiled
def _stretch(images: tf.Tensor, means: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    return clipped_to_uint8(means + (to_float(images) - means) * per_image(factors))


@compiled
def _turn_hue(images: tf.Tensor, deltas: tf.Tensor) -> tf.Tensor:
    largest, spread = _extremes(images)
    red, green, blue = tf.split(to_float(images), 3, axis=-1)
    from_green_or_blue = tf.where(
        green == largest, blue - red + 2 * spread, red - green + 4 * spread
    )
    sixths = tf.where(red == largest, green - blue, from_green_or_blue) / (spread + 1e-4)
    # A channel is at its largest within a sixth of its own hue, and at its smallest beyond two.
    away = sixths + 6 * per_image(deltas) - tf.constant([0.0, 2.0, 4.0])
    distance = tf.abs(away - 6 * tf.floor(away / 6 + 0.5))
    return to_uint8(largest - spread * tf.clip_by_value(distance - 1, 0.0, 1.0))
