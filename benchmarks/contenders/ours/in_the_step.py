"""`tfrk train --augment-on device` without the model. The CPU stands in for the device."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks.contenders.ours import reader
from trainers.backends.tensorflow.learner import augment_in_step
from trainers.planning.augmentation import divide_augmentation


def batches(dataset: str, *, augment: list[str], **options: Any) -> Iterator[tuple[Any, Any]]:
    augmentation = divide_augmentation(augment, where="device")
    in_training_step = tf.function(partial(augment_in_step, augmentation.on_device, 0))
    plain = reader.graph_batches(dataset, augment=augmentation.on_host, **options)
    for step, (images, labels) in enumerate(plain):
        yield in_training_step(images, tf.constant(step, tf.int64)), labels
