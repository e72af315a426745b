"""A run's optimiser: Adam, or a copy of the user's own."""

from typing import Any

import keras

from tfrecord_kit.errors import OptionError
from trainers.errors import first_line
from trainers.networks.keras_internals import copy_decay_exclusions, own_schedule


def make_optimizer(
    model: keras.Model,
    learning_rate: Any,
    *,
    weight_decay: float = 0.0,
    own: keras.Optimizer | None = None,
) -> keras.Optimizer:
    """A new optimiser, made in the back end's scope. With no rate, `own` keeps its own."""
    changes: dict[str, Any] = {"weight_decay": weight_decay} if weight_decay else {}
    if (rate := learning_rate or own_schedule(own)) is not None:
        changes["learning_rate"] = rate
    if own is None:
        optimizer = keras.optimizers.Adam(**changes)
    else:  # A copy: the original's variables are outside the scope, and may be another run's.
        optimizer = type(own).from_config(_config_of(own) | changes)
        copy_decay_exclusions(own, optimizer)
    if weight_decay:
        vectors = [weight for weight in model.trainable_variables if len(weight.shape) < 2]
        optimizer.exclude_from_weight_decay(vectors)  # Biases, and normalisation's scales.
    return optimizer


def describe_optimizer(own: Any) -> str:
    """The optimiser in words. Only settings that are on count, as Keras's releases add others."""
    if not isinstance(own, keras.Optimizer):
        raise OptionError(
            f"optimizer= takes one of Keras's, such as keras.optimizers.SGD(0.1), not {own!r}."
        )
    if isinstance(own, keras.optimizers.LossScaleOptimizer):
        raise OptionError('Give the inner optimiser: precision="mixed_float16" scales the loss.')
    if own.use_ema:
        raise OptionError("The trainers don't swap in averaged weights. Leave use_ema out.")
    config = {key: value for key, value in _config_of(own).items() if not key.startswith("ema_")}
    if isinstance(rate := config["learning_rate"], dict):
        config["learning_rate"] = _as_call(rate["class_name"], rate["config"])
    else:
        config["learning_rate"] = float(f"{rate:.7g}")  # It has been through float32.
    return _as_call(type(own).__name__, config)


def _config_of(own: keras.Optimizer) -> dict[str, Any]:
    try:
        return dict(own.get_config())
    except NotImplementedError as error:
        raise OptionError(f"The optimiser can't be copied: {first_line(error)}") from error


def _as_call(kind: str, config: dict[str, Any]) -> str:
    given = [f"{key}={value}" for key, value in sorted(config.items()) if value and key != "name"]
    return f"{kind}({', '.join(given)})"
