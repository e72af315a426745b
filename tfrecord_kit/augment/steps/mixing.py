"""MixUp and CutMix. Each example's partner is the one before it, in a batch already shuffled."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_kit.augment.draws import boxes_around
from tfrecord_kit.augment.steps.base import require
from tfrecord_kit.common.arrays import Array, Bytes, Floats, Integers

if TYPE_CHECKING:
    import tensorflow as tf


@dataclass(frozen=True, kw_only=True)
class Mixing(ABC):
    """Labels are float32 [B, classes], and shares [B, 1], drawn from Beta(alpha, alpha)."""

    alpha: float

    def __post_init__(self) -> None:
        require(self.alpha > 0, self, "give an alpha over 0")

    def __call__(
        self, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        from tfrecord_kit.augment.graph.mixing import mixing_draws, partners

        images, shares = self._mix_tensors(images, *mixing_draws(seed, images, self.alpha))
        return images, labels + shares * (partners(labels) - labels)

    def on_arrays(self, images: Bytes, labels: Floats, seed: Integers) -> None:
        generator = np.random.default_rng(seed)
        drawn = generator.beta(self.alpha, self.alpha, (len(labels), 1)).astype(np.float32)
        shares = self._mix_arrays(images, drawn, generator.random((len(labels), 2), np.float32))
        labels += shares * (np.roll(labels, 1, axis=0) - labels)

    @abstractmethod
    def _mix_tensors(
        self, images: tf.Tensor, shares: tf.Tensor, centres: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mixed images, and the share that each partner really got."""

    @abstractmethod
    def _mix_arrays(self, images: Bytes, shares: Floats, centres: Floats) -> Floats:
        """The share that each partner really got."""


@dataclass(frozen=True, kw_only=True)
class MixUp(Mixing):
    """Blends two images and their labels, by a share drawn from Beta(alpha, alpha)."""

    alpha: float = 0.2

    def _mix_tensors(
        self, images: tf.Tensor, shares: tf.Tensor, centres: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        from tfrecord_kit.augment.graph.mixing import blend, partners

        return blend(images, partners(images), shares), shares

    def _mix_arrays(self, images: Bytes, shares: Floats, centres: Floats) -> Floats:
        from tfrecord_kit.augment.native.mixing import blend_with_previous

        blend_with_previous(images, shares.reshape(-1))
        return shares


@dataclass(frozen=True, kw_only=True)
class CutMix(Mixing):
    """Pastes in a box of another image, and weighs the labels by the pixels of each."""

    alpha: float = 1.0

    def _mix_tensors(
        self, images: tf.Tensor, shares: tf.Tensor, centres: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        from tfrecord_kit.augment.graph import array_ops, geometry, mixing

        boxes, pasted = _boxes(array_ops, tuple(images.shape[1:3]), shares, centres)
        return geometry.paste(images, mixing.partners(images), boxes), pasted

    def _mix_arrays(self, images: Bytes, shares: Floats, centres: Floats) -> Floats:
        from tfrecord_kit.augment.native.mixing import paste_from_previous

        boxes, pasted = _boxes(np, images.shape[1:3], shares, centres)
        paste_from_previous(images, boxes)
        return pasted


def _boxes(
    xp: ModuleType, size: tuple[int, int], shares: Array, centres: Array
) -> tuple[Array, Array]:
    boxes = boxes_around(xp, size, centres, xp.sqrt(shares))
    return boxes, xp.asarray(boxes[:, 2:3] * boxes[:, 3:], "float32") / (size[0] * size[1])
