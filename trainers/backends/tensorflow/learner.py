"""A model with its optimiser on its devices, and the steps that train and run it."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrecord_kit.augment.draws import key_for
from tfrecord_kit.augment.graph.pixels import seed_at
from trainers.backends.interface import Batches, Devices, Inputs
from trainers.backends.tensorflow.execution import has_xla
from trainers.backends.tensorflow.fused_normalisation import fuse_batch_normalisation
from trainers.losses import Objective
from trainers.networks.keras_internals import moving_statistics
from trainers.networks.normalisation import Normalisation
from trainers.networks.precision import average_in_float32, set_precision
from trainers.networks.signature import IMAGE


class TapeLearner:
    """Trains with a GradientTape. Make `model` and `optimizer` in the strategy's scope."""

    def __init__(
        self,
        model: keras.Model,
        devices: Devices,
        *,
        optimizer: keras.Optimizer,
        objective: Objective,
        precision: str,
        augment: Sequence[Any] = (),
        seed: int = 0,
    ) -> None:
        self.model, self.objective, self.devices = model, objective, devices
        self._augment, self._seed = augment, seed
        set_precision(model, precision)
        if precision == "mixed_float16" and not has_xla(devices):
            average_in_float32(model)  # Keras takes a float16 mean only with XLA.
        if devices.kind == "CPU":
            fuse_batch_normalisation(model)
        with devices.strategy.scope():
            self.optimizer = optimizer
            if precision == "mixed_float16":  # Small gradients would round to zero.
                self.optimizer = _SharedLossScale(self.optimizer)
            self.optimizer.build(model.trainable_variables)
        self.normalisation = Normalisation(model)
        self._statistics = [weight.value for weight in moving_statistics(model)]

    def augmented(self, inputs: Inputs) -> Inputs:
        """One replica's inputs, after the augmentation that the reader left to the device."""
        if not self._augment:
            return inputs
        if isinstance(inputs, dict):
            return inputs | {IMAGE: self.augmented(inputs[IMAGE])}
        return augment_in_step(self._augment, self._seed, inputs, self.optimizer.iterations)

    def gradients(
        self, inputs: Inputs, labels: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """One replica's gradients, loss and accuracy, scaled so that all replicas' add up."""
        with tf.GradientTape() as tape:
            logits = self.model(inputs, training=True)
            loss = tf.reduce_mean(self.objective.losses(labels, logits)) + sum(self.model.losses)
            loss /= self.devices.replicas
            scaled = self.optimizer.scale_loss(loss)
        accuracy = tf.reduce_mean(self.objective.hits(labels, logits)) / self.devices.replicas
        return tape.gradient(scaled, self.model.trainable_variables), loss, accuracy

    def apply(self, gradients: list[tf.Tensor]) -> None:
        self.optimizer.apply_gradients(zip(gradients, self.model.trainable_variables, strict=True))

    def average_statistics(self) -> None:
        """Averages batch normalisation's statistics over the replicas.

        Keras lets each replica keep batch normalisation's moving averages of its own. Left so,
        validation would score several models, and none of them need be the one that is saved.
        """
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

    def measure_statistics(self, batches: Batches) -> None:
        self.normalisation.measure(lambda batch: self._statistics_of(batch[0]), batches)

    @tf.function
    def _statistics_of(self, inputs: Inputs) -> list[tf.Tensor]:
        def on_replica(share: Inputs) -> list[tf.Tensor]:
            images = self.augmented(share)
            with keras.StatelessScope():
                self.model(images, training=True)
                return [tf.identity(each.value) for each in self.normalisation.statistics]

        strategy = self.devices.strategy
        copies = strategy.run(on_replica, args=(inputs,))
        return [strategy.reduce("MEAN", each, axis=None) for each in copies]


class _SharedLossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step if any replica overflows. Keras looks at one replica's gradients, before they
    are summed, and so lets another's infinities into the weights."""

    def check_finite(self, grads: list[tf.Tensor]) -> tf.Tensor:
        overflowed = 1 - tf.cast(super().check_finite(grads), tf.float32)
        return tf.distribute.get_replica_context().all_reduce("SUM", overflowed) == 0


def augment_in_step(
    augment: Sequence[Any], seed: int, images: tf.Tensor, step: tf.Tensor
) -> tf.Tensor:
    """Augments a replica's images. Draws follow from seed, step and replica, so a run resumes."""
    replica = tf.distribute.get_replica_context()
    position = tf.cast(step, tf.int64) * replica.num_replicas_in_sync
    position += tf.cast(replica.replica_id_in_sync_group, tf.int64)
    for number, change in enumerate(augment):
        draws = seed_at(key_for(seed, f"augment {number} on a device"), position)
        images = tf.ensure_shape(change(images, draws), images.shape)
    return images
