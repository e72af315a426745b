"""One run of the profiler: the model, the stages, the start, the experiments, in that order."""

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.common.machine import available_memory, usable_cores
from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import DataError
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence
from tfrecord_kit.profiling.advice.experiments import try_out
from tfrecord_kit.profiling.measuring.budget import SHORTEST_PASS, Budget
from tfrecord_kit.profiling.measuring.compiling import once_compiled
from tfrecord_kit.profiling.measuring.diagnosis import diagnose, judge
from tfrecord_kit.profiling.measuring.probe import NoElementsError, first_element
from tfrecord_kit.profiling.measuring.stopwatch import measure, time_start
from tfrecord_kit.profiling.measuring.timings import Pass, StageTiming, StageTraits, summarise
from tfrecord_kit.profiling.reports import wording
from tfrecord_kit.profiling.reports.profile import Profile
from tfrecord_kit.profiling.results import Experiment, Hint
from tfrecord_kit.profiling.subjects.base import BatchShape, Cut, Subject

_ADVICE_SHARE = 0.5
_START_SHARE = 0.1
_WHOLE_WEIGHT = 2  # Its rate is the headline, so the whole pipeline gets longer passes.
_MODEL_SHARE = 0.05
_PASS_WORTH_HALVING = 0.8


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
    """`say` is told of each step."""
    session = _Session(subject, budget, say)
    try:
        rate = session.time_model(target) if isinstance(target, UntimedModel) else target
        subject.prepare(budget)
        session.time_stages(keep=budget.left * (_ADVICE_SHARE if advice else _START_SHARE))
    except NoElementsError as silence:
        where = session.locate_failure()
        raise DataError(
            f"{subject.name}: the pipeline {silence}. {where}"
            + ("" if "empty" in str(silence) else "If it is only slow, raise --seconds.")
        ) from None
    except subject.failures as error:
        raise subject.explain(error, session.locate_failure(), budget) from error
    return session.conclude(
        rate, target.name if isinstance(target, UntimedModel) else "target", advice
    )


class _Session:
    def __init__(self, subject: Subject, budget: Budget, say: Callable[[str], None]) -> None:
        self._subject, self._budget, self._say = subject, budget, say
        self._passes: dict[str, list[Pass]] = defaultdict(list)
        self._scales: dict[str, float] = {}
        self._cuts: list[Cut] = []
        self._notes: list[str] = []
        self._failures: tuple[type[Exception], ...] = (
            NoElementsError,
            OverdueError,
            *subject.failures,
        )
        self._is_stuck = False  # A call was left running, so the cores are no longer all ours.

    def time_model(self, model: UntimedModel) -> float:
        self._say(f"Timing {model.name} on synthetic batches")
        shape, patience = self._subject.batch_shape(self._budget), self._budget.left * 0.8
        try:
            return within(patience, lambda: model.rate(shape, self._budget.seconds * _MODEL_SHARE))
        except OverdueError:
            raise DataError(
                f"{model.name}: its first training steps took over {patience:.0f} s. Raise "
                "--seconds, use smaller batches, or give the model's rate as --target-rate."
            ) from None

    def time_stages(self, *, keep: float) -> None:
        budget = self._budget
        self._cuts = self._subject.cuts()
        *parts, whole = self._cuts
        self._say("Timing the whole pipeline")
        # Patient, yet with time left to find the stage at fault if nothing comes.
        seconds = budget.pass_seconds(len(parts) / _WHOLE_WEIGHT + 2, keep=keep)
        first = self._measure(whole, seconds, patience=budget.left * (0.8 if parts else 1.0))
        self._passes[whole.traits.name].append(first)
        self._scales = {whole.traits.name: 1.0}
        try:
            if self._has_time_for_a_pass():
                self._scales |= self._subject.scales(budget)
            parts = [cut for cut in parts if cut.traits.name in self._scales]
            parts.sort(key=lambda cut: cut.is_minor)
            # Two short passes at different moments withstand a busy spell better than one.
            seconds = budget.pass_seconds(len(parts) + _WHOLE_WEIGHT, keep=keep)
            twice = seconds >= _PASS_WORTH_HALVING + 2 * first.first_seconds
            self._time_cuts([*parts, whole] * (2 if twice else 1), keep)
        except NoElementsError as silence:
            self._is_stuck = True
            self._notes.append(f"Timing stopped early: a part of the pipeline {silence}.")

    def _time_cuts(self, cuts: Sequence[Cut], keep: float) -> None:
        self._say("Timing each stage")
        weights = [_WHOLE_WEIGHT if cut is self._cuts[-1] else 1 for cut in cuts]
        for position, cut in enumerate(cuts):
            passes = self._passes[cut.traits.name]
            if not self._has_time_for_a_pass() or (passes and self._budget.left < keep * 0.9):
                continue
            seconds = self._budget.pass_seconds(
                sum(weights[position:]) / weights[position], keep=keep
            )
            passes.append(self._measure(cut, seconds, patience=self._budget.left))

    def _measure(self, cut: Cut, seconds: float, *, patience: float) -> Pass:
        return once_compiled(partial(measure, cut.probe, seconds, patience=patience), self._budget)

    def _has_time_for_a_pass(self) -> bool:
        return not self._is_stuck and self._budget.left > self._shortest_pass()

    def _shortest_pass(self) -> float:
        starts = [passes[-1].first_seconds for passes in self._passes.values() if passes]
        return statistics.median(starts) + SHORTEST_PASS

    def locate_failure(self) -> str:
        """A sentence on the first stage that gives no element, or nothing if that is unclear."""
        *parts, whole = self._subject.cuts()
        for cut in parts:
            patience = self._budget.left
            try:
                first_element(cut.probe.isolated(), patience=patience)
            except self._failures:
                if patience < SHORTEST_PASS:
                    return ""
                return f"The first stage that gives no element is {cut.traits.name}. "
        return f"Every stage before {whole.traits.name} gives a first element. " if parts else ""

    def conclude(self, target_rate: float | None, target_source: str, advice: bool) -> Profile:
        subject = self._subject
        timings = self._timings()
        passes = {name: each[-1] for name, each in self._passes.items() if each}
        diagnosis = subject.itemised(diagnose(timings, usable_cores()))
        first_batch_s, memory_at_start = self._time_start(passes)
        evidence = Evidence(
            diagnosis=diagnosis, passes=passes, first_batch_s=first_batch_s, target_rate=target_rate
        )
        hints = subject.mistakes(evidence)
        gains, no_gain, untried = self._advise(evidence) if advice else ([], [], [])

        stored = subject.stored_bytes_per_image(passes)
        bytes_per_image = sum(size / self._scales.get(name, 1.0) for name, size in stored.items())
        is_cached = any(timing.traits.first_epoch_only for timing in timings)
        if is_cached:
            bytes_per_image = 0.0
        target = None
        if target_rate is not None:
            target = judge(diagnosis, target_rate, target_source, bytes_per_image)
        readers = [passes[t.traits.name] for t in timings if t.traits.reads_files]
        peaks = [each.peak_memory for many in self._passes.values() for each in many]
        return Profile(
            source=subject.name,
            engine=subject.engine,
            images_per_s=diagnosis.images_per_s,
            spread=timings[-1].spread,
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
            advice=tuple(gains),
            no_gain=tuple(no_gain),
            hints=(*hints, *untried),
            notes=(*subject.notes, *self._notes, *wording.caveats(diagnosis, readers)),
            seconds=self._budget.spent,
        )

    def _timings(self) -> list[StageTiming]:
        """A stage that wasn't timed is counted with the one that it feeds, under both names."""
        minor = {cut.traits.name for cut in self._cuts if cut.is_minor}
        untimed: dict[str, StageTraits] = {}
        renamed: dict[str, str] = {}
        timings: list[StageTiming] = []
        for cut in self._cuts:
            name, traits = cut.traits.name, cut.traits
            for source in [untimed[name] for name in traits.inputs if name in untimed]:
                traits = _joined(source, traits, is_named=source.name not in minor)
            if not self._passes[name]:
                untimed[name] = traits
                continue
            renamed[name] = traits.name
            inputs = tuple(renamed[source] for source in traits.inputs if source in renamed)
            traits = dataclasses.replace(traits, inputs=inputs)
            self._passes[traits.name] = self._passes[name]
            timing = summarise(traits, self._passes[name], self._scales[name])
            missing = sum(
                t.cpu_seconds_per_image for t in timings if t.traits.name == cut.leaves_out
            )
            cpu_seconds = timing.cpu_seconds_per_image + missing
            timings.append(dataclasses.replace(timing, cpu_seconds_per_image=cpu_seconds))
        if untimed:
            self._notes.append(
                f"Not timed apart, and counted with the next stage: {', '.join(untimed)}. "
                "A higher --seconds may separate them."
            )
        return timings

    def _time_start(self, passes: dict[str, Pass]) -> tuple[float | None, int]:
        written = self._subject.as_written(passes)
        if written is None:
            return self._passes[self._cuts[-1].traits.name][0].first_seconds, 0
        build, seconds, memory = written
        affordable = min(self._budget.left / 2, self._budget.seconds * 2 * _START_SHARE)
        if self._has_time_for_a_pass() and seconds < affordable and memory < available_memory() / 2:
            try:
                probe = within(self._budget.left, build)
                return time_start(probe, patience=self._budget.left)
            except self._failures:
                self._is_stuck = True
        foreseen = (
            f" At the measured rates, filling the shuffle buffers would take about {seconds:,.1f} "
            f"s and {format_bytes(memory)}, which the peak memory leaves out."
        )
        self._notes.append(
            "The time to the first batch wasn't measured."
            + (foreseen if memory and math.isfinite(seconds) else "")
        )
        return None, 0

    def _advise(self, evidence: Evidence) -> tuple[list[Experiment], list[Experiment], list[Hint]]:
        proposals: list[Candidate | Hint] = []
        diagnosis = evidence.diagnosis

        def collect() -> None:
            reserve = self._budget.left * 0.6
            for proposal in self._subject.proposals(evidence, self._budget):
                proposals.append(proposal)
                if self._budget.left < reserve:
                    raise OverdueError

        self._say("Trying changes")
        try:
            within(self._budget.left if self._has_time_for_a_pass() else 0.0, collect)
        except (OverdueError, NoElementsError):
            self._notes.append("Time ran out before every change was considered: raise --seconds.")
        except self._subject.failures as error:
            raise self._subject.explain(error, "", self._budget) from error
        gains, no_gain, untried = try_out(
            [proposal for proposal in proposals if isinstance(proposal, Candidate)],
            self._cuts[-1].probe,
            self._budget,
            shortest=self._shortest_pass(),
            whole_rate=diagnosis.images_per_s if diagnosis.flattered_rate else None,
        )
        return gains, no_gain, [*(p for p in proposals if isinstance(p, Hint)), *untried]


def _joined(earlier: StageTraits, later: StageTraits, *, is_named: bool) -> StageTraits:
    both = f"{earlier.name.split(' to ')[0]} to {later.name.split(' to ')[-1]}"
    return dataclasses.replace(
        later,
        name=both if is_named else later.name,
        inputs=(*earlier.inputs, *later.inputs),
        width=max(earlier.width, later.width),
        reads_files=earlier.reads_files or later.reads_files,
        may_wait=earlier.may_wait or later.may_wait,
    )
