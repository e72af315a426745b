"""The training pipeline, as named stages that the profiler can run too."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import tensorflow as tf

from tfrecord_kit.augment.draws import draws_at
from tfrecord_kit.augment.graph import array_ops
from tfrecord_kit.augment.graph.pixels import seed_at
from tfrecord_kit.augment.graph.xla import on_a_host
from tfrecord_kit.augment.plan import is_bare_function, title_of
from tfrecord_kit.augment.steps.base import TwoEngineStep
from tfrecord_kit.augment.steps.mixing import Mixing
from tfrecord_kit.errors import OptionError
from tfrecord_kit.reading.graph.chunks import ChunkStages, regrouped, tuned, without_autograph
from tfrecord_kit.reading.graph.hosts import drives_remote_workers
from tfrecord_kit.reading.graph.pieces import PieceReader
from tfrecord_kit.reading.graph.position import GraphPosition
from tfrecord_kit.reading.graph.streaming import streamed_windows
from tfrecord_kit.reading.graph.windows import (
    INDEX,
    ORDER_OPS,
    Examples,
    Integer,
    numbered_windows,
    planned_windows,
    read_windows,
    shuffled_chunks,
)
from tfrecord_kit.reading.order.blocks import BlockMap
from tfrecord_kit.reading.plans import TrainPlan

_BATCH_BYTES_IN_FLIGHT = 500_000_000

_KeyedSteps = list[tuple[Any, int]]


class TrainGraph:
    """One host's training batches, as TensorFlow's own operations."""

    def __init__(self, plan: TrainPlan, *, goes_on: bool = False) -> None:
        self._plan, self._steps = plan, ChunkStages(plan)
        self._chunk_size = self._steps.chunk_size(
            plan.part_size, augmented=bool(plan.augment.on_chunks)
        )
        shape = (plan.part_size, *plan.image_shape)
        with self._host():
            self._batch_steps = [
                (_traced(step, shape) if is_bare_function(step) else step, key)
                for step, key in plan.keyed_steps(on_batches=True)
            ]
        self._position = GraphPosition(plan, goes_on=goes_on)
        self._windows, self._chunks = self._shuffled()

    @without_autograph
    def batches(self) -> tf.data.Dataset:
        options, share = self._plan.options, self._plan.share
        with self._host():
            chunks = self._through(*self._chunk_steps().values())
            parts = self._augmented_parts(chunks) if self._batch_steps else chunks
            batches = self._steps.deliver(regrouped(parts, share.batch_size))
        if options.service:
            service = tf.data.experimental.service
            batches = tuned(batches.prefetch(2), options).apply(
                service.distribute(
                    service.ShardingPolicy.DYNAMIC, options.service, compression=None
                )
            )
        batches = batches.prefetch(2 * share.batches_per_step)
        return tuned(self._position.counted(batches), options)

    @without_autograph
    def stages(self) -> dict[str, tf.data.Dataset]:
        """The pipeline, cut after each stage. An element's first tensor has a row per example."""
        cuts = {} if self._windows is None else {"read": self._windows()}
        cuts["shuffle"] = last = self._chunks
        done: list[Callable[[Examples], Examples]] = []
        with self._host():
            for name, step in self._chunk_steps().items():
                if name == "resize":
                    cuts["decode"] = self._through(*done, self._decode_without_resizing)
                done.append(step)
                last = cuts[name] = self._through(*done)
            if self._batch_steps:
                cuts["augment"] = self._augmented_parts(last)
        stages = {name: tuned(dataset, self._plan.options) for name, dataset in cuts.items()}
        return stages | {"batch": self.batches()}

    def _host(self) -> AbstractContextManager[None]:
        return on_a_host(sent_away=bool(self._plan.options.service) or drives_remote_workers())

    @without_autograph
    def _shuffled(self) -> tuple[Callable[[], tf.data.Dataset] | None, tf.data.Dataset]:
        """A maker of the first stream's windows as read, and the chunks of this host's streams."""
        plan, options, streams = self._plan, self._plan.options, self._plan.own_streams
        start = options.start_step * plan.part_size
        per_step = plan.share.step_size // self._chunk_size

        def shuffle(windows: tf.data.Dataset, stream: Integer, steps: Integer) -> tf.data.Dataset:
            return shuffled_chunks(
                windows,
                seed=options.seed,
                stream=stream,
                streams=plan.streams,
                start=start + steps * plan.part_size,
                chunk_size=self._chunk_size,
            )

        if plan.blocks is None:
            windows = streamed_windows(plan, start)
            read = partial(shuffle, windows, plan.share.index)
            return lambda: windows, self._position.resumed(read, per_step)

        order = plan.epoch_order(ORDER_OPS)
        load = (
            numbered_windows
            if options.cache
            else partial(read_windows, reader=PieceReader(plan.blocks, plan.threads))
        )
        firsts = [order.window_at(stream, start) for stream in streams]

        num_records = plan.blocks.num_records

        def chunks_of(steps: Integer, stream: Integer, first: Integer) -> tf.data.Dataset:
            if not tf.is_tensor(steps):
                return shuffle(load(planned_windows(order, stream, first)), stream, steps)
            # `window_at` needs Python. So go to the epoch, and pass over its earlier windows.
            position = start + steps * plan.part_size
            epoch = (position * plan.streams + stream) // num_records
            first = tf.maximum(epoch * order.windows_per_epoch, first)
            windows = planned_windows(order, stream, first).filter(
                lambda window: window.position + tf.reduce_sum(window.counts) > position
            )
            return shuffle(load(windows), stream, steps)

        def chunks_after(steps: Integer) -> tf.data.Dataset:
            if len(streams) == 1:
                return chunks_of(steps, streams[0], firsts[0])
            starts = tf.constant(list(streams), tf.int64), tf.constant(firsts, tf.int64)
            return tf.data.Dataset.from_tensor_slices(starts).interleave(
                lambda stream, first: chunks_of(steps, stream, first),
                cycle_length=len(streams),
                block_length=plan.part_size // self._chunk_size,
            )

        chunks = self._position.resumed(chunks_after, per_step)
        if not options.cache:
            return lambda: load(planned_windows(order, streams[0], firsts[0])), chunks
        table = self._cached_table(plan.blocks)
        return None, table.flat_map(lambda rows: chunks.map(partial(_look_up, rows)))

    def _cached_table(self, blocks: BlockMap) -> tf.data.Dataset:
        """One element with a row for every example of the split, filled on first use."""
        plan, steps = self._plan, self._steps
        # Decoded images are held until they have been copied into the table.
        plan.check_cache_fits(blocks.num_records, decoded_copies=2)
        pieces = PieceReader(blocks, plan.threads).read(blocks.blocks.firsts, blocks.blocks.counts)
        rows = pieces.map(lambda records: {"record": records}).unbatch()
        if plan.options.cache == "decoded":
            chunks = rows.batch(steps.chunk_size(64))
            rows = steps.in_parallel(chunks, lambda c: steps.decode(steps.parse(c))).unbatch()
        # A cache counts as filled only once it was read to its end, so the second pass is used.
        return rows.batch(blocks.num_records).cache().repeat(2).skip(1)

    def _chunk_steps(self) -> dict[str, Callable[[Examples], Examples]]:
        steps: dict[str, Callable[[Examples], Examples]] = {}
        if self._plan.options.cache != "decoded":
            steps["parse"] = self._steps.parse
            steps["resize" if self._plan.cropping.resizes else "decode"] = self._steps.decode
        if on_chunks := list(self._plan.keyed_steps(on_batches=False)):
            steps["augment"] = partial(self._augment, on_chunks)
        return steps

    def _through(self, *steps: Callable[[Examples], Examples]) -> tf.data.Dataset:
        def in_turn(examples: Examples) -> Examples:
            for step in steps:
                examples = step(examples)
            return examples

        return self._steps.in_parallel(self._chunks, in_turn) if steps else self._chunks

    def _decode_without_resizing(self, examples: Examples) -> Examples:
        return {"shape": self._steps.decoder.without_resizing(examples["image"], examples[INDEX])}

    def _augment(self, steps: _KeyedSteps, examples: Examples) -> Examples:
        images, labels, indices = examples["image"], examples.get("label"), examples[INDEX]
        for step, key in steps:
            if isinstance(step, TwoEngineStep):
                changed = step.on_tensors(images, draws_at(array_ops, key, indices, step.num_draws))
            elif isinstance(step, Mixing):
                if labels is not None and labels.dtype.is_integer:
                    labels = tf.one_hot(labels, len(self._plan.stored.classes))
                changed, labels = step(images, labels, seed_at(key, indices[0]))
            else:
                changed = step(images, seed_at(key, indices[0]))
            images = tf.ensure_shape(changed, images.shape)
        return examples | {"image": images} | ({} if labels is None else {"label": labels})

    def _augmented_parts(self, chunks: tf.data.Dataset) -> tf.data.Dataset:
        plan = self._plan
        affordable = _BATCH_BYTES_IN_FLIGHT // (plan.part_size * plan.image_bytes)
        return regrouped(chunks, plan.part_size).map(
            partial(self._augment, self._batch_steps),
            num_parallel_calls=max(1, min(plan.threads, affordable)),
            deterministic=True,
        )


def _look_up(table: Examples, chunk: Examples) -> Examples:
    rows = {name: tf.gather(column, chunk["record"]) for name, column in table.items()}
    return rows | {INDEX: chunk[INDEX]}


def _traced(step: Any, shape: tuple[int, ...]) -> Any:
    """A user's function as a graph, once it is known to return what it was given."""

    @tf.function
    def users_step(images: tf.Tensor, seed: tf.Tensor) -> Any:
        return step(images, seed)

    images = tf.TensorSpec(shape, tf.uint8)
    graph = users_step.get_concrete_function(images, tf.TensorSpec([2], tf.int64))
    result = graph.structured_outputs
    if not isinstance(result, tf.Tensor) or not images.is_compatible_with(result):
        raise OptionError(
            f"The augmentation {title_of(step)} must return uint8 images of shape {shape}, "
            f"not {result}."
        )
    return graph
