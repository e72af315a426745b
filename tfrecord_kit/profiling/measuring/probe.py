"""What the stopwatch times: any iterable of batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.errors import TfrecordKitError
from tfrecord_kit.profiling.measuring.timings import Pass


class NoElementsError(Exception):
    """A dataset ended or fell silent before it could be timed. The message says how."""


@dataclass(kw_only=True)
class Probe:
    """Its elements are arrays, alone or in tuples, lists and dicts."""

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
    """One whose work the stopwatch can't see, since it is done in other processes."""

    @abstractmethod
    def measure(self, seconds: float, *, patience: float) -> Pass: ...


def first_element(dataset: Iterable[Any], *, patience: float) -> Any:
    try:
        element = within(patience, lambda: next(iter(dataset), None))
    except OverdueError:
        raise NoElementsError(f"yielded nothing in {patience:.1f} s") from None
    if element is None:
        raise NoElementsError("is empty")
    return element


def _arrays(element: Any) -> list[Any]:
    if isinstance(element, Mapping):
        element = list(element.values())
    if isinstance(element, tuple | list):
        return [array for member in element for array in _arrays(member)]
    return [element] if hasattr(element, "nbytes") else []
