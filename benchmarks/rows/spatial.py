"""Reading boxes and masks."""

from functools import partial

from benchmarks.contenders.streams import LOADER_PEERS, loader_peers
from benchmarks.harness.context import Context
from benchmarks.harness.residents import Stream
from benchmarks.harness.rounds import Row
from benchmarks.harness.targets import Speedup
from benchmarks.inputs import datasets

_BATCH = 16
_WORK = {"batch_size": _BATCH, "image_size": 512, "augment": ["scale_jitter", "flip"]}


def _jittered(label: str, context: Context) -> dict[str, Stream]:
    ours = {"dataset": datasets.annotated_flowers(context, label), **_WORK}
    theirs = {"folder": datasets.annotated_photos(context), "label": label, "batch_size": _BATCH}
    return {
        "ours": Stream("benchmarks.contenders.ours.reader:spatial_arrays", ours)
    } | loader_peers("jitter", **theirs)


ROWS = [
    Row(
        name=f"read-{label}",
        title=f"Read photos with {label} at 512 px, with scale jitter and a flip",
        unit="images/s",
        contenders=partial(_jittered, label),
        targets=(Speedup(over=LOADER_PEERS, at_least=2),),
    )
    for label in ("boxes", "masks")
]
