"""Flips, shifts, holes and crops."""

import math
from dataclasses import dataclass

import tensorflow as tf

from tfrecord_kit.augment.pixels import box_mask, compiled, per_image, require, to_float, uniform

_CROP_ATTEMPTS = 10


@dataclass(frozen=True, kw_only=True)
class Flip:
    """Mirrors half of the images, in each direction that is on."""

    horizontal: bool = True
    vertical: bool = False

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        chosen = uniform(images, seed, draws=2) < 0.5
        if self.horizontal:
            images = _mirror(images, chosen[:, 0], axis=2)
        return _mirror(images, chosen[:, 1], axis=1) if self.vertical else images


@dataclass(frozen=True, kw_only=True)
class PadAndCrop:
    """Shifts by up to `padding` pixels each way, and fills the gap with black."""

    padding: int = 4

    def __post_init__(self) -> None:
        require(isinstance(self.padding, int) and self.padding >= 0, self, "give 0 or more pixels")

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        _, height, width, channels = images.shape
        # With the channels folded into the rows, both padding and slicing copy whole rows.
        rows = tf.reshape(images, [-1, height, width * channels])
        padded = tf.pad(rows, [[0, 0], [self.padding] * 2, [self.padding * channels] * 2])
        corners = tf.cast(uniform(images, seed, high=2 * self.padding + 1, draws=2), tf.int32)
        shifted = tf.map_fn(
            lambda pair: tf.slice(*pair, [height, width * channels]),
            (padded, corners * [1, channels]),
            fn_output_signature=tf.uint8,
        )
        return tf.reshape(shifted, tf.shape(images))


@dataclass(frozen=True, kw_only=True)
class Cutout:
    """Paints a box with `fill`. Its sides are `size` of the image's, and its centre is anywhere."""

    size: float = 0.5
    fill: int = 0

    def __post_init__(self) -> None:
        require(0 < self.size <= 1, self, "give a size over 0 and up to 1")
        require(self.fill in range(256), self, "give a fill from 0 to 255")

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return _paint(images, uniform(images, seed, draws=2), self.size, int(self.fill))


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop:
    """Keeps a random box, of which only the pixels inside are decoded.

    `area` bounds its share of the stored image, and `aspect` its width over its height.
    """

    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        require(0 < self.area[0] <= self.area[1] <= 1, self, "give an area range within 0 to 1")
        require(0 < self.aspect[0] <= self.aspect[1], self, "give a rising, positive aspect range")


def random_boxes(crop: RandomResizedCrop, sizes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """(top, left, height, width) for each (height, width): the first attempt that fits."""
    draws = uniform(sizes, seed, draws=2 * _CROP_ATTEMPTS + 2)
    area_draws, aspect_draws, place_draws = tf.split(draws, [_CROP_ATTEMPTS] * 2 + [2], axis=1)
    whole = to_float(sizes)
    height, width = whole[:, :1], whole[:, 1:]
    areas = height * width * (crop.area[0] + area_draws * (crop.area[1] - crop.area[0]))
    aspects = crop.aspect[0] * tf.exp(aspect_draws * math.log(crop.aspect[1] / crop.aspect[0]))
    # If none fits, as in a panorama, the largest box of an allowed shape does.
    nearest = tf.clip_by_value(width / height, *crop.aspect)
    areas = tf.concat([areas, tf.minimum(height**2 * nearest, width**2 / nearest)], axis=1)
    aspects = tf.concat([aspects, nearest], axis=1)
    sides = tf.round(tf.sqrt(tf.stack([areas / aspects, areas * aspects], axis=-1)))
    fits = tf.reduce_all(sides <= whole[:, None], axis=-1)
    first = tf.reduce_min(tf.where(fits, tf.range(_CROP_ATTEMPTS + 1), _CROP_ATTEMPTS), axis=1)
    chosen = tf.clip_by_value(tf.gather(sides, first, batch_dims=1), 1.0, whole)
    corners = tf.minimum(tf.floor(place_draws * (whole - chosen + 1)), whole - chosen)
    return tf.cast(tf.concat([corners, chosen], axis=1), tf.int32)


@compiled
def _mirror(images: tf.Tensor, chosen: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.where(per_image(chosen), tf.reverse(images, [axis]), images)


@compiled
def _paint(images: tf.Tensor, centres: tf.Tensor, size: float, fill: int) -> tf.Tensor:
    return tf.where(box_mask(images, centres, size), tf.constant(fill, tf.uint8), images)
