"""Lets Ctrl-C end a stalled wait for a batch, on any thread.

Python runs a signal's handler on the main thread, and not while that is inside TensorFlow. So the
waiting thread learns of the signal from the wakeup descriptor.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tfrecord_kit.errors import TfrecordKitError

_SECONDS_AFTER_CTRL_C = 1.0

_wakeup: int | None = None  # The end of the pipe that is read.
_interrupts = 0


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


def stall_check() -> Callable[[], None]:
    """A function that raises if the wait which begins now goes on after Ctrl-C."""
    began, before = time.monotonic(), _count_interrupts()

    def check() -> None:
        is_stalled = time.monotonic() - began > _SECONDS_AFTER_CTRL_C
        is_fatal = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_stalled and is_fatal and _count_interrupts() > before:
            raise TfrecordKitError("Ctrl-C ended the wait for a batch.")

    return check


def _count_interrupts() -> int:
    global _interrupts
    with suppress(BlockingIOError):
        while _wakeup is not None and (arrived := os.read(_wakeup, 4096)):
            _interrupts += arrived.count(signal.SIGINT)
    return _interrupts


def _stop_listening() -> None:
    """Gives up the descriptor in a forked child, whose signals are its own."""
    global _wakeup
    if _wakeup is not None:
        signal.set_wakeup_fd(-1)
        _wakeup = None


os.register_at_fork(after_in_child=_stop_listening)
