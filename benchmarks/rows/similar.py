"""`tfrk verify --similar`, at two sizes."""

import json
from typing import Any

from benchmarks.harness.commands import Command
from benchmarks.harness.context import TFRK, BenchmarkError, Context
from benchmarks.harness.rounds import Contender, Row
from benchmarks.harness.targets import Slowdown
from benchmarks.inputs import datasets

_TENTH = "a tenth of the photos"


def _finds_the_repeats(printed: str) -> dict[str, Any]:
    report = json.loads(printed)
    grouped = sum(map(len, report["similar"]))
    # From this many on, every photo is there more than once.
    if report["records"] >= datasets.FLOWERS and grouped < 0.95 * report["records"]:
        raise BenchmarkError(f"Only {grouped:,} of {report['records']:,} repeats were grouped.")
    return {"images": report["records"]}


def _similar(context: Context) -> dict[str, Contender]:
    return {
        name: Command(
            [TFRK, "verify", datasets.original_flowers(context, count), "--similar", "--json"],
            check=_finds_the_repeats,
        )
        for name, count in {"ours": 10 * datasets.FLOWERS, _TENTH: datasets.FLOWERS}.items()
    }


ROWS = [
    Row(
        name="verify-similar",
        title="Find the near copies among 36,700 photos, 2.4 GB",
        unit="s",
        contenders=_similar,
        targets=(Slowdown(of="ours", over=_TENTH, at_most=12),),
    )
]
