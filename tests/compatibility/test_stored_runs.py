"""Runs as releases stored them. Never rewrite one: add an archive for each new format.

format-1-run.zip was written with TensorFlow 2.19.1 and Keras 3.16. Its `stopped` had finished one
epoch, and was interrupted halfway through a second. `unbroken` is where that second one ends.

format-1-back-ends.zip has a `stopped` and an `unbroken` run from each back end: TensorFlow 2.22 on
one replica, and JAX 0.10 on two. Their backbone has no batch normalisation and no dropout. Each
stack has one back end, and resumes both.

format-2-runs.zip was written with TensorFlow 2.22 and Keras 3.16. For each of `format_2_runs` it
has the `data`, a run `stopped` after two epochs, and an `unbroken` one of four.
"""

import shutil
from pathlib import Path

import keras
import pytest

import trainers
from tests.support.cli import run_json
from tests.support.training import assert_same_weights, no_pictures, stored_arrays, stored_state  # noqa: F401

DATA = Path(__file__).parent / "format-1"
ALONE = ("--strategy", "single")
FLAGS = (
    *("--batch-size", 4, "--steps-per-epoch", 4, "--epochs", 2),
    *("--lr", 0.05, "--augment", "none", "--seed", 7),
)


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-1-run.zip", tmp_path)
    return tmp_path


@pytest.mark.usefixtures("no_pictures")
def test_a_format_1_checkpoint_resumes_to_the_end_of_the_unbroken_run(stored):
    files = "--out", stored / "stopped", "--backbone", stored / "backbone.keras"

    metrics = run_json("train", "finetune", DATA, *files, *FLAGS, *ALONE)

    assert (metrics["resumed_from_step"], metrics["steps"]) == (6, 8)
    assert stored_state(stored / "stopped")["format_version"] == 3
    losses = [epoch["loss"] for epoch in metrics["history"]]
    if metrics["backend"] == "tensorflow":
        assert losses == pytest.approx([0.52259, 0.4289], rel=1e-3)
        assert_same_weights(stored / "stopped", stored / "unbroken", tolerance=1e-3)
    else:  # JAX draws other dropout masks from the same seeds.
        assert losses[0] == pytest.approx(0.52259, rel=1e-3)
        resumed, unbroken = (stored_arrays(stored / name) for name in ("stopped", "unbroken"))
        counters = [name for name, values in unbroken.items() if values.dtype.kind == "i"]
        assert (resumed.keys(), len(counters)) == (unbroken.keys(), 2)
        assert all((resumed[name] == unbroken[name]).all() for name in counters)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("begun_on", ["tensorflow", "jax"])
def test_a_run_from_either_back_end_takes_the_same_steps_on_this_one(tmp_path, begun_on):
    shutil.unpack_archive(Path(__file__).parent / "format-1-back-ends.zip", tmp_path)
    runs = tmp_path / begun_on
    files = "--out", runs / "stopped", "--backbone", tmp_path / "backbone.keras"

    metrics = run_json("train", "finetune", DATA, *files, *FLAGS, "--epochs", 4, *ALONE)

    assert (metrics["resumed_from_step"], metrics["steps"]) == (4, 16)
    assert_same_weights(runs / "stopped", runs / "unbroken", tolerance=1e-4)


def test_a_format_1_model_evaluates_and_predicts_as_it_did(stored):
    scored = run_json("evaluate", stored / "stopped", DATA, "--split", "train", *ALONE)
    (predicted,) = run_json("predict", stored / "stopped", DATA, *ALONE)["predictions"]

    assert (scored["examples"], scored["loss"]) == (11, pytest.approx(0.44605, rel=1e-3))
    assert predicted["probabilities"] == pytest.approx([0.70188, 0.19618, 0.10194], abs=1e-3)


def format_2_runs(folder):
    tags = {"backbone": folder / "backbone.keras", "columns": ["age", "sex"], "lr": 0.05}
    tags |= {"class_weights": "balanced", "label_smoothing": 0.1, "weight_decay": 0.1}
    numbers = {"optimizer": keras.optimizers.SGD(0.01, momentum=0.9), "monitor": "val_mae"}
    return {
        "tags": ("finetune", tags | {"patience": 3}),
        "numbers": (folder / "own.keras", numbers),
    }


def train_format_2(folder, name, out, epochs):
    model, options = format_2_runs(folder)[name]
    shared = {"batch_size": 7, "image_size": 16, "augment": ["flip"], "val_split": "train"}
    return trainers.train(
        model,
        folder / name / "data",
        folder / name / out,
        options=trainers.TrainOptions(epochs=epochs, **shared, **options),
        hardware=trainers.Hardware(strategy="single"),
    )


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("name", ["tags", "numbers"])
def test_a_format_2_run_evaluates_and_resumes_as_it_did(tmp_path, name):
    shutil.unpack_archive(Path(__file__).parent / "format-2-runs.zip", tmp_path)
    stopped, unbroken = tmp_path / name / "stopped", tmp_path / name / "unbroken"
    history = stored_state(unbroken)["history"]

    best = run_json("evaluate", stopped, tmp_path / name / "data", "--best", *ALONE)
    metrics = train_format_2(tmp_path, name, "stopped", 4)

    assert best["loss"] == pytest.approx(history[1]["val_loss"], rel=1e-4)
    assert (metrics["resumed_from_step"], stored_state(stopped)["format_version"]) == (6, 3)
    assert metrics["val_loss"] == pytest.approx(history[3]["val_loss"], rel=1e-4)
    assert_same_weights(stopped, unbroken, tolerance=1e-4, relative=1e-4)
