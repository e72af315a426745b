"""MixUp and CutMix. Each example's partner is the one before it, in a batch already shuffled."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import tensorflow as tf

from tfrecord_kit.augment.pixels import (
    box_mask,
    compiled,
    per_image,
    require,
    to_float,
    to_uint8,
    uniform,
)


@dataclass(frozen=True, kw_only=True)
class Mixing(ABC):
    alpha: float

    def __post_init__(self) -> None:
        require(self.alpha > 0, self, "give an alpha over 0")

    def __call__(
        self, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes and gives float32 labels of shape [B, classes]."""
        beta_seed, place_seed = tf.unstack(tf.random.split(seed))
        shape = [tf.shape(images)[0], 2]
        gammas = tf.random.stateless_gamma(shape, beta_seed, self.alpha, dtype=tf.float64)
        drawn = to_float(gammas[:, :1] / tf.reduce_sum(gammas, axis=1, keepdims=True))
        mixed, shares = self._mix(images, _partners(images), drawn, place_seed)
        return mixed, labels + shares * (_partners(labels) - labels)

    @abstractmethod
    def _mix(
        self, images: tf.Tensor, partners: tf.Tensor, shares: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mixed images, and the share ([B, 1]) that each partner really got."""


@dataclass(frozen=True, kw_only=True)
class MixUp(Mixing):
    """Blends two images and their labels, by a share drawn from Beta(alpha, alpha)."""

    alpha: float = 0.2

    def _mix(
        self, images: tf.Tensor, partners: tf.Tensor, shares: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return _blend(images, partners, shares), shares


@dataclass(frozen=True, kw_only=True)
class CutMix(Mixing):
    """Pastes in a box of another image, and weighs the labels by the pixels of each."""

    alpha: float = 1.0

    def _mix(
        self, images: tf.Tensor, partners: tf.Tensor, shares: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        mask = box_mask(images, uniform(images, seed, draws=2), tf.sqrt(shares))
        pasted = tf.math.count_nonzero(mask, axis=(1, 2), dtype=tf.int32)
        return _paste(images, partners, mask), to_float(pasted) / (mask.shape[1] * mask.shape[2])


def _partners(batch: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.concat([batch[-1:], batch[:-1]], axis=0), batch.shape)


@compiled
def _blend(images: tf.Tensor, partners: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    own = to_float(images)
    return to_uint8(own + per_image(shares) * (to_float(partners) - own))


@compiled
def _paste(images: tf.Tensor, partners: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.where(mask, partners, images)
