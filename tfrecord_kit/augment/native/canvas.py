"""Records what steps do to a batch of images, as a program that kernels then follow."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrecord_kit.augment.native import colour, geometry
from tfrecord_kit.common.arrays import Floats, Integers
from tfrecord_kit.images.geometry import Matrices, upright_matrices
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Operation, Program, ProgramBuilder, run

# A warp counts from the first pixel's centre, and a move from its corner.
_TO_CENTRES, _TO_CORNERS = upright_matrices(1, (-0.5, -0.5)), upright_matrices(1, (0.5, 0.5))


class Canvas:
    """For uint8 [B, H, W, C]. `rows` names some images, and an argument has a value for each.

    A warp waits until its pixels are needed, so that several in a row resample the image once.
    """

    def __init__(self, shape: tuple[int, ...], *, notes_moves: bool = False) -> None:
        count, height, width, self._channels = shape
        self.size, self.every_row = (height, width), np.arange(count)
        self._builder = ProgramBuilder(count)
        self._warps = np.empty((count, 3, 3))  # From old (x, y, 1) to new, where one is waiting.
        self._is_waiting = np.zeros(count, bool)
        self._notes_moves = notes_moves
        self._moves: list[tuple[Integers, Matrices]] = []

    def add(self, operation: Operation, rows: Integers, *parameters: ArrayLike) -> None:
        self._settle(rows)
        self._builder.add(operation, rows, *parameters)

    def program(self) -> Program:
        self._settle(self.every_row)
        return self._builder.build()

    def moves(self) -> Matrices:
        """[B, K, 3, 3]: each image's moves in turn, and then identities. It needs `notes_moves`."""
        self._settle(self.every_row)
        counts = np.zeros_like(self.every_row)
        moves = np.tile(np.eye(3), (len(counts), len(self._moves), 1, 1))
        for rows, matrices in self._moves:
            moves[rows, counts[rows]] = matrices
            counts[rows] += 1
        return moves[:, : counts.max()]

    def finish(self, images: Pixels) -> None:
        """Changes the images in place."""
        run(self.program(), images)

    def warp(
        self,
        rows: Integers,
        *,
        shear_x: Floats | float = 0,
        shear_y: Floats | float = 0,
        degrees: Floats | float = 0,
        zoom: Floats | float = 1,
        right: Floats | float = 0,
        down: Floats | float = 0,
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

    def mirror(self, rows: Integers, axis: int) -> None:
        waiting = rows[self._is_waiting[rows]]
        last = (self.size[axis] - 1) * self._warps[waiting, 2]
        self._warps[waiting, 1 - axis] = last - self._warps[waiting, 1 - axis]
        rows = rows[~self._is_waiting[rows]]
        self.add(geometry.mirror if axis else geometry.turn_over, rows)
        if self._notes_moves:
            along = np.arange(2) == axis
            self._moves.append((rows, upright_matrices(1 - 2 * along, along * self.size)))

    def shift(self, rows: Integers, distances: NDArray[Any]) -> None:
        self.add(geometry.shift, rows, *distances.T)
        if self._notes_moves:
            self._moves.append((rows, upright_matrices(1, distances)))

    def paint(self, rows: Integers, boxes: NDArray[Any], value: int) -> None:
        self.add(geometry.paint, rows, *boxes.T, value)

    def rescale(self, rows: Integers, *, gains: ArrayLike, offsets: ArrayLike) -> None:
        self.add(colour.rescale, rows, gains, offsets)

    def contrast(self, rows: Integers, factors: Floats, *, from_grey: bool = False) -> None:
        self.add(colour.contrast, rows, factors, from_grey)

    def autocontrast(self, rows: Integers) -> None:
        self.add(colour.autocontrast, rows)

    def saturate(self, rows: Integers, factors: Floats) -> None:
        if self._channels == 3:
            self.add(colour.saturate, rows, factors)

    def turn_hue(self, rows: Integers, deltas: Floats) -> None:
        if self._channels == 3:
            self.add(colour.turn_hue, rows, deltas)

    def blend_with_grey(self, rows: Integers, factors: Floats) -> None:
        if self._channels == 3:
            self.add(colour.blend_with_grey, rows, factors)

    def sharpen(self, rows: Integers, factors: Floats) -> None:
        self.add(colour.sharpen, rows, factors)

    def posterize(self, rows: Integers, lost_bits: Floats) -> None:
        self.add(colour.posterize, rows, lost_bits)

    def solarize(self, rows: Integers, thresholds: Floats) -> None:
        self.add(colour.solarize, rows, thresholds)

    def equalize(self, rows: Integers) -> None:
        self.add(colour.equalize, rows)

    def _settle(self, rows: Integers) -> None:
        """Adds the warps that those rows are waiting for."""
        if len(rows := rows[self._is_waiting[rows]]):
            inverses = np.linalg.inv(self._warps[rows])[:, :2].reshape(-1, 6)
            self._builder.add(geometry.warp, rows, *inverses.T)
            self._is_waiting[rows] = False
            if self._notes_moves:
                self._moves.append((rows, _TO_CORNERS @ self._warps[rows] @ _TO_CENTRES))
