"""The native engine's batches as a tf.data.Dataset."""

import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfrecord_kit.common.threads import ThreadedIterator
from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.format.features import Mask
from tfrecord_kit.reading.fields import rows_of
from tfrecord_kit.reading.graph.chunks import tensor_type, tuned, without_autograph
from tfrecord_kit.reading.graph.generators import from_generator
from tfrecord_kit.reading.graph.position import GraphPosition

if TYPE_CHECKING:
    from tfrecord_kit.reading.native.arrays import BatchArrays, EvalArrays, TrainArrays


class NativeEngineError(Exception):
    """The native engine's error in tf.data, which keeps only its text, and so this name."""


def native_fault_in(message: str) -> DataError | None:
    fault = re.search(r"NativeEngineError: (.*?)\s*(Traceback|\[\[|$)", message, re.DOTALL)
    return DataError(fault[1]) if fault else None


@without_autograph
def train_dataset(arrays: "TrainArrays", *, goes_on: bool) -> tf.data.Dataset:
    plan = arrays.plan
    position, per_step = GraphPosition(plan, goes_on=goes_on), plan.share.batches_per_step
    batches = position.resumed(partial(_batches_from, arrays), per_step).prefetch(per_step)
    return tuned(position.counted(batches), plan.options)


@without_autograph
def eval_dataset(arrays: "EvalArrays") -> tf.data.Dataset:
    plan, per_step = arrays.plan, arrays.plan.share.batches_per_step
    # Outside a flat_map, TensorFlow logs a warning that it can't optimise a generator.
    batches = tf.data.Dataset.range(1).flat_map(lambda first: _batches_from(arrays, first))
    if plan.blocks:
        batches = batches.apply(tf.data.experimental.assert_cardinality(len(arrays) * per_step))
    if isinstance(plan.spatial_label, Mask) and not plan.options.features:
        # Keras multiplies each pixel's loss by the weights, and would lay [B] along the rows.
        batches = batches.map(lambda x, y, weights, *ids: (x, y, weights[:, None, None], *ids))
    return tuned(batches.prefetch(per_step), plan.options)


def _batches_from(arrays: "BatchArrays", first: tf.Tensor | int) -> tf.data.Dataset:
    """A batch for each replica, from the step `first` on."""
    plan, rows = arrays.plan, arrays.plan.share.batch_size
    replicas = [slice(at, at + rows) for at in range(0, plan.share.step_size, rows)]

    def generate(first: Any) -> Iterator[Any]:
        try:
            with closing(ThreadedIterator(arrays.steps(int(first)))) as steps:
                for step in steps:
                    for own in replicas:
                        yield plan.layout.arrange(rows_of(step, own))
        except TfrecordKitError as error:
            raise NativeEngineError(str(error)) from None

    specs = {
        name: tf.TensorSpec((rows, *field.shape), tensor_type(field.dtype))
        for name, field in plan.delivered_fields().items()
    }
    return from_generator(
        generate, plan.layout.arrange(specs), first, may_stall=plan.stored.is_remote
    )
