"""One run of the profiler: the model, the stages, the start, the plan, in that order.

All share one budget, and run on threads that can be abandoned, since a user's pipeline may hang.
"""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.common.machine import available_memory
from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import DataError, TfrecordKitError, option
from tfrecord_kit.profiling.advice.candidates import Evidence, ReaderBuilder
from tfrecord_kit.profiling.advice.experiments import TrialRunner
from tfrecord_kit.profiling.measuring.budget import SHORTEST_PASS, Budget
from tfrecord_kit.profiling.measuring.compiling import StillCompilingError
from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis, compare_with_target
from tfrecord_kit.profiling.measuring.probe import NoElementsError, first_element
from tfrecord_kit.profiling.measuring.stopwatch import time_start
from tfrecord_kit.profiling.measuring.timings import Pass, pooled_rate, spread_of
from tfrecord_kit.profiling.planning import Planner
from tfrecord_kit.profiling.reports import wording
from tfrecord_kit.profiling.reports.profile import Profile
from tfrecord_kit.profiling.results import ReaderComparison
from tfrecord_kit.profiling.stage_timer import StageTimer
from tfrecord_kit.profiling.subjects.base import BatchShape, Subject

# Of the budget: what the stages leave for the rest, with advice and without.
_ADVICE_SHARE, _NO_ADVICE_SHARE = 0.76, 0.3
_START_SHARE = 0.15
_MODEL_SHARE = 0.05
_OUR_READER_SHARE = 0.08
_TO_COMPILE = 6.0  # Seconds for one more kernel, and then for a pass on either engine.
_HEADLINE_SHARE = 0.3  # Once the whole pipeline has been timed for this long, that will do.


@dataclass(frozen=True, kw_only=True)
class UntimedModel:
    """A consumer whose rate has yet to be measured."""

    name: str
    rate: Callable[[BatchShape, float], float]  # Images/s, timed for about that many seconds.


def run(
    subject: Subject,
    budget: Budget,
    *,
    target: float | UntimedModel | None = None,
    advice: bool = True,
    say: Callable[[str], None] = lambda _: None,
) -> Profile:
    """Profiles a subject within the budget. `say` is told of each step."""
    try:
        rate = (
            _time_model(target, subject, budget, say)
            if isinstance(target, UntimedModel)
            else target
        )
        subject.prepare(budget)
        say("Timing the pipeline and its stages")
        timer = StageTimer(subject, budget)
        timer.time_fully(keep=budget.left * (_ADVICE_SHARE if advice else _NO_ADVICE_SHARE))
    except NoElementsError as error:
        raise DataError(
            f"{subject.name}: the pipeline {error}. {_locate_failure(subject, budget)}"
            + ("" if "empty" in str(error) else f"If it is only slow, raise {option('seconds')}.")
        ) from None
    except subject.failures as error:
        raise subject.explain(error, _locate_failure(subject, budget), budget) from error
    try:
        return _Analysis(subject, budget, timer, say).profile(
            rate, target.name if isinstance(target, UntimedModel) else "target", advice
        )
    except subject.failures as error:
        raise subject.explain(error, "", budget) from error


def _time_model(
    model: UntimedModel, subject: Subject, budget: Budget, say: Callable[[str], None]
) -> float:
    say(f"Timing {model.name} on synthetic batches")
    shape, timeout = subject.batch_shape(budget), budget.left * 0.8
    try:
        return within(timeout, lambda: model.rate(shape, budget.seconds * _MODEL_SHARE))
    except OverdueError:
        raise DataError(
            f"{model.name}: its first training steps took over {timeout:.0f} s. Raise "
            "--seconds, use smaller batches, or give the model's rate as --target-rate."
        ) from None


def _failures(subject: Subject) -> tuple[type[Exception], ...]:
    return (NoElementsError, OverdueError, *subject.failures)


def _locate_failure(subject: Subject, budget: Budget) -> str:
    """A sentence on the first stage that gives no element, or nothing if that is unclear."""
    *parts, whole = subject.cuts()
    failures = _failures(subject)
    for cut in parts:
        timeout = budget.left
        try:
            first_element(cut.probe.isolated(), timeout=timeout)
        except failures:
            if timeout < SHORTEST_PASS:
                return ""
            return f"The first stage that gives no element is {cut.traits.name}. "
    return f"Every stage before {whole.traits.name} gives a first element. " if parts else ""


class _Analysis:
    """All that follows the timing of the stages."""

    def __init__(
        self, subject: Subject, budget: Budget, timer: StageTimer, say: Callable[[str], None]
    ) -> None:
        self._subject, self._budget, self._timer, self._say = subject, budget, timer, say
        self._runner, self._notes = TrialRunner(budget), timer.notes
        self._failures = _failures(subject)

    def profile(self, target_rate: float | None, target_source: str, advice: bool) -> Profile:
        subject, budget, timer = self._subject, self._budget, self._timer
        evidence = timer.evidence(target_rate)
        first_batch_s, memory_at_start = self._time_start(evidence)
        evidence = dataclasses.replace(evidence, first_batch_s=first_batch_s)
        hints = subject.mistakes(evidence)
        planner = Planner(budget, self._runner, self._say)
        build = subject.our_reader(evidence) if advice else None
        if advice:
            planner.run(
                subject, timer, evidence, keep=budget.seconds * _OUR_READER_SHARE * bool(build)
            )
        our_reader = self._time_our_reader(build) if build else None
        diagnosis, spread = self._with_all_passes(evidence.diagnosis)

        stored = subject.stored_bytes_per_image(evidence.passes)
        bytes_per_image = sum(size / timer.scales.get(name, 1.0) for name, size in stored.items())
        if any(stage.first_epoch_only for stage in diagnosis.stages):
            bytes_per_image = 0.0
        target = None
        if target_rate is not None:
            target = compare_with_target(diagnosis, target_rate, target_source, bytes_per_image)
        reading = [cut.traits.name for cut in subject.cuts() if cut.traits.reads_files]
        readers = [evidence.passes[name] for name in reading if name in evidence.passes]
        peaks = [each.peak_memory for many in timer.passes.values() for each in many]
        caveats = wording.caveats(diagnosis, readers)
        return Profile(
            source=subject.name,
            engine=subject.engine,
            images_per_s=diagnosis.images_per_s,
            spread=spread,
            bottleneck=diagnosis.bottleneck,
            cause=diagnosis.cause,
            verdict=wording.verdict(diagnosis, target),
            stages=diagnosis.stages,
            cores=diagnosis.cores,
            cores_in_use=diagnosis.cores_in_use,
            megabytes_per_s=bytes_per_image * diagnosis.images_per_s / 1e6 or None,
            first_batch_s=first_batch_s,
            peak_memory_bytes=max(memory_at_start, *peaks),
            target=target,
            plan=planner.plan,
            our_reader=our_reader,
            advice=tuple(planner.advice),
            no_gain=tuple(planner.no_gain),
            hints=(*hints, *planner.hints),
            notes=(*subject.notes, *self._notes, *planner.notes, *caveats),
            seconds=budget.spent,
        )

    def _with_all_passes(self, diagnosis: Diagnosis) -> tuple[Diagnosis, float]:
        """The diagnosis and the spread, from passes all over the run, since speed drifts."""
        budget, timer, whole = self._budget, self._timer, self._timer.whole.probe
        # Passes that skipped batches are faster than a training loop, which fetches each.
        skipped = bool(whole.batch_axes) and (whole.stride or 1) > 1

        def passes() -> list[Pass]:
            return [*([] if skipped else timer.whole_passes), *self._runner.passes[whole]]

        is_enough = sum(each.seconds for each in passes()) > budget.seconds * _HEADLINE_SHARE
        has_time = budget.left > 1.5 * timer.whole_passes[-1].least_seconds
        if has_time and not (is_enough or timer.is_stuck or diagnosis.buffered_rate):
            with suppress(NoElementsError):
                self._runner.time(whole, budget.pass_seconds(1.5))
        timed = passes() or timer.whole_passes
        if diagnosis.buffered_rate:
            return diagnosis, spread_of(timed)
        rate, spread = pooled_rate(timed), spread_of(timed)
        *stages, last = diagnosis.stages
        last = dataclasses.replace(last, images_per_s=rate, spread=spread)
        return dataclasses.replace(diagnosis, images_per_s=rate, stages=(*stages, last)), spread

    def _time_start(self, evidence: Evidence) -> tuple[float | None, int]:
        written, budget = self._subject.as_written(evidence.passes), self._budget
        if written is None:
            return self._timer.whole_passes[0].first_seconds, 0
        build, seconds, memory = written
        is_affordable = seconds < min(budget.left / 2, budget.seconds * _START_SHARE)
        if self._timer.has_time_for_a_pass() and is_affordable and memory < available_memory() / 2:
            try:
                return time_start(within(budget.left, build), timeout=budget.left)
            except self._failures:
                self._timer.is_stuck = True
        foreseen = (
            f" At the measured rates, filling the shuffle buffers would take about {seconds:,.1f} "
            f"s and {format_bytes(memory)}, which the peak memory leaves out."
        )
        self._notes.append(
            "The time to the first batch wasn't measured."
            + (foreseen if memory and math.isfinite(seconds) else "")
        )
        return None, 0

    def _time_our_reader(self, build: ReaderBuilder) -> ReaderComparison | None:
        budget = self._budget
        self._say("Timing our reader on the same files")
        failures: tuple[type[Exception], ...] = (StillCompilingError, TfrecordKitError)
        failures += self._failures
        for engine in ("native", "graph"):
            try:
                reader, probe = within(budget.left, partial(build, engine))
                seconds = min(budget.pass_seconds(2), budget.seconds / 15)
                rate = self._runner.time(probe, seconds, to_compile=budget.left - _TO_COMPILE)
            except (OverdueError, NoElementsError):
                self._notes.append("There was no time to try our reader on the same files.")
                break
            except failures:
                continue  # Records that our reader can't open are no fault of the pipeline's.
            return dataclasses.replace(reader, images_per_s=rate)
        return None
