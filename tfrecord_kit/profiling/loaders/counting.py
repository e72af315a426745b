"""Finds the images in a batch of unknown make."""

import math
from dataclasses import dataclass
from numbers import Number
from typing import Any

from PIL.Image import Image

from tfrecord_kit.profiling.measuring.probe import leaves

CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class ImageCount:
    """How images are counted. The first batch decides, so that a short one can't change it."""

    position: int  # Of the member that holds images, among the batch's leaves.
    batch_axes: int  # Its leading axes that count them. With none, each such member is one.
    words: str

    def __call__(self, batch: Any) -> int:
        members = leaves(batch)
        if self.position >= len(members):  # A collate function may drop every image.
            return 0
        if self.batch_axes:
            return math.prod(shape_of(members[self.position])[: self.batch_axes])
        kind = _kind(members[self.position])
        return sum(_kind(member) == kind for member in members)


def how_to_count(batch: Any, batch_size: int | None = None) -> ImageCount | None:
    """The rule for batches like this, or None if it has no data. `batch_size` is the loader's."""
    members = leaves(batch)
    position = images_among(members)
    if position is None:
        return None
    images = members[position]
    shape = shape_of(images)
    alike = sum(_kind(member) == _kind(images) for member in members)
    is_one_image = isinstance(images, Image) or (
        len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS)
    )
    if shape[:1] == (batch_size,) and not (is_one_image and alike == batch_size):
        axes = 1
    elif is_one_image or not shape or 1 < alike == batch_size:
        axes = 0
    else:
        axes = max(1, len(shape) - 3)
    member = f"{type(images).__name__} of shape {list(shape)}" if shape else type(images).__name__
    count = math.prod(shape[:axes]) if axes else alike
    rule = f"the leading {'axis' if axes == 1 else 'axes'} of its" if axes else "one for each"
    return ImageCount(position, axes, f"The first batch counted as {count:,}: {rule} {member}.")


def images_among(members: list[Any]) -> int | None:
    """The position of the member with the most axes, and of those the largest."""

    def rank(position: int) -> tuple[int, bool, int]:
        shape = shape_of(members[position])
        is_encoded = isinstance(members[position], bytes)
        return len(shape), is_encoded, math.prod(shape)

    data = [
        position
        for position, member in enumerate(members)
        if hasattr(member, "shape") or isinstance(member, Image | bytes | str | Number)
    ]
    return max(data, key=rank, default=None)


def shape_of(member: Any) -> tuple[int, ...]:
    if isinstance(member, Image):
        return member.height, member.width, len(member.getbands())
    return tuple(getattr(member, "shape", ()))


def _kind(member: Any) -> tuple[Any, ...]:
    mode = member.mode if isinstance(member, Image) else getattr(member, "dtype", type(member))
    return len(shape_of(member)), str(mode)
