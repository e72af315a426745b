"""Small tensor helpers that the kernels share."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_kit.augment.graph.xla import compiled


def draws_from(seed: tf.Tensor, images: tf.Tensor, count: int) -> tf.Tensor:
    """float32 [B, count]. Drawn ahead of the kernels, or XLA may draw again for every pixel."""
    return tf.random.stateless_uniform([tf.shape(images)[0], count], seed)


def seed_at(key: int, position: int | tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.constant(key, tf.int64), tf.convert_to_tensor(position, tf.int64)])


def each_image(
    function: Callable[..., tf.Tensor], images: tf.Tensor, *rows: tf.Tensor
) -> tf.Tensor:
    """Unfused ops are quicker on one image, which stays in the CPU's cache."""
    changed = tf.map_fn(
        lambda row: function(*row),
        (images, *rows),
        fn_output_signature=tf.uint8,
        parallel_iterations=1,
    )
    return tf.reshape(changed, tf.shape(images))


def per_image(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, 1, 1, 1])


def to_float(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    """Rounds floats that lie within 0 to 255."""
    # Adding 2**23 leaves the rounded value in the low bits. A plain cast is twice as slow in XLA.
    return tf.cast(tf.bitcast(pixels + 2.0**23, tf.int32) & 255, tf.uint8)


def clipped_to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    return to_uint8(tf.clip_by_value(pixels, 0.0, 255.0))


@compiled()
def scaled_to_one(images: tf.Tensor, dtype: tf.DType, normalization: Any = None) -> tf.Tensor:
    """`normalization` has each channel's mean and standard deviation, which are then taken out."""
    floats = to_float(images) / 255
    if normalization:
        floats = (floats - normalization.mean) / normalization.std
    return tf.cast(floats, dtype)
