"""Times one probe: warm, drained, and with Python as far as can be out of the loop."""

import math
import os
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import psutil

from tfrecord_kit.common.deadline import OverdueError, in_background, within
from tfrecord_kit.profiling.measuring.probe import NoElementsError, Probe, SelfTimedProbe
from tfrecord_kit.profiling.measuring.timings import Arrival, Pass, slice_rates, steady_slices

_WARM_UP_SHARE = 0.25
_FEWEST_ARRIVALS = 4
# Python spends about 0.1 ms on each element that it fetches.
_MOST_FETCHES_PER_S = 300
# Primes, so that the sample doesn't fall in step with an epoch's short last batch.
_STRIDES = (5, 11, 23, 47, 97, 199, 401)


class _Counters(NamedTuple):
    seconds: float
    idle_seconds: float
    file_bytes: int
    disk_bytes: int


def measure(probe: Probe, seconds: float, *, timeout: float) -> Pass:
    """Times one pass of about `seconds`, longer if elements come slowly, within `timeout`."""
    if isinstance(probe, SelfTimedProbe):
        return probe.measure(seconds, timeout=timeout)
    stopwatch = _Stopwatch(probe, seconds, time.perf_counter() + timeout)
    try:
        within(timeout + probe.grace, stopwatch.run, stopwatch.note_memory)
    except OverdueError:
        if stopwatch.result is None:
            seen = f"stopped after {stopwatch.fetched:,} of its elements, with no more"
            seen = seen if stopwatch.fetched else "yielded nothing"
            raise NoElementsError(f"{seen} in {timeout:.1f} s") from None
    finally:
        stopwatch.abandon()
    assert stopwatch.result is not None
    return stopwatch.result


def time_start(probe: Probe, *, timeout: float) -> tuple[float, int]:
    """The seconds to the first element, and the process's memory in bytes at that moment."""

    def start() -> tuple[float, int]:
        began = time.perf_counter()
        _running = probe.started(on_giving_up)  # Kept, so that its buffers count.
        return time.perf_counter() - began, _resident_bytes()

    with ExitStack() as on_giving_up:
        return within(timeout + probe.grace, start)


def stride_for(elements_per_s: float) -> int:
    """Python sees one element in this many, so that its own time hardly counts."""
    return next((s for s in (1, *_STRIDES) if elements_per_s / s < 100), _STRIDES[-1])


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


class _Stopwatch:
    """One pass. `run` works on a thread of its own, which the caller may give up on."""

    def __init__(self, probe: Probe, seconds: float, deadline: float) -> None:
        self._probe, self._seconds, self._deadline = probe, seconds, deadline
        self._warm_up_seconds = min(seconds * _WARM_UP_SHARE, 1.0)
        self._on_giving_up = ExitStack()
        self._began = time.perf_counter()
        self._first_seconds = math.inf
        self._peak_memory = 0
        self._sampled_bytes = self._sampled_images = self._most_images = 0
        self.fetched = 0
        self.result: Pass | None = None

    def note_memory(self) -> None:
        self._peak_memory = max(self._peak_memory, _resident_bytes())

    def abandon(self) -> None:
        self._deadline = 0.0
        self._on_giving_up.close()

    def run(self) -> None:
        arrivals = self._arrivals()
        warm_up = self._warm_up(arrivals)
        if self._widen_stride(warm_up):
            self._close(arrivals)
            arrivals = self._arrivals()
            warm_up = self._warm_up(arrivals)
        before = _counters()
        seconds = max(self._began + self._seconds - time.perf_counter(), self._seconds / 2)
        timed = self._collect(arrivals, warm_up[-1:], seconds, max(2 * seconds, 1.0))
        if len(timed) < 2:  # Time or data ran out, so the warm-up is all that there is.
            timed = warm_up
        if len(timed) < 2 or timed[-1].images == timed[0].images:
            raise NoElementsError("yielded too little to be timed")
        self.result = self._summary(steady_slices(timed), before, _counters())
        self._close(arrivals)

    def _arrivals(self) -> Generator[Arrival, None, None]:
        probe, stride, images = self._probe, self._probe.stride or 1, 0
        iterator = probe.started(self._on_giving_up)
        self.fetched += stride
        self._first_seconds = min(self._first_seconds, time.perf_counter() - self._began)
        yield Arrival(time.perf_counter(), time.process_time(), images)
        for position, element in enumerate(iterator):
            count = probe.count_images(element)
            images += count * stride
            self.fetched += stride
            yield Arrival(time.perf_counter(), time.process_time(), images)
            if position < _FEWEST_ARRIVALS:
                self._sampled_bytes += probe.count_bytes(element)
                self._sampled_images += count
                self._most_images = max(self._most_images, count)
            del element
            if probe.step_seconds:
                time.sleep(probe.step_seconds)

    def _warm_up(self, arrivals: Iterator[Arrival]) -> list[Arrival]:
        """Fetching flat out also empties the buffers that filled while the pipeline started."""
        seconds = self._warm_up_seconds
        return self._collect(arrivals, [next(arrivals)], seconds, 2 * seconds)

    def _collect(
        self, arrivals: Iterator[Arrival], seen: list[Arrival], seconds: float, at_most: float
    ) -> list[Arrival]:
        """Goes on past `seconds`, up to `at_most`, while there are only a few arrivals."""
        longest_wait = 0.0
        while time.perf_counter() + 1.5 * longest_wait < self._deadline:
            if (arrival := next(arrivals, None)) is None:
                break
            longest_wait = max(longest_wait, arrival.seconds - seen[-1].seconds)
            seen.append(arrival)
            took = arrival.seconds - seen[0].seconds
            if took >= seconds and (len(seen) > _FEWEST_ARRIVALS or took >= at_most):
                break
        return seen

    def _widen_stride(self, warm_up: list[Arrival]) -> bool:
        probe = self._probe
        restart_is_slow = self._first_seconds > self._seconds
        if probe.stride or probe.step_seconds or restart_is_slow or len(warm_up) < 3:
            return False
        later = warm_up[len(warm_up) // 2 :]
        fetches_per_s = (len(later) - 1) / (later[-1].seconds - later[0].seconds)
        # A source that ended early can't be restarted, and its warm-up is cut short.
        lasted = warm_up[-1].seconds - warm_up[0].seconds
        if fetches_per_s <= _MOST_FETCHES_PER_S or lasted < self._warm_up_seconds:
            return False
        probe.stride = stride_for(fetches_per_s)
        return True

    def _summary(self, ends: list[Arrival], before: _Counters, after: _Counters) -> Pass:
        images, seconds = ends[-1].images - ends[0].images, ends[-1].seconds - ends[0].seconds
        counted_seconds = after.seconds - before.seconds
        counted_images = images / seconds * counted_seconds
        self.note_memory()
        return Pass(
            images=images,
            seconds=seconds,
            cpu_seconds=ends[-1].cpu_seconds - ends[0].cpu_seconds,
            slice_rates=slice_rates(ends),
            first_seconds=self._first_seconds,
            idle_cores=(after.idle_seconds - before.idle_seconds) / counted_seconds,
            images_per_element=self._most_images,
            element_bytes_per_image=self._sampled_bytes / max(self._sampled_images, 1),
            file_bytes_per_image=(after.file_bytes - before.file_bytes) / counted_images,
            disk_bytes_per_image=(after.disk_bytes - before.disk_bytes) / counted_images,
            peak_memory=self._peak_memory,
        )

    def _close(self, arrivals: Generator[Arrival, None, None]) -> None:
        """Waits for the iterator's work to stop, but not for an autotuner."""
        if self._probe.grace:
            arrivals.close()
            return
        closer = in_background(arrivals.close)
        while closer.is_alive() and time.perf_counter() < self._deadline:
            cpu_seconds = time.process_time()
            closer.join(0.1)
            if time.process_time() - cpu_seconds < 0.01:
                break


def idle_seconds() -> float:
    """The idle time so far of the cores that this process may use."""
    cores = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    # A container may list only its own cores, and number them from 0.
    cores = [cores[number] for number in ours] if max(ours) < len(cores) else cores
    return float(sum(core.idle + getattr(core, "iowait", 0.0) for core in cores))


def _counters() -> _Counters:
    try:
        read = psutil.Process().io_counters()
        file_bytes, disk_bytes = read.read_chars, read.read_bytes
    except (AttributeError, ValueError, RuntimeError, psutil.Error):  # Only Linux counts these.
        file_bytes = disk_bytes = 0
    return _Counters(time.perf_counter(), idle_seconds(), file_bytes, disk_bytes)
