"""The reader's batches on every replica."""

from collections.abc import Callable
from typing import cast

import tensorflow as tf

from trainers.backends.interface import Batches, Devices

Pipeline = Callable[[tf.distribute.InputContext], tf.data.Dataset]


def distribute(pipeline: Pipeline, devices: Devices) -> Batches:
    """One input pipeline for each host, which reads only that host's share."""
    if devices.name == "single":
        return cast(Batches, pipeline(tf.distribute.InputContext()))
    return cast(Batches, devices.strategy.distribute_datasets_from_function(pipeline))


class TimedFeed:
    """Endless training batches, with a clock on how long the reader kept their taker waiting."""

    def __init__(self, pipeline: Pipeline, devices: Devices) -> None:
        self._clocks: list[tf.Variable] = []
        self.batches = distribute(lambda context: self._timed(pipeline(context)), devices)

    def seconds_waited(self) -> float:
        """The wait so far, on the host that has waited longest."""
        return max(float(clock.numpy()) for clock in self._clocks)

    def _timed(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        with tf.device("CPU:0"):
            waited = tf.Variable(0.0, dtype=tf.float64, trainable=False)
        self._clocks.append(waited)

        def note(asked: tf.Tensor, batch: object, served: tf.Tensor) -> object:
            waited.assign_add(served - asked)
            return batch

        now = tf.data.Dataset.from_tensors(0).repeat().map(lambda _: tf.timestamp())
        options = tf.data.Options()
        # A buffer after the clock would wait in the model's stead.
        options.experimental_optimization.inject_prefetch = False
        return tf.data.Dataset.zip(now, batches, now).map(note).with_options(options)
