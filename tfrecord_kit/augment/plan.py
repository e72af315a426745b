"""Turns the `augment=` list into steps, sorted by where in the reader each one runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias

from tfrecord_kit.augment.steps.base import NumpyStep, PerImageStep, TwoEngineStep
from tfrecord_kit.augment.steps.colour import Brightness, Contrast, Hue, Saturation
from tfrecord_kit.augment.steps.geometry import (
    Affine,
    Cutout,
    Erase,
    Flip,
    PadAndCrop,
    RandomResizedCrop,
)
from tfrecord_kit.augment.steps.mixing import CutMix, Mixing, MixUp
from tfrecord_kit.augment.steps.policies import RandAugment, TrivialAugment
from tfrecord_kit.errors import OptionError

Step: TypeAlias = Any
"""One of ours, a NumpyStep, or a user's bare function."""
Augment = str | PerImageStep | RandomResizedCrop | NumpyStep | Callable[..., Any]

_BY_NAME = {
    "flip": Flip,
    "saturation": Saturation,
    "brightness": Brightness,
    "contrast": Contrast,
    "hue": Hue,
    "pad_and_crop": PadAndCrop,
    "cutout": Cutout,
    "random_resized_crop": RandomResizedCrop,
    "mixup": MixUp,
    "cutmix": CutMix,
    "affine": Affine,
    "rand_augment": RandAugment,
    "trivial_augment": TrivialAugment,
    "erase": Erase,
}


@dataclass(frozen=True)
class AugmentPlan:
    crop: RandomResizedCrop | None  # Part of decoding.
    on_chunks: tuple[Step, ...]  # On a few images, while they are still in the CPU's cache.
    on_batches: tuple[Step, ...]  # From the first step that needs the whole batch.

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.on_chunks + self.on_batches

    @property
    def mixes_labels(self) -> bool:
        return any(isinstance(step, Mixing) for step in self.on_batches)


def listed(augment: Augment | Sequence[Augment] | None) -> Sequence[Augment]:
    if isinstance(augment, str):
        return [name for name in augment.split(",") if name.strip()]
    if isinstance(augment, Sequence):
        return augment
    return [] if augment is None else [augment]


def is_bare_function(step: Step) -> bool:
    """A user's own step, which gets the arrays of whichever engine runs it."""
    return callable(step) and type(step).__call__ not in (TwoEngineStep.__call__, Mixing.__call__)


def is_per_example(step: Step) -> bool:
    return isinstance(step, PerImageStep) and not is_bare_function(step)


def needs_native(step: Step) -> bool:
    return isinstance(step, PerImageStep | NumpyStep) and not isinstance(step, TwoEngineStep)


def title_of(step: Step) -> str:
    """For messages. A function goes by its name, since its repr holds an address."""
    if isinstance(step, NumpyStep):
        return repr(step)
    return str(getattr(step, "__qualname__", type(step).__qualname__))


def plan_augmentation(augment: Augment | Sequence[Augment] | None) -> AugmentPlan:
    resolved = [_resolve(item) for item in listed(augment)]
    crops = [step for step in resolved if isinstance(step, RandomResizedCrop)]
    if len(crops) > 1:
        raise OptionError("augment has more than one random resized crop. Keep one.")
    steps = [step for step in resolved if not isinstance(step, RandomResizedCrop)]
    on_chunks = tuple(takewhile(is_per_example, steps))
    return AugmentPlan(crops[0] if crops else None, on_chunks, tuple(steps[len(on_chunks) :]))


def _resolve(item: Any) -> Any:
    step = _BY_NAME.get(item.strip().lower().replace("-", "_")) if isinstance(item, str) else item
    if isinstance(step, type) and step in _BY_NAME.values():
        return step()
    if callable(step) or isinstance(step, PerImageStep | NumpyStep | RandomResizedCrop):
        return step
    raise OptionError(f"{item!r} is no augmentation. The names are: {', '.join(_BY_NAME)}.")
