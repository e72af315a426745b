"""Tells whether a user's code still builds the same model, under any Keras and any back end."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from trainers.backends.interface import Array, Backend
from trainers.networks.keras_internals import layers_in, seed_states
from trainers.networks.precision import in_float32
from trainers.networks.signature import Signature

_LOGITS_KEPT = 32
_NOISE_LENGTH = 100_003  # A prime, so that no kernel's rows repeat.
# Accelerators multiply float32 with fewer bits.
_TOLERANCE_ON_CPUS, _TOLERANCE_ELSEWHERE = 1e-3, 5e-2
_UNDERFLOW = 1e-25  # Devices differ in what they round to zero.


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """A model's logits for fixed weights, and its layers' constants, which also cover training."""

    constants: dict[str, tuple[float, ...]]  # The layers' settings, such as "Rescaling.scale".
    logits: tuple[tuple[float, ...], ...]  # Under made-up weights. Empty if they are random.
    device_kind: str

    def change_from(self, earlier: "Fingerprint") -> str | None:
        # Keras's releases add settings, so only those that both have count.
        for name in sorted(self.constants.keys() & earlier.constants.keys()):
            was, now = earlier.constants[name], self.constants[name]
            if was != now:
                return f"{name} was {list(was)}, and is now {list(now)}"
        on_cpus = self.device_kind == earlier.device_kind == "CPU"
        tolerance = _TOLERANCE_ON_CPUS if on_cpus else _TOLERANCE_ELSEWHERE
        for was, now in zip(earlier.logits, self.logits, strict=False):
            if np.abs(np.subtract(was, now)).max() > tolerance * np.abs(was).max() + _UNDERFLOW:
                return "from the same weights and image, it gives other outputs"
        return None


def fingerprint_of(
    model: keras.Model, signature: Signature, backend: Backend, batch_size: int
) -> Fingerprint:
    """Runs the model on all of the job's workers, and leaves its variables as they were."""
    # NumPy promises never to change RandomState's numbers.
    noise = np.random.RandomState(0).standard_normal(_NOISE_LENGTH)
    inputs = keras.tree.map_structure(
        lambda row: np.repeat(_synthetic_input(row, noise), batch_size, axis=0),
        signature.synthetic_inputs(1),
    )
    weights = [weight for weight in model.weights if "float" in weight.dtype]
    seeds, predictor = seed_states(model), backend.predictor(model)

    def logits(*, bias: float, seed: int) -> Array:
        for number, weight in enumerate(weights):
            weight.assign(_synthetic_weight(weight, np.roll(noise, 1009 * number), bias))
        for state in seeds:
            state.assign(np.full(state.shape, seed, state.dtype))
        return predictor.logits(inputs)[0, :_LOGITS_KEPT].astype(float)

    originals = [(variable, variable.numpy()) for variable in (*weights, *seeds)]
    try:
        with in_float32(model):
            # Biases can drown the image in a deep network, and without them its scale can cancel.
            found = logits(bias=0, seed=0), logits(bias=0.1, seed=0)
            is_steady = np.allclose(found[1], logits(bias=0.1, seed=1), rtol=1e-5, atol=0)
    finally:
        for variable, value in originals:
            variable.assign(value)
    is_usable = is_steady and np.isfinite(found).all()
    return Fingerprint(
        constants=_constants(model),
        logits=tuple(tuple(each.tolist()) for each in found) if is_usable else (),
        device_kind=backend.devices.kind,
    )


def _synthetic_input(like: Array, noise: Array) -> Array:
    values = np.resize(noise, like.shape)
    if like.dtype == np.uint8:
        return np.asarray((128 + 64 * values).clip(0, 255), np.uint8)
    return values.astype(np.float32) if like.dtype == np.float32 else like


def _synthetic_weight(weight: keras.Variable, noise: Array, bias: float) -> Array:
    """Fixed values for a weight, sized so that activations neither vanish nor overflow."""
    values = np.resize(noise.astype(np.float32), weight.shape)
    if len(weight.shape) > 1:
        return np.asarray(values / np.sqrt(np.prod(weight.shape[:-1])))
    if any(word in weight.name for word in ("gamma", "scale", "variance")):
        return np.asarray(1 + bias * np.abs(values))
    return bias * values


def _constants(model: keras.Model) -> dict[str, tuple[float, ...]]:
    found: dict[str, set[float]] = defaultdict(set)
    for layer in layers_in(model):
        with suppress(NotImplementedError):  # A layer inside one's own needs no config.
            config = {} if isinstance(layer, keras.Model) else layer.get_config()
            for key, value in config.items():
                if (floats := set(_floats_in(value))) or value is None:
                    found[f"{type(layer).__name__}.{key}"] |= floats
    return {name: tuple(sorted(floats)) for name, floats in found.items()}


def _floats_in(value: Any) -> Iterator[float]:
    if isinstance(value, float) and np.isfinite(value):
        yield float(value)
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _floats_in(member)
