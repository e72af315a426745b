"""Keeps Numba's compiler out of the figures. It runs when a kernel is first called, if ever."""

import sys
import time
from collections.abc import Callable
from typing import Any

from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.probe import NoElementsError
from tfrecord_kit.profiling.measuring.timings import Pass

_MOST_REPEATS = 10  # A user's function may compile on every call.


class StillCompilingError(Exception):
    """A pass was stopped between two kernels. Those that were compiled are kept on disk."""


def once_compiled(time_pass: Callable[[], Pass], budget: Budget) -> Pass:
    """Times a pass, and again at no cost to the budget if something was compiled during it."""
    if not sys.modules.get("numba"):
        return time_pass()
    from numba.core.event import install_recorder

    spent = budget.spent
    for _ in range(_MOST_REPEATS):
        with install_recorder("numba:compile") as compiled:
            try:
                timed = time_pass()
                if not compiled.buffer:
                    return timed
            except NoElementsError:
                if not compiled.buffer:
                    raise
        budget.rewind_to(spent)
    return time_pass()


def compiling_for(seconds: float, time_pass: Callable[[], Pass]) -> Pass:
    """Times a pass that the run can do without: no kernel starts to compile after `seconds`."""
    if not sys.modules.get("numba"):
        return time_pass()
    from numba.core.event import Listener, install_listener

    deadline, starts = time.monotonic() + seconds, []

    class StopAtDeadline(Listener):
        def on_start(self, _event: Any) -> None:
            starts.append(time.monotonic())
            if starts[-1] > deadline:
                raise StillCompilingError

        def on_end(self, _event: Any) -> None:
            pass

    with install_listener("numba:compile", StopAtDeadline()):
        try:
            timed = time_pass()
            return time_pass() if starts else timed
        except Exception:
            if starts and starts[-1] > deadline:  # Our error, as tf.data or a thread passed it on.
                raise StillCompilingError from None
            raise
