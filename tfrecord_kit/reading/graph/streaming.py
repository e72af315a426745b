"""Reads whole files, from start to end."""

import tensorflow as tf

from tfrecord_kit.reading.graph.shards import ShardFiles
from tfrecord_kit.reading.graph.windows import ORDER_OPS
from tfrecord_kit.reading.order.files import FileOrder
from tfrecord_kit.reading.plans import EvalPlan, TrainPlan


def streamed_windows(plan: TrainPlan, position: int) -> tf.data.Dataset:
    """Endless (records, position), from the pass that holds `position`."""
    order = FileOrder(plan.stored, plan.options, plan.share, ORDER_OPS)
    files, (first_pass, start) = ShardFiles(plan.stored.shards), order.pass_at(position)

    def windows(epoch: tf.Tensor) -> tf.data.Dataset:
        turns = tf.data.Dataset.from_tensor_slices(order.shards_in(epoch)).interleave(
            files.to_the_end,
            cycle_length=order.open_files,
            num_parallel_calls=order.open_files,
            deterministic=True,
        )
        return turns.unbatch().batch(order.window_size)

    passes = tf.data.Dataset.counter(first_pass).flat_map(windows)
    return passes.scan(
        tf.constant(start, tf.int64),
        lambda position, records: (position + tf.size(records, tf.int64), (records, position)),
    )


def records_in_file_order(plan: EvalPlan) -> tf.data.Dataset:
    shards = tf.data.Dataset.from_tensor_slices(plan.stored.shard_numbers(plan.options.split))
    return shards.flat_map(ShardFiles(plan.stored.shards).to_the_end)
