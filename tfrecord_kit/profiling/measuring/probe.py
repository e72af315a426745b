"""What the stopwatch times: any iterable of batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.errors import TfrecordKitError
from tfrecord_kit.profiling.measuring.timings import Pass


class NoElementsError(Exception):
    """A dataset ended or fell silent before it could be timed. The message says how."""


@dataclass(kw_only=True, eq=False)
class Probe:
    """A pipeline to be timed, whose elements are arrays, alone or nested."""

    failures: ClassVar[tuple[type[Exception], ...]] = (TfrecordKitError,)  # What bad data raises.
    # The seconds past a deadline for which its threads are awaited. Closing it joins them.
    grace: ClassVar[float] = 2.0

    dataset: Any
    batch_axes: int = 1  # The leading axes of an element that count images.
    step_seconds: float = 0.0  # The pause after each element, in place of a training step.
    stride: int | None = 1  # Python sees one element in this many. If None, the first pass chooses.

    def started(self, on_giving_up: ExitStack) -> Iterator[Any]:
        """Waits for the first element, and gives those after it, epoch after epoch."""

        def repeated() -> Iterator[Any]:
            has_more = True
            while has_more:
                has_more = False
                for element in self.dataset:
                    has_more = True
                    yield element

        if next(elements := repeated(), None) is None:
            raise NoElementsError("is empty")
        return elements

    def isolated(self) -> Any:
        """The elements, made without any thread that an earlier call may have left hanging."""
        return self.dataset

    def count_images(self, element: Any) -> int:
        shapes = (array.shape for array in _arrays(element) if array.ndim >= self.batch_axes)
        return int(math.prod(next(shapes, ())[: self.batch_axes]))

    @staticmethod
    def count_bytes(element: Any) -> int:
        return sum(array.nbytes for array in _arrays(element))


class SelfTimedProbe(Probe, ABC):
    """A probe whose work the stopwatch can't see, since it is done in other processes."""

    @abstractmethod
    def measure(self, seconds: float, *, timeout: float) -> Pass: ...


def first_element(dataset: Iterable[Any], *, timeout: float) -> Any:
    try:
        element = within(timeout, lambda: next(iter(dataset), None))
    except OverdueError:
        raise NoElementsError(f"yielded nothing in {timeout:.1f} s") from None
    if element is None:
        raise NoElementsError("is empty")
    return element


def _arrays(element: Any) -> list[Any]:
    return [leaf for leaf in leaves(element) if hasattr(leaf, "nbytes")]


def leaves(batch: Any) -> list[Any]:
    """Everything that is nested in a batch's tuples, lists, dicts and dataclasses."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif is_dataclass(batch):
        batch = [getattr(batch, field.name) for field in fields(batch)]
    if isinstance(batch, tuple | list):
        return [leaf for member in batch for leaf in leaves(member)]
    return [batch]
