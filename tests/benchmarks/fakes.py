"""Contenders for the harness's own tests. They run in its worker processes."""

import itertools
import os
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
