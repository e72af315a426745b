"""Tries each change in turns with the unchanged pipeline, and keeps gains beyond the noise."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfrecord_kit.profiling.advice.candidates import Candidate
from tfrecord_kit.profiling.measuring.budget import SHORTEST_PASS, Budget
from tfrecord_kit.profiling.measuring.compiling import StillCompilingError, compiling_for
from tfrecord_kit.profiling.measuring.probe import NoElementsError, Probe
from tfrecord_kit.profiling.measuring.stopwatch import measure
from tfrecord_kit.profiling.measuring.timings import Pass, pooled_rate
from tfrecord_kit.profiling.results import Experiment

ROUNDS = 3
# By the number of rounds made: the gain that counts, and the one that needs no further round.
LEAST_GAIN = {1: 2.0, 2: 1.3, 3: 1.12}
_PLAIN_GAIN = {1: 2.0, 2: 1.5, 3: 1.18}
_SOME_GAIN = 1.04
_BAD_LUCK = 0.85  # A real gain may come out this low in one round.
_PASSES_FOR_EACH = 8  # What is left is shared out as if each change took so many, later steps too.


class Baseline(NamedTuple):
    """The unchanged pipeline's rate, used where a pass would be too slow or misleading."""

    rate: float
    is_buffered: bool  # A buffer would serve a pass.
    least_seconds: float  # That a pass takes.

    def stands_in(self, control: Probe, *, is_whole: bool, spare: float) -> bool:
        is_slow = self.least_seconds > spare / 12 and not control.step_seconds
        return is_slow or (self.is_buffered and is_whole)


@dataclass(eq=False)
class Trial:
    """A candidate, and its rate over the control's in each round so far."""

    candidate: Candidate
    ratios: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def speedup(self) -> float:
        return min(statistics.median(self.ratios), self.candidate.ceiling)

    @property
    def is_plain_gain(self) -> bool:
        return bool(self.ratios) and min(self.ratios) >= _PLAIN_GAIN[len(self.ratios)]

    @property
    def gains(self) -> bool:
        """Whether the rounds agree on a gain. The fewer they are, the larger it has to be."""
        rounds = len(self.ratios)
        if self.failure or not rounds or self.candidate.ceiling <= LEAST_GAIN[ROUNDS]:
            return False
        if min(self.ratios) < _SOME_GAIN or statistics.median(self.ratios) < LEAST_GAIN[rounds]:
            return False
        logs = [math.log(ratio) for ratio in self.ratios]
        return self.is_plain_gain or (
            statistics.fmean(logs) > 3 * statistics.stdev(logs) / math.sqrt(rounds)
        )

    @property
    def is_open(self) -> bool:
        """Whether another round could still change the outcome."""
        if self.failure or len(self.ratios) == ROUNDS or self.gains:
            return False
        return min(self.ratios, default=1) >= _BAD_LUCK and (
            len(self.ratios) < 2 or min(self.ratios) >= _SOME_GAIN
        )

    def outcome(self) -> Experiment:
        ratios = [min(ratio, self.candidate.ceiling) for ratio in self.ratios]
        change = vars(self.candidate.described())
        return Experiment(**change, speedup=self.speedup, speedup_range=(min(ratios), max(ratios)))


class TrialRunner:
    """Times probes as a training loop would run them, and remembers each pass."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.passes: dict[Probe, list[Pass]] = defaultdict(list)

    def time(self, probe: Probe, seconds: float, *, to_compile: float = math.inf) -> float:
        budget, fetched = self._budget, probe
        if budget.left < SHORTEST_PASS:
            raise NoElementsError
        if probe.batch_axes:  # A training loop fetches every batch, and no change saves that.
            fetched = replace(probe, stride=1)
        timed = compiling_for(to_compile, lambda: measure(fetched, seconds, timeout=budget.left))
        self.passes[probe].append(timed)
        return timed.rate

    def try_out(
        self,
        trials: Sequence[Trial],
        whole: Probe,
        known: Baseline,
        *,
        keep: float,
        keep_after_a_gain: float,
    ) -> None:
        """Makes the missing rounds, and leaves `keep` seconds. The first trial always gets one."""
        budget = self._budget
        seconds = budget.pass_seconds(_PASSES_FOR_EACH * min(len(trials) + 1, 4))
        try:
            for done in range(ROUNDS):
                control_rates: dict[Probe, float] = {}
                running = [trial for trial in trials if trial.is_open and len(trial.ratios) == done]
                for trial in sorted(running, key=lambda each: -each.speedup) if done else running:
                    has_any = any(each.ratios for each in trials)
                    has_gain = any(each.gains for each in trials)
                    spare = budget.left - (keep_after_a_gain if has_gain and done else keep)
                    if spare < known.least_seconds / 2 and has_any:
                        break
                    control = trial.candidate.control or whole
                    if known.stands_in(control, is_whole=control is whole, spare=spare):
                        control_rates.setdefault(control, known.rate)
                    to_compile = spare * (0.1 if has_gain else 0.6)
                    self._run(trial, control, control_rates, seconds, to_compile)
        except NoElementsError:
            pass  # Out of time. A pass that was given up on may still be using the cores.

    def _run(
        self,
        trial: Trial,
        control: Probe,
        control_rates: dict[Probe, float],
        seconds: float,
        to_compile: float,
    ) -> None:
        try:
            if control not in control_rates:
                control_rates[control] = self.time(control, seconds)
            rate = self.time(trial.candidate.probe, seconds, to_compile=to_compile)
            trial.ratios.append(rate / control_rates[control])
        except StillCompilingError:
            trial.failure = "there was no time to compile its kernels, so profile again"
        except trial.candidate.probe.failures as error:
            trial.failure = f"with it, the pipeline failed ({type(error).__name__})"

    def compare_afresh(
        self, changed: Probe, control: Probe, known: Baseline, *, keep: float
    ) -> float | None:
        """The speed-up in new passes: those that chose the change may have been lucky."""
        budget, is_known = self._budget, known.is_buffered
        firsts = len(self.passes[changed]), len(self.passes[control])
        try:
            for rounds_left in range(ROUNDS, 0, -1):
                self.time(changed, budget.pass_seconds(2 * rounds_left + 0.5, keep=keep))
                if not is_known and budget.left - keep > known.least_seconds:
                    self.time(control, budget.pass_seconds(2 * rounds_left - 0.5, keep=keep))
                if budget.left - keep < known.least_seconds:
                    break
        except NoElementsError:
            pass
        after, before = self.passes[changed][firsts[0] :], self.passes[control][firsts[1] :]
        if not after:
            return None
        return pooled_rate(after) / (pooled_rate(before) if before else known.rate)
