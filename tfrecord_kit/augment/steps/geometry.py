"""Flips, shifts, warps, holes and crops."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_kit.augment.draws import BOX_DRAWS, between, boxes_around, random_boxes
from tfrecord_kit.augment.steps.base import PerImageStep, TwoEngineStep, require
from tfrecord_kit.common.arrays import Array, Floats, Integers
from tfrecord_kit.images.geometry import Fit, Size, fitted_sizes

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrecord_kit.augment.native.canvas import Canvas


@dataclass(frozen=True, kw_only=True)
class Flip(TwoEngineStep):
    """Mirrors half of the images, in each direction that is on."""

    horizontal: bool = True
    vertical: bool = False

    num_draws = 2

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph.geometry import mirror

        for axis, chosen in self._choices(draws):
            images = mirror(images, chosen, axis)
        return images

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        for axis, chosen in self._choices(draws):
            canvas.mirror(np.flatnonzero(chosen), axis)

    def _choices(self, draws: Array) -> list[tuple[int, Array]]:
        """Each axis of an image that is on, with the examples to mirror along it."""
        directions = (1, self.horizontal), (0, self.vertical)
        return [(axis, draws[:, 1 - axis] < 0.5) for axis, is_on in directions if is_on]


@dataclass(frozen=True, kw_only=True)
class PadAndCrop(TwoEngineStep):
    """Shifts by up to `padding` pixels each way, and fills the gap with black."""

    padding: int = 4

    num_draws = 2

    def __post_init__(self) -> None:
        require(isinstance(self.padding, int) and self.padding >= 0, self, "give 0 or more pixels")

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph import array_ops, geometry

        return geometry.crop_from_padded(images, self._corners(array_ops, draws), self.padding)

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.shift(canvas.every_row, self.padding - self._corners(np, draws))

    def _corners(self, xp: ModuleType, draws: Array) -> Array:
        return xp.asarray(between(draws, 0, 2 * self.padding + 1), "int32")


@dataclass(frozen=True, kw_only=True)
class Cutout(TwoEngineStep):
    """Paints a box with `fill`. Its sides are `size` of the image's, and its centre is anywhere."""

    size: float = 0.5
    fill: int = 0

    num_draws = 2

    def __post_init__(self) -> None:
        require(0 < self.size <= 1, self, "give a size over 0 and up to 1")
        _require_fill(self, self.fill)

    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph import array_ops, geometry

        boxes = boxes_around(array_ops, tuple(images.shape[1:3]), draws, float(self.size))
        return geometry.paint(images, boxes, int(self.fill))

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        boxes = boxes_around(np, canvas.size, draws, float(self.size))
        canvas.paint(canvas.every_row, boxes, int(self.fill))


@dataclass(frozen=True, kw_only=True)
class Erase(PerImageStep):
    """Paints a box with `fill`, wholly inside the image, in a share `probability` of the examples.

    `area` bounds its share of the image, and `aspect` its width over its height.
    """

    probability: float = 0.5
    area: tuple[float, float] = (0.02, 0.33)
    aspect: tuple[float, float] = (0.3, 3.3)
    fill: int = 0

    num_draws = 1 + BOX_DRAWS

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, self, "give a probability from 0 to 1")
        _require_box(self, self.area, self.aspect)
        _require_fill(self, self.fill)

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        rows = np.flatnonzero(draws[:, 0] < self.probability)
        sizes = np.tile(canvas.size, (len(rows), 1))
        boxes = random_boxes(np, sizes, draws[rows, 1:], area=self.area, aspect=self.aspect)
        canvas.paint(rows, boxes, int(self.fill))


@dataclass(frozen=True, kw_only=True)
class Affine(PerImageStep):
    """Shears, turns and zooms about the centre, then shifts, over black.

    `rotation` and `shear` are the most degrees either way, and `shift` the largest share of a side.
    """

    rotation: float = 15.0
    shear: float = 0.0
    zoom: tuple[float, float] = (0.9, 1.1)
    shift: float = 0.1

    num_draws = 5

    def __post_init__(self) -> None:
        require(0 <= self.rotation <= 180, self, "give a rotation from 0 to 180 degrees")
        require(0 <= self.shear < 90, self, "give a shear from 0 to under 90 degrees")
        require(_is_range(self.zoom), self, "give a rising, positive zoom range, as (0.9, 1.1)")
        require(0 <= self.shift <= 1, self, "give a shift from 0 to 1")

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        signed = between(draws, -1, 1)
        canvas.warp(
            canvas.every_row,
            degrees=signed[:, 0] * self.rotation,
            shear_x=np.tan(np.radians(signed[:, 1] * self.shear)),
            zoom=between(draws[:, 2], *self.zoom),
            down=signed[:, 3] * self.shift * canvas.size[0],
            right=signed[:, 4] * self.shift * canvas.size[1],
        )


class RandomCrop:
    """A step that chooses what is decoded of the stored image. So it is the first, and alone."""


@dataclass(frozen=True, kw_only=True)
class ScaleJitter(RandomCrop):
    """Fits the image to a size `scale` times the batch's, as part of decoding.

    A side that is then too long is cropped at random. One that is too short is padded at its end.
    """

    scale: tuple[float, float] = (0.1, 2.0)

    num_draws = 3

    def __post_init__(self) -> None:
        require(_is_range(self.scale), self, "give a rising, positive scale range, as (0.1, 2.0)")

    def crops(self, sizes: Integers, draws: Floats, size: Size, fit: Fit) -> tuple[Array, Integers]:
        """The box that is kept of each image, and the part of `size` that it fills."""
        resized = fitted_sizes(sizes, between(draws[:, :1], *self.scale) * size, fit)
        filled = np.minimum(resized, size)
        corners = np.floor(draws[:, 1:] * (resized - filled + 1))
        return np.hstack([corners, filled]) * np.tile(sizes / resized, 2), filled


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(RandomCrop):
    """Keeps a random box of the stored image, as part of decoding.

    `area` bounds its share of the stored image, and `aspect` its width over its height.
    """

    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        _require_box(self, self.area, self.aspect)


def _is_range(bounds: tuple[float, float]) -> bool:
    return np.shape(bounds) == (2,) and 0 < bounds[0] <= bounds[1]


def _require_box(step: object, area: tuple[float, float], aspect: tuple[float, float]) -> None:
    require(_is_range(area) and area[1] <= 1, step, "give an area range within 0 to 1")
    require(_is_range(aspect), step, "give a rising, positive aspect range")


def _require_fill(step: object, fill: int) -> None:
    require(fill in range(256), step, "give a fill from 0 to 255")
