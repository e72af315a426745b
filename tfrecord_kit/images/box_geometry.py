"""Moves and clips objects' boxes, which are (x1, y1, x2, y2) in the last axis of an array."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.images.geometry import Size

BoxFormat = Literal[
    "xyxy",
    "yxyx",
    "xywh",
    "center_xywh",
    "center_yxhw",
    "rel_xyxy",
    "rel_yxyx",
    "rel_xywh",
    "rel_center_xywh",
]
"""Keras's names."""

_AROUND = [[0, 1], [2, 1], [2, 3], [0, 3]]  # A box's corners, in turn.


def areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def in_format(boxes: NDArray[Any], box_format: BoxFormat, size: Size) -> NDArray[Any]:
    first, last = boxes[..., :2], boxes[..., 2:]
    if box_format.startswith("rel_"):
        first, last = first / size[::-1], last / size[::-1]
    if box_format.endswith(("wh", "hw")):
        first, last = (first + last) / 2 if "center" in box_format else first, last - first
    step = -1 if box_format.endswith(("yxyx", "yxhw")) else 1
    return np.concatenate([first[..., ::step], last[..., ::step]], axis=-1)


def warped_boxes(
    boxes: NDArray[Any], matrices: NDArray[Any], size: Size | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The boxes around [B, N, 4] after affine [B, 3, 3], and those around their parts in `size`."""
    linear, shifts = matrices[:, None, :2, :2], matrices[:, None, None, :2, 2]
    is_upright = not (linear[..., 0, 1].any() or linear[..., 1, 0].any())
    if is_upright:
        corners = boxes.reshape(*boxes.shape[:2], 2, 2) * linear[..., None, [0, 1], [0, 1]] + shifts
        one, other = corners[:, :, 0], corners[:, :, 1]
        whole = np.concatenate([np.minimum(one, other), np.maximum(one, other)], axis=-1)
    else:
        corners = boxes[..., _AROUND] @ linear.swapaxes(-1, -2) + shifts
        whole = np.concatenate([corners.min(axis=2), corners.max(axis=2)], axis=-1)
    if size is None:
        return whole, whole
    clipped = whole.clip(0, size[::-1] * 2)
    if not is_upright and (cut := (clipped != whole).any(axis=-1) & (areas(clipped) > 0)).any():
        clipped[cut] = _around_visible(corners[cut].astype(np.float64), size)
    return whole, clipped


def _around_visible(corners: NDArray[Any], size: Size) -> NDArray[Any]:
    """The boxes around what the frame shows of parallelograms [M, 4, 2].

    That is a polygon whose corners are the ends of the visible parts of their edges, and the
    frame's own corners that lie in them.
    """
    frame = np.array([0, 0, *size[::-1]], np.float64)
    edges = np.roll(corners, -1, axis=1) - corners
    steps = np.where(abs(edges) < 1e-9, 1e-9, edges)
    crossings = (frame.reshape(2, 1, 1, 2) - corners) / steps
    enters = crossings.min(axis=0).max(axis=-1).clip(min=0)
    leaves = crossings.max(axis=0).min(axis=-1).clip(max=1)
    own = np.broadcast_to(frame[_AROUND], corners.shape)
    offsets = own[:, :, None] - corners[:, None]
    sides = edges[:, None, :, 0] * offsets[..., 1] - edges[:, None, :, 1] * offsets[..., 0]
    is_within = (sides > 0).all(axis=-1) | (sides < 0).all(axis=-1)
    ends = [corners + edges * share[..., None] for share in (enters, leaves)]
    points = np.concatenate([*ends, own], axis=1)
    is_shown = np.concatenate([enters <= leaves, enters <= leaves, is_within], axis=1)[..., None]
    first = points.min(axis=1, where=is_shown, initial=np.inf)
    last = points.max(axis=1, where=is_shown, initial=-np.inf)
    return np.concatenate([first, np.maximum(first, last)], axis=1).clip(0, size[::-1] * 2)
