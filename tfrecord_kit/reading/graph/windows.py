"""A stream's examples in their shuffled order, as chunks that carry each example's global index."""

from typing import Any, TypeAlias

import tensorflow as tf

from tfrecord_kit.augment.graph import array_ops
from tfrecord_kit.augment.graph.pixels import seed_at
from tfrecord_kit.reading.graph.pieces import PieceReader
from tfrecord_kit.reading.order.epochs import EpochOrder, OrderOps, Window, shuffled_window

Integer: TypeAlias = int | tf.Tensor
Examples = dict[str, tf.Tensor]
"""Tensors with one row for each example."""

INDEX = "tfrecord_kit/global_index"  # Among features, one of which may be named "index".
_ENDLESS = 2**62


def _permutation(size: Integer, key: int, position: Integer) -> tf.Tensor:
    numbers = tf.range(tf.cast(size, tf.int64))
    return tf.random.experimental.stateless_shuffle(numbers, seed_at(key, position), alg="philox")


ORDER_OPS = OrderOps(array_ops, _permutation)


def planned_windows(order: EpochOrder, stream: Integer, first: Integer) -> tf.data.Dataset:
    # The range is the pipeline's only source, so tf.data service hands out its numbers.
    windows = tf.data.Dataset.range(first, _ENDLESS).map(
        lambda number: order.window(stream, number)
    )
    return windows.filter(lambda window: tf.size(window.counts) > 0)


def read_windows(windows: tf.data.Dataset, reader: PieceReader) -> tf.data.Dataset:
    """Each window as (records, position)."""

    def read(window: Window) -> tf.data.Dataset:
        # Unbatching and batching move the strings, where joining vectors would copy them.
        records = reader.read(window.firsts, window.counts).unbatch()
        return records.batch(tf.reduce_sum(window.counts)).map(lambda all_: (all_, window.position))

    return windows.flat_map(read)


def numbered_windows(windows: tf.data.Dataset) -> tf.data.Dataset:
    """As `read_windows`, with the records' numbers in their place."""
    return windows.map(
        lambda window: (
            tf.ragged.range(window.firsts, window.firsts + window.counts).flat_values,
            window.position,
        )
    )


def shuffled_chunks(
    windows: tf.data.Dataset,
    *,
    seed: int,
    stream: Integer,
    streams: int,
    start: Integer,
    chunk_size: int,
) -> tf.data.Dataset:
    """Permutes each window, and gives `chunk_size` examples at a time from position `start`."""

    def plan(left_over: tf.Tensor, window: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, Any]:
        records, position = window
        first_index = position * streams + stream
        rows = shuffled_window(ORDER_OPS, tf.size(records), seed=seed, first_index=first_index)
        rows = rows[tf.maximum(start - position, 0) :]
        # The first rows complete the chunk that the last window left over.
        lacking = -tf.size(left_over) % chunk_size
        first = tf.concat([left_over, tf.gather(records, rows[:lacking])], axis=0)
        first, still_short = _whole_chunks(first, chunk_size)
        others, last = _whole_chunks(rows[lacking:], chunk_size)
        position = tf.maximum(position, start) - tf.size(left_over, tf.int64)
        left_over = tf.concat([still_short, tf.gather(records, last)], axis=0)
        return left_over, (first, others, records, position)

    def chunks(
        first: tf.Tensor, others: tf.Tensor, records: tf.Tensor, position: tf.Tensor
    ) -> tf.data.Dataset:
        positions = position + tf.range(tf.size(first, tf.int64) + tf.size(others, tf.int64))
        indices = tf.reshape(positions * streams + stream, [-1, chunk_size])
        joint = tf.shape(first)[0]
        ready = tf.data.Dataset.from_tensor_slices({"record": first, INDEX: indices[:joint]})
        # Gathering a little at a time keeps a second copy of the window out of memory.
        gathered = tf.data.Dataset.from_tensor_slices((others, indices[joint:])).map(
            lambda rows, index: {"record": tf.gather(records, rows), INDEX: index}
        )
        return ready.concatenate(gathered)

    nothing = tf.zeros([0], windows.element_spec[0].dtype)
    # The next window is read while this one is used.
    return windows.prefetch(1).scan(nothing, plan).flat_map(chunks)


def _whole_chunks(values: tf.Tensor, chunk_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """As many rows of `chunk_size` as there are, and the rest."""
    end = tf.size(values) // chunk_size * chunk_size
    return tf.reshape(values[:end], [-1, chunk_size]), values[end:]
