"""The time limit of a run, and calls that can't overstay it."""

import atexit
import math
import threading
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

from tfrecord_kit.errors import OptionError

_T = TypeVar("_T")

THREAD_NAME = "tfrk-profile"
SHORTEST_PASS = 0.15
_LONGEST_PASS_SHARE = 0.2
_POLL_SECONDS = 0.025
_MOST_SECONDS_AT_EXIT = 10


class OverdueError(Exception):
    """A call was still running at its deadline. It is left behind, on a daemon thread."""


class Budget:
    """The seconds that a run may take, counted from its creation."""

    def __init__(self, seconds: float) -> None:
        if not 0 < seconds < math.inf:
            raise OptionError(f"The seconds must be a number above 0, not {seconds!r}.")
        self.seconds = seconds
        self._start = time.monotonic()

    def forgive_all_over(self, seconds: float) -> None:
        """Counts at most `seconds` of the time that has passed."""
        self._start = max(self._start, time.monotonic() - seconds)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        # The last moments are kept for the report, and for the process to end.
        return max(0.0, self.seconds - min(1.5, 0.04 * self.seconds) - self.spent)

    def pass_seconds(self, passes: float, *, keep: float = 0.0) -> float:
        """The length of each of the next `passes`, so that `keep` seconds remain after them."""
        even = (self.left - keep) / passes
        return min(max(even, SHORTEST_PASS), self.seconds * _LONGEST_PASS_SHARE)


def within(seconds: float, work: Callable[[], _T], watch: Callable[[], None] | None = None) -> _T:
    """Returns or raises what `work` does, unless that takes longer. Calls `watch` meanwhile."""
    if seconds <= 0:
        raise OverdueError
    results: list[_T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            _release_locals(error)
            errors.append(error)

    # Not an executor, whose threads are joined at exit: this one may be stuck for ever.
    thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)
    deadline = time.monotonic() + seconds
    thread.start()
    while thread.is_alive():
        if (left := deadline - time.monotonic()) <= 0:
            raise OverdueError
        thread.join(min(left, _POLL_SECONDS))
        if watch:
            watch()
    if errors:
        raise errors.pop()
    return results[0]


@atexit.register
def _let_threads_finish() -> None:
    """One that returns from TensorFlow while Python is shutting down aborts the process.

    So they are waited for while they compute. One that only waits is taken to hang.
    """
    for _ in range(_MOST_SECONDS_AT_EXIT):
        cpu_seconds, deadline = time.process_time(), time.monotonic() + 1
        for thread in threading.enumerate():
            if thread.name == THREAD_NAME:
                thread.join(max(0.0, deadline - time.monotonic()))
        if time.monotonic() < deadline or time.process_time() - cpu_seconds < 0.05:
            return


def _release_locals(error: BaseException | None) -> None:
    """An iterator's destructor waits for calls that hang, so it must run on the worker's thread."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
