"""The native engine's batches as a tf.data.Dataset."""

import re
from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.reading.fields import as_batch
from tfrecord_kit.reading.graph.chunks import tensor_type, tuned, without_autograph
from tfrecord_kit.reading.graph.generators import from_generator
from tfrecord_kit.reading.graph.position import GraphPosition
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan

if TYPE_CHECKING:
    from tfrecord_kit.reading.native.arrays import BatchArrays

Arrays = tuple[Any, ...]


class NativeEngineError(Exception):
    """TensorFlow keeps only the text of a generator's error, and this name marks it as ours."""


def native_fault_in(message: str) -> DataError | None:
    fault = re.search(r"NativeEngineError: (.*?)\s*(Traceback|\[\[|$)", message, re.DOTALL)
    return DataError(fault[1]) if fault else None


@without_autograph
def as_dataset(arrays: "BatchArrays", plan: ReadPlan, num_steps: int | None) -> tf.data.Dataset:
    share = plan.share
    rows = share.batch_size
    fields = plan.batch_fields
    shapes = as_batch((rows, *plan.image_shape), {n: (rows, *f.shape) for n, f in fields.items()})
    types = as_batch(tensor_type(plan.dtype), {n: tensor_type(f.dtype) for n, f in fields.items()})

    def for_each_replica(first: int) -> Iterator[Arrays]:
        try:
            with closing(arrays.steps(int(first))) as steps:
                for step in steps:
                    for at in range(0, share.step_size, rows):
                        yield tf.nest.map_structure(itemgetter(slice(at, at + rows)), step)
        except TfrecordKitError as error:
            raise NativeEngineError(str(error)) from None

    def read(first: Any) -> tf.data.Dataset:
        return from_generator(
            for_each_replica, types, shapes, (first,), may_stall=plan.stored.on_gcs
        )

    per_step = share.step_size // rows
    if isinstance(plan, TrainPlan):
        position = GraphPosition(plan)
        batches = position.resumed(read, per_step).prefetch(per_step)
        return tuned(position.counted(batches), plan.options)
    # Outside a flat_map, TensorFlow logs a warning that it can't optimise a generator.
    batches = tf.data.Dataset.range(1).flat_map(read)
    if num_steps is not None:
        batches = batches.apply(tf.data.experimental.assert_cardinality(num_steps * per_step))
    return tuned(batches.prefetch(per_step), plan.options)
