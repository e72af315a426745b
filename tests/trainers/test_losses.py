"""The losses against their definitions, and the options that shape them."""

import keras
import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

from tests.support.datasets import write_dataset
from tests.support.tables import ROWS, label_of, make_table_dataset
from tests.support.training import stored_arrays, train_tiny
from tfrecord_kit.errors import DataError, OptionError
from trainers import TrainOptions
from trainers.planning.labels import choose_objective
from trainers.planning.splits import opened
from trainers.tasks import TASKS

LOGITS = np.random.default_rng(0).normal(0, 3, (6, 3)).astype(np.float32)
CLASSES = np.array([0, 1, 2, 2, 0, 0], np.int32)


def losses(labels, task="classification", **settings):
    tensors = map(keras.ops.convert_to_tensor, (labels, LOGITS))
    return np.asarray(TASKS[task].objective(**settings).losses(*tensors))


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    return write_dataset(folder, {"train": [40]}, classes=2, label_of=lambda n: int(n % 10 == 0))


def test_classes_are_smoothed_and_weighed_alike_as_numbers_and_as_shares():
    shares, weights = np.eye(3, dtype=np.float32)[CLASSES], (0.5, 2.0, 1.0)
    smoothed = keras.losses.categorical_crossentropy(shares, LOGITS, True, label_smoothing=0.1)

    for labels in CLASSES, shares:
        found = losses(labels, smoothing=0.1, weights=weights)
        np.testing.assert_allclose(found, np.asarray(smoothed) * np.take(weights, CLASSES), 1e-5)


def test_tags_take_binary_cross_entropy_and_numbers_the_squared_error():
    tags = (LOGITS[::-1] > 0).astype(np.float32)
    each = keras.losses.binary_crossentropy(tags[..., None], LOGITS[..., None], True, 0.2)
    weights = {"weights": (3.0, 2.0, 1.0), "weights_if_absent": (0.1, 0.2, 0.3)}
    expected = (np.asarray(each) * np.where(tags, *weights.values())).mean(axis=1)

    np.testing.assert_allclose(
        losses(tags, task="multilabel", smoothing=0.2, **weights), expected, 1e-5
    )
    np.testing.assert_allclose(losses(LOGITS + 2, task="regression"), 4, 1e-5)


def test_balanced_weights_are_scikit_learns_and_even_out_only_what_balance_leaves(rare, tmp_path):
    def objective(data, **options):
        options = TrainOptions(class_weights="balanced", **options)
        return choose_objective(opened(data), ("train",), options)

    def balanced(labels):
        return pytest.approx(compute_class_weight("balanced", classes=np.arange(2), y=labels))

    tags = objective(make_table_dataset(tmp_path, "multilabel"))
    last_tag = [label_of("multilabel", n)[2] for n in range(ROWS)]

    assert objective(rare).weights == balanced([0] * 36 + [1] * 4)
    assert objective(rare, balance=1).weights == (1, 1)
    assert (tags.weights_if_absent[2], tags.weights[2]) == balanced(last_tag)


def always_class_0(shape, outputs):
    bias = keras.initializers.Constant([2.0, 0.0])
    head = keras.layers.Dense(outputs, kernel_initializer="ones", bias_initializer=bias)
    layers = keras.layers.Rescaling(0.0), keras.layers.GlobalAveragePooling2D(), head
    return keras.Sequential([keras.Input(shape), *layers])


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("options", "share_of_class_1", "slack"),
    [
        ({"class_weights": "balanced"}, 0.5, 1e-4),
        ({"label_smoothing": 0.5}, 0.3, 1e-4),
        ({"balance": 1}, 0.5, 0.3),
    ],
)
def test_the_options_reach_the_step_and_leave_validation_plain(
    rare, tmp_path, options, share_of_class_1, slack
):
    metrics = train_tiny(
        rare, tmp_path, model=always_class_0, lr=1e-9, epochs=1, val_split="train", **options
    )

    of_class_0 = np.log1p(np.exp(-2))
    assert metrics["loss"] == pytest.approx(of_class_0 + 2 * share_of_class_1, abs=slack)
    assert metrics["val_loss"] == pytest.approx(of_class_0 + 2 * 0.1, abs=1e-4)
    assert (metrics["val_accuracy"], metrics["val_balanced_accuracy"]) == (0.9, 0.5)


@pytest.mark.usefixtures("no_pictures")
def test_weight_decay_shrinks_kernels_and_spares_biases(rare, tmp_path):
    train_tiny(rare, tmp_path, model=always_class_0, lr=1e-5, epochs=1, weight_decay=1e4)

    arrays = stored_arrays(tmp_path)
    np.testing.assert_allclose(arrays["model/0"], 0.9**5, 1e-4)
    np.testing.assert_allclose(arrays["model/1"], [2, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        ("regression", {"class_weights": "balanced"}, "class_weights= is for classes"),
        ("regression", {"monitor": "val_auc"}, "Choose from val_loss, val_mae, val_rmse"),
        ("multilabel", {"balance": 1, "class_weights": "balanced"}, "Leave one of them out"),
        ("multilabel", {"patience": 1}, "this run has none"),
        ("multilabel", {"columns": ["note"]}, "'note' is free text"),
        ("multilabel", {"columns": ["aeg"]}, "there is no column 'aeg'"),
        ("multilabel", {"label_smoothing": 1}, "from 0 to below 1"),
        ("multilabel", {"weight_decay": float("nan")}, "from 0 up"),
    ],
)
def test_an_option_that_the_task_cant_take_is_refused(tmp_path, task, options, words):
    with pytest.raises(OptionError, match=words):
        train_tiny(make_table_dataset(tmp_path / "data", task), tmp_path / "run", **options)


def test_a_task_that_the_table_lacks_is_refused(tmp_path, monkeypatch):
    monkeypatch.delitem(TASKS, "regression")

    with pytest.raises(
        DataError, match="its task is regression, and `tfrk train` stays with labels"
    ):
        train_tiny(make_table_dataset(tmp_path / "data", "regression"), tmp_path / "run")
