"""Keras's `fit`, held to exactly the steps that were asked for."""

from typing import Any

import keras
import tensorflow as tf

from trainers.backends.interface import Execution, Feed, Segments
from trainers.backends.tensorflow.learner import TapeLearner
from trainers.networks.keras_internals import any_input_names


def train_with_keras(
    learner: TapeLearner, feed: Feed, segments: Segments, execution: Execution
) -> None:
    with learner.devices.strategy.scope():
        # A second model on the same layers, so that the saved one holds nothing of ours.
        with any_input_names():
            model = keras.Model(learner.model.input, learner.model.output)
        model.dtype_policy = "float32"
        model.compile(
            optimizer=learner.optimizer,
            loss=learner.objective.losses,
            metrics=[keras.metrics.MeanMetricWrapper(learner.objective.hits, name="accuracy")],
            steps_per_execution=execution.steps_per_execution,
            jit_compile=execution.xla,
            auto_scale_loss=False,
        )
    plain_step = model.train_step
    model.train_step = lambda batch: plain_step((learner.augmented(batch[0]), batch[1]))
    if execution.steps_per_execution == 1:
        steps = sum(segments.lengths)
        relay = _Relay(segments, steps, 1)
        model.fit(feed.batches, steps_per_epoch=steps, callbacks=[relay], shuffle=False, verbose=0)
        return
    # Keras rounds steps_per_epoch up to whole calls, but it does stop where a dataset ends. So
    # each fit gets a finite view of one iterator, which keeps its place and its buffers.
    batches: Any = iter(feed.batches)
    view = tf.data.Dataset.from_tensors(0).repeat().map(lambda _: batches.get_next())
    for length in segments.lengths:
        relay = _Relay(segments, length, execution.steps_per_execution)
        model.fit(view.take(length), callbacks=[relay], shuffle=False, verbose=0)


class _Relay(keras.callbacks.Callback):
    def __init__(self, segments: Segments, steps: int, steps_per_call: int) -> None:
        super().__init__()
        self._segments, self._steps_left, self._steps_per_call = segments, steps, steps_per_call

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        count = min(self._steps_per_call, self._steps_left)
        self._steps_left -= count
        self.model.reset_metrics()  # So that the next logs are of the next call alone.
        self._segments.after_call(count, float(logs["loss"]), float(logs["accuracy"]))
