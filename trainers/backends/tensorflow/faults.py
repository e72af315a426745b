"""Turns TensorFlow's errors in the middle of a run into ones that name a cause and a fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from tfrecord_kit import ImageDataset
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import option
from trainers.errors import DeviceError, out_of_memory, worker_went_away

_UNSUPPORTED = re.compile(r"No registered '(\w+)' OpKernel for XLA")


@contextmanager
def faults_explained(data: StoredDataset | None) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise out_of_memory() from error
    except tf.errors.OpError as error:
        if isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
            raise worker_went_away(error) from error
        if found := _UNSUPPORTED.search(error.message):
            raise DeviceError(
                f"XLA can't compile the model's {found[1]} operation. Add {option('xla', False)} "
                "or, on a TPU, save the backbone without the layer that uses it."
            ) from error
        if "platform Host" in error.message:
            raise DeviceError(
                "A layer or an augmentation asks for XLA on the CPU, which TensorFlow's TPU build "
                "lacks. Keras does for grouped convolutions. Run on the TPU, or install "
                "tfrecord-kit's [tensorflow] extra in a new environment."
            ) from error
        if data is not None and "IteratorGetNext" in error.message:
            raise ImageDataset(data).explain(error) from error
        raise
