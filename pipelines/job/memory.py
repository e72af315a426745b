"""Bounds the memory that images take at once, over all the threads and processes of a machine.

A budget is a few dozen empty files, and to hold a share of it is to lock that many. So processes
that no parent connects, as a Dataflow worker's, share it too, and one that dies gives it back.
"""

import ctypes
import fcntl
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Literal

from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.errors import StorageError

READ_AHEAD_BYTES = 400_000_000
_SMALL_BYTES = 8_000_000  # So little for each thread needs no turn, and waits for none.
_BYTES_WORTH_TRIMMING = 64_000_000
_SHARES = 48
_SECONDS_BETWEEN_TRIES = 0.005

# Whoever holds a large file may then ask to decode it, but never the reverse.
_Use = Literal["large_file", "decoding"]
_BUDGETS = {"large_file": 250_000_000, "decoding": 1_500_000_000}


@dataclass(frozen=True, kw_only=True)
class MemoryBudget:
    """A process's view of the machine's budgets, which makes an image wait for room."""

    check_running: Callable[[], None]  # Raises StoppedError, so that a queue empties at once.
    processes: int = 1  # How many the job itself has started.
    on_cluster: bool = False  # The runner may have started one for each core, as Dataflow does.

    @property
    def read_ahead_bytes(self) -> int:
        """This process's fixed share, since small files are too many to take turns."""
        return READ_AHEAD_BYTES // max(self.processes, usable_cores() if self.on_cluster else 1)

    def decoding(self, num_bytes: int) -> AbstractContextManager[None]:
        return self._decoding(num_bytes) if num_bytes > _SMALL_BYTES else nullcontext()

    def large_file(self, num_bytes: int) -> AbstractContextManager[None]:
        return self.holding("large_file", num_bytes) if num_bytes > _SMALL_BYTES else nullcontext()

    @contextmanager
    def _decoding(self, num_bytes: int) -> Iterator[None]:
        with self.holding("decoding", num_bytes):
            try:
                yield
            finally:
                if num_bytes > _BYTES_WORTH_TRIMMING:
                    _trim_heap()

    @contextmanager
    def holding(self, use: _Use, num_bytes: int) -> Iterator[None]:
        """Waits for room. More than the budget is granted when nothing else is held."""
        prefix = os.path.join(_lock_folder(), use)
        wanted = min(math.ceil(_SHARES * num_bytes / _BUDGETS[use]), _SHARES)
        with ExitStack() as held:
            # One gathers at a time: two could each get half, and wait for the other's for ever.
            with _locked(f"{prefix}-queue", fcntl.LOCK_EX):
                self._gather(prefix, wanted, held)
            yield

    def _gather(self, prefix: str, wanted: int, held: ExitStack) -> None:
        while True:
            self.check_running()
            for share in range(_SHARES):
                with suppress(BlockingIOError):
                    held.enter_context(_locked(f"{prefix}-{share}", fcntl.LOCK_EX | fcntl.LOCK_NB))
                    if (wanted := wanted - 1) <= 0:
                        return
            time.sleep(_SECONDS_BETWEEN_TRIES)


@contextmanager
def _locked(path: str, how: int) -> Iterator[None]:
    with open(path, "ab", buffering=0) as file:
        fcntl.flock(file, how)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing isn't enough, if the process has forked.


def _lock_folder() -> str:
    # Beam's containers on one worker each have their own /tmp, but mount this from the host.
    parent = os.environ.get("SEMI_PERSISTENT_DIRECTORY", "")
    parent = parent if os.access(parent, os.W_OK) else tempfile.gettempdir()
    folder = os.path.join(parent, f"tfrk-memory-{os.getuid()}-{os.uname().nodename}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.getuid():
        raise StorageError(f"{folder}: another user owns it. Set TMPDIR to a folder of your own.")
    return folder


def _trim_heap() -> None:
    """glibc keeps what a thread frees for that thread: 400 MB each, after a 99-megapixel PNG."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
