"""Each model's default settings, and how they follow the number of replicas."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from tfrecord_kit.common.user_code import is_reference
from tfrecord_kit.errors import OptionError, option

_ScheduleShape = Literal["constant", "cosine", "ramp", "own"]

_ADAM_RATE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The learning rate over a run. A ramp rises for `ramp_epochs`, and then decays.

    `own` leaves the rate to the user's optimiser, and `peak` is then its first value.
    """

    shape: _ScheduleShape
    peak: float
    ramp_epochs: int = 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    image_size: int
    epochs: int
    schedule_shape: _ScheduleShape
    augment: tuple[str, ...] = ("flip", "saturation")
    batch_on_one: int = 32
    batch_on_eight: int = 128
    smallest_side: int = 1
    largest_side: int | None = None  # A dense layer on a flattened image grows with its area.
    validates_on: tuple[str, ...] = ("validation",)
    weights: str = "none"

    def batch_size(self, replicas: int) -> int:
        if self.schedule_shape == "ramp":
            return replicas * (16 if replicas in (1, 8) else 8)
        share = math.ceil(self.batch_on_eight / min(replicas, 8))
        return replicas * min(share, self.batch_on_one)

    def schedule(self, replicas: int, batch_size: int) -> Schedule:
        if self.schedule_shape == "ramp":
            published = {1: (2e-4, 5), 8: (4e-4, 5)}
            peak, ramp_epochs = published.get(replicas, (2e-5 * replicas, 7))
            return Schedule(shape="ramp", peak=peak, ramp_epochs=ramp_epochs)
        # Adam's rate scales with the square root of the batch.
        peak = _ADAM_RATE * math.sqrt(batch_size / self.batch_on_one)
        return Schedule(shape=self.schedule_shape, peak=peak)


_FINE_TUNING = Recipe(image_size=224, epochs=12, schedule_shape="ramp")

RECIPES = {
    "dense": Recipe(image_size=192, epochs=10, schedule_shape="constant", largest_side=512),
    "convnet": Recipe(image_size=192, epochs=20, schedule_shape="constant", smallest_side=16),
    "mnist": Recipe(
        image_size=28,
        epochs=5,
        schedule_shape="constant",
        augment=(),
        batch_on_one=200,
        batch_on_eight=200,
        smallest_side=5,
        largest_side=64,
        validates_on=("validation", "test"),
    ),
    "squeezenet": Recipe(image_size=192, epochs=35, schedule_shape="cosine", smallest_side=16),
    "xception": replace(_FINE_TUNING, image_size=331, smallest_side=71, weights="imagenet"),
}


def is_own_model(model: Any) -> bool:
    """A Keras model or a function that builds one, or else the file of either."""
    return not isinstance(model, str) or model.endswith((".keras", ".py")) or is_reference(model)


def name_of(model: Any) -> str:
    if isinstance(model, str):
        return model
    return str(getattr(model, "__name__", None) or getattr(model, "name", type(model).__name__))


def recipe_for(model: Any, *, has_backbone: bool) -> Recipe:
    """The model's recipe. With a backbone, `model` is only the name that the run goes by."""
    if is_own_model(model) and not has_backbone:
        return _FINE_TUNING
    if has_backbone:
        if not isinstance(model, str):
            raise OptionError("A model of your own takes no backbone. Leave one of them out.")
        if model in RECIPES and RECIPES[model].schedule_shape != "ramp":
            raise OptionError(
                f"{model} is a model of its own, and takes no {option('backbone')}. Run `tfrk "
                "train finetune DATA --backbone FILE.keras`."
            )
        return _FINE_TUNING
    if model not in RECIPES:
        raise OptionError(
            f"There is no model {model!r}. Choose from {', '.join(RECIPES)}, or give one of your "
            f"own: FILE.keras, FILE.py:function, or {option('backbone', 'FILE.keras')}."
        )
    return RECIPES[model]
