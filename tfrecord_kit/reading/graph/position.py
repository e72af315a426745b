"""Where a new iterator over a training tf.data.Dataset goes on from."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_kit.reading.graph.generators import local_variable
from tfrecord_kit.reading.graph.hosts import drives_remote_workers
from tfrecord_kit.reading.plans import TrainPlan


class GraphPosition:
    """A count of the batches handed out, kept in a variable so that the graph needs no Python."""

    def __init__(self, plan: TrainPlan) -> None:
        self._per_step = plan.share.step_size // plan.share.batch_size
        self._count: tf.Variable | None = None
        if plan.options.goes_on and not (plan.options.service or drives_remote_workers()):
            self._count = local_variable(0, tf.int64)

    def resumed(self, read: Callable[[Any], tf.data.Dataset]) -> tf.data.Dataset:
        """`read` takes the number of steps after `start_step` at which an iterator begins."""
        count, per_step = self._count, self._per_step
        if count is None:
            return read(0)

        def steps_done(_: tf.Tensor) -> tf.Tensor:
            # A step that only some replicas took is dropped, so that each keeps its own rows.
            return count.assign(-(-count // per_step) * per_step) // per_step

        return tf.data.Dataset.range(1).map(steps_done).flat_map(read)

    def counted(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """It comes after the last prefetch, so that what waits there doesn't count."""
        count = self._count
        if count is None:
            return batches

        def note(*batch: Any) -> tuple[Any, ...]:
            count.assign_add(1, read_value=False)
            return batch

        options = tf.data.Options()
        # Or tf.train.Checkpoint would refuse the iterator, whose own state is all that it needs.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        return batches.map(note).with_options(options)
