"""The evaluation pipeline: each example once, in stored order, in batches of one shape."""

from typing import Any

import tensorflow as tf

from tfrecord_kit.augment.graph.xla import on_a_host
from tfrecord_kit.reading.graph.chunks import ChunkStages, regrouped, tuned, without_autograph
from tfrecord_kit.reading.graph.hosts import drives_remote_workers
from tfrecord_kit.reading.graph.pieces import PieceReader
from tfrecord_kit.reading.graph.streaming import records_in_file_order
from tfrecord_kit.reading.graph.windows import Examples
from tfrecord_kit.reading.order.blocks import BlockMap
from tfrecord_kit.reading.plans import EvalPlan
from tfrecord_kit.reading.unlabelled import lacks_labels


@without_autograph
def eval_graph(plan: EvalPlan) -> tf.data.Dataset:
    options, share, blocks, steps = plan.options, plan.share, plan.blocks, ChunkStages(plan)
    records = _own_records(blocks, plan) if blocks else records_in_file_order(plan)
    chunk_size = steps.chunk_size(share.step_size)
    chunks = records.unbatch().batch(chunk_size).map(lambda chunk: {"record": chunk})
    chunks = chunks.cache() if options.cache == "encoded" else chunks
    chunks = steps.in_parallel(
        chunks, lambda chunk: _padded(steps.decode(steps.parse(chunk)), chunk_size, plan)
    )
    chunks = chunks.cache() if options.cache == "decoded" else chunks
    chunks = _all_labelled(chunks, plan) if plan.watches_labels else chunks
    # A TPU needs one static shape, and dropping the short batch would score only part of the split.
    if blocks:
        num_steps = -(-blocks.num_records // options.batch_size)
        begin, end = share.bounds(blocks.num_records)
        blanks = (num_steps * share.step_size - (end - begin)) // chunk_size
        batches = regrouped(_with_blanks(chunks, blanks, plan), share.batch_size)
        total = num_steps * share.batches_per_step
        batches = batches.apply(tf.data.experimental.assert_cardinality(total))
    else:
        whole_steps = regrouped(
            _with_blanks(chunks, share.step_size // chunk_size - 1, plan), share.step_size
        )
        batches = regrouped(whole_steps, share.batch_size)
    with on_a_host(sent_away=drives_remote_workers()):
        batches = steps.deliver(batches)
    return tuned(batches.prefetch(2 * share.batches_per_step), options)


@without_autograph
def padded_as_needed(batches: tf.data.Dataset, plan: EvalPlan) -> tf.data.Dataset:
    """Either engine's batches, less any needless padding, which Keras's loss would count.

    A strategy that divides batches itself takes a short one, even if a replica gets none of it.
    """
    options = plan.options
    is_needed = options.input_context is not None or tf.config.list_logical_devices("TPU")
    if is_needed if options.pad is None else options.pad:
        return batches
    if plan.blocks and plan.blocks.num_records % options.batch_size == 0:
        return batches  # They have none, and keep their static shape.

    def real_rows(*members: Any) -> Any:
        batch: Any = members[0] if options.features else members
        count = tf.math.count_nonzero(batch["weight" if options.features else 2])
        return tf.nest.map_structure(lambda rows: rows[:count], batch)

    return batches.map(real_rows)


def _all_labelled(chunks: tf.data.Dataset, plan: EvalPlan) -> tf.data.Dataset:
    message, label = str(lacks_labels(plan.stored, plan.options.split)), plan.stored.schema.label
    assert label

    def check(chunk: Examples) -> Examples:
        is_sound = label.are_given(chunk["label"]) | (chunk["weight"] == 0)
        with tf.control_dependencies([tf.Assert(tf.reduce_all(is_sound), [message])]):
            return chunk | {"weight": tf.identity(chunk["weight"])}

    return chunks.map(check)


def _own_records(blocks: BlockMap, plan: EvalPlan) -> tf.data.Dataset:
    firsts, counts = blocks.pieces(*plan.share.bounds(blocks.num_records))
    if not len(counts):
        return tf.data.Dataset.from_tensor_slices(tf.zeros([0], tf.string)).batch(1)
    # No window bounds what is read ahead here, and a dozen of GCS's long runs would be too much.
    reader = PieceReader(blocks, plan.threads, in_small_parts=blocks.is_remote)
    return reader.read(firsts, counts).prefetch(2)


def _padded(batch: Examples, size: int, plan: EvalPlan) -> Examples:
    def pad(name: str, rows: tf.Tensor) -> tf.Tensor:
        widths = [[0, size - tf.shape(rows)[0]]] + [[0, 0]] * (rows.shape.rank - 1)
        padded = tf.pad(rows, widths, constant_values=plan.delivered_fields()[name].padding)
        return tf.ensure_shape(padded, (size, *rows.shape[1:]))

    return {name: pad(name, rows) for name, rows in batch.items()}


def _with_blanks(chunks: tf.data.Dataset, count: int, plan: EvalPlan) -> tf.data.Dataset:
    def blank(_: tf.Tensor) -> Examples:
        return {
            name: tf.fill(s.shape, tf.constant(plan.delivered_fields()[name].padding, s.dtype))
            for name, s in chunks.element_spec.items()
        }

    return chunks.concatenate(tf.data.Dataset.range(count).map(blank))
