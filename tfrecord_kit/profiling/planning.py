"""Finds a plan: applies the best change, measures again, and goes on while something gains."""

from collections.abc import Callable
from functools import partial

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.errors import option
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence
from tfrecord_kit.profiling.advice.experiments import (
    LEAST_GAIN,
    ROUNDS,
    Baseline,
    Trial,
    TrialRunner,
)
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.probe import NoElementsError, Probe
from tfrecord_kit.profiling.results import Experiment, Hint, Plan
from tfrecord_kit.profiling.stage_timer import StageTimer
from tfrecord_kit.profiling.subjects.base import Subject

_CONFIRMING_SHARE = 0.13  # Of the whole budget.
_STEP_SHARE = 0.4  # Of the time that is left, once the step has found a gain.
_PROPOSING_SHARE = 0.4
_BRIEF_PASSES = 50  # So many would fit in the time that is left.


class Planner:
    """The search for a plan. Afterwards `advice` and `no_gain` hold each change tried alone."""

    def __init__(self, budget: Budget, runner: TrialRunner, say: Callable[[str], None]) -> None:
        self._budget, self._runner, self._say = budget, runner, say
        self._keep = 0.0
        self._chosen: list[Trial] = []
        self.plan = Plan()
        self.advice: list[Experiment] = []
        self.no_gain: list[Experiment] = []
        self.hints: list[Hint] = []
        self.notes: list[str] = []

    def run(self, subject: Subject, timer: StageTimer, evidence: Evidence, *, keep: float) -> None:
        """Searches until about `keep` seconds of the budget are left."""
        self._keep = keep + self._budget.seconds * _CONFIRMING_SHARE
        self._say("Trying changes")
        trials, self.hints, is_complete = self._proposals(subject, timer, evidence)
        if not is_complete:
            self.notes.append(
                f"Time ran out before every change was considered: raise {option('seconds')}."
            )
        self._try_out(trials, timer, evidence)
        if self._choose(trials, evidence):
            self._stack_on(subject, evidence)
            self._try_out(trials, timer, evidence, share=0.7)  # Those that it left open.
        if self._chosen:
            self._confirm(timer.whole.probe, _baseline(timer, evidence), keep)
        self._report(trials)

    def _proposals(
        self, subject: Subject, timer: StageTimer, evidence: Evidence
    ) -> tuple[list[Trial], list[Hint], bool]:
        """The trials, most promising first; the hints; and whether there was time for all."""
        budget, hints = self._budget, []
        candidates: list[Candidate] = []
        applied = {(trial.candidate.kind, trial.candidate.functions) for trial in self._chosen}
        reserve = budget.left - (budget.left - self._keep) * _PROPOSING_SHARE

        def collect() -> bool:
            for proposal in subject.proposals(evidence, budget):
                if isinstance(proposal, Hint):
                    hints.append(proposal)
                elif (proposal.kind, proposal.functions) not in applied:
                    candidates.append(proposal)
                if candidates and self._is_provisional:
                    break
                if candidates and budget.left < reserve:
                    return False
            return True

        try:
            is_complete = within(budget.left if timer.has_time_for_a_pass() else 0.0, collect)
        except (OverdueError, NoElementsError):
            is_complete = False
        ranked = sorted(candidates, key=lambda each: -each.share)
        return list(map(Trial, ranked)), list(hints), is_complete

    def _try_out(
        self, trials: list[Trial], timer: StageTimer, evidence: Evidence, share: float = _STEP_SHARE
    ) -> None:
        left = self._budget.left
        self._runner.try_out(
            trials,
            timer.whole.probe,
            _baseline(timer, evidence),
            keep=self._keep,
            keep_after_a_gain=left - (left - self._keep) * share,
        )

    def _stack_on(self, subject: Subject, evidence: Evidence) -> None:
        budget, untried = self._budget, ["further changes"]
        try:
            while changed := within(budget.left - self._keep, partial(subject.after, self._last)):
                self._say(f"Trying more changes after: {self._last.change}")
                subject, timer = changed, StageTimer(changed, budget)
                timer.whole_passes.extend(self._runner.passes[self._last.probe])
                if (
                    not self._is_provisional
                ):  # Otherwise nothing has changed that could be measured.
                    timer.time_briefly(budget.pass_seconds(_BRIEF_PASSES), keep=self._keep)
                    # With no target, since a training step would hide what a change gains.
                    evidence = timer.evidence(target_rate=None)
                if budget.left < self._keep:
                    raise OverdueError
                trials, _, is_complete = self._proposals(subject, timer, evidence)
                self._try_out(trials, timer, evidence)
                if not self._choose(trials, evidence):
                    untried = [trial.candidate.change for trial in trials if _is_untried(trial)]
                    untried += [] if is_complete else ["further changes"]
                    break
            else:
                untried = []
        except (OverdueError, NoElementsError):
            pass
        except subject.failures as error:
            self.notes.append(f"Looking for further changes failed ({type(error).__name__}).")
            untried = []
        if self._is_provisional:
            self._chosen.pop()
        if untried:
            self.notes.append(
                f"Not tried on top of the plan: {'; '.join(untried)}. A higher "
                f"{option('seconds')} gives time for more."
            )

    @property
    def _last(self) -> Candidate:
        return self._chosen[-1].candidate

    @property
    def _is_provisional(self) -> bool:
        return bool(self._chosen) and not self._chosen[-1].gains

    def _choose(self, trials: list[Trial], evidence: Evidence) -> bool:
        """Adds the best trial to the plan, and says whether there was one.

        Where two stages limit the rate together, neither's fix gains without the other's. So while
        cores are idle, a harmless change is added provisionally. It stays if the next gains.
        """
        best = _best(trials)
        harmless = [t for t in trials if t.ratios and t.speedup > 0.9 and t.candidate.adds_threads]
        if (
            not (best or self._is_provisional)
            and len(harmless) > 1
            and evidence.diagnosis.cause != "cpu"
        ):
            best = max(harmless, key=lambda trial: trial.speedup)
        if best:
            self._chosen.append(best)
        return bool(best)

    def _confirm(self, whole: Probe, known: Baseline, keep: float) -> None:
        self._say("Timing the plan")
        first, last = self._chosen[0].candidate, self._last
        if first.control:  # These passes then add nothing to the overall rate, which needs its own.
            keep = max(keep, self._budget.left * 0.45)
        speedup = self._runner.compare_afresh(last.probe, first.control or whole, known, keep=keep)
        if speedup is None:
            del self._chosen[1:]
            speedup = self._chosen[0].speedup
            self.notes.append("There was no time to measure the plan again after choosing it.")
        ceiling = self._last.ceiling
        for trial in self._chosen[:-1]:
            ceiling *= trial.speedup
        if speedup < LEAST_GAIN[ROUNDS]:  # Its trial was lucky.
            self._chosen[0].ratios[-1] = speedup
            return
        changes = (trial.candidate.described() for trial in self._chosen)
        self.plan = Plan(changes=tuple(changes), speedup=min(speedup, ceiling))

    def _report(self, trials: list[Trial]) -> None:
        planned = {(change.kind, change.functions) for change in self.plan.changes}
        for trial in trials:
            is_refuted = trial in self._chosen and not planned
            if trial.gains and not is_refuted:
                self.advice.append(trial.outcome())
            elif is_refuted or not _is_untried(trial):
                self.no_gain.append(trial.outcome())
            elif (trial.candidate.kind, trial.candidate.functions) not in planned:
                reason = trial.failure or f"time ran out, so raise {option('seconds')}"
                self.hints.append(trial.candidate.untried(reason))
        self.advice.sort(key=lambda gain: -gain.speedup)


def _baseline(timer: StageTimer, evidence: Evidence) -> Baseline:
    diagnosis, timed = evidence.diagnosis, timer.whole_passes[-1]
    return Baseline(
        rate=diagnosis.images_per_s,
        is_buffered=diagnosis.buffered_rate is not None,
        least_seconds=timed.least_seconds,
    )


def _is_untried(trial: Trial) -> bool:
    return trial.is_open or bool(trial.failure)


def _best(trials: list[Trial]) -> Trial | None:
    gains = [trial for trial in trials if trial.gains]
    kinds = {trial.candidate.kind for trial in gains}

    def rank(trial: Trial) -> tuple[bool, bool, float]:
        # A gain against a simulated step is of another sort than the others, and can't be added.
        candidate = trial.candidate
        return not candidate.probe.step_seconds, candidate.goes_after not in kinds, trial.speedup

    return max(gains, key=rank, default=None)
