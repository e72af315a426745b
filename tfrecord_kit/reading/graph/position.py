"""Where a new iterator over a training tf.data.Dataset goes on from."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_kit.reading.graph.generators import local_variable
from tfrecord_kit.reading.graph.hosts import drives_remote_workers
from tfrecord_kit.reading.plans import TrainPlan

_ENDLESS = 2**40


class GraphPosition:
    """`reading.position.Position` in variables, so that the graph needs no Python."""

    def __init__(self, plan: TrainPlan, *, goes_on: bool) -> None:
        self._plan, self._per_step = plan, plan.share.batches_per_step
        self._count: tf.Variable | None = None  # Of the batches handed out.
        if goes_on and not (plan.options.service or drives_remote_workers()):
            self._count = local_variable(0, tf.int64)

    def resumed(self, read: Callable[[Any], tf.data.Dataset], per_step: int) -> tf.data.Dataset:
        """`read` begins so many steps after `start_step`, and has `per_step` elements in each."""
        plan, once = self._plan, tf.data.Dataset.range(1)
        if self._count is None:
            return read(0)
        if plan.share.count == 1 or plan.blocks is None:  # Hosts' files differ in length anyway.
            return once.map(lambda _: self._go_to(self._steps_done())).flat_map(read)
        state = local_variable([-2, 0, 0], tf.int64)
        period = max(plan.blocks.num_records // plan.options.batch_size, 1)
        runs = once.map(lambda _: self._runs(state, period)).unbatch()
        return runs.flat_map(lambda first, steps: read(first).take(steps * per_step))

    def _steps_done(self) -> tf.Tensor:
        """The steps begun. A partly taken one is dropped, so each replica keeps its own rows."""
        assert self._count is not None
        return -(-self._count // self._per_step)

    def _go_to(self, step: tf.Tensor) -> tf.Tensor:
        assert self._count is not None
        return self._count.assign(step * self._per_step) // self._per_step

    def _runs(self, state: tf.Variable, period: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The first step and length of three runs, which move a peek to the end of its epoch."""
        began, peeked_at, end = tf.unstack(state)
        step = self._steps_done()
        is_peek = (step == began + 1) & (step > end)
        step = self._go_to(step - tf.cast(is_peek, tf.int64))
        epoch_end = step + period - (step + self._plan.options.start_step) % period
        peeked_at, end = tf.where(is_peek, step, peeked_at), tf.where(is_peek, epoch_end, end)
        state.assign([step, peeked_at, end])
        lengths = [tf.maximum(end - step - 1, 0), tf.cast(step < end, tf.int64), _ENDLESS]
        return tf.stack([step + 1, peeked_at, tf.maximum(step, end)]), tf.stack(lengths)

    def counted(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Counts the batches handed out. It follows the last prefetch, so waiting ones don't."""
        count = self._count
        if count is None:
            return batches

        def note(*batch: Any) -> Any:
            count.assign_add(1, read_value=False)
            return batch if len(batch) > 1 else batch[0]  # A tuple, or a dict.

        options = tf.data.Options()
        # Or tf.train.Checkpoint would refuse the iterator, whose own state is all that it needs.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        return batches.map(note).with_options(options)
