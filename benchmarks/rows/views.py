"""Reading several views of each image."""

from benchmarks.harness.context import Context
from benchmarks.harness.environments import peer_python
from benchmarks.harness.residents import Stream
from benchmarks.harness.rounds import Row
from benchmarks.harness.targets import Speedup
from benchmarks.inputs import datasets
from tfrecord_kit.common.machine import usable_cores

_PEERS = "torchvision", "albumentations"
_BATCH = 16  # So that a turn has many batches of the slowest.


def _dino(context: Context) -> dict[str, Stream]:
    ours = {"dataset": datasets.original_flowers(context), "batch_size": _BATCH}
    theirs = {"photos": datasets.original_photos(context), "batch_size": _BATCH}
    theirs["workers"] = usable_cores()
    return {"ours": Stream("benchmarks.contenders.ours.views:batches", ours)} | {
        name: Stream(
            "benchmarks.contenders.views:batches", theirs | {"library": name}, python=peer_python
        )
        for name in _PEERS
    }


ROWS = [
    Row(
        name="read-views",
        title="Read photos as DINO's 2 + 8 crops, with its colour steps",
        unit="images/s",
        contenders=_dino,
        targets=(Speedup(over=_PEERS, at_least=3),),
    )
]
