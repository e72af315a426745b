"""TensorFlow's side of `trainers.backends.interface.Backend`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from tfrecord_kit import ImageDataset
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.reading.engines import choose_engine
from tfrecord_kit.reading.options import Engine, TrainBatchOptions
from trainers.backends.interface import (
    Array,
    Batches,
    Devices,
    Execution,
    Feed,
    Inputs,
    Keywords,
    RunSteps,
    Segments,
)
from trainers.backends.tensorflow.custom_loop import step_runner, train_with_custom_loop
from trainers.backends.tensorflow.execution import choose_execution, has_xla
from trainers.backends.tensorflow.faults import faults_explained
from trainers.backends.tensorflow.feed import TimedFeed, distribute
from trainers.backends.tensorflow.keras_loop import train_with_keras
from trainers.backends.tensorflow.learner import TapeLearner
from trainers.backends.tensorflow.predictor import ReplicaPredictor
from trainers.options import TrainOptions

_LOOPS = {"keras": train_with_keras, "custom": train_with_custom_loop}


@dataclass
class TensorFlowBackend:
    devices: Devices

    name = "tensorflow"
    augments_on_device = True
    faults_explained = staticmethod(faults_explained)

    @property
    def needs_scope(self) -> bool:
        return self.devices.name != "single"

    def scope(self) -> AbstractContextManager[Any]:
        return cast(AbstractContextManager[Any], self.devices.strategy.scope())

    def device_names(self) -> list[str]:
        return [each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()]

    def input_pipelines(self) -> int:
        counts = []  # A strategy tells only the functions that make its datasets.

        def note(context: tf.distribute.InputContext) -> tf.data.Dataset:
            counts.append(int(context.num_input_pipelines))
            return tf.data.Dataset.from_tensors([0]).repeat()

        self.devices.strategy.distribute_datasets_from_function(note)
        return counts[0]

    def from_every_worker(self, number: int) -> list[int]:
        if self.devices.name != "multi-worker":
            return [number]
        numbers = self.devices.strategy.run(lambda: tf.constant([number], tf.int64))
        return [int(each) for each in self.devices.strategy.gather(numbers, axis=0)]

    def product(self, left: Array, right: Array) -> Array:
        with tf.device(f"/{self.devices.kind}:0"):
            return np.asarray(tf.matmul(left, right))

    def products(self, left: Array, right: Array) -> Array:
        def product() -> tf.Tensor:
            number = tf.distribute.get_replica_context().replica_id_in_sync_group
            return tf.matmul(left, right)[None] + tf.cast(number, tf.float32)

        strategy = self.devices.strategy
        return np.asarray(tf.function(lambda: strategy.gather(strategy.run(product), axis=0))())

    def engine(self, asked: Engine | None, augment: Sequence[Any]) -> tuple[Engine, str | None]:
        options = TrainBatchOptions(batch_size=1, augment=augment, engine=asked)
        return choose_engine(options, is_remote=self.devices.is_remote)

    def feed(
        self, data: StoredDataset, keywords: Keywords, engine: Engine, steps_per_call: int
    ) -> TimedFeed:
        read = partial(ImageDataset(data, own_loop=True).train_batches, **keywords, engine=engine)
        return TimedFeed(lambda context: read(input_context=context), self.devices)

    def eval_batches(self, data: StoredDataset, keywords: Keywords, engine: Engine) -> Batches:
        read = partial(ImageDataset(data, own_loop=True).eval_batches, **keywords, engine=engine)
        return distribute(lambda context: read(input_context=context), self.devices)

    def repeated(self, inputs: Inputs, labels: Array) -> Batches:
        batch = inputs, labels
        return distribute(lambda _: tf.data.Dataset.from_tensors(batch).repeat(), self.devices)

    def execution(self, options: TrainOptions) -> Execution:
        return choose_execution(options, self.devices)

    def learner(self, model: keras.Model, **settings: Any) -> TapeLearner:
        return TapeLearner(model, self.devices, **settings)

    def train(
        self, learner: TapeLearner, feed: Feed, segments: Segments, execution: Execution
    ) -> None:
        _LOOPS[execution.loop](learner, feed, segments, execution)

    def modes(self, learner: TapeLearner, execution: Execution) -> dict[str, RunSteps]:
        graph = step_runner(learner, xla=False)
        if self.devices.kind == "TPU":  # Its strategy compiles every step, and runs none eagerly.
            return {"xla": graph, "multi_step": graph}
        modes = {"eager": step_runner(learner, xla=False, eager=True), "graph": graph}
        if has_xla(self.devices):
            modes["xla"] = step_runner(learner, xla=True)
        return modes | {"multi_step": modes["xla" if execution.xla else "graph"]}

    def predictor(self, model: keras.Model, *, xla: bool = False) -> ReplicaPredictor:
        return ReplicaPredictor(model, self.devices, xla=xla)
