"""What the clock recorded, and the arithmetic that turns it into steady rates."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_SLICES = 4


class Arrival(NamedTuple):
    """Running totals at the moment when an element arrived."""

    seconds: float
    cpu_seconds: float
    images: float


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One timed pass over a dataset, without its warm-up."""

    images: float
    seconds: float
    cpu_seconds: float
    slice_rates: tuple[float, ...] = ()
    first_seconds: float = 0.0
    idle_cores: float = 0.0
    images_per_element: float = 1.0
    element_bytes_per_image: float = 0.0
    file_bytes_per_image: float = 0.0
    disk_bytes_per_image: float = 0.0
    peak_memory: int = 0

    @property
    def rate(self) -> float:
        return self.images / self.seconds

    @property
    def least_seconds(self) -> float:
        """About what the shortest pass over the same dataset takes: its start, and a few more."""
        return self.first_seconds + 4 * self.images_per_element / self.rate


@dataclass(frozen=True, kw_only=True)
class StageTraits:
    """What is known of a stage without running it."""

    name: str
    inputs: tuple[str, ...] = ()
    width: int = 1  # The cores that it could use; over 1, it also runs ahead of its consumer.
    reads_files: bool = False
    may_wait: bool = False  # For something else than files: Python can, plain operations can't.
    first_epoch_only: bool = False  # A full cache follows.
    fills_buffer: bool = False  # What follows may be served from a buffer for a whole pass.


@dataclass(frozen=True, kw_only=True)
class StageTiming:
    """The pipeline cut after a stage, so the figures include all that comes before it."""

    traits: StageTraits
    images_per_s: float
    cpu_seconds_per_image: float
    spread: float = 0.0
    idle_cores: float = 0.0


def steady_slices(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """The ends of a few slices of equal time, without those that a buffer was still serving.

    Each end is the first arrival after a set time. Parallel stages deliver in bursts, and that
    puts every end at the same point of a burst.
    """
    start, length = arrivals[0].seconds, arrivals[-1].seconds - arrivals[0].seconds
    ends = [arrivals[0]]
    for arrival in arrivals[1:-1]:
        if arrival.seconds - ends[-1].seconds >= length / _SLICES:
            ends.append(arrival)
    if len(ends) > 1 and start + length - ends[-1].seconds < length / _SLICES / 2:
        ends.pop()
    ends.append(arrivals[-1])
    while len(ends) > 3 and rate_between(ends[0], ends[1]) > 1.5 * max(slice_rates(ends[1:])):
        ends.pop(0)
    return ends


def rate_between(earlier: Arrival, later: Arrival) -> float:
    return (later.images - earlier.images) / (later.seconds - earlier.seconds)


def slice_rates(ends: Sequence[Arrival]) -> tuple[float, ...]:
    return tuple(itertools.starmap(rate_between, itertools.pairwise(ends)))


def pooled_rate(passes: Sequence[Pass]) -> float:
    return sum(each.images for each in passes) / sum(each.seconds for each in passes)


def spread_of(passes: Sequence[Pass]) -> float:
    slices = [rate for each in passes for rate in each.slice_rates]
    return statistics.stdev(slices) / statistics.fmean(slices) if len(slices) > 1 else 0.0


def summarise(traits: StageTraits, passes: Sequence[Pass], scale: float = 1.0) -> StageTiming:
    """The median of a stage's passes. `scale` is the images delivered for each that it yields."""
    rate = statistics.median(each.rate for each in passes)
    cpu_seconds = statistics.median(each.cpu_seconds / each.images for each in passes)
    return StageTiming(
        traits=traits,
        images_per_s=rate * scale,
        cpu_seconds_per_image=cpu_seconds / scale,
        spread=spread_of(passes),
        idle_cores=statistics.fmean(each.idle_cores for each in passes),
    )
