"""What the processes below this one use, and their end."""

import multiprocessing
from collections.abc import Collection
from contextlib import suppress
from multiprocessing.process import BaseProcess

import psutil


def workers_cpu_seconds() -> float:
    """The CPU time of all child processes. One that has ended counts through its parent."""
    ours = psutil.Process()
    times = ours.cpu_times()
    seconds = times.children_user + times.children_system
    for worker in ours.children(recursive=True):
        with suppress(psutil.Error):
            times = worker.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return float(seconds)


def memory_with_workers() -> int:
    """The bytes of this process, and those of its workers that they don't share with it."""
    ours = psutil.Process()
    size = ours.memory_info().rss
    for worker in ours.children(recursive=True):
        with suppress(psutil.Error):
            size += worker.memory_full_info().uss
    return int(size)


def stop_workers(*, but: Collection[BaseProcess]) -> None:
    workers = [worker for worker in multiprocessing.active_children() if worker not in but]
    for worker in workers:
        worker.terminate()  # PyTorch's take that from their parent as a normal end.
    for worker in workers:
        worker.join(1)
        worker.kill()
        worker.join()
