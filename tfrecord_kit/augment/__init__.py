"""Augmentations with their settings. Each gives every example a random draw of its own."""

from tfrecord_kit.augment.plan import RandomApply
from tfrecord_kit.augment.steps.base import ExampleStep, NumpyStep
from tfrecord_kit.augment.steps.colour import Brightness, Contrast, Hue, Saturation
from tfrecord_kit.augment.steps.geometry import (
    Affine,
    Cutout,
    Erase,
    Flip,
    PadAndCrop,
    RandomResizedCrop,
    ScaleJitter,
)
from tfrecord_kit.augment.steps.mixing import CutMix, MixUp
from tfrecord_kit.augment.steps.photometric import Blur, ColorJitter, Grayscale, Solarize
from tfrecord_kit.augment.steps.policies import RandAugment, TrivialAugment

__all__ = [
    "Affine",
    "Blur",
    "Brightness",
    "ColorJitter",
    "Contrast",
    "CutMix",
    "Cutout",
    "Erase",
    "ExampleStep",
    "Flip",
    "Grayscale",
    "Hue",
    "MixUp",
    "NumpyStep",
    "PadAndCrop",
    "RandAugment",
    "RandomApply",
    "RandomResizedCrop",
    "Saturation",
    "ScaleJitter",
    "Solarize",
    "TrivialAugment",
]
