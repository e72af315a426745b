"""A stream's examples in their shuffled order, as chunks that carry each example's slot."""

import tensorflow as tf

from tfrecord_kit.reading.options import key_for
from tfrecord_kit.reading.order import Integer, Order, Window, permutation
from tfrecord_kit.reading.pieces import PieceReader

Examples = dict[str, tf.Tensor]
"""Tensors with one row for each example."""

_ENDLESS = 2**62


def planned_windows(order: Order, stream: Integer, first: Integer) -> tf.data.Dataset:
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
    start: int,
    chunk_size: int,
) -> tf.data.Dataset:
    """Permutes each window, and gives `chunk_size` examples at a time from position `start`."""

    def chunks(records: tf.Tensor, position: tf.Tensor) -> tf.data.Dataset:
        size = tf.size(records, tf.int64)
        picks = permutation(size, key_for(seed, "window"), position * streams + stream)
        slots = (position + tf.range(size)) * streams + stream

        # Gathering a little at a time keeps a second copy of the window out of memory.
        def gather(at: tf.Tensor) -> Examples:
            part = slice(at, at + chunk_size)
            return {"record": tf.gather(records, picks[part]), "slot": slots[part]}

        return tf.data.Dataset.range(tf.maximum(start - position, 0), size, chunk_size).map(gather)

    # The next window is read while this one is used.
    return windows.prefetch(1).flat_map(chunks).rebatch(chunk_size, drop_remainder=True)
