"""The evaluation pipeline: each example once, in stored order, in batches of one shape."""

from typing import Any

import tensorflow as tf

from tfrecord_kit.augment.graph.xla import on_a_host
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.reading.graph.chunks import ExampleSteps, regrouped, tuned, without_autograph
from tfrecord_kit.reading.graph.hosts import drives_remote_workers
from tfrecord_kit.reading.graph.pieces import PieceReader
from tfrecord_kit.reading.graph.streaming import records_in_file_order
from tfrecord_kit.reading.graph.windows import Examples
from tfrecord_kit.reading.options import BatchOptions
from tfrecord_kit.reading.order.blocks import BlockMap
from tfrecord_kit.reading.plans import EvalPlan
from tfrecord_kit.reading.unlabelled import has_label, partly_labelled


@without_autograph
def eval_graph(plan: EvalPlan) -> tf.data.Dataset:
    options, share, blocks, steps = plan.options, plan.share, plan.blocks, ExampleSteps(plan)
    records = _own_records(blocks, plan) if blocks else records_in_file_order(plan)
    chunk_size = steps.chunk_size(share.step_size)
    chunks = records.unbatch().batch(chunk_size).map(lambda chunk: {"record": chunk})
    chunks = chunks.cache() if options.cache == "encoded" else chunks
    chunks = steps.in_parallel(
        chunks, lambda chunk: _padded(steps.decode(steps.parse(chunk)), chunk_size)
    )
    chunks = chunks.cache() if options.cache == "decoded" else chunks
    chunks = _evenly_labelled(chunks, plan) if options.watches_labels else chunks
    # A TPU needs one static shape, and dropping the short batch would score only part of the split.
    if blocks:
        num_steps = -(-blocks.num_records // options.batch_size)
        begin, end = share.bounds(blocks.num_records)
        blanks = (num_steps * share.step_size - (end - begin)) // chunk_size
        batches = regrouped(_with_blanks(chunks, blanks), share.batch_size)
        total = num_steps * share.step_size // share.batch_size
        batches = batches.apply(tf.data.experimental.assert_cardinality(total))
    else:
        whole_steps = regrouped(
            _with_blanks(chunks, share.step_size // chunk_size - 1), share.step_size
        )
        batches = regrouped(whole_steps, share.batch_size)
    with on_a_host(sent_away=drives_remote_workers()):
        batches = steps.deliver(batches)
    return tuned(batches.prefetch(2 * share.step_size // share.batch_size), options)


def needs_padding(options: BatchOptions) -> bool:
    return (
        options.input_context is not None
        or tf.distribute.get_strategy().num_replicas_in_sync > 1
        or bool(tf.config.list_logical_devices("TPU"))
    )


@without_autograph
def without_padding(
    batches: tf.data.Dataset, stored: StoredDataset, options: BatchOptions
) -> tf.data.Dataset:
    """Either engine's batches. Keras would count the padding in `metrics` and in its loss."""
    counts = [shard.num_records for shard in stored.shards_of(options.split)]
    if None not in counts and sum(filter(None, counts)) % options.batch_size == 0:
        return batches  # They have none, and keep their static shape.

    def real_rows(*batch: Any) -> Any:
        count = tf.math.count_nonzero(batch[2])
        return tf.nest.map_structure(lambda rows: rows[:count], batch)

    return batches.map(real_rows)


def _evenly_labelled(chunks: tf.data.Dataset, plan: EvalPlan) -> tf.data.Dataset:
    message = str(partly_labelled(plan.stored, plan.options.split))

    def check(seen: tf.Tensor, chunk: Examples) -> tuple[tf.Tensor, Examples]:
        given = has_label(chunk["label"], plan.stored.schema.task)
        seen |= tf.reduce_any(tf.stack([given, ~given]) & (chunk["weight"] > 0), axis=1)
        with tf.control_dependencies([tf.Assert(~tf.reduce_all(seen), [message])]):
            return tf.identity(seen), chunk

    return chunks.scan(tf.constant([False, False]), check)


def _own_records(blocks: BlockMap, plan: EvalPlan) -> tf.data.Dataset:
    firsts, counts = blocks.stretch(*plan.share.bounds(blocks.num_records))
    if not len(counts):
        return tf.data.Dataset.from_tensor_slices(tf.zeros([0], tf.string)).batch(1)
    # No window bounds what is read ahead here, and a dozen of GCS's long runs would be too much.
    reader = PieceReader(blocks, plan.threads, in_small_parts=blocks.on_gcs)
    return reader.read(firsts, counts).prefetch(2)


def _padded(batch: Examples, size: int) -> Examples:
    def pad(rows: tf.Tensor) -> tf.Tensor:
        padding = [[0, size - tf.shape(rows)[0]]] + [[0, 0]] * (rows.shape.rank - 1)
        filler = "" if rows.dtype == tf.string else 0
        return tf.ensure_shape(
            tf.pad(rows, padding, constant_values=filler), (size, *rows.shape[1:])
        )

    weighted = batch | {"weight": tf.ones(tf.shape(batch["label"])[:1])}
    return {name: pad(rows) for name, rows in weighted.items()}


def _with_blanks(chunks: tf.data.Dataset, count: int) -> tf.data.Dataset:
    def blank(_: tf.Tensor) -> Examples:
        return {name: tf.zeros(s.shape, s.dtype) for name, s in chunks.element_spec.items()}

    return chunks.concatenate(tf.data.Dataset.range(count).map(blank))
