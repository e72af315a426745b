"""Which box of a stored image is kept, and at which scale a JPEG is decoded, in both engines."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from tfrecord_kit.augment.draws import BOX_DRAWS, draws_at, key_for, random_boxes
from tfrecord_kit.augment.steps.geometry import RandomResizedCrop
from tfrecord_kit.common.arrays import Array
from tfrecord_kit.images.geometry import Interpolation, centre_boxes, jpeg_scales


class Crops(NamedTuple):
    """What is kept of some images, with a row for each."""

    boxes: Array  # float64 (top, left, height, width).
    scales: Array  # A place in JPEG_SCALES.


@dataclass(frozen=True, kw_only=True)
class Cropping:
    stored_size: tuple[int, int] | None
    size: tuple[int, int]
    crop_fraction: float = 1.0
    random_crop: RandomResizedCrop | None = None
    seed: int = 0
    interpolation: Interpolation = "bilinear"

    @property
    def resizes(self) -> bool:
        return self.stored_size != self.size or self.crop_fraction < 1 or bool(self.random_crop)

    def crops(self, xp: ModuleType, sizes: Array, indices: Array) -> Crops:
        """`sizes` is int32 [B, 2]. Only a random crop needs the examples' global indices."""
        if crop := self.random_crop:
            draws = draws_at(xp, key_for(self.seed, "crop"), indices, BOX_DRAWS)
            boxes = random_boxes(xp, sizes, draws, area=crop.area, aspect=crop.aspect)
            boxes = xp.asarray(boxes, "float64")
        else:
            boxes = centre_boxes(xp, sizes, self.size, self.crop_fraction)
        return Crops(boxes, jpeg_scales(xp, boxes, self.size))
