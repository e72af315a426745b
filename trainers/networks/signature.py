"""What a model takes and gives, and the head that joins a built-in network to that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import layers, ops

from trainers.networks.keras_internals import any_input_names

_Tensor: TypeAlias = keras.KerasTensor

IMAGE = "image"  # The reader's key for them, beside the columns.


@dataclass(frozen=True)
class InputColumn:
    """A column of the dataset that the model takes beside the image."""

    dtype: str
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scale:
    mean: float
    deviation: float


@dataclass(frozen=True, kw_only=True)
class Scales:
    """The statistics that standardise columns and targets.

    With these, a network sees and gives numbers near 0, whatever the data's units.
    """

    columns: dict[str, Scale] = field(default_factory=dict)
    targets: tuple[Scale, ...] = ()


@dataclass(frozen=True)
class Signature:
    """What a model takes, and how many logits it gives."""

    shape: tuple[int, int, int]
    outputs: int
    columns: dict[str, InputColumn] = field(default_factory=dict)
    scales: Scales = field(default_factory=Scales)

    def model_of(self, forward: Callable[[Any], _Tensor], name: str | None = None) -> keras.Model:
        """A model of `forward` on these inputs.

        Keras wants each input named as its key, yet refuses a name that another layer has.
        """
        inputs = self._inputs()
        outputs = forward(inputs)
        with any_input_names():
            try:
                return keras.Model(inputs, outputs, name=name)
            except ValueError:  # Any other cause is raised again below.
                inputs = self._inputs(numbered=True)
                return keras.Model(inputs, forward(inputs), name=name)

    def _inputs(self, *, numbered: bool = False) -> Any:
        if not self.columns:
            return keras.Input(self.shape, dtype="uint8", name="images")
        return {IMAGE: keras.Input(self.shape, dtype="uint8", name=IMAGE)} | {
            key: keras.Input(
                column.shape,
                dtype=_dtype_of(column),
                name=f"column_{number}" if numbered else key.replace("/", "_"),
            )
            for number, (key, column) in enumerate(self.columns.items())
        }

    def synthetic_inputs(self, rows: int) -> Any:
        noise = np.random.default_rng(0).integers(0, 256, (rows, *self.shape), dtype=np.uint8)
        zeros = {name: np.zeros((rows, *c.shape), _dtype_of(c)) for name, c in self.columns.items()}
        return {IMAGE: noise, **zeros} if zeros else noise


def images_in(inputs: Any) -> Any:
    return inputs[IMAGE] if isinstance(inputs, dict) else inputs


def with_head(name: str, body: Callable[[_Tensor], _Tensor], signature: Signature) -> keras.Model:
    """A model of `body`, the columns' features, and a dense layer that makes the logits."""
    return signature.model_of(partial(_through_head, body, signature), name)


def _through_head(body: Callable[[_Tensor], _Tensor], signature: Signature, inputs: Any) -> _Tensor:
    x, scales = body(images_in(inputs)), signature.scales
    if signature.columns:
        columns = signature.columns.items()
        further = [
            _features(inputs[key], column, scales.columns.get(key)) for key, column in columns
        ]
        x = layers.Concatenate()([x, *further])
    x = layers.Dense(signature.outputs, name="logits")(x)
    if scales.targets:
        deviations = [scale.deviation for scale in scales.targets]
        x = layers.Rescaling(deviations, [scale.mean for scale in scales.targets])(x)
    return x


def _features(values: _Tensor, column: InputColumn, scale: Scale | None) -> _Tensor:
    """A column's features: one-hot, or standardised with a flag for a missing number."""
    values = ops.reshape(values, (-1, int(np.prod(column.shape))))
    if scale is None:
        return layers.Flatten()(ops.one_hot(ops.add(values, 1), len(column.categories) + 1))
    is_missing = ops.isnan(values)
    standard = ops.where(is_missing, 0.0, (values - scale.mean) / scale.deviation)
    return ops.concatenate([standard, ops.cast(is_missing, "float32")], axis=1)


def _dtype_of(column: InputColumn) -> str:
    return "int32" if column.dtype == "category" else "float32"
