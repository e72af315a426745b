"""Lets a signal end a stalled wait for a batch, on any thread.

Python runs a signal's handler on the main thread, and not while that is inside TensorFlow. So the
waiting thread learns of the signal from the wakeup descriptor.
"""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tfrecord_kit.errors import TfrecordKitError

_SECONDS_AFTER_CTRL_C = 1.0

_wakeup: int | None = None  # The end of the pipe that is read.
_arrivals: Counter[int] = Counter()
_held: dict[int, tuple[int, float]] = {}  # By signal: its arrivals before, and the longest wait.


class StalledError(TfrecordKitError):
    """A signal came while the reader was waiting."""


def listen() -> None:
    """Takes the wakeup descriptor, if this is the main thread and no event loop has it."""
    global _wakeup
    if _wakeup is not None or threading.current_thread() is not threading.main_thread():
        return
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    if (taken := signal.set_wakeup_fd(ends[1], warn_on_full_buffer=False)) == -1:
        _wakeup = ends[0]
        return
    signal.set_wakeup_fd(taken)
    for end in ends:
        os.close(end)


@contextmanager
def ending_stalls(*numbers: int, seconds: float) -> Iterator[None]:
    """For signals whose handlers don't raise: once one has come, no wait may outlast `seconds`."""
    listen()
    _held.update({number: (_arrivals_of(number), seconds) for number in numbers})
    try:
        yield
    finally:
        _held.clear()


def stall_check() -> Callable[[], None]:
    """For a wait that begins now: a function that raises once a signal should end it."""
    began, limits = time.monotonic(), {}
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        limits[int(signal.SIGINT)] = _arrivals_of(signal.SIGINT), _SECONDS_AFTER_CTRL_C

    def check() -> None:
        for number, (before, seconds) in (limits | _held).items():
            if time.monotonic() - began > seconds and _arrivals_of(number) > before:
                raise StalledError(f"{signal.Signals(number).name} ended the wait for a batch.")

    return check


def _arrivals_of(number: int) -> int:
    with suppress(BlockingIOError):
        while _wakeup is not None and (arrived := os.read(_wakeup, 4096)):
            _arrivals.update(arrived)
    return _arrivals[number]


def _stop_listening() -> None:
    """A forked child's signals are its own."""
    global _wakeup
    if _wakeup is not None:
        signal.set_wakeup_fd(-1)
        _wakeup = None


os.register_at_fork(after_in_child=_stop_listening)
