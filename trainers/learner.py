"""A model with its optimiser on its devices, and the steps that train and run it."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from tfrecord_kit.errors import OptionError
from trainers.layer_tuning import fuse_batch_normalisation, set_precision
from trainers.options import TrainOptions
from trainers.strategy import Devices

_TPU_STEPS_PER_EXECUTION = 50


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How the steps are run. It changes their speed, and their results only by rounding."""

    loop: str
    steps_per_execution: int
    xla: bool
    remark: str | None = None


def choose_execution(options: TrainOptions, devices: Devices) -> Execution:
    on_tpu = devices.kind == "TPU"
    if on_tpu and options.xla is False:
        raise OptionError("A TPU runs nothing but XLA. Leave --no-xla out.")
    steps = options.steps_per_execution or (_TPU_STEPS_PER_EXECUTION if on_tpu else 1)
    one_gpu = devices.kind == "GPU" and devices.name == "single"
    # A TPU strategy compiles the step itself, and on a CPU XLA's convolutions are the slower.
    xla = not on_tpu and (one_gpu if options.xla is None else options.xla)
    obstacle = None
    if devices.name == "multi-worker":
        obstacle = "Keras's fit fails with several workers"
    elif devices.name != "single" and steps > 1:
        obstacle = "Keras's fit can't run several steps per call on replicas"
    elif devices.name != "single" and xla:
        obstacle = "Keras's fit can't use XLA on replicas"
    elif on_tpu and options.loop is None:
        obstacle = "Keras's fit fails on some TPU VMs"
    if options.loop == "custom" or obstacle is None:
        return Execution(loop=options.loop or "keras", steps_per_execution=steps, xla=xla)
    remark = f"Using the custom loop: {obstacle}."
    return Execution(loop="custom", steps_per_execution=steps, xla=xla, remark=remark)


def choose_precision(options: TrainOptions, devices: Devices) -> str:
    if devices.kind == "TPU" and options.precision == "mixed_float16":
        raise OptionError("A TPU has no float16. Use --precision mixed_bfloat16.")
    return options.precision or ("mixed_bfloat16" if devices.kind == "TPU" else "float32")


class Learner:
    """`model` must have been built in the scope of the devices' strategy."""

    def __init__(
        self,
        model: keras.Model,
        devices: Devices,
        *,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule,
        precision: str,
    ) -> None:
        self.model, self.devices = model, devices
        set_precision(model, precision)
        if devices.kind == "CPU":
            fuse_batch_normalisation(model)
        with devices.strategy.scope():
            self.optimizer = keras.optimizers.Adam(learning_rate)
            if precision == "mixed_float16":  # Small gradients would round to zero.
                self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
            self.optimizer.build(model.trainable_variables)
        self._statistics = [
            weight.value for weight in model.non_trainable_weights if "moving_" in weight.name
        ]

    def gradients(
        self, images: tf.Tensor, labels: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """One replica's gradients, loss and accuracy, scaled so that all replicas' add up."""
        with tf.GradientTape() as tape:
            logits = self.model(images, training=True)
            loss = tf.reduce_mean(cross_entropy(labels, logits)) + sum(self.model.losses)
            loss /= self.devices.replicas
            scaled = self.optimizer.scale_loss(loss)
        accuracy = tf.reduce_mean(is_right(labels, logits)) / self.devices.replicas
        return tape.gradient(scaled, self.model.trainable_variables), loss, accuracy

    def apply(self, gradients: list[tf.Tensor]) -> None:
        self.optimizer.apply_gradients(zip(gradients, self.model.trainable_variables, strict=True))

    def average_statistics(self) -> None:
        """Keras lets each replica keep batch normalisation's moving averages of its own. Left so,
        validation would score several models, and none of them need be the one that is saved."""
        if self.devices.replicas > 1 and self._statistics:
            self._average_statistics()

    @tf.function
    def _average_statistics(self) -> None:
        strategy = self.devices.strategy
        copies = strategy.run(lambda: tf.concat([tf.reshape(v, [-1]) for v in self._statistics], 0))
        sizes = [variable.shape.num_elements() for variable in self._statistics]
        means = tf.split(strategy.reduce("MEAN", copies, axis=None), sizes)
        for variable, mean in zip(self._statistics, means, strict=True):
            variable.assign(tf.reshape(mean, variable.shape))


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Labels are class numbers or, after MixUp and CutMix, a weight for each class."""
    if labels.shape.rank == 2:
        return tf.nn.softmax_cross_entropy_with_logits(labels, logits)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), logits)


def is_right(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    wanted = tf.argmax(labels, 1, tf.int32) if labels.shape.rank == 2 else tf.cast(labels, tf.int32)
    return tf.cast(tf.argmax(logits, 1, tf.int32) == wanted, tf.float32)
