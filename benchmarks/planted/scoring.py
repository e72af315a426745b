"""Runs one case, and sets the profiler's claims beside plain timed loops."""

import time
from typing import Any

import tensorflow as tf

from benchmarks.planted.cases import Case, Fix
from tfrecord_kit import profile
from tfrecord_kit.profiling import Profile

_LOOP_SECONDS = 0.6
# Our reader has read two windows ahead when a loop starts, so the loop must outlast several.
_FEWEST_READER_IMAGES = 1280
_READER_ALLOWANCE = 2.5  # Our reader takes longer to build and to start.


def run_case(case: Case, *, runs: int, advice_runs: int, seconds: float) -> dict[str, Any]:
    dataset = case.build(Fix())
    seconds *= _READER_ALLOWANCE if case.reader else 1
    advice_runs = runs if case.stage is None else advice_runs
    results: list[dict[str, Any]] = []
    for run in range(runs):
        with_advice = run >= runs - advice_runs
        result = profile(
            case.reader() if case.reader else dataset,
            seconds=seconds * (3 if with_advice else 1),
            advice=with_advice,
            **case.reader_options,
        )
        if run % 2 == 0:  # A machine's speed drifts, so each run has a loop right next to it.
            plain = {"plain_images_per_s": plain_rate(case, dataset)}
        results.append(plain | (_scored(case, result, dataset) if with_advice else _claims(result)))
    return {
        "case": case.name,
        "planted": case.stage,
        "seconds": seconds,
        "runs": results,
    }


def plain_rate(case: Case, dataset: tf.data.Dataset) -> float:
    """What anyone would write: skip the start, then count images for a while."""
    iterator = iter(dataset)
    images, fewest = 0, _FEWEST_READER_IMAGES if case.reader else 0
    start = warm = 0.0
    for batch in iterator:
        now = time.perf_counter()
        warm = warm or now + _LOOP_SECONDS / 3
        if start:
            images += tf.nest.flatten(batch)[0].shape[0]
            if now - start >= _LOOP_SECONDS and images >= fewest:
                break
        elif now >= warm:
            start = now
    return images / (now - start)


def _claims(result: Profile) -> dict[str, Any]:
    return {"named": result.bottleneck, "cause": result.cause, "images_per_s": result.images_per_s}


def _scored(case: Case, result: Profile, unchanged: tf.data.Dataset) -> dict[str, Any]:
    scored = _claims(result) | {"advice": None, "no_gain": [e.kind for e in result.no_gain]}
    if result.advice:
        top = result.advice[0]
        scored["advice"] = {"kind": top.kind, "how": top.how, "stated": top.speedup, "real": None}
        if top.kind in case.kinds:
            fixed = case.build(Fix(top.kind, top.how))
            if top.kind == "cache":  # Its gain is promised for the epochs after the first.
                for _ in fixed.take(40):
                    pass
            scored["advice"]["real"] = plain_rate(case, fixed) / plain_rate(case, unchanged)
    return scored
