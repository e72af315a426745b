"""Reading on 1, 2, 4… and all of this machine's cores, and onto its GPU."""

import os
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.contenders import streams
from benchmarks.contenders.streams import CROP, FLIP_AND_SATURATION, Work
from benchmarks.harness.context import Context
from benchmarks.harness.residents import Stream
from benchmarks.harness.rounds import Row
from benchmarks.harness.targets import Speedup
from benchmarks.inputs import datasets
from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.common.text import plural

_MOST = usable_cores()
_COUNTS = [*(2**power for power in range((_MOST - 1).bit_length())), _MOST]
# Each loop, and the packages of which one shows that this Python's framework is built for a GPU.
_GPU_LOOPS = {
    "to_jax": ("jax-cuda12-plugin", "jax-cuda13-plugin"),
    "torch_loader": ("triton",),
}


def _augmented(context: Context) -> dict[str, Stream]:
    flowers = datasets.flowers_192(context)
    peer = streams.torchvision(context, datasets.stored_photos(context, flowers), saturation=True)
    return _on_each_count(flowers, FLIP_AND_SATURATION, peer)


def _cropped(context: Context) -> dict[str, Stream]:
    return _on_each_count(datasets.original_flowers(context), CROP, streams.torchvision(context))


def _on_each_count(dataset: Path, work: Work, peer: Stream) -> dict[str, Stream]:
    if _is_installed("torchvision"):
        peer = replace(peer, python=None)
    contenders = {}
    for count in _COUNTS:
        with_workers = replace(peer, arguments={**peer.arguments, "workers": count})
        contenders[_name("ours", count)] = _pinned(streams.arrays(dataset, work), count)
        contenders[_name("torchvision", count)] = _pinned(with_workers, count)
    for loop, packages in _GPU_LOOPS.items():
        if Path("/dev/nvidiactl").exists() and _is_installed(*packages):
            contenders[f"ours, {loop} onto the GPU"] = Stream(
                f"benchmarks.contenders.ours.onto_gpu:{loop}",
                {"dataset": dataset, **work},
                env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # The loops share the GPU.
            )
    return contenders


def _pinned(stream: Stream, count: int) -> Stream:
    cpus = sorted(os.sched_getaffinity(0), key=_place_in_its_core)[:count]
    arguments = {"function": stream.function, "cpus": cpus, "arguments": stream.arguments}
    return replace(stream, function="benchmarks.contenders.pinned:batches", arguments=arguments)


def _place_in_its_core(cpu: int) -> tuple[int, int]:
    """Sorts each core's first hardware thread before any core's second."""
    mask = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text()
    return (int(mask.replace(",", ""), 16) % 2**cpu).bit_count(), cpu


def _is_installed(*packages: str) -> bool:
    return any(list(distributions(name=name)) for name in packages)


def _name(reader: str, count: int) -> str:
    return f"{reader}, {plural(count, 'core')}"


_TARGETS = (
    *(Speedup(of=_name("ours", count), over=_name("torchvision", count)) for count in _COUNTS),
    *(Speedup(of=_name("ours", count), over=_name("ours", 1)) for count in _COUNTS[1:]),
)
ROWS = [
    Row(
        name="scale-augment",
        title="Read 192 px JPEGs, flip and saturation, on more and more cores",
        unit="images/s",
        contenders=_augmented,
        targets=_TARGETS,
    ),
    Row(
        name="scale-crop",
        title="Read photos, crop and flip, on more and more cores",
        unit="images/s",
        contenders=_cropped,
        targets=_TARGETS,
    ),
]
