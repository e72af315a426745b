"""How far a DataLoader's workers have read, in memory that they share with its process."""

from typing import Any

import torch

_MOST_WORKERS = 1024
_PASS, _SEED, _WORKERS, _START, _NEXT = range(5)


class WorkerSteps:
    """A table with a row for each worker, which only it writes, since a lock can't be pickled."""

    def __init__(self, step: int) -> None:
        self._table = torch.zeros((_MOST_WORKERS, 5), dtype=torch.int64, device="cpu")
        self._table.share_memory_()
        self.reset(step)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._table = state["_table"].share_memory_()  # A plain copy's isn't shared yet.

    def furthest(self) -> int:
        """The step after the last one that any worker has fetched."""
        return int(self._table.numpy()[:, _NEXT].max())

    def reset(self, step: int) -> None:
        """For the loader's own process, whose place persistent workers couldn't see otherwise."""
        self._table.numpy()[:, _NEXT] = step

    def join(self, worker: Any) -> int:
        """The step at which this pass starts. Its first worker decides, and the others follow."""
        table = self._table.numpy()
        # Read before the starts are, since a worker posts its start before it moves on.
        start = self.furthest()
        rows, loader = table.copy(), (worker.seed - worker.id, worker.num_workers)
        latest = rows[rows[:, _PASS].argmax()]
        is_mine = latest[_PASS] > rows[worker.id, _PASS] and (*latest[_SEED:_START],) == loader
        if is_mine:
            start = int(latest[_START])
        table[worker.id, _SEED:_NEXT] = *loader, start
        table[worker.id, _PASS] = latest[_PASS] + (not is_mine)
        return start

    def note(self, worker: Any, step: int) -> None:
        """Says that the batches before `step` are used up."""
        self._table.numpy()[worker.id, _NEXT] = step
