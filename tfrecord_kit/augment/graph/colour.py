"""Colour changes, each by one number for each image."""

from functools import partial

import tensorflow as tf

from tfrecord_kit.augment.graph.pixels import (
    clipped_to_uint8,
    each_image,
    per_image,
    to_float,
    to_uint8,
)
from tfrecord_kit.augment.graph.xla import compiled


def _extremes(red: tf.Tensor, green: tf.Tensor, blue: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each pixel's largest channel, and that less its smallest."""
    # On a CPU, XLA runs reduce_max over three channels 15 times slower than this.
    largest = to_float(tf.maximum(tf.maximum(red, green), blue))
    return largest, largest - to_float(tf.minimum(tf.minimum(red, green), blue))


def _saturate_planes(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    # Ops along an axis of three are slow, and on some CPUs so is AdjustSaturation.
    planes = tf.unstack(to_float(tf.transpose(tf.reshape(image, [-1, 3]))))
    largest, spread = _extremes(*planes)
    scale = tf.minimum(factor, largest / (spread + 1e-4))
    base = largest - largest * scale + 0.5
    return tf.transpose(tf.stack([tf.cast(base + plane * scale, tf.uint8) for plane in planes]))


@compiled(without_xla=partial(each_image, _saturate_planes))
def saturate(images: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    # No HSV is needed: each channel moves away from the largest, until the smallest reaches 0.
    largest, spread = _extremes(*tf.split(images, 3, axis=-1))
    scale = tf.minimum(per_image(factors), largest / (spread + 1e-4))
    return to_uint8(largest - (largest - to_float(images)) * scale)


def _brighten_one(image: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    return clipped_to_uint8(to_float(image) + offsets)


@compiled(without_xla=partial(each_image, _brighten_one))
def brighten(images: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    return _brighten_one(images, per_image(offsets))


def stretch(images: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    return _stretch_from(images, _channel_means(images), factors)


@compiled()
def _channel_means(images: tf.Tensor) -> tf.Tensor:
    # Columns are summed as integers, which is exact however threads divide the work.
    _, height, width, channels = images.shape
    rows = tf.cast(tf.reshape(images, [-1, height, width * channels]), tf.int32)
    columns = tf.reshape(tf.reduce_sum(rows, axis=1), [-1, 1, width, channels])
    sums = tf.reduce_sum(tf.cast(columns, tf.int64), axis=2, keepdims=True)
    return to_float(sums) / (height * width)


def _stretch_rows(image: tf.Tensor, means: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    height, width, _ = image.shape
    offsets = tf.tile(means[0] * (1 - factor), [1, width])
    return clipped_to_uint8(to_float(tf.reshape(image, [height, -1])) * factor + offsets)


@compiled(without_xla=partial(each_image, _stretch_rows))
def _stretch_from(images: tf.Tensor, means: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    return clipped_to_uint8(means + (to_float(images) - means) * per_image(factors))


def _turn_one_hue(image: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    return to_uint8(tf.raw_ops.AdjustHue(images=to_float(image), delta=delta))


@compiled(without_xla=partial(each_image, _turn_one_hue))
def turn_hue(images: tf.Tensor, deltas: tf.Tensor) -> tf.Tensor:
    largest, spread = _extremes(*tf.split(images, 3, axis=-1))
    red, green, blue = tf.split(to_float(images), 3, axis=-1)
    from_green_or_blue = tf.where(
        green == largest, blue - red + 2 * spread, red - green + 4 * spread
    )
    sixths = tf.where(red == largest, green - blue, from_green_or_blue) / (spread + 1e-4)
    # A channel is at its largest within a sixth of its own hue, and at its smallest beyond two.
    away = sixths + 6 * per_image(deltas) - tf.constant([0.0, 2.0, 4.0])
    distance = tf.abs(away - 6 * tf.floor(away / 6 + 0.5))
    return to_uint8(largest - spread * tf.clip_by_value(distance - 1, 0.0, 1.0))
