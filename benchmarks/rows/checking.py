"""`tfrk verify`, beside the least that TensorFlow can do to read the same records."""

import json
import sys
from collections.abc import Callable
from typing import Any

from benchmarks.harness.commands import Command
from benchmarks.harness.context import TFRK, BenchmarkError, Context
from benchmarks.harness.rounds import Contender, Row
from benchmarks.harness.targets import Speedup
from benchmarks.inputs import datasets

_PEER = "TFRecordDataset"


def _verify(context: Context) -> dict[str, Contender]:
    folder = datasets.original_flowers(context, 10 * datasets.FLOWERS)
    written = json.loads((folder / "manifest.json").read_text())["counts"]["written"]

    def reads_all(count_in: Callable[[str], int]) -> Callable[[str], dict[str, Any]]:
        def check(printed: str) -> dict[str, Any]:
            if (count := count_in(printed)) != written:
                raise BenchmarkError(f"{count:,} records were read, and there are {written:,}.")
            return {"images": count}

        return check

    ours = [TFRK, "verify", folder, "--json"]
    theirs = [sys.executable, "-m", "benchmarks.contenders.tensorflow.bare_pass", folder]
    return {
        "ours": Command(
            ours, check=reads_all(lambda printed: json.loads(printed)["records"]), warm_up_run=True
        ),
        _PEER: Command(theirs, check=reads_all(int)),
    }


ROWS = [
    Row(
        name="verify",
        title="Verify 36,700 photos, 2.4 GB",
        unit="s",
        contenders=_verify,
        targets=(Speedup(over=_PEER, at_least=1),),
    )
]
