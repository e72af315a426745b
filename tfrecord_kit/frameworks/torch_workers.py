"""How far a DataLoader's workers have read, in memory that they share with its process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

_MOST_WORKERS, _PASSES_KEPT = 1024, 8
_START, _JOINED = 2, 3  # In a pass's row, after its loader's seed and number of workers.


class WorkerSteps:
    """A row with each worker's next step, and then a row for each recent pass, newest first."""

    def __init__(self, step: int) -> None:
        shape = 1 + _PASSES_KEPT, _JOINED + _MOST_WORKERS
        self._table = torch.zeros(shape, dtype=torch.int64, device="cpu").share_memory_()
        self.reset(step)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._table = state["_table"].share_memory_()  # A plain copy's isn't shared yet.

    def furthest(self) -> int:
        """The step after the last one that any worker has fetched."""
        return int(self._table.numpy()[0].max())

    def reset(self, step: int) -> None:
        """For the loader's own process, whose place persistent workers couldn't see otherwise."""
        self._table.numpy()[0] = step

    def join(self, worker: Any) -> int:
        """The step at which this pass starts. Its first worker decides, and the others follow."""
        passes, loader = self._table.numpy()[1:], (worker.seed - worker.id, worker.num_workers)
        with _one_at_a_time():  # Others may still be fetching for the last pass, and move on.
            own = next((row for row in passes if (*row[:_START],) == loader), None)
            if own is None or own[_JOINED + worker.id]:
                passes[1:], own = passes[:-1], passes[0]
                own[:_JOINED], own[_JOINED:] = (*loader, self.furthest()), False
            own[_JOINED + worker.id] = True
            return int(own[_START])

    def note(self, worker: Any, step: int) -> None:
        """Says that the batches before `step` are used up."""
        self._table.numpy()[0, worker.id] = step


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """A lock among processes. Unlike multiprocessing's, it needs no pickling and dies with them."""
    folder = os.open(Path(__file__).parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
