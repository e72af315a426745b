"""The kinds of step. A new one derives from one of these, and gets a name in `plan.py`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfrecord_kit.common.arrays import Floats
from tfrecord_kit.errors import OptionError

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrecord_kit.augment.native.canvas import Canvas


class PerImageStep(ABC):
    """A native step that changes each image by its own `num_draws` numbers in [0, 1)."""

    @property
    def num_draws(self) -> int:
        return 1

    @abstractmethod
    def on_canvas(self, canvas: Canvas, draws: Floats) -> None: ...


class TwoEngineStep(PerImageStep):
    """A step that the graph engine has too, and that a training step can call."""

    @abstractmethod
    def on_tensors(self, images: tf.Tensor, draws: tf.Tensor) -> tf.Tensor: ...

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        from tfrecord_kit.augment.graph.pixels import draws_from

        return self.on_tensors(images, draws_from(seed, images, self.num_draws))


@dataclass(frozen=True, repr=False)
class PythonStep:
    """A user's function, which the native engine's threads call."""

    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        require(callable(self.function), self, "give a function")

    def __repr__(self) -> str:
        # A checkpoint records this, so it can't hold the function's address.
        name = getattr(self.function, "__qualname__", type(self.function).__qualname__)
        return f"{type(self).__name__}({name})"


@dataclass(frozen=True, repr=False)
class NumpyStep(PythonStep):
    """Your own `function(images: uint8 [B, H, W, C], seed: int64 [2]) -> images`, in NumPy.

    Boxes, masks and `transform` pass it only with `moves_pixels=False`.
    """

    moves_pixels: bool = True


class ExampleStep(PythonStep):
    """Your own `function(example: dict, seed: int64 [2]) -> example`, which may add features."""


def require(holds: bool, step: object, rule: str) -> None:
    if not holds:
        raise OptionError(f"{step}: {rule}.")
