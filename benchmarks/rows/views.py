"""Reading several views of each image."""

from benchmarks.contenders.streams import LOADER_PEERS, loader_peers
from benchmarks.harness.context import Context
from benchmarks.harness.residents import Stream
from benchmarks.harness.rounds import Row
from benchmarks.harness.targets import Speedup
from benchmarks.inputs import datasets

_BATCH = 16  # So that a turn has many batches of the slowest.


def _dino(context: Context) -> dict[str, Stream]:
    ours = {"dataset": datasets.original_flowers(context), "batch_size": _BATCH}
    theirs = {"photos": datasets.original_photos(context), "batch_size": _BATCH}
    return {"ours": Stream("benchmarks.contenders.ours.views:batches", ours)} | loader_peers(
        "views", **theirs
    )


ROWS = [
    Row(
        name="read-views",
        title="Read photos as DINO's 2 + 8 crops, with its colour steps",
        unit="images/s",
        contenders=_dino,
        targets=(Speedup(over=LOADER_PEERS, at_least=3),),
    )
]
