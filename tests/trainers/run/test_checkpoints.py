import json
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace

import keras
import numpy as np
import pytest

import trainers
from tests.support.cli import run, run_json
from tests.support.datasets import BUILD
from tests.support.training import (
    FLAGS,
    assert_same_weights,
    normalised_convolution,
    save_backbone,
    stored_state,
    train_tiny,
    with_the_same_kernels,
    write_tiny,
)
from tfrecord_kit import Shuffle, open_dataset
from trainers.backends.choice import start_backend
from trainers.errors import RunError
from trainers.losses import ClassObjective
from trainers.networks import building as networks
from trainers.networks.signature import Signature
from trainers.recipes import RECIPES
from trainers.run import checkpoints
from trainers.run.interrupts import HeldSignals
from trainers.run.tracker import Tracker

pytestmark = pytest.mark.usefixtures("no_pictures")

# As version 1 was first written. Never edit this: add a later version beside it.
VERSION_1_STATE = """{
 "format_version": 1, "written_by": "0.1.0", "step": 7, "a_key_from_a_later_release": true,
 "settings": {"model": "dense", "backbone": null, "weights": "none", "data_build": "0123abcd",
  "classes": ["class0", "class1", "class2"], "train_split": ["train"], "val_split": ["validation"],
  "image_size": [8, 8], "batch_size": 8, "epochs": 2, "steps_per_epoch": 5,
  "lr": {"shape": "constant", "peak": 0.0005, "ramp_epochs": 0}, "augment": [], "seed": 0,
  "shuffle": {"window_bytes": 256000000, "block_bytes": 2000, "streams": 1},
  "precision": "float32"},
 "totals": {"loss": 2.0, "accuracy": 1.0, "timed_images": 16, "seconds": 1.0,
  "seconds_waited": 0.0},
 "history": [{"epoch": 1, "loss": 1.25, "accuracy": 0.5, "val_loss": 1.0, "val_accuracy": 0.5,
  "lr": 0.0005, "images_per_s": 32.0, "timed_images": 32, "seconds": 1.0, "seconds_waited": 0.0}]
}"""


def press_ctrl_c_at(step, monkeypatch):
    after_call = Tracker._after_call

    def interrupted(self, steps, *figures):
        if self._state.step + steps == step:
            signal.raise_signal(signal.SIGINT)
        after_call(self, steps, *figures)

    monkeypatch.setattr(Tracker, "_after_call", interrupted)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# In the middle of writing the checkpoint of step 8.
KILLED = """
import itertools, os, signal, sys
from tfrecord_kit.cli.main import main

def kill(event, arguments, saves=itertools.count(1)):
    if event == "os.rename" and str(arguments[1]).endswith("checkpoint.zip") and next(saves) == 8:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
main()
"""


def test_a_killed_process_resumes_to_the_weights_of_an_unbroken_run(data, tmp_path):
    pytest.importorskip("tensorflow")  # On JAX, a new process wouldn't have this one's 8 devices.
    layers = *normalised_convolution(), keras.layers.Dropout(0.5)
    backbone = save_backbone(tmp_path / "net.keras", *layers)
    flags = [*FLAGS, "--augment", "flip", "--backbone", backbone, "--steps-per-epoch", 20]
    command = ["train", "finetune", data, *flags, "--lr", 0.01, "--val-split", "none", "--out"]
    killed = map(str, [*command, tmp_path / "killed", "--checkpoint-seconds", 1e-9])
    process = subprocess.run([sys.executable, "-c", KILLED, *killed], env=with_the_same_kernels())
    assert (process.returncode, stored_state(tmp_path / "killed")["step"]) == (-signal.SIGKILL, 7)

    resumed = run_json(*command, tmp_path / "killed")
    unbroken = run_json(*command, tmp_path / "unbroken")

    assert (resumed["resumed_from_step"], resumed["steps"]) == (7, 40)
    # Relative too: a variance in the thousands can't be held to an absolute 1e-4 in float32.
    assert_same_weights(tmp_path / "killed", tmp_path / "unbroken", tolerance=1e-4, relative=1e-4)
    losses = [[epoch["loss"] for epoch in each["history"]] for each in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_ctrl_c_saves_to_a_bucket_in_mid_epoch_and_the_run_resumes_bit_for_bit(
    finished, data, gcs, tmp_path, monkeypatch
):
    out = gcs.path("run")
    with monkeypatch.context() as patch:
        press_ctrl_c_at(7, patch)
        with pytest.raises(KeyboardInterrupt):
            train_tiny(data, out)
    with pytest.raises(RunError, match="unfinished"):
        trainers.evaluate(out, data)

    metrics = train_tiny(data, out)

    assert metrics["resumed_from_step"] == 7
    gcs.download("run", tmp_path)
    assert_same_weights(tmp_path, finished[0])
    assert metrics["loss"] == json.loads((finished[0] / "metrics.json").read_text())["loss"]
    assert trainers.evaluate(out, data)["loss"] == pytest.approx(metrics["val_loss"])


def test_sigterm_ends_a_process_that_it_cannot_kill_such_as_a_containers_first(monkeypatch):
    monkeypatch.setattr(signal, "raise_signal", lambda _: None)
    monkeypatch.setattr(signal, "getsignal", lambda _: signal.SIG_DFL)
    held = HeldSignals(lambda: None)
    held.pending = signal.SIGTERM

    with pytest.raises(SystemExit, match="143"):
        held.deliver()


def test_what_killed_runs_were_writing_is_removed(data, copy):
    folders = copy, copy / "tensorboard" / "train", copy / ".tfrk-lock"
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / ".tfrk-partial-0123").write_bytes(b"half")

    train_tiny(data, copy)

    assert not list(copy.rglob(".tfrk-*"))


def test_a_checkpoint_records_the_build_the_seed_and_the_shuffle(finished):
    state = stored_state(finished[0])

    assert (state["format_version"], state["step"]) == (3, 10)
    assert (state["settings"]["data_build"], state["settings"]["seed"]) == (BUILD, 0)
    assert state["settings"]["shuffle"].keys() == {"window_bytes", "block_bytes", "streams"}
    assert all(state["settings"]["shuffle"].values())


def test_a_version_1_checkpoint_still_restores_and_resumes(data, tmp_path):
    shapes = [(192, 500), (500,), (500, 50), (50,), (50, 3), (3,)]
    arrays = {"optimizer/iteration/0": np.array(7)}
    for scale, group in enumerate(("model", "optimizer/momentum", "optimizer/velocity"), start=1):
        for n, shape in enumerate(shapes):
            arrays[f"{group}/{n}"] = np.full(shape, scale * (n + 1) / 1024, np.float32)
    path = tmp_path / "checkpoint.zip"
    with path.open("wb") as stream:
        np.savez(stream, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("state.json", VERSION_1_STATE)
    model = networks.build_named("dense", Signature((8, 8, 3), 3))
    learner = start_backend(trainers.Hardware()).learner(
        model,
        optimizer=keras.optimizers.Adam(1.0),
        objective=ClassObjective(),
        precision="float32",
        augment=(),
        seed=0,
    )

    checkpoints.restore_checkpoint(str(path), checkpoints.read_state(str(path)), learner)
    metrics = train_tiny(data, tmp_path)

    assert np.array_equal(model.layers[-1].bias, arrays["model/5"])
    assert np.array_equal(learner.optimizer._momentums[2], arrays["optimizer/momentum/2"])
    assert np.array_equal(learner.optimizer._velocities[3], arrays["optimizer/velocity/3"])
    assert (metrics["resumed_from_step"], metrics["history"][0]["loss"]) == (7, 1.25)
    assert stored_state(tmp_path)["settings"]["shuffle"]["block_bytes"] == 2000


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"lr": 0.1}, "lr"),
        ({"seed": 1}, "seed: was 0, now 1"),
        ({"epochs": 1}, "epochs: was 2, now 1"),
        ({"batch_size": 4}, "batch_size"),
        ({"augment": ["flip"]}, "augment"),
        ({"shuffle": Shuffle(streams=2)}, "shuffle"),
        ({"augment": ["flip"], "augment_on": "device"}, "augment_on: was host, now device"),
        ({"batch_size": None}, "batch_size: was 8, now 32"),
        ({"model": "mnist"}, "model"),
    ],
)
def test_other_settings_never_overwrite_a_run(data, copy, change, named):
    before = contents(copy)

    with pytest.raises(RunError, match=f"{named}(?s:.*)overwrite=True"):
        train_tiny(data, copy, hardware=trainers.Hardware(strategy="single"), **change)

    assert contents(copy) == before


def test_other_data_never_overwrites_a_run(copy, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.datasets.BUILD", "ffffffff")

    with pytest.raises(RunError, match=f"data_build: was {BUILD}, now ffffffff"):
        train_tiny(write_tiny(tmp_path / "other"), copy)


def test_a_model_without_its_checkpoint_is_not_overwritten(data, copy):
    (copy / "checkpoint.zip").unlink()

    with pytest.raises(RunError, match=r"no checkpoint.*overwrite=True"):
        train_tiny(data, copy)


def test_overwrite_replaces_the_run_and_nothing_else(data, copy):
    (copy / "tensorboard" / "notes.txt").write_text("mine")

    metrics = train_tiny(data, copy, epochs=1, val_split=(), overwrite=True)

    assert (metrics["resumed_from_step"], metrics["steps"]) == (0, 5)
    assert not (copy / "confusion.png").exists()
    assert len(list(copy.rglob("events.*"))) == 1
    assert (copy / "tensorboard" / "notes.txt").read_text() == "mine"


def test_a_run_killed_after_its_last_step_only_writes_its_results(finished, data, copy):
    for name in "model.keras", "run.json", "metrics.json":
        (copy / name).unlink()

    metrics = train_tiny(data, copy)

    assert metrics["history"] == json.loads((finished[0] / "metrics.json").read_text())["history"]
    assert (metrics["resumed_from_step"], metrics["val_examples"]) == (10, 13)
    assert (copy / "model.keras").exists()


def test_joined_datasets_resume_exactly(data, tmp_path):
    both = open_dataset([data, write_tiny(tmp_path / "more", {"train": [8]})])
    options = {"val_split": ()}

    train_tiny(both, tmp_path / "unbroken", **options)
    train_tiny(both, tmp_path / "resumed", epochs=1, **options)
    train_tiny(both, tmp_path / "resumed", **options)

    assert_same_weights(tmp_path / "resumed", tmp_path / "unbroken")


def test_more_epochs_lengthen_a_run(data, copy):
    metrics = train_tiny(data, copy, epochs=3)

    assert (metrics["resumed_from_step"], metrics["steps"], len(metrics["history"])) == (10, 15, 3)


def test_the_same_command_resumes_where_the_recipe_and_the_readers_defaults_differ(
    data, copy, gcs, monkeypatch
):
    """As they do on other devices, on other storage, or in a later release."""
    before = stored_state(copy)["settings"]
    changed = replace(RECIPES["dense"], schedule_shape="cosine", batch_on_one=2, image_size=4)
    monkeypatch.setitem(RECIPES, "dense", changed)
    for file in data.iterdir():
        gcs.put(f"data/{file.name}", file.read_bytes())

    train_tiny(gcs.path("data"), copy, shuffle=Shuffle(streams=1))

    assert json.loads((copy / "run.json").read_text())["settings"] == before


@pytest.mark.parametrize("damage", ["cut off", "flipped bit", "newer"])
def test_a_checkpoint_that_cannot_be_read_is_named_and_kept(data, copy, damage):
    path = copy / "checkpoint.zip"
    stored = bytearray(path.read_bytes())
    stored[len(stored) // 2] ^= 1
    path.write_bytes(stored[:1000] if damage == "cut off" else stored)
    if damage == "newer":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("state.json", '{"format_version": 4}')
    before = contents(copy)

    result = run("train", "dense", data, "--out", copy, *FLAGS)

    assert result.exit_code == 1
    assert str(path) in result.stderr
    assert ("Upgrade" if damage == "newer" else "damaged") in result.stderr
    assert contents(copy) == before
