"""Runs tasks on all cores, unless there is so little to do that starting them would cost more."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.common.processes import WorkerLostError, process_map
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import TfrecordKitError
from tfrecord_kit.storage import is_remote

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_WAITING_ON_A_BUCKET = 8


def worker_count(path: str) -> int:
    return max(usable_cores(), _WAITING_ON_A_BUCKET // 2) if is_remote(path) else usable_cores()


def run_tasks(
    function: Callable[[_Task], _Result], tasks: Sequence[_Task], *, path: str, heavy: bool
) -> Generator[_Result, None, None]:
    """The results in order. `path` says where the data is, and `heavy` that CPU is the limit."""
    workers = min(len(tasks), worker_count(path))
    if heavy and workers > 1:
        try:
            yield from process_map(function, tasks, processes=workers)
        except WorkerLostError as end:
            raise TfrecordKitError(
                f"A worker process {end}, perhaps for lack of memory. Free some, or allow fewer "
                "cores with `taskset`, and run the same command again."
            ) from None
    elif is_remote(path):
        threads = _WAITING_ON_A_BUCKET
        yield from ordered_map(function, tasks, threads=threads, max_items=4 * threads)
    else:
        yield from map(function, tasks)
