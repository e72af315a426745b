import json
import re
import time

import keras
import msgspec
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import trainers
from tests.support.cli import run, run_json
from tests.support.training import (
    FLAGS,
    VALIDATION_EXAMPLES,
    assert_same_weights,
    numpy_score,
    packages_needed_by,
    save_backbone,
    stored_arrays,
    stored_state,
    train_tiny,
    write_tiny,
)
from tfrecord_kit import open_dataset
from tfrecord_kit.augment.graph.xla import host_has_xla
from trainers import Hardware
from trainers.backends.tensorflow.devices import start_devices
from trainers.backends.tensorflow.feed import TimedFeed
from trainers.errors import DeviceError, RunError
from trainers.run.reporting import figures_of
from trainers.run.run_state import RunState

pytestmark = pytest.mark.usefixtures("no_pictures")


def metrics_in(out):
    return json.loads((out / "metrics.json").read_text())


def test_a_run_learns_and_says_what_it_did(finished):
    out, result = finished
    metrics = metrics_in(out)

    assert (metrics["steps"], metrics["strategy"], metrics["replicas"]) == (10, "single", 1)
    assert (metrics["loop"], metrics["precision"]) == ("keras", "float32")
    assert metrics["history"][1]["loss"] < metrics["history"][0]["loss"]
    assert metrics["val_accuracy"] > 0.8
    assert "single on 1 CPU replica, because there is no TPU" in result.stderr
    assert len(re.findall(r"Epoch \d/2: loss .* images/s", result.stderr)) == 2
    assert f"The {metrics['bottleneck']} set the pace" in result.stdout


def test_validation_equals_numpy_over_a_split_that_the_batch_does_not_divide(finished):
    metrics = metrics_in(finished[0])

    assert metrics["val_examples"] == VALIDATION_EXAMPLES
    expected = pytest.approx(numpy_score(finished[0]), rel=1e-5)
    assert (metrics["val_loss"], metrics["val_accuracy"]) == expected


def test_the_step_that_compiles_is_left_out_of_the_rate(finished):
    first, second = stored_state(finished[0])["history"]

    assert (first["timed_images"], second["timed_images"]) == (4 * 8, 5 * 8)
    assert first["images_per_s"] == first["timed_images"] / first["seconds"]


def test_the_folder_has_a_plain_model_the_classes_the_logs_and_the_pictures(finished):
    out = finished[0]

    assert packages_needed_by(out / "model.keras") == {"keras"}
    assert (out / "classes.txt").read_text() == "class0\nclass1\nclass2\n"
    for name in "curves", "learning_rate", "confusion", "predictions":
        assert np.asarray(Image.open(out / f"{name}.png")).std() > 0
    logged = [
        (event.step, value.simple_value)
        for file in sorted((out / "tensorboard" / "validation").iterdir())
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.tag == "loss"
    ]
    history = metrics_in(out)["history"]
    assert logged == [(each["epoch"], pytest.approx(each["val_loss"])) for each in history]


@pytest.mark.parametrize(
    "how",
    [
        {"loop": "keras", "steps_per_execution": 3},
        {"loop": "custom", "steps_per_execution": 3},
        {"loop": "custom", "steps_per_execution": 50, "xla": True},
    ],
    ids=str,
)
def test_every_loop_runs_exactly_the_steps_asked_for_and_ends_with_the_same_weights(
    finished, data, tmp_path, how
):
    metrics = train_tiny(data, tmp_path, **how)

    assert metrics["loop"] == how["loop"]
    assert stored_arrays(tmp_path)["optimizer/iteration/0"] == 10
    assert_same_weights(tmp_path, finished[0], tolerance=1e-4)
    for epoch, expected in zip(metrics["history"], metrics_in(finished[0])["history"], strict=True):
        assert epoch["loss"] == pytest.approx(expected["loss"], rel=1e-4)
        assert epoch["accuracy"] == pytest.approx(expected["accuracy"])


def test_the_loops_agree_on_soft_labels_and_on_a_backbones_own_losses(data, tmp_path):
    regularised = keras.layers.Conv2D(4, 3, kernel_regularizer=keras.regularizers.L2(1.0))
    backbone = save_backbone(tmp_path / "net.keras", keras.layers.Rescaling(1 / 255), regularised)
    options = {"backbone": backbone, "augment": ["mixup"], "epochs": 1, "val_split": ()}

    by_keras, by_ours = (
        train_tiny(data, tmp_path / loop, model="finetune", loop=loop, **options)
        for loop in ("keras", "custom")
    )

    assert by_keras["loss"] > 3  # The penalty, beside a cross-entropy near 1.
    assert by_ours["loss"] == pytest.approx(by_keras["loss"], rel=1e-5)
    assert_same_weights(tmp_path / "keras", tmp_path / "custom", tolerance=1e-6)


@pytest.mark.parametrize(
    ("precision", "loop"), [("mixed_bfloat16", "keras"), ("mixed_float16", "custom")]
)
def test_mixed_precision_learns_nearly_the_same_and_saves_a_float32_model(
    finished, data, tmp_path, precision, loop
):
    metrics = train_tiny(data, tmp_path, precision=precision, loop=loop)

    exact = metrics_in(finished[0])["history"][0]["loss"]
    assert metrics["history"][0]["loss"] != exact
    assert metrics["history"][0]["loss"] == pytest.approx(exact, rel=0.1)
    saved = keras.saving.load_model(tmp_path / "model.keras")
    assert {layer.dtype_policy.name for layer in saved.layers[1:]} == {"float32"}


@pytest.mark.parametrize("loop", ["keras", "custom"])
def test_a_loss_that_turns_nan_stops_the_run_and_is_not_saved(data, tmp_path, loop):
    with pytest.raises(RunError, match=r"stopped at step [23], because the loss is NaN(?s:.*)lr="):
        train_tiny(data, tmp_path, lr=1e30, loop=loop)

    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("xla")
def test_a_backbone_that_xla_cannot_compile_is_explained(data, tmp_path):
    save_backbone(tmp_path / "net.keras", keras.layers.RandomRotation(0.1))
    options = {"backbone": tmp_path / "net.keras", "loop": "custom", "xla": True}

    with pytest.raises(DeviceError, match=r"ImageProjectiveTransform.*xla=False"):
        train_tiny(data, tmp_path / "run", model="finetune", **options)


@pytest.mark.usefixtures("no_xla")
def test_xla_that_the_build_lacks_is_gone_without_and_said_so(finished, data, tmp_path):
    result = run("train", "dense", data, "--out", tmp_path, *FLAGS, "--xla")

    assert "Going without --xla: this build of TensorFlow has no XLA" in result.stderr
    assert_same_weights(tmp_path, finished[0])


def test_float16_pools_and_normalises_with_or_without_xla(data, tmp_path):
    options = {"backbone": save_backbone(tmp_path / "net.keras"), "precision": "mixed_float16"}

    metrics = train_tiny(data, tmp_path / "run", model="finetune", epochs=1, **options)

    assert (metrics["steps"], metrics["val_examples"]) == (5, VALIDATION_EXAMPLES)


def test_a_layer_that_keras_compiles_itself_trains_or_is_explained(data, tmp_path):
    backbone = save_backbone(tmp_path / "net.keras", keras.layers.Conv2D(3, 3, groups=3))

    result = run("train", "finetune", data, "--out", tmp_path, *FLAGS, "--backbone", backbone)

    assert result.exit_code == (not host_has_xla())
    assert ("asks for XLA on the CPU" in result.stderr) == (not host_has_xla())


def test_an_open_dataset_does_in_place_of_its_path(finished, data, tmp_path):
    opened = open_dataset(data)

    metrics = train_tiny(opened, tmp_path)

    assert_same_weights(tmp_path, finished[0])
    assert trainers.evaluate(tmp_path, opened)["loss"] == pytest.approx(metrics["val_loss"])
    assert len(trainers.predict(tmp_path, opened)) == VALIDATION_EXAMPLES


def test_a_reader_that_keeps_the_model_waiting_is_timed_doing_so():
    def slow():
        while True:
            time.sleep(0.05)
            yield 1

    def pipeline(_context):
        return tf.data.Dataset.from_generator(slow, output_signature=tf.TensorSpec((), tf.int32))

    feed = TimedFeed(pipeline, start_devices(Hardware()))
    batches, start = iter(feed.batches), time.time()
    for _ in range(3):
        next(batches)
        time.sleep(0.1)

    assert 0.15 <= feed.seconds_waited() <= time.time() - start - 0.3


@pytest.mark.parametrize(("waited", "bottleneck"), [(0.02, "model"), (0.6, "input")])
def test_the_share_of_time_spent_waiting_decides_what_set_the_pace(finished, waited, bottleneck):
    state = stored_state(finished[0])
    for epoch in state["history"]:
        epoch["seconds_waited"] = waited * epoch["seconds"]

    figures = figures_of(msgspec.convert(state, RunState))

    assert (figures["bottleneck"], figures["input_wait"]) == (bottleneck, pytest.approx(waited))


def test_without_a_validation_split_a_run_trains_and_says_so(tmp_path):
    data = write_tiny(tmp_path / "data", {"train": [8]})

    result = run("train", "dense", data, "--out", tmp_path / "run", *FLAGS, "--epochs", 1, "--json")

    assert "no validation split" in result.stderr
    metrics = json.loads(result.stdout)
    assert metrics == metrics_in(tmp_path / "run")
    assert (metrics["steps"], metrics["val_accuracy"], metrics["val_examples"]) == (1, None, 0)


def test_holding_out_folds_trains_on_the_others_and_grey_images_suit_a_colour_backbone(tmp_path):
    folds = {"fold0": [8], "fold1": [3], "fold2": [8], "fold3": [2]}
    data = write_tiny(tmp_path / "data", folds, channels=1)
    flags = "--backbone", save_backbone(tmp_path / "net.keras"), "--val-split", "fold1,fold3"

    metrics = run_json("train", "finetune", data, "--out", tmp_path / "run", *FLAGS, *flags)

    assert (metrics["steps"], metrics["val_examples"]) == (4, 5)
    assert stored_state(tmp_path / "run")["settings"]["train_split"] == ["fold0", "fold2"]
    assert run_json("evaluate", tmp_path / "run", data)["split"] == "fold1,fold3"


def test_a_damaged_record_is_named_when_training_meets_it(tmp_path):
    data = write_tiny(tmp_path / "data", {"train": [16]})
    (shard,) = data.glob("*.tfrecord-*")
    damaged = bytearray(shard.read_bytes())
    damaged[len(damaged) // 2 + 50] ^= 0xFF
    shard.write_bytes(damaged)

    result = run("train", "dense", data, "--out", tmp_path / "run", *FLAGS)

    assert result.exit_code == 1
    assert shard.name in result.stderr
