"""What reading costs: the wait for a first batch, memory, and the GIL."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders.streams import CROP, FLIP_AND_SATURATION, RAND_AUGMENT, Work
from benchmarks.harness.commands import Command
from benchmarks.harness.context import Context
from benchmarks.harness.residents import Call
from benchmarks.harness.rounds import Contender, Row
from benchmarks.harness.targets import Limit, Slowdown
from benchmarks.inputs import datasets

_OVER_2_GB = 10 * datasets.FLOWERS
_NOTHING_CACHED = "ours, empty kernel cache"
_GIL_CONTENDERS = ("flip and saturation", "crop and flip", "crop, flip and RandAugment")


def _cost(function: str, dataset: Path, work: Work, **arguments: Any) -> Call:
    arguments |= {"dataset": dataset, **work}
    return Call(f"benchmarks.contenders.ours.costs:{function}", arguments)


def _new_process(context: Context) -> dict[str, Contender]:
    flowers = datasets.flowers_192(context)
    kept, emptied = context.scratch(), context.scratch()

    def program(function: str, **settings: Any) -> Command:
        module, work = "benchmarks.contenders.ours.first_batch", json.dumps(FLIP_AND_SATURATION)
        argv = [sys.executable, "-m", module, function, flowers, work]
        return Command(argv, check=_one_batch, **settings)

    return {
        "ours": program("arrays", env={"NUMBA_CACHE_DIR": str(kept)}, warm_up_run=True),
        _NOTHING_CACHED: program("arrays", env={"NUMBA_CACHE_DIR": str(emptied)}, output=emptied),
        "ours, graph": program("graph_batches"),
    }


def _one_batch(printed: str) -> dict[str, Any]:
    shape = json.loads(printed)
    return {"images": shape[0], "kind": f"a batch of {'×'.join(map(str, shape))}"}


def _resume(context: Context) -> dict[str, Contender]:
    photos = datasets.original_flowers(context, _OVER_2_GB)
    return {
        f"{engine}, step {step:,}": replace(
            _cost("seconds_to_first_batch", photos, CROP, engine=engine, start_step=step),
            warm_up_call=True,
        )
        for engine in ("native", "graph")
        for step in (0, 1_000_000)
    }


def _huge_index(context: Context) -> dict[str, Contender]:
    # Not kept: a copy of out/ that doesn't know sparse files would write a terabyte.
    folder = context.scratch()
    shards = context.sized(10_000, smoke=20)
    datasets.run_apart("benchmarks.inputs.synthetic:write_hollow_dataset", folder, shards)
    work = {"batch_size": 1024, "image_size": 192}
    return {"ours, graph": replace(_cost("seconds_to_open", folder, work), warm_up_call=True)}


def _memory(context: Context, *, name: str, engine: str) -> dict[str, Contender]:
    photos = datasets.original_flowers(context, _OVER_2_GB)
    return {name: _cost("memory_over_epochs", photos, CROP, engine=engine, epochs=3)}


def _gil(context: Context) -> dict[str, Contender]:
    small, originals = datasets.flowers_192(context), datasets.original_flowers(context)
    jobs = (small, FLIP_AND_SATURATION), (originals, CROP), (originals, RAND_AUGMENT)
    return {
        name: _cost("percent_holding_the_gil", *job, seconds=context.sized(10, smoke=1))
        for name, job in zip(_GIL_CONTENDERS, jobs, strict=True)
    }


ROWS = [
    Row(
        name="read-start",
        title="First batch of the flowers, in a new process",
        unit="s",
        contenders=_new_process,
        targets=(
            Limit(at_most=2, aim=1),
            Limit(of=_NOTHING_CACHED, at_most=20),
            Limit(of="ours, graph"),
        ),
    ),
    Row(
        name="read-resume",
        title="Time to the first batch of 2.4 GB",
        unit="s",
        contenders=_resume,
        targets=tuple(
            Slowdown(of=f"{engine}, step 1,000,000", over=f"{engine}, step 0", at_most=1.5)
            for engine in ("native", "graph")
        ),
    ),
    Row(
        name="read-open",
        title="Open 100 million examples in 10,000 shards",
        unit="s",
        contenders=_huge_index,
        targets=(
            Limit(of="ours, graph", at_most=10),
            Limit(of="ours, graph", figure="graph_bytes", at_most=200e6),
        ),
    ),
    Row(
        name="read-memory",
        title="Memory over three epochs of 2.4 GB",
        unit="bytes",
        contenders=partial(_memory, name="ours", engine="native"),
        targets=(
            Limit(figure="beyond_the_windows_bytes", at_most=400e6, aim=250e6),
            Limit(figure="last_peak_over_first", at_most=1.1),
        ),
        repeats=1,
    ),
    Row(
        name="read-memory-graph",
        title="Memory of the graph engine over three epochs of 2.4 GB",
        unit="bytes",
        contenders=partial(_memory, name="ours, graph", engine="graph"),
        targets=(
            Limit(of="ours, graph", at_most=1.5e9),
            Limit(of="ours, graph", figure="last_peak_over_first", at_most=1.1),
        ),
        repeats=1,
    ),
    Row(
        name="read-gil",
        title="Share of the threads' time that holds the GIL",
        unit="%",
        contenders=_gil,
        targets=tuple(Limit(of=name, at_most=1) for name in _GIL_CONTENDERS),
        repeats=1,
    ),
]
