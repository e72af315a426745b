"""All that the trainers know of Keras beyond its documentation. A test holds Keras to each."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

# Adam's, and the loss scale's.
_OPTIMISER_ROLES = ("iteration", "momentum", "velocity", "step_counter", "dynamic_scale")
_PASS_ON = ("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze")


def layers_in(model: keras.Layer) -> list[keras.Layer]:
    """Every layer, also inside custom ones, which `Model.layers` would miss."""
    return list(model._flatten_layers())


def last_operation(model: keras.Model) -> Any:
    """The layer or the `keras.ops` call that makes the output, inside any nested models."""
    if not isinstance(model, keras.Sequential | keras.Function):
        return model
    operations = model.layers if isinstance(model, keras.Sequential) else model.operations
    last = next((each for each in reversed(operations) if not _passes_on(each)), None)
    return last_operation(last) if isinstance(last, keras.Model) else last


def _passes_on(operation: Any) -> bool:
    if isinstance(operation, keras.layers.Activation):  # Keras's guide casts with a linear one.
        return operation.activation is keras.activations.linear
    return type(operation).__name__ in _PASS_ON


@contextmanager
def any_input_names() -> Iterator[None]:
    """Silences Keras's warning of an input that isn't named as its key: it goes by the key."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        yield


def own_schedule(optimizer: keras.Optimizer | None) -> Any:
    """The optimiser's schedule, or None. `learning_rate` gives only its present value."""
    rate = getattr(optimizer, "_learning_rate", None)
    return None if isinstance(rate, keras.Variable) else rate


def copy_decay_exclusions(source: keras.Optimizer, target: keras.Optimizer) -> None:
    """Copies what is excluded from weight decay, which an optimiser's config lacks."""
    for name, value in vars(source).items():
        if name.startswith("_exclude_from_weight_decay"):
            setattr(target, name, value)


def moving_statistics(model: keras.Model) -> list[keras.Variable]:
    return [weight for weight in model.non_trainable_weights if "moving_" in weight.name]


def seed_states(model: keras.Model) -> list[keras.Variable]:
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


def variables_by_role(optimizer: keras.Optimizer) -> dict[str, list[keras.Variable]]:
    """The optimiser's variables by role, with which Keras ends their names."""
    variables = optimizer.variables
    return {role: [v for v in variables if v.name.endswith(role)] for role in _OPTIMISER_ROLES}
