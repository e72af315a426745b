"""RandAugment and TrivialAugment: fourteen operations, at the strengths that torchvision has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_kit.augment.steps.base import PerImageStep, require
from tfrecord_kit.common.arrays import Floats, Integers

if TYPE_CHECKING:
    from tfrecord_kit.augment.native.canvas import Canvas

_TOP_MAGNITUDE = 30


@dataclass(frozen=True, kw_only=True)
class _Extremes:
    """What the operations do at the top magnitude."""

    shear: float
    shift: tuple[float, float]  # Pixels down, and to the right.
    degrees: float
    enhancement: float
    lost_bits: int


@dataclass(frozen=True, kw_only=True)
class RandAugment(PerImageStep):
    """Applies `ops` operations, drawn for each example, at a `magnitude` from 0 to 30."""

    ops: int = 2
    magnitude: float = 10

    def __post_init__(self) -> None:
        require(isinstance(self.ops, int) and self.ops >= 1, self, "give 1 or more ops")
        require(0 <= self.magnitude <= _TOP_MAGNITUDE, self, "give a magnitude from 0 to 30")

    @property
    def num_draws(self) -> int:
        return 2 * self.ops

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        height, width = canvas.size
        shift = height * 150 / 331, width * 150 / 331
        extremes = _Extremes(shear=0.3, shift=shift, degrees=30, enhancement=0.9, lost_bits=4)
        for turn in range(self.ops):
            _operate(canvas, draws[:, 2 * turn :], self.magnitude, extremes)


@dataclass(frozen=True, kw_only=True)
class TrivialAugment(PerImageStep):
    """Applies one operation at any magnitude, both drawn for each example, over the wide ranges."""

    num_draws = 3

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        extremes = _Extremes(shear=0.99, shift=(32, 32), degrees=135, enhancement=0.99, lost_bits=6)
        _operate(canvas, draws, np.floor(draws[:, 2] * (_TOP_MAGNITUDE + 1)), extremes)


def _operate(
    canvas: Canvas, draws: Floats, magnitudes: Floats | float, extremes: _Extremes
) -> None:
    """An example's first draw picks its operation, and the second the direction."""
    operations = _operations(canvas, extremes)
    picks = (draws[:, 0] * len(operations)).astype(int)
    strengths = np.where(draws[:, 1] < 0.5, -1, 1) * magnitudes / _TOP_MAGNITUDE
    for pick in set(picks.tolist()):
        rows = np.flatnonzero(picks == pick)
        operations[pick](rows, strengths[rows])


def _operations(canvas: Canvas, top: _Extremes) -> list[Callable[[Integers, Floats], None]]:
    """Each takes the rows to change, and their strengths from -1 to 1."""

    def factors(strengths: Floats) -> Floats:
        return 1 + strengths * top.enhancement

    def shear_x(rows: Integers, strengths: Floats) -> None:
        shears = strengths * top.shear  # The shift keeps the top edge in place.
        canvas.warp(rows, shear_x=shears, right=shears * canvas.size[0] / 2)

    def shear_y(rows: Integers, strengths: Floats) -> None:
        shears = strengths * top.shear
        canvas.warp(rows, shear_y=shears, down=shears * canvas.size[1] / 2)

    return [
        lambda rows, s: None,
        shear_x,
        shear_y,
        lambda rows, s: canvas.warp(rows, right=np.trunc(s * top.shift[1])),
        lambda rows, s: canvas.warp(rows, down=np.trunc(s * top.shift[0])),
        lambda rows, s: canvas.warp(rows, degrees=s * top.degrees),
        lambda rows, s: canvas.rescale(rows, gains=factors(s), offsets=0),
        lambda rows, s: canvas.blend_with_grey(rows, factors(s)),
        lambda rows, s: canvas.contrast(rows, factors(s), from_grey=True),
        lambda rows, s: canvas.sharpen(rows, factors(s)),
        lambda rows, s: canvas.posterize(rows, np.round(np.abs(s) * top.lost_bits)),
        lambda rows, s: canvas.solarize(rows, 255 * (1 - np.abs(s))),
        lambda rows, s: canvas.autocontrast(rows),
        lambda rows, s: canvas.equalize(rows),
    ]
