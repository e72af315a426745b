"""Runs a tf.data.Dataset for the stopwatch, with most of the fetching left to TensorFlow."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.profiling.measuring.probe import NoElementsError, Probe
from tfrecord_kit.profiling.tf_data.internals import Interrupter


@dataclass(kw_only=True, eq=False)
class DatasetProbe(Probe):
    failures = (tf.errors.OpError,)
    grace = 0.0  # It is interrupted instead, and its autotuner may sleep on.

    stride: int | None = None

    def started(self, on_giving_up: ExitStack) -> Iterator[Any]:
        dataset, interrupter = self.dataset.repeat(), Interrupter()
        on_giving_up.callback(interrupter.interrupt)
        if self.stride and self.stride > 1:
            # shard() drops elements in C++. take() stops it from telling a reader to skip them.
            dataset = dataset.take(2**62).shard(self.stride, self.stride - 1)
        iterator: Iterator[Any] = iter(dataset)
        if not interrupter.skip_one(iterator):
            raise NoElementsError("is empty")
        return iterator

    def isolated(self) -> Any:
        options = tf.data.Options()
        options.threading.private_threadpool_size = usable_cores()
        return self.dataset.with_options(options)

    def count_images(self, element: Any) -> int:
        axes = self.batch_axes
        for tensor in tf.nest.flatten(element) if axes else ():
            if isinstance(tensor, tf.SparseTensor):
                return int(math.prod(tensor.dense_shape.numpy()[:axes]))
            if isinstance(tensor, tf.Tensor | tf.RaggedTensor) and tensor.shape.rank >= axes:
                return math.prod(1 if size is None else size for size in tensor.shape[:axes])
        return 1

    @staticmethod
    def count_bytes(element: Any) -> int:
        tensors = tf.nest.flatten(element, expand_composites=True)
        return sum(
            int(tf.reduce_sum(tf.cast(tf.strings.length(tensor), tf.int64)))
            if tensor.dtype == tf.string
            else tensor.shape.num_elements() * tensor.dtype.size
            for tensor in tensors
            if isinstance(tensor, tf.Tensor) and tensor.dtype not in (tf.variant, tf.resource)
        )


def drain(dataset: tf.data.Dataset, seconds: float, *, most: int, timeout: float) -> int | None:
    """Runs a dataset to its end and counts the elements. None if there are too many, or late."""
    deadline = time.time() + seconds

    def count() -> int | None:
        as_is = tf.autograph.experimental.do_not_convert
        in_time = dataset.take(most + 1).take_while(as_is(lambda *_: tf.timestamp() < deadline))
        total = int(in_time.reduce(tf.constant(0, tf.int64), as_is(lambda total, _: total + 1)))
        return total if total <= most and time.time() < deadline else None

    try:
        return within(timeout, count)
    except OverdueError:
        raise NoElementsError(f"fell silent, and didn't finish in {timeout:.1f} s") from None


def gist(error: tf.errors.OpError) -> str:
    """TensorFlow's message without the node names and the Python traceback that it wraps."""
    lines = [line.strip() for line in str(error.message).splitlines()]
    lines = [line for line in lines if line and not line.startswith("[[")] or [""]
    line = lines[-1] if any(line.startswith("Traceback") for line in lines) else lines[0]
    cause = re.sub(r"^.*(\}\} |with iterator: \S+ )| \[Op:.*", "", line)
    return cause[:400]
