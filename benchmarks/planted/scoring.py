"""Runs one case once, and sets the profiler's claims beside plain timed loops.

python -m benchmarks.planted.scoring CASE RESULTS appends a line of JSON to the file RESULTS.
"""

import dataclasses
import importlib
import json
import statistics
import sys
import time
from collections.abc import Iterable
from typing import Any

from benchmarks.planted.cases import CASES, Fixes
from benchmarks.planted.reader_cases import Reading
from tfrecord_kit import profile

_WARM_UP_SECONDS = 0.75
_LOOP_SECONDS = 3.0
# Our reader has read two windows ahead when a loop starts, so the loop must outlast several.
_FEWEST_READER_IMAGES = 1280


def run_case(name: str) -> dict[str, Any]:
    """A machine's speed drifts, so loops come before and after the profile, and take turns."""
    build = getattr(importlib.import_module(f"benchmarks.planted.{CASES[name].module}"), name)
    unchanged = build(Fixes())
    plain_rates = [plain_rate(unchanged)]
    if isinstance(unchanged, Reading):
        result = profile(unchanged.folder, **unchanged.options)
    else:
        result = profile(unchanged)
    fixes = Fixes(result.plan.changes)
    fixed, fixed_rates = build(fixes), []
    for _ in range(2):
        plain_rates.append(plain_rate(unchanged))
        if result.plan.changes and not fixes.left_out:
            fixed_rates.append(plain_rate(fixed))
    before = statistics.fmean(plain_rates[1:])
    moves = [change for change in result.plan.changes if change.kind == "resize_first"]
    is_moved = moves and name.endswith("late_resize")
    return {
        "case": name,
        "named": result.bottleneck,
        "images_per_s": result.images_per_s,
        "plain_rates": plain_rates,
        "fixed_rates": fixed_rates,
        "plan": dataclasses.asdict(result.plan),
        "left_out": fixes.left_out,
        "applied": statistics.fmean(fixed_rates) / before if fixed_rates else None,
        "move_alone": plain_rate(build(Fixes(moves))) / before if is_moved else None,
        "advice": [each.kind for each in result.advice],
        "seconds": result.seconds,
    }


def plain_rate(batches: Iterable[Any]) -> float:
    if hasattr(batches, "collate_fn"):
        return _rate_of_epochs(batches)
    return _rate_of_stream(batches, _FEWEST_READER_IMAGES if isinstance(batches, Reading) else 0)


def _rate_of_stream(batches: Iterable[Any], fewest: int) -> float:
    """What anyone would write: skip the start, then count images for a while."""
    images, start, warm = 0, 0.0, 0.0
    for batch in batches:
        now = time.perf_counter()
        warm = warm or now + _WARM_UP_SECONDS
        if start:
            images += _size(batch)
            if now - start >= _LOOP_SECONDS and images >= fewest:
                break
        elif now >= warm:
            start = now
    return images / (now - start)


def _rate_of_epochs(loader: Iterable[Any]) -> float:
    """Whole epochs, as a training loop runs them, after one batch that starts lasting workers."""
    next(iter(loader))
    images, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < _LOOP_SECONDS:
        images += sum(map(_size, loader))
    return images / seconds


def _size(batch: Any) -> int:
    images = batch["image"] if isinstance(batch, dict) else batch
    return (images[0] if isinstance(images, tuple | list) else images).shape[0]


if __name__ == "__main__":
    line = json.dumps(run_case(sys.argv[1]))
    with open(sys.argv[2], "a") as results:
        print(line, file=results)
