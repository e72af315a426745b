"""Where a new iterator over training batches goes on from."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

_T = TypeVar("_T")
Read = Callable[[int], Generator[_T, None, None]]
"""Gives the batches from a step on."""

_MOST_PEEKS = 4  # More in one epoch are a loop that makes an iterator for each step.


class Position:
    """The step after the last batch that was handed out. Arrays share it with their wrappers.

    An iterator that hands out just one batch is a peek, which one host may take without the
    others. That host would stay a step ahead, and end each epoch among the next one's examples.
    So the batch comes again before the next multiple of `period`, and the hosts are in step there.
    """

    def __init__(self, step: int) -> None:
        self.step = step
        self.handed_out = 0  # By the latest iterator.
        self.workers: Any = None  # The `WorkerSteps` of a DataLoader's processes, if there are any.
        self._peeks: list[int] = []

    def go_to(self, step: int) -> None:
        if self.workers is not None:
            self.workers.reset(step)
        self.step, self.handed_out, self._peeks = step, 0, []

    def current(self) -> int:
        """`step`, or the one after any that workers have fetched."""
        return self.step if self.workers is None else int(self.workers.furthest())

    def follow(self, read: Read[_T], period: Callable[[], int] | None) -> Generator[_T, None, None]:
        """The batches from here on. A lone host has no `period`."""
        step = self.current()
        if period and self.handed_out == 1 and step == self.step:
            self._peeks.append(step - 1)
        self.handed_out = 0
        return self._batches(read, step, period)

    def _batches(
        self, read: Read[_T], step: int, period: Callable[[], int] | None
    ) -> Generator[_T, None, None]:
        with closing(read(step)) as batches:
            while True:
                if self._peeks and period and step % period() == 0:
                    yield from self._peeked_at(read)
                batch = [next(batches)]
                self.step = step = step + 1
                self.handed_out += 1
                if self.workers is not None:
                    self.workers.reset(step)
                yield batch.pop()  # A name for it would keep its memory from being used again.

    def _peeked_at(self, read: Read[_T]) -> Generator[_T, None, None]:
        if len(self._peeks) > _MOST_PEEKS:
            self._peeks.clear()
        while self._peeks:
            with closing(read(self._peeks[0])) as batches:
                batch = next(batches)
            del self._peeks[0]
            yield batch
