"""Augmentations with their settings. Each gives every example a random draw of its own."""

from tfrecord_kit.augment.colour import Brightness, Contrast, Hue, Saturation
from tfrecord_kit.augment.geometry import Cutout, Flip, PadAndCrop, RandomResizedCrop
from tfrecord_kit.augment.mixing import CutMix, MixUp

__all__ = [
    "Brightness",
    "Contrast",
    "CutMix",
    "Cutout",
    "Flip",
    "Hue",
    "MixUp",
    "PadAndCrop",
    "RandomResizedCrop",
    "Saturation",
]
