"""The steps that training and evaluation share, from records to the batches that a model takes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfrecord_kit.augment.graph.pixels import scaled_to_one
from tfrecord_kit.reading.faults import UNUSABLE_LABEL
from tfrecord_kit.reading.graph.decode import GraphDecoder
from tfrecord_kit.reading.graph.screening import screened
from tfrecord_kit.reading.graph.shards import LABEL_MAP_KEY, renumbered
from tfrecord_kit.reading.graph.unpacking import checked, unpack_files, unpack_pixels
from tfrecord_kit.reading.graph.windows import INDEX, Examples
from tfrecord_kit.reading.options import BatchOptions
from tfrecord_kit.reading.plans import ReadPlan
from tfrecord_kit.storage import storage_for

# Work is handed to threads in chunks, not batches, so that the memory in flight doesn't grow
# with the batch size times the cores.
_CHUNK_BYTES = 16_000_000
_REWORKED_CHUNK_BYTES = 2_500_000  # Pixels that are worked on again should stay in the CPU's cache.
_MAX_CHUNK_TO_DECODE = 128

# Our functions need no AutoGraph, which would slow the start and wrap our errors in its own.
without_autograph = tf.autograph.experimental.do_not_convert


class ChunkStages:
    """Parsing, decoding and delivery, each a function of a chunk of examples."""

    def __init__(self, plan: ReadPlan) -> None:
        path = plan.stored.shards[0].path
        storage_for(path).check_tensorflow_can_read(path)
        self._plan, image, unpack = plan, plan.stored.schema.image, None
        if image.packing and image.is_raw:
            unpack = partial(unpack_pixels, key=image.key, packing=image.packing)
        self.decoder = GraphDecoder(
            encoding=image.encoding, channels=image.channels, cropping=plan.cropping, unpack=unpack
        )
        self._parsers = {
            name: feature.graph_parser(tf, checked, optional=plan.is_optional(name))
            for name, feature in plan.features.items()
        }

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
        """The plan's `fields`, and under "image" what is stored of each image."""
        plan, records, image = self._plan, examples["record"], self._plan.stored.schema.image
        spec = {key: one for parser in self._parsers.values() for key, one in parser.spec.items()}
        # Packed pixels are parsed one record at a time, with the features that give their size.
        if has_files := plan.has_images and not self.decoder.unpack:
            spec[image.key] = tf.io.FixedLenFeature([], tf.string)
        if plan.label_maps:
            spec[LABEL_MAP_KEY] = tf.io.FixedLenFeature([], tf.int64, default_value=-1)
        parsed = tf.io.parse_example(records, spec) if spec else {}
        images = parsed[image.key] if has_files else records
        if has_files:
            images = screened(
                unpack_files(images, image.packing) if image.packing else images, image
            )
        renumber = partial(renumbered, marks=parsed.get(LABEL_MAP_KEY), maps=plan.label_maps)
        fields = {name: parser.convert(parsed, renumber) for name, parser in self._parsers.items()}
        fields |= {
            name: tf.fill(tf.shape(records), value) for name, value in plan.constants.items()
        }
        if plan.checks_labels and (label := plan.stored.schema.label):
            fault = f"A record {UNUSABLE_LABEL}. data.explain(error) names it."
            fields["label"] = checked(fields["label"], label.are_usable(fields["label"]), fault)
        for name, (shape, dtype, _) in plan.fields.items():
            values = tf.cast(fields[name], tensor_type(dtype))
            fields[name] = tf.ensure_shape(values, (records.shape[0], *shape))
        return {key: t for key, t in examples.items() if key == INDEX} | fields | {"image": images}

    def decode(self, examples: Examples) -> Examples:
        if not self._plan.has_images:  # A byte for each example takes their place.
            return examples | {"image": tf.zeros_like(examples["image"], tf.uint8)}
        return examples | {"image": self.decoder(examples["image"], examples.get(INDEX))}

    def deliver(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        plan, dtype = self._plan, tf.as_dtype(self._plan.dtype)

        def arranged(batch: Examples) -> Any:
            if dtype.is_floating and plan.has_images:
                batch = batch | {"image": scaled_to_one(batch["image"], dtype, plan.normalization)}
            return plan.layout.arrange(batch)

        calls = min(self._plan.threads, 4) if dtype.is_floating else None
        return batches.map(arranged, num_parallel_calls=calls, deterministic=calls and True)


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
    current = groups.element_spec["image"].shape[0]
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
