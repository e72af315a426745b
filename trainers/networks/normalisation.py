"""Measures batch normalisation's statistics under the present weights ("precise BN").

Its moving averages trail the weights, and early in a run they still hold much of their first
values. A model that has learnt its task can score at chance with them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from trainers.networks.keras_internals import layers_in


class Normalisation:
    """The model's batch normalisation layers, but for the frozen ones."""

    def __init__(self, model: keras.Model) -> None:
        self._layers = [layer for layer in layers_in(model) if _follows_the_batches(layer)]
        self.statistics: list[keras.Variable] = [
            each for layer in self._layers for each in (layer.moving_mean, layer.moving_variance)
        ]

    def measure(
        self, updated_by: Callable[[Any], Sequence[ArrayLike]], batches: Iterable[Any]
    ) -> None:
        """Sets the statistics to those of the batches.

        `updated_by(batch)` gives `statistics` as a training pass would leave them.
        """
        momenta = [layer.momentum for layer in self._layers]
        try:
            for layer in self._layers:
                layer.momentum = 0.0  # So a pass leaves the batch's own statistics.
            measured = [updated_by(batch) for batch in batches]
        finally:
            for layer, momentum in zip(self._layers, momenta, strict=True):
                layer.momentum = momentum
        for variable, *values in zip(self.statistics, *measured, strict=True):
            variable.assign(np.mean(values, axis=0, dtype=np.float64).astype(variable.dtype))


def _follows_the_batches(layer: keras.Layer) -> bool:
    return (
        isinstance(layer, keras.layers.BatchNormalization)
        and layer.built
        and layer.trainable
        and layer.momentum < 1
        and not getattr(layer, "renorm", False)
    )
