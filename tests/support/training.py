"""Small runs, and plain ways to read what they leave behind."""

import json
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import trainers
from tests.support.datasets import pixels_of, write_dataset

SIZE = (8, 8)
VALIDATION_EXAMPLES = 13
FLAGS = ("--batch-size", 8, "--augment", "none", "--epochs", 2)


def leave_out_pictures(set_attribute):
    """Drawing takes longer than a tiny run does."""
    from trainers.run import results

    set_attribute(results, "draw_pictures", lambda *_: [])


@pytest.fixture
def no_pictures(monkeypatch):
    leave_out_pictures(monkeypatch.setattr)


@pytest.fixture
def xla():
    """For a test that compiles on the CPU."""
    from tfrecord_kit.augment.graph.xla import host_has_xla

    if not host_has_xla():
        pytest.skip("needs XLA for the CPU, which TensorFlow's TPU build lacks")


def write_tiny(folder, splits=None, **options):
    splits = splits or {"train": [20, 20], "validation": [VALIDATION_EXAMPLES]}
    usual = {"size": SIZE, "encoding": "raw", "picture_of": picture_of}
    return write_dataset(folder, splits, **usual | options)


def picture_of(split, n):
    """Differs between splits, since `evaluate` leaves out the images that a run trained on."""
    return n if split == "train" else [n, *split.encode()]


def train_tiny(
    data, out, *, model="dense", hardware=None, overwrite=False, progress=False, **options
):
    """Two epochs of five steps, unless told otherwise."""
    options = trainers.TrainOptions(**{"batch_size": 8, "epochs": 2, "augment": (), **options})
    return trainers.train(
        model, data, out, options=options, hardware=hardware, overwrite=overwrite, progress=progress
    )


def mean_colour(images):
    """A network's body that compiles in no time."""
    from keras import layers

    return layers.GlobalAveragePooling2D()(layers.Rescaling(1 / 255)(images))


def normalised_convolution():
    """With no bias: its gradient would be pure rounding error, which Adam makes whole steps of."""
    import keras

    return keras.layers.Conv2D(4, 3, use_bias=False), keras.layers.BatchNormalization(momentum=0.5)


def save_backbone(path, *layers, shape=(None, None, 3)):
    import keras

    keras.utils.set_random_seed(0)
    layers = layers or normalised_convolution()
    keras.Sequential([keras.Input(shape), *layers]).save(path)
    return str(path)


def stored_state(out):
    with zipfile.ZipFile(Path(out) / "checkpoint.zip") as archive:
        return json.loads(archive.read("state.json"))


def stored_arrays(out):
    with np.load(Path(out) / "checkpoint.zip") as archive:
        return {name: archive[name] for name in archive.files if name != "state.json"}


def assert_same_weights(out, other, *, tolerance=0.0, relative=0.0):
    """The optimiser's state and its count of steps too."""
    arrays, others = stored_arrays(out), stored_arrays(other)
    assert arrays.keys() == others.keys()
    for name, values in arrays.items():
        np.testing.assert_allclose(
            values, others[name], rtol=relative, atol=tolerance, err_msg=name
        )


def packages_needed_by(model_file):
    with zipfile.ZipFile(model_file) as archive:
        return set(re.findall(r'"module": "(\w+)', archive.read("config.json").decode()))


def with_the_same_kernels():
    """The environment for a process whose sums must round as this one's do."""
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled

    return {**os.environ, "TF_ENABLE_ONEDNN_OPTS": str(int(IsMklEnabled()))}


def numpy_score(out):
    """The saved model's loss and accuracy on write_tiny's validation split, without our code."""
    import keras

    labels = np.arange(VALIDATION_EXAMPLES) % 3
    images = np.stack(
        [pixels_of(picture_of("validation", n), label, SIZE) for n, label in enumerate(labels)]
    )
    logits = np.asarray(keras.saving.load_model(Path(out) / "model.keras")(images), float)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]
    return losses.mean(), (logits.argmax(axis=1) == labels).mean()
