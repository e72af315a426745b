"""Contenders for the harness's own tests. They run in its worker processes."""

import hashlib
import itertools
import multiprocessing
import os
import threading
import time
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import numpy as np


def batches(*, batch_size=64, brightest=255, scale=False, frozen=False, count=None):
    for number in itertools.islice(itertools.count(), count):
        random = np.random.default_rng(0 if frozen else number)
        images = random.integers(0, brightest, (batch_size, 8, 8, 3), np.uint8, endpoint=True)
        yield images / 255 if scale else images, np.zeros(batch_size)


def batches_that_leave_their_pid(*, pid_file):
    Path(pid_file).write_text(str(os.getpid()))

    return batches()


def figures():
    return {"value": 2.0, "images": 7, "graph_bytes": 5000}


def batches_from_a_child(*, notes):
    """Each batch costs a child process 60 ms of CPU time. The child also holds 200 MB."""
    ours, theirs = multiprocessing.Pipe()

    def serve():
        _held = b"x" * 200_000_000
        for batch in batches(batch_size=256):
            theirs.recv()
            end = time.process_time() + 0.06
            while time.process_time() < end:
                pass
            theirs.send(batch)

    shared = SharedMemory(create=True, size=1)
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    Path(notes).write_text(f"{child.pid} {shared.name}")
    while True:
        ours.send("next")
        yield ours.recv()


def share_of_the_gil():
    """A new thread works in C code that keeps the GIL, this one in C code that doesn't, and then
    both rest. Their own clocks say what the share should be."""
    from benchmarks.harness.gil import gil_samples

    zeros, cpu_seconds = bytes(20_000_000), {}

    def clocked(name, work):
        started = time.thread_time()
        for _ in range(90):  # Enough samples that chance stays far within the test's margin.
            work()
        cpu_seconds[name] = time.thread_time() - started

    def both():
        other = threading.Thread(target=clocked, args=("held", lambda: sum(range(400_000))))
        other.start()
        clocked("free", lambda: hashlib.sha256(zeros))
        other.join()
        time.sleep(0.2)

    held, samples = gil_samples(both)
    return {
        "value": held / samples,
        "by_the_clocks": cpu_seconds["held"] / sum(cpu_seconds.values()),
    }
