"""Reads whole files, from start to end."""

import numpy as np
import tensorflow as tf

from tfrecord_kit.reading.graph.shards import ShardFiles
from tfrecord_kit.reading.graph.windows import ORDER_OPS
from tfrecord_kit.reading.order.files import FileOrder
from tfrecord_kit.reading.plans import EvalPlan, TrainPlan


def streamed_windows(plan: TrainPlan, position: int) -> tf.data.Dataset:
    """Endless (records, position), from the window that holds `position`."""
    order = FileOrder(plan.stored, plan.options, plan.share, ORDER_OPS)
    files, start = ShardFiles(plan.stored.shards), order.start_at(position)

    def windows(starts: tuple[tf.Tensor, ...], skip: int = 0) -> tf.data.Dataset:
        turns = tf.data.Dataset.from_tensor_slices(starts).interleave(
            lambda shard, *start: files.to_the_end(shard, start),
            cycle_length=order.open_files,
            num_parallel_calls=order.open_files,
            deterministic=True,
        )
        return turns.unbatch().skip(skip).batch(order.window_size)

    def whole_pass(epoch: tf.Tensor) -> tf.data.Dataset:
        shards = order.shards_in(epoch)
        return windows((shards, *[tf.zeros_like(shards)] * 3))

    later_passes = tf.data.Dataset.counter(start.epoch + 1).flat_map(whole_pass)
    return (
        windows(tuple(np.array(start.files, np.int64).T), start.skip)
        .concatenate(later_passes)
        .scan(
            tf.constant(start.position, tf.int64),
            lambda position, records: (position + tf.size(records, tf.int64), (records, position)),
        )
    )


def records_in_file_order(plan: EvalPlan) -> tf.data.Dataset:
    shards = tf.data.Dataset.from_tensor_slices(plan.stored.shard_numbers(plan.options.split))
    return shards.flat_map(ShardFiles(plan.stored.shards).to_the_end)
