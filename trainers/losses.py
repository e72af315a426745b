"""The losses that training minimises. Every loop of both back ends calls these."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from keras import ops
from numpy.typing import NDArray

from tfrecord_kit.errors import OptionError, option

_Tensor: TypeAlias = Any  # TensorFlow's or JAX's.
_Counts = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A loss with its settings, and the accuracy that is shown beside it."""

    smoothing: float = 0.0
    weights: tuple[float, ...] = ()  # Of an example, for each class or tag that it has.

    @abstractmethod
    def losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        """Each example's loss."""

    def hits(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        """Each example's accuracy, from 0 to 1. It is 0 in a task that has none."""
        return ops.zeros_like(logits[:, 0])

    def weighted(self, counts: _Counts, examples: int, balance: float) -> Self:
        """A copy with class weights, which even out what `balance` leaves uneven."""
        return replace(self, weights=_evened(np.where(counts, counts ** (1.0 - balance), 0)))


class ClassObjective(Objective):
    """Cross-entropy. A label is a number or, after MixUp and CutMix, a share for each class."""

    def losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        if len(labels.shape) == 2:
            shares = labels
            losses = ops.categorical_crossentropy(labels, logits, from_logits=True)
        else:
            shares = ops.one_hot(ops.cast(labels, "int32"), logits.shape[1], dtype="float32")
            losses = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        if self.smoothing:
            against_even_shares = -ops.mean(ops.log_softmax(logits), axis=1)
            losses = (1 - self.smoothing) * losses + self.smoothing * against_even_shares
        if self.weights:
            losses *= ops.sum(shares * _floats(self.weights), axis=1)
        return losses

    def hits(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        wanted = ops.argmax(labels, 1) if len(labels.shape) == 2 else ops.cast(labels, "int32")
        return ops.cast(ops.equal(ops.argmax(logits, 1), wanted), "float32")


@dataclass(frozen=True, kw_only=True)
class TagObjective(Objective):
    """Binary cross-entropy, averaged over the tags."""

    weights_if_absent: tuple[float, ...] = ()

    def losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        wanted = (1 - self.smoothing) * labels + self.smoothing / 2
        losses = ops.softplus(logits) - wanted * logits
        if self.weights:
            present, absent = _floats(self.weights), _floats(self.weights_if_absent)
            losses *= labels * present + (1 - labels) * absent
        return ops.mean(losses, axis=1)

    def hits(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        return ops.mean(ops.cast(ops.equal(logits > 0, labels > 0.5), "float32"), axis=1)

    def weighted(self, counts: _Counts, examples: int, balance: float) -> Self:
        if balance:
            raise OptionError(
                f"For tags, {option('class_weights')} can't allow for what {option('balance')} "
                "has already evened out. Leave one of them out."
            )
        absent, present = map(tuple, _evened(np.stack([examples - counts, counts])))
        return replace(self, weights=present, weights_if_absent=absent)


class NumberObjective(Objective):
    """The mean squared error."""

    def losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        return ops.mean(ops.square(logits - labels), axis=1)


def _evened(counts: NDArray[Any]) -> tuple[Any, ...]:
    """Weights that give each kind on the first axis the same total, and average 1 by example."""
    even_share = counts.sum(axis=0) / (counts > 0).sum(axis=0)
    return tuple(np.where(counts, even_share / np.maximum(counts, 1), 0).tolist())


def _floats(numbers: tuple[float, ...]) -> _Tensor:
    return ops.convert_to_tensor(numbers, "float32")
