"""A Python generator as a tf.data.Dataset that lets the process end."""

import atexit
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import tensorflow as tf

from tfrecord_kit.common import signals
from tfrecord_kit.common.threads import close_iterators

_POLL_SECONDS, _QUIET_POLLS, _MOST_POLLS = 0.01, 10, 1000


def from_generator(
    generate: Callable[..., Iterator[Any]],
    types: Any,
    shapes: Any,
    args: Any = (),
    *,
    may_stall: bool,
) -> tf.data.Dataset:
    """`may_stall` says that it reads from a network, so that Ctrl-C must be able to end a wait."""

    def until_exit(*values: Any) -> Iterator[Any]:
        with suppress(SystemExit):  # After an error, TensorFlow would log it and call again.
            yield from generate(*values)

    _register_at_exit()
    if may_stall:
        signals.listen()
    # Given types and shapes, TensorFlow adopts each array's memory. Given a signature, it copies.
    return tf.data.Dataset.from_generator(until_exit, types, shapes, args=args)


@functools.cache
def _register_at_exit() -> None:
    atexit.register(_let_tensorflow_leave_python)


def _let_tensorflow_leave_python() -> None:
    """Python kills a thread that is still inside it, and an iterator's destructor waits for that.

    TensorFlow can't be asked whether its threads will call again, so they must stay away a while.
    """
    close_iterators()
    quiet = 0
    for _ in range(_MOST_POLLS):
        time.sleep(_POLL_SECONDS)
        quiet = 0 if _foreign_threads_in_python() else quiet + 1
        if quiet == _QUIET_POLLS:
            return


def _foreign_threads_in_python() -> set[int]:
    """Python's own threads start in `threading`."""
    foreign = set()
    for ident, frame in sys._current_frames().items():  # noqa: SLF001
        while frame.f_back:
            frame = frame.f_back
        if frame.f_globals is not vars(threading):
            foreign.add(ident)
    return foreign - {threading.get_ident()}
