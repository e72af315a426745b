"""A time-out for calls that have none of their own."""

import atexit
import threading
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

_THREAD_NAME = "tfrk-deadline"
_POLL_SECONDS = 0.025
_MOST_SECONDS_AT_EXIT = 10


class OverdueError(TimeoutError):
    """A call was still running at its deadline. It is left behind, on a daemon thread."""


def within(seconds: float, call: Callable[[], _T], watch: Callable[[], None] | None = None) -> _T:
    """Returns or raises what `call` does, unless that takes longer. Calls `watch` meanwhile."""
    results: list[_T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(call())
        except BaseException as error:
            _release_locals(error)
            errors.append(error)

    overdue = f"no answer within {seconds:g} s"
    if seconds <= 0:
        raise OverdueError(overdue)
    deadline = time.monotonic() + seconds
    thread = in_background(run)
    while thread.is_alive():
        if (left := deadline - time.monotonic()) <= 0:
            raise OverdueError(overdue)
        thread.join(min(left, _POLL_SECONDS))
        if watch:
            watch()
    if errors:
        raise errors.pop()
    return results[0]


def in_background(call: Callable[[], object]) -> threading.Thread:
    """Starts a call that may be stuck for ever. An executor's thread would hold up the exit."""
    thread = threading.Thread(target=call, name=_THREAD_NAME, daemon=True)
    thread.start()
    return thread


def abandon(thread: threading.Thread) -> None:
    """Counts a daemon thread among the calls that were left behind."""
    thread.name = _THREAD_NAME


def has_abandoned_calls() -> bool:
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


@atexit.register
def _let_threads_finish() -> None:
    """Waits for abandoned calls while they compute. One that only waits is taken to hang.

    A call that returns from TensorFlow while Python is shutting down aborts the process.
    """
    for _ in range(_MOST_SECONDS_AT_EXIT):
        cpu_seconds, deadline = time.process_time(), time.monotonic() + 1
        for thread in threading.enumerate():
            if thread.name == _THREAD_NAME and thread.is_alive():  # One may be starting just now.
                thread.join(max(0.0, deadline - time.monotonic()))
        if time.monotonic() < deadline or time.process_time() - cpu_seconds < 0.05:
            return


def _release_locals(error: BaseException | None) -> None:
    """Frees a traceback's locals on this thread: an iterator's destructor may hang."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
