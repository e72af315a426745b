"""Real replicas: a CPU split into logical devices, and two worker processes on loopback."""

import json

import keras
import pytest

from tests.support.cli import run_json
from tests.support.tables import make_table_dataset
from tests.support.training import (
    FLAGS,
    VALIDATION_EXAMPLES,
    assert_same_weights,
    numpy_score,
    save_backbone,
    stored_arrays,
)
from tests.trainers.backends.tensorflow.on_replicas import in_new_processes
from tfrecord_kit.augment.graph.xla import host_has_xla


def assert_exact_validation(metrics, out):
    assert metrics["val_examples"] == VALIDATION_EXAMPLES
    expected = pytest.approx(numpy_score(out), rel=1e-4)
    assert (metrics["val_loss"], metrics["val_accuracy"]) == expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("replicas")


@pytest.fixture(scope="module")
def split_cpu(data, folder):
    def train(name, replicas, *flags, model="dense"):
        out = "--out", folder / name, "--cpu-replicas", replicas
        return ["train", model, data, *out, *FLAGS, *flags]

    normalised = "--backbone", save_backbone(folder / "net.keras"), "--epochs", 1
    on_device = "--augment", "flip", "--augment-on", "device"
    # Unscaled pixels overflow float16, at a loss scale that differs from one replica to the next.
    unscaled = "--backbone", save_backbone(folder / "raw.keras", keras.layers.Conv2D(2, 1))
    float16 = *unscaled, "--precision", "mixed_float16", "--val-split", "none", "--epochs", 3
    numbers, two = make_table_dataset(folder / "table", "regression"), ("--cpu-replicas", 2)
    on_table = *FLAGS, "--columns", "age,sex", "--val-split", "train", "--monitor", "val_mae"
    on_table += "--weight-decay", 0.1, "--steps-per-execution", 2
    commands = {
        "doctor": ["doctor", "--cpu-replicas", 8],
        "half": train("eight", 2, "--epochs", 1),
        "eight": train("eight", 8, "--loop", "keras", "--steps-per-execution", 3),
        "normalised": train("normalised", 2, *normalised, *on_device, "--xla", model="finetune"),
        "float16": train("float16", 2, *float16, *on_device, model="finetune"),
        "evaluate": ["evaluate", folder / "eight", data, "--cpu-replicas", 3],
        "numbers": ["train", "dense", numbers, "--out", folder / "numbers", *on_table, *two],
        "best": ["evaluate", folder / "numbers", numbers, "--best", *two],
        "uneven": train("uneven", 3),
        "bench": ["bench", "dense", data, *FLAGS[:4], "--cpu-replicas", 2, "--seconds", 0.01],
    }
    return in_new_processes(commands, {})[0]


def test_replicas_take_columns_and_keep_the_best_epoch(split_cpu):
    (metrics, said), (best, _) = split_cpu["numbers"], split_cpu["best"]

    assert metrics, said
    assert best["mae"] == pytest.approx(min(each["val_mae"] for each in metrics["history"]), 1e-4)


def test_a_run_that_goes_from_two_replicas_to_eight_agrees_with_one(split_cpu, folder, finished):
    half, eight = split_cpu["half"][0], split_cpu["eight"][0]

    assert (half["strategy"], half["replicas"], half["loop"]) == ("mirrored", 2, "keras")
    assert (eight["replicas"], eight["resumed_from_step"], eight["steps"]) == (8, 5, 10)
    assert_same_weights(folder / "eight", finished[0], tolerance=1e-4)
    alone = json.loads((finished[0] / "metrics.json").read_text())
    for epoch, expected in zip(eight["history"], alone["history"], strict=True):
        for key in "loss", "accuracy", "val_loss":
            assert epoch[key] == pytest.approx(expected[key], rel=1e-3)


def test_many_steps_per_call_on_replicas_use_the_custom_loop_and_say_so(split_cpu):
    metrics, said = split_cpu["eight"]

    assert metrics["loop"] == "custom"
    assert "Using the custom loop" in said


def test_validation_is_exact_when_some_replicas_get_only_padding(split_cpu, folder):
    assert_exact_validation(split_cpu["eight"][0], folder / "eight")


def test_every_replica_validates_with_the_batch_statistics_that_are_saved(split_cpu, folder):
    assert stored_arrays(folder / "normalised")["model/3"].any()  # The moving mean has moved.
    assert_exact_validation(split_cpu["normalised"][0], folder / "normalised")


def test_a_float16_step_is_skipped_when_any_one_replica_overflows(split_cpu, folder):
    assert "Error" not in split_cpu["float16"][1]
    assert 0 < stored_arrays(folder / "float16")["optimizer/iteration/1"] < 15


def test_evaluate_gives_the_same_on_three_replicas(split_cpu):
    assert split_cpu["evaluate"][0]["loss"] == pytest.approx(
        split_cpu["eight"][0]["val_loss"], 1e-5
    )


def test_a_batch_that_the_replicas_cannot_share_is_refused(split_cpu):
    assert "Give a --batch-size such as 9" in split_cpu["uneven"][1]


def test_doctor_multiplies_and_trains_on_every_replica(split_cpu):
    check = {"name": "on every replica", "status": "ok", "detail": "right on 8 replicas"}

    assert check in split_cpu["doctor"][0]["checks"]
    last = split_cpu["doctor"][0]["checks"][-1]
    assert (last["name"], last["status"]) == ("training step", "ok")


def test_bench_times_every_mode_on_replicas(split_cpu):
    rows = split_cpu["bench"][0]["rows"]

    assert sum(row["images_per_s"] > 0 for row in rows) == (8 if host_has_xla() else 6)


def test_two_worker_processes_agree_with_one_and_resume(data, tmp_path, no_pictures, free_address):
    command = ["train", "dense", data, *FLAGS, "--shuffle-streams", 2, "--steps-per-execution", 3]
    shared = [*command, "--out", tmp_path / "shared", "--strategy", "multi-worker"]
    run_json(*command, "--out", tmp_path / "shared", "--epochs", 1)
    cluster = {"worker": [free_address(), free_address()]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1)]

    environments = [{"TF_CONFIG": json.dumps(each), "no_proxy": "127.0.0.1"} for each in configs]
    workers = in_new_processes({"train": shared}, *environments)
    (chief, said), (other, _) = (each["train"] for each in workers)

    run_json(*command, "--out", tmp_path / "alone")
    assert (chief["strategy"], chief["replicas"], chief["steps"]) == ("multi-worker", 2, 10)
    assert "Using the custom loop" in said
    assert chief["resumed_from_step"] == 5
    assert chief["val_loss"] == other["val_loss"]
    assert_exact_validation(chief, tmp_path / "shared")
    assert_same_weights(tmp_path / "shared", tmp_path / "alone", tolerance=1e-4)
