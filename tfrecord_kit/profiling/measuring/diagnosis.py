"""From the timings of a pipeline's cuts to the stage that limits it, and why.

It never reads a clock, so its tests can use recorded timings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfrecord_kit.profiling.measuring.timings import StageTiming
from tfrecord_kit.profiling.results import Cause, StageFigures, TargetFigures

_SATURATED = 0.8  # Of the cores that were to be had.
_CLEARLY = 1.2  # A ratio of two timings that noise seldom reaches.


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    images_per_s: float
    cpu_seconds_per_image: float
    bottleneck: str
    cause: Cause
    stages: tuple[StageFigures, ...]
    cores: int
    cores_in_use: float
    cores_used_by_others: float
    buffered_rate: float | None  # What a buffer served, where that is more than can last.
    counted_with: Mapping[str, str] = field(default_factory=dict)  # Stages that share a row.

    def share(self, *stage_names: str) -> float:
        """These stages' share of the time. One that wasn't timed apart has its whole row's."""
        rows = {self.row_of(name) for name in stage_names}
        return sum(stage.share for stage in self.stages if stage.name in rows)

    def row_of(self, stage_name: str) -> str:
        return self.counted_with.get(stage_name, stage_name)


def diagnose(timings: Sequence[StageTiming], cores: int) -> Diagnosis:
    """Finds the bottleneck. `timings` has inputs before their consumers, and the whole last."""
    by_name = {timing.traits.name: timing for timing in timings}
    live = [timing for timing in timings if not timing.traits.first_epoch_only]
    whole = timings[-1]
    period = _periods(by_name)
    own_cpu = _own_cpu(by_name)
    own_time = {t.traits.name: _own_time(t, by_name, period, own_cpu) for t in live}

    rate = 1 / period[whole.traits.name]
    in_use = whole.cpu_seconds_per_image * rate
    measured_use = whole.cpu_seconds_per_image * whole.images_per_s
    by_others = max(0.0, cores - measured_use - whole.idle_cores)
    slowest = max(own_time, key=own_time.__getitem__)
    traits = by_name[slowest].traits
    waits = (
        (traits.reads_files or traits.may_wait)
        and own_cpu[slowest] < own_time[slowest] / 2
        and own_time[slowest] * rate > 0.5
    )
    cause: Cause
    weights = own_time
    if waits and in_use < _SATURATED * cores:
        cause = "storage" if traits.reads_files else "waiting"
    elif in_use >= _SATURATED * (cores - by_others):
        cause, weights = "cpu", {name: own_cpu[name] for name in own_time}
    else:
        cause = "not_parallel"

    total = sum(weights.values()) or 1.0
    stages = tuple(
        StageFigures(
            name=name,
            images_per_s=timing.images_per_s,
            spread=timing.spread,
            cpu_ms_per_image=own_cpu[name] * 1e3,
            cores_in_use=timing.cpu_seconds_per_image * timing.images_per_s,
            share=weights.get(name, 0.0) / total,
            first_epoch_only=timing.traits.first_epoch_only,
        )
        for name, timing in by_name.items()
    )
    return Diagnosis(
        images_per_s=rate,
        cpu_seconds_per_image=whole.cpu_seconds_per_image,
        bottleneck=max(weights, key=weights.__getitem__),
        cause=cause,
        stages=stages,
        cores=cores,
        cores_in_use=in_use,
        cores_used_by_others=by_others,
        buffered_rate=whole.images_per_s if whole.images_per_s > rate * 1.01 else None,
    )


def compare_with_target(
    diagnosis: Diagnosis, rate: float, source: str, bytes_per_image: float | None
) -> TargetFigures:
    """Sets the pipeline against a consumer of `rate` images/s that overlaps with it fully."""
    return TargetFigures(
        images_per_s=rate,
        source=source,
        input_bound=diagnosis.images_per_s < rate,
        wait_share=max(0.0, 1 - diagnosis.images_per_s / rate),
        cores_needed=rate * diagnosis.cpu_seconds_per_image,
        megabytes_per_s_needed=rate * bytes_per_image / 1e6 if bytes_per_image else None,
    )


def _feeders(timing: StageTiming, by_name: dict[str, StageTiming]) -> list[StageTiming]:
    """Its inputs, but for those that a full cache has made idle."""
    inputs = [by_name[name] for name in timing.traits.inputs]
    return [i for i in inputs if i.traits.first_epoch_only == timing.traits.first_epoch_only]


def _periods(by_name: dict[str, StageTiming]) -> dict[str, float]:
    """Seconds per image at each cut, made consistent: a longer pipeline is never faster."""
    period = {name: 1 / timing.images_per_s for name, timing in by_name.items()}
    floor: dict[str, float] = {}
    for name, timing in by_name.items():
        floor[name] = max((floor[i.traits.name] for i in _feeders(timing, by_name)), default=0.0)
        if floor[name] > period[name] * _CLEARLY:
            period[name] = floor[name]
        if timing.traits.fills_buffer:
            floor[name] = period[name]
    # With no buffer to blame, it was the shorter pipeline that had the bad luck.
    return _never_falling(period, by_name)


def _never_falling(costs: dict[str, float], by_name: dict[str, StageTiming]) -> dict[str, float]:
    costs = dict(costs)
    for name, timing in reversed(by_name.items()):
        for source in _feeders(timing, by_name):
            costs[source.traits.name] = min(costs[source.traits.name], costs[name])
    return costs


def _own_cpu(by_name: dict[str, StageTiming]) -> dict[str, float]:
    """Each stage's own CPU time. Where the total seems to fall, either pass may be off."""
    measured = {name: timing.cpu_seconds_per_image for name, timing in by_name.items()}
    *_, whole = measured.values()
    lowered = _never_falling(measured, by_name)
    raised: dict[str, float] = {}
    for name, timing in by_name.items():
        highest = max([measured[name], *(raised[i.traits.name] for i in _feeders(timing, by_name))])
        raised[name] = highest if timing.traits.first_epoch_only else min(highest, whole)
    totals = {name: (lowered[name] + raised[name]) / 2 for name in by_name}
    return {
        name: max(0.0, totals[name] - sum(totals[i.traits.name] for i in _feeders(timing, by_name)))
        for name, timing in by_name.items()
    }


def _own_time(
    timing: StageTiming,
    by_name: dict[str, StageTiming],
    period: dict[str, float],
    own_cpu: dict[str, float],
) -> float:
    """The seconds per image that the stage would take if its input came at once."""
    traits, feeders = timing.traits, _feeders(timing, by_name)
    before = sum(period[source.traits.name] for source in feeders)
    added = max(0.0, period[traits.name] - before)
    if not (traits.reads_files or traits.may_wait):
        added = min(added, own_cpu[traits.name])  # Plain computation has nothing to wait for.
    elif period[traits.name] > before * _CLEARLY and (
        traits.width > 1 or any(source.traits.width > 1 for source in feeders)
    ):
        added = period[traits.name]  # Its input worked meanwhile, so all the time is its own.
    return min(period[traits.name], max(added, own_cpu[traits.name] / traits.width))
