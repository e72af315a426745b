"""Whole runs on a made-up pipeline, whose rates are scripted and whose passes move the clock."""

import dataclasses
import itertools
import math
from types import SimpleNamespace

import pytest

from tfrecord_kit.errors import DataError
from tfrecord_kit.profiling import session, stage_timer
from tfrecord_kit.profiling.advice import experiments
from tfrecord_kit.profiling.advice.candidates import Candidate
from tfrecord_kit.profiling.measuring import budget
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.profiling.measuring.timings import Pass, StageTraits
from tfrecord_kit.profiling.subjects.base import Cut, Subject


class Scripted(Subject):
    """Each change multiplies the rate by its factors, a pass at a time. The last one stays."""

    name, failures = "scripted", (DataError,)
    batch_shape = None

    def __init__(self, changes, rate=1000.0, ceiling=math.inf, stages=1):
        self.notes, self._changes, self._rate, self._ceiling = [], changes, rate, ceiling
        self._cuts = [
            Cut(
                traits=StageTraits(name=f"stage {n}", inputs=(f"stage {n - 1}",) * bool(n)),
                probe=Probe(dataset=itertools.repeat(rate)),
            )
            for n in range(stages)
        ]

    def cuts(self):
        return self._cuts

    def proposals(self, evidence, budget):
        for kind, factors in self._changes.items():
            endless = itertools.chain(factors, itertools.repeat(factors[-1]))
            probe = Probe(dataset=(self._rate * factor for factor in endless))
            words = {"change": kind, "how": "so", "cost": "none", "functions": (f"{kind}_it",)}
            yield Candidate(kind=kind, probe=probe, ceiling=self._ceiling, **words)

    def after(self, change):
        return Scripted(self._changes, self._rate * self._changes[change.kind][-1])

    def as_written(self, passes):
        return None

    def stored_bytes_per_image(self, passes):
        return {}

    def explain(self, error, where, budget):
        return error


@pytest.fixture
def run(monkeypatch):
    def run(subject, *, speed=lambda now: 1.0):
        clock = SimpleNamespace(now=0.0)

        def measure(probe, seconds, *, timeout):
            if not (rate := next(probe.dataset) * speed(clock.now)):
                raise DataError("broken")
            seconds = max(seconds, 4 * 32 / rate)
            clock.now += min(seconds, timeout)
            images = rate * seconds
            return Pass(
                images=images,
                seconds=seconds,
                cpu_seconds=seconds,
                idle_cores=7,
                images_per_element=32,
            )

        monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: clock.now))
        monkeypatch.setattr(experiments, "measure", measure)
        monkeypatch.setattr(stage_timer, "measure", measure)
        result = session.run(subject, budget.Budget(30))
        assert result.seconds <= 30
        return result

    return run


def kinds(found):
    return [each.kind for each in found]


def test_the_best_change_is_applied_and_others_stack_while_they_gain(run):
    result = run(Scripted({"fair": [2], "none": [1], "best": [4]}))

    assert result.to_dict()["plan"]["changes"][0]["functions"] == ("best_it",)
    assert (kinds(result.plan.changes), result.plan.speedup) == (["best", "fair"], pytest.approx(8))
    assert [(gain.kind, gain.speedup) for gain in result.advice] == [("best", 4), ("fair", 2)]
    assert kinds(result.no_gain) == ["none"]


def test_a_lucky_trial_does_not_inflate_the_plan(run):
    assert run(Scripted({"lucky": [9, 2]})).plan.speedup == pytest.approx(2)

    result = run(Scripted({"fluke": [1.6, 1.6, 1]}))

    assert (result.plan.changes, result.plan.speedup, result.advice) == ((), 1, ())
    assert kinds(result.no_gain) == ["fluke"]


def test_only_gains_beyond_the_noise_are_advised(run):
    result = run(Scripted({"erratic": [1.9, 1.05, 1.11], "slight": [1.07], "worse": [0.8]}))

    assert (result.plan.changes, result.advice, result.hints) == ((), (), ())
    assert kinds(result.no_gain) == ["erratic", "slight", "worse"]


def test_a_machine_that_speeds_up_makes_no_gain_and_the_rate_is_of_the_whole_run(run):
    result = run(Scripted({"same": [1]}, stages=4), speed=lambda now: 1 + now / 30)

    assert result.advice == ()
    assert 1150 < result.images_per_s == result.stages[-1].images_per_s < 1400


def test_a_gain_on_a_local_sample_is_capped_by_the_real_bandwidth(run):
    result = run(Scripted({"raw": [5]}, ceiling=1.5))

    assert result.plan.speedup == result.advice[0].speedup == 1.5
    assert run(Scripted({"raw": [5]}, ceiling=0.2)).advice == ()


def test_a_slow_pipeline_has_its_first_change_tried_and_the_rest_named(run):
    others = {f"other {n}": [1] for n in range(5)}

    result = run(Scripted({"big": [10], **others}, rate=20, stages=7))

    assert kinds(result.plan.changes) == ["big"]
    assert "other 4" in kinds(result.hints)
    assert "time ran out" in result.hints[-1].text


def test_two_remedies_that_gain_only_together_are_both_planned(run, monkeypatch):
    class Twins(Scripted):
        def proposals(self, evidence, budget):
            for candidate in super().proposals(evidence, budget):
                yield dataclasses.replace(candidate, adds_threads=True)

        def after(self, change):
            return Scripted({"second": [3]})

    monkeypatch.setattr(stage_timer, "usable_cores", lambda: 8)

    result = run(Twins({"first": [1], "second": [1]}))

    assert (kinds(result.plan.changes), result.plan.speedup) == (["first", "second"], 3)
    assert result.advice == ()


def test_a_change_that_breaks_the_pipeline_does_not_stop_the_others(run):
    result = run(Scripted({"broken": [0], "good": [2]}))

    assert kinds(result.plan.changes) == ["good"]
    assert "the pipeline failed" in result.hints[0].text
