"""Colour changes. Each matches its namesake in tf.image to within rounding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfrecord_kit.augment.draws import between
from tfrecord_kit.augment.steps.base import TwoEngineStep, require
from tfrecord_kit.common.arrays import Array, Floats

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrecord_kit.augment.native.canvas import Canvas


@dataclass(frozen=True, kw_only=True)
class _Scaling(TwoEngineStep):
    lower: float
    upper: float

    def __post_init__(self) -> None:
        require(0 <= self.lower <= self.upper, self, "give 0 <= lower <= upper")

    def _factors(self, draws: Array) -> Array:
        return between(draws[:, 0], self.lower, self.upper)


@dataclass(frozen=True, kw_only=True)
class _Offsetting(TwoEngineStep):
    max_delta: float

    def _deltas(self, draws: Array) -> Array:
        return between(draws[:, 0], -self.max_delta, self.max_delta)


@dataclass(frozen=True, kw_only=True)
class Saturation(_Scaling):
    """Scales saturation by a factor from `lower` to `upper`. One-channel images don't change."""

    lower: float = 0.0
    upper: float = 2.0

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph.colour import saturate

        return images if images.shape[-1] == 1 else saturate(images, self._factors(draws))

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.saturate(canvas.every_row, self._factors(draws))


@dataclass(frozen=True, kw_only=True)
class Brightness(_Offsetting):
    """Adds up to `max_delta` of the full range, either way."""

    max_delta: float = 0.2

    def __post_init__(self) -> None:
        require(0 <= self.max_delta <= 1, self, "give a max_delta from 0 to 1")

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph.colour import brighten

        return brighten(images, self._deltas(draws) * 255)

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.rescale(canvas.every_row, gains=1, offsets=self._deltas(draws) * 255)


@dataclass(frozen=True, kw_only=True)
class Contrast(_Scaling):
    """Scales each channel's distance from its mean by a factor from `lower` to `upper`."""

    lower: float = 0.8
    upper: float = 1.2

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph.colour import stretch

        return stretch(images, self._factors(draws))

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.contrast(canvas.every_row, self._factors(draws))


@dataclass(frozen=True, kw_only=True)
class Hue(_Offsetting):
    """Turns the hue by up to `max_delta` of the circle. One-channel images don't change."""

    max_delta: float = 0.05

    def __post_init__(self) -> None:
        require(0 <= self.max_delta <= 0.5, self, "give a max_delta from 0 to 0.5")

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph.colour import turn_hue

        return images if images.shape[-1] == 1 else turn_hue(images, self._deltas(draws))

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.turn_hue(canvas.every_row, self._deltas(draws))
