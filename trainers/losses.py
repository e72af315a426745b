"""What training minimises, which follows from the task. Both back ends' steps call it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from keras import ops

from tfrecord_kit.format.features import Task

_Tensor: TypeAlias = Any


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A class is a number or, after MixUp and CutMix, a share for each class."""

    task: Task = "classification"
    smoothing: float = 0.0
    weights: tuple[float, ...] = ()  # Of an example, for each class or tag that it has,
    weights_if_absent: tuple[float, ...] = ()  # and for each tag that it lacks.

    def losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        """One for each example."""
        if self.task == "regression":
            return ops.mean(ops.square(logits - labels), axis=1)
        if self.task == "multilabel":
            return self._tag_losses(labels, logits)
        return self._class_losses(labels, logits)

    def hits(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        """How right each example is, from 0 to 1. Numbers have no accuracy, and get 0."""
        if self.task == "regression":
            return ops.zeros_like(logits[:, 0])
        if self.task == "multilabel":
            return ops.mean(ops.cast(ops.equal(logits > 0, labels > 0.5), "float32"), axis=1)
        wanted = ops.argmax(labels, 1) if len(labels.shape) == 2 else ops.cast(labels, "int32")
        return ops.cast(ops.equal(ops.argmax(logits, 1), wanted), "float32")

    def _class_losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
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

    def _tag_losses(self, labels: _Tensor, logits: _Tensor) -> _Tensor:
        wanted = (1 - self.smoothing) * labels + self.smoothing / 2
        losses = ops.softplus(logits) - wanted * logits
        if self.weights:
            present, absent = _floats(self.weights), _floats(self.weights_if_absent)
            losses *= labels * present + (1 - labels) * absent
        return ops.mean(losses, axis=1)


def _floats(numbers: tuple[float, ...]) -> _Tensor:
    return ops.convert_to_tensor(numbers, "float32")
