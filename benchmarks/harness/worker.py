"""The process in which a Stream or a Call lives. It answers, stops, and is woken for each turn.

It also runs in the peers' environment, so it needs nothing but NumPy and psutil.
"""

import json
import os
import pkgutil
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

Answers = Iterator[dict[str, Any]]

_INSPECTED_IMAGES = 1024


def peak_resident_bytes(pid: int) -> int:
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 if peak else 0


def stream_answers(
    batches: Iterable[Any], *, seconds: float, warm_up_seconds: float, warm_up_images: int
) -> Answers:
    """Answers once when loaded, once when warm, and then after each turn."""
    yield {}
    iterator = iter(batches)
    inspected = min(warm_up_images, _INSPECTED_IMAGES)
    description = _describe(iterator, inspected)
    consume(iterator, seconds=warm_up_seconds, images=warm_up_images - inspected)
    yield {}
    while True:
        # What was ready or half done when the process stopped arrives before the clock starts.
        consume(iterator, seconds=seconds / 15)
        images, costs = _costs_of(lambda: consume(iterator, seconds=seconds))
        yield {"value": images / costs["seconds"], "images": images, **costs, **description}


def call_answers(function: Callable[[], Any], *, warm_up: bool) -> Answers:
    yield {}
    if warm_up:
        function()
    yield {}
    while True:
        result, costs = _costs_of(function)
        figures = dict(result) if isinstance(result, dict) else {"value": result}
        fields = {key: figures.pop(key) for key in ("value", "images", "kind") if key in figures}
        yield {**fields, **costs, "figures": figures}


def consume(batches: Iterator[Any], *, seconds: float = 0, images: int = 1) -> int:
    """Takes batches until both the time and the count are reached, and returns the count."""
    deadline, arrived = time.perf_counter() + seconds, 0
    for batch in batches:
        arrived += len(_images_of(batch))
        if arrived >= images and time.perf_counter() >= deadline:
            return arrived
    raise ValueError("The stream ended. It must repeat for ever.")


def _images_of(batch: Any) -> Any:
    return batch[0]["image"] if isinstance(batch[0], dict) else batch[0]


def _describe(batches: Iterator[Any], count: int) -> dict[str, Any]:
    import numpy as np

    shapes, pixels = set(), []
    while len(pixels) < 2 or sum(map(len, pixels)) < count:
        batch = next(batches)
        images, labels = np.asarray(_images_of(batch)), np.asarray(batch[1])
        shapes.add(f"{'×'.join(map(str, images.shape))} with {len(labels)} labels")
        pixels.append(images[:, ::7, ::7].astype(np.float32))
    if np.array_equal(pixels[0], pixels[1]):
        raise ValueError("The stream gives the same batch again and again.")
    values = np.concatenate([some.ravel() for some in pixels])
    if values.max() > 2:  # Some recipes scale to 0-1 here, and some leave that to the model.
        values /= 255
    return {
        "kind": "batches of " + " or ".join(sorted(shapes)),
        "pixels": [round(float(values.mean()), 3), round(float(values.std()), 3)],
    }


def _costs_of(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    cpu_before, _ = _usage_with_descendants()
    before = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - before
    cpu_after, peaks = _usage_with_descendants()
    memory = {"peak_bytes": sum(peaks), "largest_process_bytes": max(peaks)}
    return result, {"seconds": seconds, "cpu_seconds": cpu_after - cpu_before, **memory}


def _usage_with_descendants() -> tuple[float, list[int]]:
    """The CPU time so far, and each process's peak memory."""
    cpu_seconds, peaks, this = 0.0, [], psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.Error, OSError):  # It has just ended.
            cpu_seconds += sum(process.cpu_times()[:4])  # With that of children that have ended.
            peaks.append(peak_resident_bytes(process.pid))
    return cpu_seconds, peaks


def _main(answer_fd: str, request_json: str) -> None:
    request = json.loads(request_json)
    function, arguments = pkgutil.resolve_name(request["function"]), request["arguments"]
    if "stream" in request:
        answers = stream_answers(function(**arguments), **request["stream"])
    else:
        answers = call_answers(lambda: function(**arguments), **request["call"])
    with open(int(answer_fd), "w") as pipe:
        for answer in answers:
            print(json.dumps(answer), file=pipe, flush=True)
            # Stopped, not idle: an idle pipeline would fill its buffers on a rival's time.
            os.killpg(0, signal.SIGSTOP)


if __name__ == "__main__":
    _main(*sys.argv[1:])
