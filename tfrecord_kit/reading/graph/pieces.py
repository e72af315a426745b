"""Reads runs of records by number, and fails by name when a shard yields too few."""

import os
import warnings

import numpy as np
import tensorflow as tf

from tfrecord_kit.errors import DataWarning
from tfrecord_kit.reading.faults import SHORT_SHARD
from tfrecord_kit.reading.graph.shards import ShardFiles
from tfrecord_kit.reading.order.blocks import BlockMap

_READS_ON_GCS = 4  # Each holds a buffer of 64 MiB.
_MOST_READS_ON_DISK = 8
_TINY_RECORD_BYTES = 4000
_RECORDS_PER_SMALL_PART = 256


def _parallel_reads(block_map: BlockMap, cores: int) -> int:
    if block_map.is_remote:
        return _READS_ON_GCS
    # Each reader grows a heap of its own, and one feeds a few cores unless the records are tiny.
    tiny = block_map.blocks.sizes.sum() < _TINY_RECORD_BYTES * block_map.num_records
    return min(cores if tiny else cores // 2, _MOST_READS_ON_DISK)


class PieceReader:
    def __init__(self, block_map: BlockMap, cores: int, *, in_small_parts: bool = False) -> None:
        is_wasteful = block_map.is_remote and block_map.sorted_by_class and not in_small_parts
        if is_wasteful and "GCS_READ_CACHE_BLOCK_SIZE_MB" not in os.environ:
            warnings.warn(
                "The records are sorted by class, so they are read in small blocks, and the graph "
                "engine fetches 64 MiB for each. To read faster, set "
                "GCS_READ_CACHE_BLOCK_SIZE_MB=1, or shard the images again.",
                DataWarning,
                stacklevel=2,
            )
        self._reads = _parallel_reads(block_map, cores)
        self._whole_pieces = block_map.indexed and not in_small_parts
        self._files = ShardFiles(block_map.shards)
        self._block_firsts = tf.constant(block_map.blocks.firsts)
        self._block_places = tf.constant(
            np.stack([block_map.blocks.shards, block_map.offsets], axis=1)
        )

    def read(self, firsts: tf.Tensor, counts: tf.Tensor) -> tf.data.Dataset:
        """The pieces' records in order, as vectors of any length."""
        blocks = tf.searchsorted(self._block_firsts, firsts, side="right") - 1
        skips = firsts - tf.gather(self._block_firsts, blocks)
        shards, offsets = tf.unstack(tf.gather(self._block_places, blocks), 2, axis=1)
        pieces = tf.data.Dataset.from_tensor_slices((shards, offsets, skips, counts))
        if not self._whole_pieces or self._reads <= 1:
            return pieces.flat_map(self._read_piece)
        # Each piece is one element, so the order doesn't depend on how many are read at once.
        return pieces.interleave(
            self._read_piece,
            self._reads,
            num_parallel_calls=self._reads,
            deterministic=True,
        )

    def _read_piece(
        self, shard: tf.Tensor, offset: tf.Tensor, skip: tf.Tensor, count: tf.Tensor
    ) -> tf.data.Dataset:
        def checked(remaining: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            whole = tf.size(records, tf.int64) == tf.minimum(remaining, at_once)
            with tf.control_dependencies([tf.Assert(whole, [SHORT_SHARD, path])]):
                return tf.identity(records)

        path = tf.gather(self._files.paths, shard)
        at_once = count if self._whole_pieces else _RECORDS_PER_SMALL_PART
        records = self._files.records(shard, offset).skip(skip)
        # Each step ahead of batch() is paid for once for every record.
        records = (
            records.batch(count).take(1)
            if self._whole_pieces
            else records.take(count).batch(at_once)
        )
        # take() is silent when a file ends early: the empty vector makes that reach the check.
        ending = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        remaining = tf.data.Dataset.range(count, 0, -at_once)
        return tf.data.Dataset.zip(remaining, records.concatenate(ending)).map(checked)
