"""What reading costs, in waiting, in memory and in the GIL."""

import math
import os
import time
from pathlib import Path
from typing import Any

from benchmarks.contenders.ours import reader
from benchmarks.harness.worker import consume, peak_resident_bytes
from benchmarks.inputs.datasets import train_shards
from tfrecord_kit import Shuffle, open_dataset

_READERS = {"native": reader.arrays, "graph": reader.graph_batches}
_WINDOWS_HELD = 2


def seconds_to_first_batch(dataset: str, *, engine: str, **options: Any) -> dict[str, float]:
    started = time.perf_counter()
    iterator = iter(_READERS[engine](dataset, **options))
    images = next(iterator)[0]
    return {"value": time.perf_counter() - started, "images": len(images)}


def seconds_to_open(dataset: str, **options: Any) -> dict[str, float]:
    """Until an iterator stands ready. It reads no record, so the shards may be hollow."""
    started = time.perf_counter()
    pipeline = reader.graph_batches(dataset, **options)
    iter(pipeline)
    seconds = time.perf_counter() - started
    return {"value": seconds, "graph_bytes": len(pipeline._as_serialized_graph().numpy())}


def memory_over_epochs(
    dataset: str, *, engine: str, epochs: int, **options: Any
) -> dict[str, float]:
    examples = open_dataset(dataset).num_examples("train")
    iterator = iter(_READERS[engine](dataset, **options))
    arrived, peaks = 0, []
    for epoch in range(1, epochs + 1):
        arrived += consume(iterator, images=epoch * examples - arrived)
        peaks.append(peak_resident_bytes(os.getpid()))
    return {
        "value": peaks[-1],
        "images": arrived,
        "last_peak_over_first": peaks[-1] / peaks[0],
        "beyond_the_windows_bytes": peaks[-1] - _WINDOWS_HELD * _mean_window_bytes(dataset),
    }


def percent_holding_the_gil(dataset: str, *, seconds: float, **options: Any) -> dict[str, float]:
    from benchmarks.harness.gil import gil_samples  # Late: Numba would add to the memory rows.

    iterator = iter(reader.arrays(dataset, **options))
    consume(iterator, seconds=seconds / 10, images=4 * options["batch_size"])
    held, samples = gil_samples(lambda: consume(iterator, seconds=seconds))
    return {"value": 100 * held / samples, "samples": samples}


def _mean_window_bytes(dataset: str) -> float:
    """An epoch is cut into even windows, so they are somewhat smaller than the setting."""
    total = sum(shard.stat().st_size for shard in train_shards(Path(dataset)))
    return total / math.ceil(total / Shuffle().window_bytes)
