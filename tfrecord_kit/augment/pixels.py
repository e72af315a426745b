"""Small tensor helpers that the augmentations share.

Random numbers are drawn outside the compiled functions: inside, XLA may fuse the generator into
the loop over pixels.
"""

import tensorflow as tf

from tfrecord_kit.errors import OptionError

compiled = tf.function(jit_compile=True, autograph=False)


def require(holds: bool, step: object, rule: str) -> None:
    if not holds:
        raise OptionError(f"{step}: {rule}.")


def uniform(
    images: tf.Tensor, seed: tf.Tensor, low: float = 0.0, high: float = 1.0, *, draws: int = 1
) -> tf.Tensor:
    """float32 [B, draws]."""
    return tf.random.stateless_uniform([tf.shape(images)[0], draws], seed, low, high)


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


def box_mask(images: tf.Tensor, centres: tf.Tensor, sides: tf.Tensor | float) -> tf.Tensor:
    """bool [B, H, W, 1]. Centres ([B, 2]) and sides are shares of the height and the width."""

    def within(axis: int) -> tf.Tensor:
        length = images.shape[1 + axis]
        places = (tf.range(length, dtype=tf.float32) + 0.5) / length
        return tf.abs(places - centres[:, axis, None]) < sides / 2

    return within(0)[:, :, None, None] & within(1)[:, None, :, None]
