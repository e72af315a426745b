"""Turns the `augment=` list into steps, sorted by where in the reader each one runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from tfrecord_kit.augment.steps.base import (
    ExampleStep,
    PerImageStep,
    PythonStep,
    TwoEngineStep,
    require,
)
from tfrecord_kit.augment.steps.colour import Brightness, Contrast, Hue, Saturation
from tfrecord_kit.augment.steps.geometry import (
    Affine,
    Cutout,
    Erase,
    Flip,
    PadAndCrop,
    RandomCrop,
    RandomResizedCrop,
    ScaleJitter,
)
from tfrecord_kit.augment.steps.mixing import CutMix, Mixing, MixUp
from tfrecord_kit.augment.steps.photometric import Blur, ColorJitter, Grayscale, Solarize
from tfrecord_kit.augment.steps.policies import RandAugment, TrivialAugment
from tfrecord_kit.common.arrays import Floats, Integers
from tfrecord_kit.errors import OptionError

if TYPE_CHECKING:
    from tfrecord_kit.augment.native.canvas import Canvas

Step: TypeAlias = Any
"""One of ours, a PythonStep, or a user's bare function."""
Augment = str | PerImageStep | RandomCrop | PythonStep | Callable[..., Any]

_BY_NAME = {
    "flip": Flip,
    "saturation": Saturation,
    "brightness": Brightness,
    "contrast": Contrast,
    "hue": Hue,
    "pad_and_crop": PadAndCrop,
    "cutout": Cutout,
    "random_resized_crop": RandomResizedCrop,
    "scale_jitter": ScaleJitter,
    "mixup": MixUp,
    "cutmix": CutMix,
    "affine": Affine,
    "rand_augment": RandAugment,
    "trivial_augment": TrivialAugment,
    "erase": Erase,
    "color_jitter": ColorJitter,
    "blur": Blur,
    "grayscale": Grayscale,
    "solarize": Solarize,
}


@dataclass(frozen=True)
class RandomApply(PerImageStep):
    """Applies all of `steps` to a share `probability` of the images, and none to the others."""

    steps: Any
    probability: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(map(_resolve, listed(self.steps))))
        require(0 <= self.probability <= 1, self, "give a probability from 0 to 1")
        for step in self.steps:
            if not is_per_example(step):
                raise OptionError(
                    f"RandomApply can't hold {title_of(step)}: it takes no crop, no mixing and no "
                    "function of your own. Put that in the list itself."
                )

    @property
    def num_draws(self) -> int:
        return 1 + sum(int(step.num_draws) for step in self.steps)

    def on_canvas(self, canvas: Canvas, draws: Floats) -> None:
        rows, at = np.flatnonzero(draws[:, 0] < self.probability), 1
        some = cast("Canvas", _SomeRows(canvas, rows))
        for step in self.steps:
            step.on_canvas(some, draws[rows, at : (at := at + step.num_draws)])


class _SomeRows:
    """A canvas that has only some of another's images."""

    def __init__(self, canvas: Canvas, rows: Integers) -> None:
        self._canvas, self._rows = canvas, rows
        self.size, self.every_row = canvas.size, np.arange(len(rows))

    def add(self, operation: Any, rows: Integers, *parameters: Any) -> None:
        self._canvas.add(operation, self._rows[rows], *parameters)

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Any other method, each of which takes the rows first."""
        method = getattr(self._canvas, name)
        return lambda rows, *args, **kwargs: method(self._rows[rows], *args, **kwargs)


@dataclass(frozen=True)
class AugmentPlan:
    crop: RandomCrop | None  # Part of decoding.
    on_chunks: tuple[Step, ...]  # On a few images, while they are still in the CPU's cache.
    on_batches: tuple[Step, ...]  # From the first step that needs the whole batch.

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.on_chunks + self.on_batches

    @property
    def example_steps(self) -> tuple[ExampleStep, ...]:
        return tuple(step for step in self.on_batches if isinstance(step, ExampleStep))

    @property
    def needs_whole_parts(self) -> bool:
        """Whether some step works on many images together."""
        return not all(is_per_example(s) or isinstance(s, ExampleStep) for s in self.on_batches)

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
    return isinstance(step, PerImageStep | PythonStep) and not isinstance(step, TwoEngineStep)


def hides_moves(step: Step) -> bool:
    """Whether a step may move pixels and give no matrix for it."""
    is_followed = is_per_example(step) or isinstance(step, ExampleStep)  # That one sees the boxes.
    return not is_followed and getattr(step, "moves_pixels", True)


def title_of(step: Step) -> str:
    """For messages. A function goes by its name, since its repr holds an address."""
    if isinstance(step, PythonStep):
        return repr(step)
    return str(getattr(step, "__qualname__", type(step).__qualname__))


def plan_augmentation(augment: Augment | Sequence[Augment] | None) -> AugmentPlan:
    resolved = [_resolve(item) for item in listed(augment)]
    crops = [step for step in resolved if isinstance(step, RandomCrop)]
    if len(crops) > 1:
        raise OptionError(
            "augment has more than one random resized crop or scale jitter. Keep one."
        )
    steps = [step for step in resolved if not isinstance(step, RandomCrop)]
    on_chunks = tuple(takewhile(is_per_example, steps))
    return AugmentPlan(crops[0] if crops else None, on_chunks, tuple(steps[len(on_chunks) :]))


def _resolve(item: Any) -> Any:
    step = _BY_NAME.get(item.strip().lower().replace("-", "_")) if isinstance(item, str) else item
    if isinstance(step, type) and step in _BY_NAME.values():
        return step()
    if callable(step) or isinstance(step, PerImageStep | PythonStep | RandomCrop):
        return step
    raise OptionError(f"{item!r} is no augmentation. The names are: {', '.join(_BY_NAME)}.")
