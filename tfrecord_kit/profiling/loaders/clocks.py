"""Clocks a DataLoader's stages where they run, in its workers, while the whole is being timed."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

LOADING = 0  # The stage that has whatever the dataset does outside its transforms.


class StageTime(NamedTuple):
    seconds: float
    cpu_seconds: float


class StageClock:
    """Times by stage, in shared memory. Each worker adds to its row when it has made a batch."""

    def start(self, stages: int, workers: int) -> None:
        """Allocates the rows. Stages are known only once each has been given the clock."""
        self._totals = [0.0] * (2 * stages)
        self._width = len(self._totals) + 1  # The last column counts batches.
        self._shared = multiprocessing.RawArray("d", self._width * max(workers, 1))
        self.resume()

    def resume(self) -> None:
        """The time since the last lap belongs to no stage."""
        self._last = time.perf_counter(), time.process_time()

    def lap(self, stage: int) -> None:
        seconds, cpu_seconds = self._last
        self.resume()
        self._totals[2 * stage] += self._last[0] - seconds
        self._totals[2 * stage + 1] += self._last[1] - cpu_seconds

    def end_batch(self) -> None:
        worker = get_worker_info()
        row = self._width * (worker.id if worker else 0)
        for column, total in enumerate([*self._totals, 1]):
            self._shared[row + column] += total
        self._totals = [0.0] * len(self._totals)

    def per_batch(self) -> list[StageTime]:
        """The mean times of a batch, by stage. Empty if no batch was made."""
        *totals, batches = (sum(self._shared[n :: self._width]) for n in range(self._width))
        pairs = zip(totals[::2], totals[1::2], strict=True) if batches else ()
        return [
            StageTime(seconds / batches, cpu_seconds / batches) for seconds, cpu_seconds in pairs
        ]


class _Proxy:
    """Passes for the real object: the user's code may check its class, or use its attributes."""

    def __init__(self, wrapped: Any, clock: StageClock, stage: int = LOADING) -> None:
        vars(self).update(wrapped=wrapped, clock=clock, stage=stage)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.wrapped)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.wrapped, self.clock, self.stage)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)


class ClockedTransform(_Proxy):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        self.clock.lap(LOADING)
        result = self.wrapped(*args, **keywords)
        self.clock.lap(self.stage)
        return result


class ClockedCollate(ClockedTransform):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        batch = super().__call__(*args, **keywords)
        self.clock.end_batch()
        return batch


class ClockedDataset(_Proxy):
    """Starts the clock at each request, so that a worker's idle time isn't taken for loading."""

    def __len__(self) -> int:
        return len(self.wrapped)

    def __getitem__(self, index: Any) -> Any:
        self.clock.resume()
        return self.wrapped[index]

    def __getitems__(self, indices: Sequence[Any]) -> Any:
        self.clock.resume()
        if fetch_many := getattr(self.wrapped, "__getitems__", None):
            return fetch_many(indices)
        return [self.wrapped[index] for index in indices]

    def __iter__(self) -> Iterator[Any]:
        self.clock.resume()
        for item in self.wrapped:
            self.clock.lap(LOADING)
            yield item
            self.clock.resume()
