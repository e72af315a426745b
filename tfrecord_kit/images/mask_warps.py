"""Moves masks by matrices, taking the nearest pixel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import inlined, load, read, store
from tfrecord_kit.images.geometry import Matrices, Size

_LANES = 32
_GAP = 255
_ONE = 1 << 32  # A pixel, in fixed point.
_NUDGE = 1e-6  # So that rounding doesn't decide on which side of an edge a pixel's centre lies.


def warped_mask(mask: NDArray[Any], moves: Matrices, size: Size) -> NDArray[Any]:
    """A mask [H, W] after one matrix, or several in turn, with 255 in any gap."""
    warped = np.empty(size, mask.dtype)
    (height, width), ways = mask.shape, ways_back(np.reshape(moves, (-1, 3, 3)))
    warp_mask(np.require(mask, requirements=("C", "W")).ravel(), height, width, width, ways, warped)
    return warped


def ways_back(moves: Matrices) -> Matrices:
    """For moves [..., K, 3, 3], the matrices from the last frame to the frame before each."""
    ways = np.asarray(np.linalg.inv(moves), np.float64)
    for n in reversed(range(moves.shape[-3] - 1)):
        ways[..., n, :, :] = ways[..., n, :, :] @ ways[..., n + 1, :, :]
    return ways


@kernel(fastmath=False)
def warp_masks(masks: NDArray[Any], ways: Matrices) -> None:
    """Moves masks [B, H, W] in place, each by its `ways_back`."""
    _, height, width = masks.shape
    for n in range(len(masks)):
        warp_mask(masks[n].flatten(), height, width, width, ways[n], masks[n])


@kernel(fastmath=False)
def warp_mask(
    source: NDArray[Any], height: int, width: int, stride: int, ways: Matrices, mask: NDArray[Any]
) -> None:
    """Fills `mask` from the flat `source`. What left any frame on the way stays lost."""
    (rows, columns), flat, way = mask.shape, mask.reshape(-1), ways[0]
    step_x, step_y = int(way[0, 0] * _ONE), int(way[1, 0] * _ONE)
    above = -1, 0, 0, 0
    for y in range(rows):
        begin, end = 0, columns
        for n in range(len(ways)):
            begin, end = _within(ways[n, 0], y, columns if n else width, begin, end)
            begin, end = _within(ways[n, 1], y, rows if n else height, begin, end)
        at = y * columns
        old_x = int(_place(way[0], y) * _ONE) + begin * step_x
        old_y = int(_place(way[1], y) * _ONE) + begin * step_y
        if (old_y >> 32, old_x, begin, end) == above and y and not step_y:
            simd.copy(flat, at, flat, at - columns, columns)
            continue
        above = old_y >> 32, old_x, begin, end
        _fill(flat, at, at + begin, _GAP)
        _fill(flat, at + end, at + columns, _GAP)
        if step_x and not step_y:
            line = _clamped(old_y, height) * stride
            _fill_by_runs(source[line:], width, old_x, step_x, flat[at + begin : at + end])
            continue
        for x in range(at + begin, at + end):
            row, column = _clamped(old_y, height), _clamped(old_x, width)
            store(flat, x, read(source, row * stride + column))
            old_x, old_y = old_x + step_x, old_y + step_y


@inlined
def _fill_by_runs(
    source: NDArray[Any], width: int, old_x: int, step: int, row: NDArray[Any]
) -> None:
    """Fills a row from the source's first, a run of one class at a time."""
    is_mirrored, done = step < 0, 0
    if is_mirrored:
        old_x, step = old_x + (len(row) - 1) * step, -step
    while done < len(row):
        column = _run_end(source, _clamped(old_x + done * step, width), width)
        until = len(row)
        if column < width:
            until = min(((column << 32) - old_x + step - 1) // step, until)
        first = len(row) - until if is_mirrored else done
        _fill(row, first, first + until - done, read(source, column - 1))
        done = until


@inlined
def _run_end(source: NDArray[Any], at: int, width: int) -> int:
    value = read(source, at)
    while at < width and at + _LANES <= len(source):
        some = load(source, at, _LANES)
        gaps = simd.maximum(some, value) - simd.minimum(some, value)
        others = simd.mask_of_equal(simd.minimum(gaps, 1), 1)
        if others:
            at += simd.trailing_zeros(others)
            break
        at += _LANES
    while at < width and read(source, at) == value:
        at += 1
    return min(at, width)


@inlined
def _place(line: NDArray[np.float64], y: int) -> float:
    """Where one line of a matrix takes the centre of row y's first pixel."""
    return float(line[0] / 2 + line[1] * (y + 0.5) + line[2] + _NUDGE)


@inlined
def _within(line: NDArray[np.float64], y: int, side: int, begin: int, end: int) -> tuple[int, int]:
    """Those of row y's columns `begin` to `end` that the line takes to between 0 and `side`."""
    first = _place(line, y)
    if abs(line[0]) < _NUDGE:
        return begin, end if 0 <= first < side else begin
    one, other = -first / line[0], (side - first) / line[0]
    begin = int(np.ceil(min(max(min(one, other), begin), end)))
    return begin, int(np.ceil(min(max(one, other, begin), end)))


@inlined
def _clamped(place: int, side: int) -> int:
    return min(max(place >> 32, 0), side - 1)


@inlined
def _fill(flat: NDArray[Any], begin: int, end: int, value: int) -> None:
    for at in range(begin, end):
        store(flat, at, value)
