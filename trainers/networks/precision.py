"""Changes how a built model computes, and leaves its weights alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

from trainers.networks.keras_internals import layers_in


def set_precision(model: keras.Model, precision: str) -> None:
    """Sets every layer's policy but the head's: the loss needs float32 logits."""
    for layer in _computing_layers(model):
        if layer.dtype_policy.name != precision:
            layer.dtype_policy = precision
    _keep_head_in_float32(model)


@contextmanager
def in_float32(model: keras.Model) -> Iterator[None]:
    """Makes the model compute in float32 meanwhile, so that a saved file runs anywhere."""
    policies = [(layer, layer.dtype_policy) for layer in _computing_layers(model)]
    set_precision(model, "float32")
    try:
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy


def _computing_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers that compute in floats. Inputs and integer look-ups keep their types."""
    return [
        layer
        for layer in layers_in(model)
        if not isinstance(layer, keras.layers.InputLayer) and "float" in layer.compute_dtype
    ]


def _keep_head_in_float32(model: keras.Model) -> None:
    """Sets float32 on the last layer that has weights, and on those after it."""
    model.dtype_policy = "float32"
    for layer in reversed(model.layers):
        if isinstance(layer, keras.Model):
            _keep_head_in_float32(layer)
        else:
            for part in _computing_layers(layer):
                part.dtype_policy = "float32"
        if layer.weights:
            return


def average_in_float32(model: keras.Model) -> None:
    poolings = keras.layers.GlobalAveragePooling1D, keras.layers.GlobalAveragePooling2D
    for layer in layers_in(model):
        if isinstance(layer, poolings):
            layer.dtype_policy = "float32"
