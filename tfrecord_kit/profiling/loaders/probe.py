"""Times a loader as a training loop would see it: with its workers, and epoch after epoch."""

import multiprocessing
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.errors import OptionError
from tfrecord_kit.profiling.loaders.counting import how_to_count
from tfrecord_kit.profiling.loaders.source import BatchSource, close
from tfrecord_kit.profiling.loaders.workers import (
    memory_with_workers,
    stop_workers,
    workers_cpu_seconds,
)
from tfrecord_kit.profiling.measuring.probe import NoElementsError, SelfTimedProbe
from tfrecord_kit.profiling.measuring.stopwatch import idle_seconds
from tfrecord_kit.profiling.measuring.timings import (
    Arrival,
    Pass,
    rate_between,
    slice_rates,
    steady_slices,
)

_WARM_UP_SHARE = 0.25
_FEWEST_BURSTS = 4
_ARRIVALS_ALL_KEPT = 10_000  # Past this many, one is kept for each millisecond.
_MEMORY_WATCH_SHARE = 0.01  # Of one core. Asking for a worker's memory takes milliseconds.
ONE_SHOT_FIX = "It can't start again, so give the function that makes it"


class LoaderError(Exception):
    """The user's code raised its `__cause__`."""


@dataclass(kw_only=True, eq=False)
class LoaderProbe(SelfTimedProbe):
    failures: ClassVar[tuple[type[Exception], ...]] = (LoaderError,)

    dataset: BatchSource

    def measure(self, seconds: float, *, timeout: float) -> Pass:
        run = _LoaderPass(self.dataset, seconds, time.perf_counter() + timeout)
        others = multiprocessing.active_children()
        try:
            return within(timeout + self.grace, run.timed, run.watch_memory)
        except OverdueError:
            stop_workers(but=others)
            if run.result:
                return run.result
            seen = f"stopped after {run.batches:,} of its batches, with no more"
            raise NoElementsError(
                f"{seen if run.batches else 'yielded nothing'} in {timeout:.1f} s"
            ) from None
        finally:
            run.deadline = 0.0
            if self.dataset.owns_workers:
                stop_workers(but=others)


def first_batch(source: BatchSource, *, timeout: float) -> Any:
    def fetch() -> Any:
        with closing(_epochs(source)) as batches:
            for batch, _ in batches:
                return batch
        raise NoElementsError("is empty")

    others = multiprocessing.active_children()
    try:
        return within(timeout, fetch)
    except OverdueError:
        stop_workers(but=others)
        raise NoElementsError(f"yielded nothing in {timeout:.1f} s") from None


def _epochs(source: BatchSource) -> Generator[tuple[Any, bool], None, None]:
    """Each batch, and whether it starts an epoch. It ends with an epoch that has none."""
    try:
        batches: Iterable[Any] = source.opened()
        is_first = False
        while not is_first:
            iterator, is_first = iter(batches), True
            try:
                for batch in iterator:
                    yield batch, is_first
                    is_first = False
            finally:
                if iterator is not batches:
                    close(iterator)
                del iterator
    except (Exception, SystemExit) as error:
        raise LoaderError from error


class _LoaderPass:
    """One pass. `timed` works on a thread of its own, which the caller may give up on."""

    def __init__(self, source: BatchSource, seconds: float, deadline: float) -> None:
        self._source, self._seconds, self.deadline = source, seconds, deadline
        self._began = self._next_look = time.perf_counter()
        self._arrivals: list[Arrival] = []
        self._epoch_starts: list[Arrival] = []
        self._peak_memory = self._images = self.batches = 0
        self._longest_wait = 0.0
        self.result: Pass | None = None

    def watch_memory(self) -> None:
        if (now := time.perf_counter()) >= self._next_look:
            cpu_seconds = time.thread_time()
            self._peak_memory = max(self._peak_memory, memory_with_workers())
            self._next_look = now + (time.thread_time() - cpu_seconds) / _MEMORY_WATCH_SHARE

    def timed(self) -> Pass:
        source = self._source
        with closing(_epochs(source)) as batches:
            if (first := next(batches, None)) is None:
                return self._after_running_out()
            first_seconds = time.perf_counter() - self._began
            before = workers_cpu_seconds(), idle_seconds()
            self._record(*first)
            del first
            for batch, starts_epoch in batches:
                self._record(batch, starts_epoch)
                del batch
                if self._is_done(first_seconds):
                    break
            else:
                source.ran_out = True
                if source.last_pass or self.batches < 2:  # Its last few came from a buffer.
                    return self._after_running_out()
            start, end = self._arrivals[0], self._arrivals[-1]
            counted_seconds = end.seconds - start.seconds
            cpu_seconds = end.cpu_seconds - start.cpu_seconds + workers_cpu_seconds() - before[0]
            # Workers' time comes in ticks, which a very short pass can't hold.
            cores = min(max(cpu_seconds / counted_seconds, 0.0), usable_cores())
            idle_cores = (idle_seconds() - before[1]) / counted_seconds
            ends = self._steady()
            images, seconds = ends[-1].images - ends[0].images, ends[-1].seconds - ends[0].seconds
            if not images:
                raise NoElementsError("yielded too little to be timed")
            if len(self._epoch_starts) == 1 and source.starts_each_epoch:
                seconds = images / self._rate_with_start(rate_between(ends[0], ends[-1]))
            self.result = source.last_pass = Pass(
                images=images,
                seconds=seconds,
                cpu_seconds=cores * seconds,
                slice_rates=slice_rates(ends),
                first_seconds=first_seconds,
                idle_cores=idle_cores,
                images_per_element=self._images / self.batches,
                peak_memory=max(self._peak_memory, memory_with_workers()),
            )
        return self.result

    def _after_running_out(self) -> Pass:
        source = self._source
        source.ran_out = True
        if source.last_pass:
            return source.last_pass
        raise NoElementsError(
            f"ended too soon to be timed. {ONE_SHOT_FIX}" if source.count else "is empty"
        )

    def _record(self, batch: Any, starts_epoch: bool) -> None:
        source = self._source
        source.count = source.count or how_to_count(batch, source.batch_size)
        if source.count is None:
            raise OptionError(
                f"The pipeline yields a {type(batch).__name__} with no array or tensor in it. "
                "Give one loader, whose batches are arrays, alone or in tuples, lists or dicts."
            )
        if starts_epoch and len(self._epoch_starts) == 1:
            source.seen_epoch_batches = self.batches
        self._images += source.count(batch)
        self.batches += 1
        arrival = Arrival(time.perf_counter(), time.process_time(), self._images)
        for kept in (self._arrivals, self._epoch_starts) if starts_epoch else (self._arrivals,):
            if len(kept) < _ARRIVALS_ALL_KEPT or arrival.seconds - kept[-1].seconds > 1e-3:
                kept.append(arrival)

    def _is_done(self, first_seconds: float) -> bool:
        previous, now = self._arrivals[-2].seconds, time.perf_counter()
        self._longest_wait = max(self._longest_wait, self._arrivals[-1].seconds - previous)
        running = now - self._arrivals[0].seconds
        bursts = (self.batches - 1) / self._source.burst
        return now + 1.5 * self._longest_wait > self.deadline or (
            running >= max(self._seconds - first_seconds, self._seconds / 2)
            and (
                bursts >= _FEWEST_BURSTS or (bursts >= 1 and running >= max(2 * self._seconds, 1.0))
            )
        )

    def _steady(self) -> list[Arrival]:
        """Whole epochs if there were any, and otherwise whole bursts after a warm-up."""
        if len(starts := self._epoch_starts) > 1:
            return steady_slices(starts[len(starts) > 2 :])
        arrivals, burst = self._arrivals, self._source.burst
        length = arrivals[-1].seconds - arrivals[0].seconds
        warm = arrivals[0].seconds + min(length * _WARM_UP_SHARE, 1.0)
        later = sum(arrival.seconds >= warm for arrival in arrivals) - 1
        return steady_slices(arrivals[-max(later - later % burst, burst) - 1 :])

    def _rate_with_start(self, steady_rate: float) -> float:
        """Over an epoch: the part that was seen, from its start, and the rest at that rate."""
        batches = self._source.epoch_batches()
        if not batches:
            return steady_rate
        unseen = max(batches - self.batches, 0) * self._images / self.batches
        seen_seconds = self._arrivals[-1].seconds - self._began
        return (self._images + unseen) / (seen_seconds + unseen / steady_rate)
