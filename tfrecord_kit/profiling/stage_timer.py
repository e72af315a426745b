"""Times a subject's cuts in the time at hand, and says which stage limits it."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.errors import option
from tfrecord_kit.profiling.advice.candidates import Evidence
from tfrecord_kit.profiling.measuring.budget import SHORTEST_PASS, Budget
from tfrecord_kit.profiling.measuring.compiling import once_compiled
from tfrecord_kit.profiling.measuring.diagnosis import diagnose
from tfrecord_kit.profiling.measuring.probe import NoElementsError
from tfrecord_kit.profiling.measuring.stopwatch import measure, stride_for
from tfrecord_kit.profiling.measuring.timings import Pass, StageTiming, StageTraits, summarise
from tfrecord_kit.profiling.subjects.base import Cut, Subject

_WHOLE_WEIGHT = 2  # Its rate is the headline, so the whole pipeline gets longer passes.
_PASS_WORTH_HALVING = 0.8
_OVERRUN = 0.8  # A stage's first pass may start until only this much of `keep` is left.


class StageTimer:
    def __init__(self, subject: Subject, budget: Budget) -> None:
        self._subject, self._budget = subject, budget
        *self._parts, self.whole = subject.cuts()
        self.passes: dict[str, list[Pass]] = defaultdict(list)
        self.scales = {self.whole.traits.name: 1.0}
        self.notes: list[str] = []
        self.is_stuck = False  # A call was left running, so the cores are no longer all ours.

    def time_fully(self, *, keep: float) -> None:
        """Times every cut, and leaves about `keep` seconds of the budget."""
        budget = self._budget
        # A long timeout, yet with time left to find the stage at fault if nothing comes.
        seconds = budget.pass_seconds(len(self._parts) / _WHOLE_WEIGHT + 2, keep=keep)
        first = self._measure(self.whole, seconds, budget.left * (0.8 if self._parts else 1.0))
        try:
            parts = sorted(self._scaled_parts(), key=lambda cut: cut.is_minor)
            # Two short passes at different moments withstand a busy spell better than one.
            seconds = budget.pass_seconds(len(parts) + _WHOLE_WEIGHT, keep=keep)
            twice = seconds >= _PASS_WORTH_HALVING + 2 * first.first_seconds
            self._time([*parts, self.whole] * (2 if twice else 1), keep)
        except NoElementsError as error:
            self.is_stuck = True
            self.notes.append(f"Timing stopped early: a part of the pipeline {error}.")

    def time_briefly(self, seconds: float, *, keep: float) -> None:
        """One pass over each stage that could be the limit. The whole has its passes already."""
        parts = self._scaled_parts()
        for cut in parts[:-1] if self.whole.is_minor else parts:
            if not (cut.is_minor or cut.traits.first_epoch_only) and self._budget.left > keep:
                if not (cut.probe.stride or cut.probe.batch_axes):  # This saves a restart.
                    cut.probe.stride = stride_for(self.whole_passes[-1].rate)
                self._measure(cut, seconds, self._budget.left)

    def _scaled_parts(self) -> list[Cut]:
        if self.has_time_for_a_pass():
            self.scales |= self._subject.scales(self._budget)
        return [cut for cut in self._parts if cut.traits.name in self.scales]

    def _time(self, cuts: Sequence[Cut], keep: float) -> None:
        weights = [_WHOLE_WEIGHT if cut is self.whole else 1 for cut in cuts]
        for position, cut in enumerate(cuts):
            least = keep if self.passes[cut.traits.name] else keep * _OVERRUN
            if self.has_time_for_a_pass() and self._budget.left > least:
                count = sum(weights[position:]) / weights[position]
                self._measure(cut, self._budget.pass_seconds(count, keep=keep), self._budget.left)

    def _measure(self, cut: Cut, seconds: float, timeout: float) -> Pass:
        timed = once_compiled(partial(measure, cut.probe, seconds, timeout=timeout), self._budget)
        self.passes[cut.traits.name].append(timed)
        return timed

    @property
    def whole_passes(self) -> list[Pass]:
        return self.passes[self.whole.traits.name]

    def has_time_for_a_pass(self) -> bool:
        start = self.whole_passes[-1].first_seconds
        return not self.is_stuck and self._budget.left > start + SHORTEST_PASS

    def evidence(self, target_rate: float | None) -> Evidence:
        timings, counted_with = self._timings()
        diagnosis = self._subject.with_inner_stages(diagnose(timings, usable_cores()))
        if counted_with:
            self.notes.append(
                f"Not timed apart, and counted with the next stage: {', '.join(self._untimed())}. "
                f"A higher {option('seconds')} may separate them."
            )
        return Evidence(
            diagnosis=dataclasses.replace(diagnosis, counted_with=counted_with),
            passes={name: passes[-1] for name, passes in self.passes.items() if passes},
            first_batch_s=None,
            target_rate=target_rate,
        )

    def _untimed(self) -> list[str]:
        return [cut.traits.name for cut in self._parts if not self.passes[cut.traits.name]]

    def _timings(self) -> tuple[list[StageTiming], dict[str, str]]:
        """The timings, and which stages share one: an untimed stage joins the one it feeds."""
        # These go unnamed, and don't make the stage that they feed a suspect.
        idle = {cut.traits.name for cut in self._parts if cut.traits.first_epoch_only}
        minor = {cut.traits.name for cut in self._parts if cut.is_minor}
        untimed: dict[str, StageTraits] = {}
        members: dict[str, list[str]] = {}
        renamed: dict[str, str] = {}
        counted_with: dict[str, str] = {}
        timings: list[StageTiming] = []
        for cut in (*self._parts, self.whole):
            name, traits = cut.traits.name, cut.traits
            members[name] = [name]
            for source in [source for source in traits.inputs if source in untimed]:
                if source not in idle or name in idle:
                    traits = _joined(
                        untimed[source], traits, is_named=untimed[source].name not in minor
                    )
                    members[name] += members[source]
            if not self.passes[name]:
                untimed[name] = traits
                continue
            renamed[name] = traits.name
            if len(members[name]) > 1:
                counted_with |= dict.fromkeys(members[name], traits.name)
            traits = dataclasses.replace(
                traits,
                inputs=tuple(renamed[source] for source in traits.inputs if source in renamed),
                fills_buffer=traits.fills_buffer and not self._outlasts_buffer(cut),
            )
            timing = summarise(traits, self.passes[name], self.scales[name])
            missing = sum(
                t.cpu_seconds_per_image for t in timings if t.traits.name == cut.leaves_out
            )
            cpu_seconds = timing.cpu_seconds_per_image + missing
            timings.append(dataclasses.replace(timing, cpu_seconds_per_image=cpu_seconds))
        return timings, counted_with

    def _outlasts_buffer(self, cut: Cut) -> bool:
        """Whether a pass over the whole took far more than the buffer after this cut holds."""
        image_bytes = self.passes[cut.traits.name][-1].element_bytes_per_image
        return max(each.images for each in self.whole_passes) * image_bytes > 3 * cut.buffer_bytes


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
