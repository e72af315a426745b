"""Turns the `augment=` list into steps, sorted by where in the reader each one runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, cast

import tensorflow as tf

from tfrecord_kit.augment.colour import Brightness, Contrast, Hue, Saturation
from tfrecord_kit.augment.geometry import Cutout, Flip, PadAndCrop, RandomResizedCrop
from tfrecord_kit.augment.mixing import CutMix, Mixing, MixUp
from tfrecord_kit.errors import OptionError

Step = Callable[..., Any]
Augment = str | Step | RandomResizedCrop

_PER_EXAMPLE = {
    "flip": Flip,
    "saturation": Saturation,
    "brightness": Brightness,
    "contrast": Contrast,
    "hue": Hue,
    "pad_and_crop": PadAndCrop,
    "cutout": Cutout,
}
_BY_NAME = _PER_EXAMPLE | {
    "random_resized_crop": RandomResizedCrop,
    "mixup": MixUp,
    "cutmix": CutMix,
}


@dataclass(frozen=True)
class AugmentPlan:
    crop: RandomResizedCrop | None  # Part of decoding.
    on_chunks: tuple[Step, ...]  # On a few images, while they are still in the CPU's cache.
    on_batches: tuple[Step, ...]  # From the first step that needs the whole batch.

    @property
    def mixes_labels(self) -> bool:
        return any(isinstance(step, Mixing) for step in self.on_batches)


def listed(augment: Augment | Sequence[Augment] | None) -> Sequence[Augment]:
    if isinstance(augment, str):
        return [name for name in augment.split(",") if name.strip()]
    if isinstance(augment, Sequence):
        return augment
    return [] if augment is None else [augment]


def is_per_example(step: Step) -> bool:
    return type(step) in _PER_EXAMPLE.values()


def plan_augmentation(augment: Augment | Sequence[Augment] | None) -> AugmentPlan:
    resolved = [_resolve(item) for item in listed(augment)]
    crops = [step for step in resolved if isinstance(step, RandomResizedCrop)]
    if len(crops) > 1:
        raise OptionError("augment has more than one random resized crop. Keep one.")
    steps = [step for step in resolved if not isinstance(step, RandomResizedCrop)]
    on_chunks = tuple(takewhile(is_per_example, steps))
    return AugmentPlan(crops[0] if crops else None, on_chunks, tuple(steps[len(on_chunks) :]))


def traced(step: Step, shape: tuple[int, ...]) -> Step:
    """A user's function as a graph, once it is known to return what it was given."""
    if type(step) in _BY_NAME.values():
        return step

    @tf.function
    def users_step(images: tf.Tensor, seed: tf.Tensor) -> Any:
        return step(images, seed)

    images = tf.TensorSpec(shape, tf.uint8)
    graph: Any = users_step.get_concrete_function(images, tf.TensorSpec([2], tf.int64))
    result = graph.structured_outputs
    if not isinstance(result, tf.Tensor) or not images.is_compatible_with(result):
        raise OptionError(
            f"The augmentation {getattr(step, '__name__', step)} must return uint8 images of "
            f"shape {shape}, not {result}."
        )
    return cast(Step, graph)


def _resolve(item: Any) -> Any:
    step = _BY_NAME.get(item.strip().lower().replace("-", "_")) if isinstance(item, str) else item
    if isinstance(step, type) and step in _BY_NAME.values():
        return step()
    if callable(step) or isinstance(step, RandomResizedCrop):
        return step
    raise OptionError(f"{item!r} is no augmentation. The names are: {', '.join(_BY_NAME)}.")
