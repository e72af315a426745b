"""A Python generator as a tf.data.Dataset that lets the process end."""

import atexit
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_kit.common import signals
from tfrecord_kit.common.threads import close_iterators

_POLL_SECONDS, _QUIET_POLLS, _MOST_POLLS = 0.01, 10, 1000

_open_flags: list[tf.Variable] = []  # False once Python is shutting down.
os.register_at_fork(after_in_child=_open_flags.clear)


def from_generator(
    generate: Callable[[Any], Iterator[Any]], specs: Any, argument: Any, *, may_stall: bool
) -> tf.data.Dataset:
    """As `Dataset.from_generator`, less its copy of each array and its error at exit.

    `generate` takes one integer. `may_stall` says that it reads from a network, so Ctrl-C
    must be able to end a wait.
    """
    running: dict[int, Generator[Any, None, None]] = {}
    keys, flat_types = itertools.count(), [spec.dtype for spec in tf.nest.flatten(specs)]
    _open_flags.append(is_open := local_variable(True))
    if may_stall:
        signals.listen()

    def until_exit(value: Any) -> Generator[Any, None, None]:
        with suppress(SystemExit):  # After an error, TensorFlow would log it and call again.
            yield from generate(value)

    def start(value: Any) -> np.int64:
        running[key := next(keys)] = until_exit(value)
        return np.int64(key)

    def advance(key: Any) -> Any:
        return tf.nest.flatten(next(running[int(key)]))

    def close(key: Any) -> Any:
        running.pop(int(key)).close()
        return key

    def finish(key: tf.Tensor) -> tf.Tensor:
        return tf.cond(is_open, lambda: tf.numpy_function(close, [key], tf.int64), lambda: key)

    key = tf.TensorSpec([], tf.int64)
    first = _traced(lambda value: tf.numpy_function(start, [value], tf.int64), key)
    each = _traced(lambda key: tf.numpy_function(advance, [key], flat_types), key)
    last = _traced(finish, key)
    variant = tf.raw_ops.GeneratorDataset(
        init_func=first,
        init_func_other_args=[tf.convert_to_tensor(argument, tf.int64)],
        next_func=each,
        next_func_other_args=[],
        finalize_func=last,
        finalize_func_other_args=last.captured_inputs,
        output_types=flat_types,
        output_shapes=[spec.shape for spec in tf.nest.flatten(specs)],
    )
    dataset = tf.data.experimental.from_variant(variant, specs)
    # TensorFlow forgets a callback once its graph is collected. In a flat_map, the dataset soon is.
    owner = tf.compat.v1.get_default_graph() if tf.inside_function() else dataset
    owner.tfrk_callbacks = [*getattr(owner, "tfrk_callbacks", ()), first, each, last]
    return dataset


def local_variable(value: Any, dtype: tf.DType | None = None) -> tf.Variable:
    """A variable that no strategy mirrors, since it is made on another thread."""

    def make() -> tf.Variable:
        with tf.device("CPU:0"):
            return tf.Variable(value, dtype=dtype, trainable=False)

    with ThreadPoolExecutor(1) as outside:
        return outside.submit(make).result()


def _traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


@atexit.register
def _let_tensorflow_leave_python() -> None:
    """Python kills a thread that is still inside it, and an iterator's destructor waits for that.

    TensorFlow can't be asked whether its threads will call again, so they must stay away a while.
    """
    if not _open_flags:
        return
    for flag in _open_flags:
        with suppress(tf.errors.OpError):  # Joining a cluster drops the variables before it.
            flag.assign(False)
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
