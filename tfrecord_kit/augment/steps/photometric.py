"""The colour steps of self-supervised recipes. Each matches its namesake in torchvision."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_kit.augment.draws import between
from tfrecord_kit.augment.steps.base import PerImageStep, require
from tfrecord_kit.common.arrays import Floats

if TYPE_CHECKING:
    from tfrecord_kit.augment.native.canvas import Canvas


@dataclass(frozen=True, kw_only=True)
class Blur(PerImageStep):
    """A Gaussian blur, whose standard deviation in pixels is drawn from the range `sigma`."""

    sigma: float | tuple[float, float] = (0.1, 2.0)
    kernel_size: int = 23

    def __post_init__(self) -> None:
        bounds = np.ravel(self.sigma)
        is_range = len(bounds) in (1, 2) and 0 < bounds[0] <= bounds[-1] < np.inf
        require(is_range, self, "give a positive sigma, or a rising range, as (0.1, 2)")
        is_odd = isinstance(self.kernel_size, int) and self.kernel_size in range(1, 1000, 2)
        require(is_odd, self, "give an odd kernel_size from 1 to 999")

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        from tfrecord_kit.augment.native.blur import blur

        sigmas = between(draws[:, 0], *np.resize(self.sigma, 2))
        canvas.add(blur, canvas.every_row, sigmas, self.kernel_size // 2)


@dataclass(frozen=True, kw_only=True)
class Grayscale(PerImageStep):
    """Sets each channel to the pixel's luma. One-channel images don't change."""

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.blend_with_grey(canvas.every_row, np.zeros_like(draws[:, 0]))


@dataclass(frozen=True, kw_only=True)
class Solarize(PerImageStep):
    """Inverts each value that is `threshold` or more, of 255."""

    threshold: int = 128

    def __post_init__(self) -> None:
        require(self.threshold in range(256), self, "give a whole threshold from 0 to 255")

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        canvas.solarize(canvas.every_row, np.full_like(draws[:, 0], self.threshold))


@dataclass(frozen=True, kw_only=True)
class ColorJitter(PerImageStep):
    """Changes four things in a random order, each by up to its setting either way.

    The first three are factors around 1, and `hue` is a share of the circle.
    """

    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.4
    hue: float = 0.1

    num_draws = 8

    def __post_init__(self) -> None:
        are_numbers = all(np.ndim(most) == 0 and 0 <= most < np.inf for most in self._ranges)
        require(are_numbers, self, "give a number of 0 or more for each")
        require(self.hue <= 0.5, self, "give a hue from 0 to 0.5")

    @property
    def _ranges(self) -> tuple[float, ...]:
        return self.brightness, self.contrast, self.saturation, self.hue

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        changes = (
            lambda rows, factors: canvas.rescale(rows, gains=factors, offsets=0),
            lambda rows, factors: canvas.contrast(rows, factors, from_grey=True),
            canvas.blend_with_grey,
            lambda rows, factors: canvas.turn_hue(rows, factors - 1),
        )
        for picks in draws[:, 4:].argsort(axis=1, kind="stable").T:
            for n, most in enumerate(self._ranges):
                if most:
                    rows = np.flatnonzero(picks == n)
                    changes[n](rows, between(draws[rows, n], max(1 - most, 0), 1 + most))
