"""The steps that training and evaluation share, from records to the tuples that a model takes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfrecord_kit.augment.graph.pixels import scaled_to_one
from tfrecord_kit.format.columns import FEATURE_KINDS
from tfrecord_kit.reading.fields import as_batch
from tfrecord_kit.reading.graph.decode import GraphDecoder
from tfrecord_kit.reading.graph.labels import FEATURE_TYPES, LabelParser, usable
from tfrecord_kit.reading.graph.screening import screened
from tfrecord_kit.reading.graph.shards import LABEL_MAP_KEY, renumbered
from tfrecord_kit.reading.graph.unpacking import unpack_files, unpack_pixels
from tfrecord_kit.reading.graph.windows import Examples
from tfrecord_kit.reading.options import BatchOptions
from tfrecord_kit.reading.plans import ReadPlan
from tfrecord_kit.storage.gcs.credentials import check_tensorflow_can_read

# Work is handed to threads in chunks, not batches, so that the memory in flight doesn't grow
# with the batch size times the cores.
_CHUNK_BYTES = 16_000_000
_REWORKED_CHUNK_BYTES = 2_500_000  # Pixels that are worked on again should stay in the CPU's cache.
_MAX_CHUNK_TO_DECODE = 128

# Our functions need no AutoGraph, which would slow the start and wrap our errors in its own.
without_autograph = tf.autograph.experimental.do_not_convert


class ExampleSteps:
    def __init__(self, plan: ReadPlan) -> None:
        check_tensorflow_can_read(plan.stored.shards[0].path)
        self._plan, schema = plan, plan.stored.schema
        unpack = None
        if schema.packing and schema.is_raw:
            unpack = partial(unpack_pixels, key=schema.keys.image, packing=schema.packing)
        self.decoder = GraphDecoder(
            encoding=schema.encoding,
            channels=schema.channels,
            cropping=plan.cropping,
            unpack=unpack,
        )
        self._labels = LabelParser(schema, optional=plan.labels_optional)

    def chunk_size(self, batch_size: int, *, augmented: bool = False) -> int:
        """The largest divisor of the batch that is still a small piece of work."""
        reworked = augmented or self._plan.cropping.resizes
        limit = (_REWORKED_CHUNK_BYTES if reworked else _CHUNK_BYTES) // self._plan.image_bytes
        if self.decoder.encoding != "raw" or self.decoder.unpack or self._plan.cropping.resizes:
            limit = min(limit, _MAX_CHUNK_TO_DECODE)
        return next((n for n in range(min(limit, batch_size), 1, -1) if batch_size % n == 0), 1)

    def in_parallel(
        self, chunks: tf.data.Dataset, step: Callable[[Examples], Any]
    ) -> tf.data.Dataset:
        # Not AUTOTUNE, which sometimes settles on one core. The spare call keeps every core busy
        # while the oldest chunk is waited for.
        calls = self._plan.threads + 1 if self._plan.threads > 1 else 1
        return chunks.map(step, num_parallel_calls=calls, deterministic=True)

    def parse(self, examples: Examples) -> Examples:
        schema, records = self._plan.stored.schema, examples["record"]
        keys, shards = schema.keys, self._plan.stored.shards
        strings = {
            "stored": None if self.decoder.unpack else keys.image,
            "id": keys.id if self._plan.options.with_ids else None,
        }
        spec = {key: tf.io.FixedLenFeature([], tf.string) for key in strings.values() if key}
        for column in self._plan.columns.values():
            dtype = FEATURE_TYPES[FEATURE_KINDS[column.dtype]]
            spec[column.key] = tf.io.FixedLenFeature(column.shape, dtype)
        if keys.label:
            spec[keys.label] = self._labels.spec
        if keys.label and any(shard.label_map for shard in shards):
            spec[LABEL_MAP_KEY] = tf.io.FixedLenFeature([], tf.int64, default_value=-1)
        features = tf.io.parse_example(records, spec) if spec else {}
        # Packed pixels are parsed one record at a time, with the features that give their size.
        parsed = {"stored": records} | {name: features[key] for name, key in strings.items() if key}
        if schema.packing and not schema.is_raw:
            parsed["stored"] = unpack_files(parsed["stored"], schema.packing)
        parsed["stored"] = screened(parsed["stored"], schema)
        parsed["label"] = -tf.ones_like(records, tf.int32)
        if keys.label:
            renumber = partial(renumbered, marks=features.get(LABEL_MAP_KEY), shards=shards)
            parsed["label"] = self._labels(features[keys.label], renumber)
            if schema.label_is_class and not self._plan.labels_optional:
                parsed["label"] = usable(parsed["label"], schema)
        parsed |= {name: features[column.key] for name, column in self._plan.columns.items()}
        for name, (shape, dtype) in self._plan.stored_fields.items():
            values = tf.cast(parsed[name], tensor_type(dtype))
            parsed[name] = tf.ensure_shape(values, (records.shape[0], *shape))
        return _without(examples, "record") | parsed

    def decode(self, examples: Examples) -> Examples:
        images = self.decoder(examples["stored"], examples.get("slot"))
        return _without(examples, "stored") | {"image": images}

    def deliver(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        dtype = tf.as_dtype(self._plan.dtype)

        def as_tuple(batch: Examples) -> tuple[Any, ...]:
            images = batch["image"]
            if dtype.is_floating:
                images = scaled_to_one(images, dtype, self._plan.normalization)
            return as_batch(images, {name: batch[name] for name in self._plan.batch_fields})

        calls = min(self._plan.threads, 4) if dtype.is_floating else None
        return batches.map(as_tuple, num_parallel_calls=calls, deterministic=calls and True)


def tensor_type(dtype: Any) -> tf.DType:
    return tf.string if dtype is object else tf.as_dtype(dtype)


def tuned(dataset: tf.data.Dataset, options: BatchOptions) -> tf.data.Dataset:
    tuning = tf.data.Options()
    tuning.autotune.enabled = False  # Nothing is left to tune, and it times every record.
    tuning.threading.max_intra_op_parallelism = 1
    if options.parallelism:
        tuning.threading.private_threadpool_size = options.parallelism
    # Sharding by file would cut up the list of blocks, which every host needs whole.
    policy = tf.data.experimental.AutoShardPolicy
    shared_out = options.input_context is not None
    tuning.experimental_distribute.auto_shard_policy = policy.OFF if shared_out else policy.DATA
    return dataset.with_options(tuning)


def regrouped(groups: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """Groups of one static size as groups of another. A short group at the end is dropped."""
    # Dataset.rebatch would do, but it is slower and floods the log in TensorFlow 2.22.
    current = groups.element_spec["label"].shape[0]
    common = math.lcm(current, size)
    if current == size:
        return groups
    if common > current:
        groups = groups.batch(common // current, drop_remainder=True)
    leading = (common // size, size) if common > size else (size,)
    first_inner_axis = 2 if common > current else 1

    def reshaped(group: Examples) -> Examples:
        return {n: tf.reshape(t, (*leading, *t.shape[first_inner_axis:])) for n, t in group.items()}

    return groups.map(reshaped).unbatch() if common > size else groups.map(reshaped)


def _without(examples: Examples, name: str) -> Examples:
    return {key: tensor for key, tensor in examples.items() if key != name}
