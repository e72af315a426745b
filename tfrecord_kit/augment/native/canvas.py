"""Records what steps do to a batch of images, as a program that kernels then follow."""

import numpy as np

from tfrecord_kit.augment.draws import Array
from tfrecord_kit.augment.native import colour, geometry
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Operation, Program, ProgramBuilder, run


class Canvas:
    """For uint8 [B, H, W, C]. `rows` names some images, and an argument has a value for each.

    A warp waits until its pixels are needed, so that several in a row resample the image once.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        count, height, width, self._channels = shape
        self.size, self.every_row = (height, width), np.arange(count)
        self._builder = ProgramBuilder(count)
        self._warps = np.empty((count, 3, 3))  # From old (x, y, 1) to new, where one is waiting.
        self._is_waiting = np.zeros(count, bool)

    def add(self, operation: Operation, rows: Array, *parameters: Array) -> None:
        self._settle(rows)
        self._builder.add(operation, rows, *parameters)

    def program(self) -> Program:
        self._settle(self.every_row)
        return self._builder.build()

    def finish(self, images: Pixels) -> None:
        """Changes the images in place."""
        run(self.program(), images)

    def warp(
        self,
        rows: Array,
        *,
        shear_x: Array = 0,
        shear_y: Array = 0,
        degrees: Array = 0,
        zoom: Array = 1,
        right: Array = 0,
        down: Array = 0,
    ) -> None:
        """Shears, turns anticlockwise and zooms about the centre, then shifts by pixels."""
        cos, sin = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
        matrices = np.zeros((len(rows), 3, 3))
        matrices[:, 0, 0], matrices[:, 0, 1] = cos + sin * shear_y, cos * shear_x + sin
        matrices[:, 1, 0], matrices[:, 1, 1] = cos * shear_y - sin, cos - sin * shear_x
        matrices[:, 0, 2], matrices[:, 1, 2], matrices[:, 2, 2] = right, down, 1
        centre = (np.array(self.size[::-1]) - 1) / 2
        matrices[:, :2, 2] += centre - (matrices[:, :2, :2] * centre).sum(axis=2)
        follows = self._is_waiting[rows]
        matrices[follows] = matrices[follows] @ self._warps[rows[follows]]
        self._warps[rows], self._is_waiting[rows] = matrices, True

    def mirror(self, rows: Array, axis: int) -> None:
        waiting = rows[self._is_waiting[rows]]
        last = (self.size[axis] - 1) * self._warps[waiting, 2]
        self._warps[waiting, 1 - axis] = last - self._warps[waiting, 1 - axis]
        self.add(geometry.mirror if axis else geometry.turn_over, rows[~self._is_waiting[rows]])

    def shift(self, rows: Array, distances: Array) -> None:
        self.add(geometry.shift, rows, *distances.T)

    def paint(self, rows: Array, boxes: Array, level: int) -> None:
        self.add(geometry.paint, rows, *boxes.T, level)

    def rescale(self, rows: Array, *, gains: Array, offsets: Array) -> None:
        self.add(colour.rescale, rows, gains, offsets)

    def contrast(self, rows: Array, factors: Array, *, from_grey: bool = False) -> None:
        self.add(colour.contrast, rows, factors, from_grey)

    def autocontrast(self, rows: Array) -> None:
        self.add(colour.autocontrast, rows)

    def saturate(self, rows: Array, factors: Array) -> None:
        if self._channels == 3:
            self.add(colour.saturate, rows, factors)

    def turn_hue(self, rows: Array, deltas: Array) -> None:
        if self._channels == 3:
            self.add(colour.turn_hue, rows, deltas)

    def blend_with_grey(self, rows: Array, factors: Array) -> None:
        if self._channels == 3:
            self.add(colour.blend_with_grey, rows, factors)

    def sharpen(self, rows: Array, factors: Array) -> None:
        self.add(colour.sharpen, rows, factors)

    def posterize(self, rows: Array, lost_bits: Array) -> None:
        self.add(colour.posterize, rows, lost_bits)

    def solarize(self, rows: Array, thresholds: Array) -> None:
        self.add(colour.solarize, rows, thresholds)

    def equalize(self, rows: Array) -> None:
        self.add(colour.equalize, rows)

    def _settle(self, rows: Array) -> None:
        """Adds the warps that those rows are waiting for."""
        if len(rows := rows[self._is_waiting[rows]]):
            inverses = np.linalg.inv(self._warps[rows])[:, :2].reshape(-1, 6)
            self._builder.add(geometry.warp, rows, *inverses.T)
            self._is_waiting[rows] = False
