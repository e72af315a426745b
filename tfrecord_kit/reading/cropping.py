"""Which box of a stored image is kept, and at which scale a JPEG is decoded, in both engines."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from tfrecord_kit.augment.draws import BOX_DRAWS, draws_at, key_for, random_boxes
from tfrecord_kit.augment.steps.geometry import RandomCrop, RandomResizedCrop, ScaleJitter
from tfrecord_kit.common.arrays import Array, Integers
from tfrecord_kit.images.geometry import Fit, Interpolation, centre_boxes, fitted_sizes, jpeg_scales


class Crops(NamedTuple):
    """What is kept of some images, with a row for each."""

    boxes: Array  # float64 (top, left, height, width).
    scales: Array  # A place in JPEG_SCALES.
    filled: Integers | None  # The size that each box is brought to, if padding makes up the rest.


@dataclass(frozen=True, kw_only=True)
class Cropping:
    stored_size: tuple[int, int] | None
    size: tuple[int, int]
    crop_fraction: float = 1.0
    fit: Fit = "crop"
    random_crop: RandomCrop | None = None
    seed: int = 0
    interpolation: Interpolation = "bilinear"

    @property
    def resizes(self) -> bool:
        return self.stored_size != self.size or self.crop_fraction < 1 or bool(self.random_crop)

    def crops(self, xp: ModuleType, sizes: Array, indices: Array) -> Crops:
        """`sizes` is int32 [B, 2]. Only a random crop needs the examples' global indices."""
        crop, key, filled = self.random_crop, key_for(self.seed, "crop"), None
        if isinstance(crop, RandomResizedCrop):
            draws = draws_at(xp, key, indices, BOX_DRAWS)
            boxes = random_boxes(xp, sizes, draws, area=crop.area, aspect=crop.aspect)
            boxes = xp.asarray(boxes, "float64")
        elif isinstance(crop, ScaleJitter):
            draws = draws_at(xp, key, indices, crop.num_draws)
            boxes, filled = crop.crops(sizes, draws, self.size, self.fit)
        elif self.fit == "crop":
            boxes = centre_boxes(xp, sizes, self.size, self.crop_fraction)
        else:
            sides, share = xp.asarray(sizes, "float64"), float(self.crop_fraction)
            boxes = xp.concatenate([sides * (1 - share) / 2, sides * share], axis=1)
            filled = fitted_sizes(sizes, self.size, "pad") if self.fit == "pad" else None
        return Crops(boxes, jpeg_scales(xp, boxes, self.size if filled is None else filled), filled)
