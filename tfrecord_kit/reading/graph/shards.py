"""Shards as datasets of records, and each record's labels in the numbering of joined datasets."""

from collections.abc import Sequence

import tensorflow as tf

from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.format.records import FRAMING_BYTES
from tfrecord_kit.reading.faults import SHORT_SHARD
from tfrecord_kit.reading.label_maps import LabelMaps, label_maps_of
from tfrecord_kit.reading.order.files import RECORDS_PER_TURN

# TensorFlow's usual size. Left to choose, its TPU build takes 127 MiB for each gs:// file.
_READ_BUFFER_BYTES = 256 * 1024
LABEL_MAP_KEY = "tfrecord_kit/label_map"


class ShardFiles:
    def __init__(self, shards: Sequence[StoredShard]) -> None:
        self.paths = tf.constant([shard.path.encode(errors="surrogateescape") for shard in shards])
        self._compressions = tf.constant([(shard.compression or "").upper() for shard in shards])
        self._ends = tf.constant([_end_of(shard) for shard in shards], tf.int64)
        self._marks: tf.Tensor | None = None
        if maps := label_maps_of(shards):
            marks = [*map(_mark, range(len(maps.table))), b""]
            self._marks = tf.constant([marks[row] for row in maps.of_shard])

    def records(self, shard: tf.Tensor, offset: tf.Tensor | int = 0) -> tf.data.Dataset:
        # Only the raw op takes an offset. It also spares the flat_map that TFRecordDataset adds.
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=[tf.gather(self.paths, shard)],
            compression_type=tf.gather(self._compressions, shard),
            buffer_size=_READ_BUFFER_BYTES,
            byte_offsets=[offset],
        )
        records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
        if self._marks is None:
            return records
        # Two Examples end to end parse as one, so the mark goes wherever the record goes.
        mark = tf.gather(self._marks, shard)
        return records.map(lambda record: tf.strings.join([record, mark]))

    def to_the_end(self, shard: tf.Tensor) -> tf.data.Dataset:
        """A whole shard, a few records at a time. Fails if the file was cut."""
        mark = 0 if self._marks is None else tf.strings.length(tf.gather(self._marks, shard))

        def count(reached: tf.Tensor, records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            sizes = tf.cast(tf.strings.length(records) + (FRAMING_BYTES - mark), tf.int64)
            reached += tf.stack([tf.size(records, tf.int64), tf.reduce_sum(sizes)])
            is_sound = (tf.size(records) > 0) | tf.reduce_all(reached >= self._ends[shard])
            with tf.control_dependencies([tf.Assert(is_sound, [SHORT_SHARD, self.paths[shard]])]):
                return reached, tf.identity(records)

        # TensorFlow is silent if a file ends in a record's header. The empty vector is the end.
        turns = self.records(shard).batch(RECORDS_PER_TURN)
        turns = turns.concatenate(tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)))
        return turns.scan(tf.zeros(2, tf.int64), count).filter(lambda records: tf.size(records) > 0)


def _end_of(shard: StoredShard) -> tuple[int, int]:
    """The records, or else the bytes, that it must give."""
    if shard.num_records is not None:
        return shard.num_records, 0
    return 0, 0 if shard.compression else shard.num_bytes


def renumbered(
    labels: tf.Tensor, marks: tf.Tensor, maps: LabelMaps | None, owners: tf.Tensor | None = None
) -> tf.Tensor:
    """Labels as joined datasets number them. `marks` are the values under LABEL_MAP_KEY, or -1."""
    if maps is None:
        return labels
    marks = marks if owners is None else tf.gather(marks, owners)
    mapped = (marks >= 0) & (labels >= 0)
    places = tf.stack([marks, labels], axis=1) * tf.cast(mapped, tf.int64)[:, None]
    return tf.where(mapped, tf.gather_nd(maps.table[:, :-1], places), labels)


def _mark(row: int) -> bytes:
    example = tf.train.Example()
    example.features.feature[LABEL_MAP_KEY].int64_list.value.append(row)
    return bytes(example.SerializeToString())
