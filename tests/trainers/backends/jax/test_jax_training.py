"""Training on the eight CPU devices that the tests' process has."""

import json
import os
import subprocess
import sys
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trainers
from tests.support.cli import run, run_json
from tests.support.training import (
    FLAGS,
    VALIDATION_EXAMPLES,
    assert_same_weights,
    mean_colour,
    numpy_score,
    save_backbone,
    stored_arrays,
    train_tiny,
    write_tiny,
)
from trainers import Hardware

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.usefixtures("no_pictures")

ONE, TWO = Hardware(strategy="single"), Hardware(cpu_replicas=2)


def test_with_no_tensorflow_a_run_learns_on_all_of_jaxs_devices_and_scores_exactly(finished):
    out, result = finished
    metrics = json.loads((out / "metrics.json").read_text())

    assert (metrics["backend"], metrics["engine"], metrics["replicas"]) == ("jax", "native", 8)
    assert "Back end: jax, because TensorFlow isn't installed." in result.stderr
    assert metrics["val_examples"] == VALIDATION_EXAMPLES
    assert metrics["val_accuracy"] > 0.8
    assert (metrics["val_loss"], metrics["val_accuracy"]) == pytest.approx(numpy_score(out), 1e-4)


def test_neither_replicas_nor_steps_per_call_nor_a_resume_change_the_steps(
    finished, data, tmp_path, new_threads
):
    train_tiny(data, tmp_path, hardware=ONE, epochs=1)
    metrics = train_tiny(data, tmp_path, hardware=TWO, steps_per_execution=3)

    assert (metrics["resumed_from_step"], metrics["steps"], metrics["replicas"]) == (5, 10, 2)
    assert stored_arrays(tmp_path)["optimizer/iteration/0"] == 10
    assert_same_weights(tmp_path, finished[0], tolerance=1e-4)
    unbroken = json.loads((finished[0] / "metrics.json").read_text())
    assert metrics["loss"] == pytest.approx(unbroken["loss"], rel=1e-3)
    assert not new_threads()


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_from_mixed_labels_and_keeps_float32_statistics(
    data, tmp_path, precision
):
    options = {"backbone": save_backbone(tmp_path / "net.keras"), "augment": ["mixup"], "lr": 0.1}

    metrics = train_tiny(
        data, tmp_path, model="finetune", hardware=TWO, precision=precision, epochs=4, **options
    )

    assert metrics["history"][-1]["val_loss"] < metrics["history"][0]["val_loss"]
    moving_mean = stored_arrays(tmp_path)["model/3"]
    assert moving_mean.dtype == np.float32
    assert moving_mean.all()


def test_what_jax_does_otherwise_is_said(finished, data, tmp_path):
    flags = "--augment", "flip", "--augment-on", "device", "--loop", "keras", "--json"

    result = run("train", "dense", data, "--out", tmp_path, *FLAGS, *flags)

    assert "Augmenting on the host" in result.stderr
    assert "Using the custom loop" in result.stderr
    assert json.loads(result.stdout)["augment_on"] == "host"
    augmented, plain = (stored_arrays(out)["model/0"] for out in (tmp_path, finished[0]))
    assert np.abs(augmented - plain).max() > 1e-3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--no-xla"], "nothing but XLA"),
        (["--engine", "graph"], "can't feed JAX"),
        (["--tpu", "my-pod"], "on each of the TPU's hosts"),
        (["--strategy", "tpu"], "jax[tpu]"),
        (["--cpu-replicas", 9], "JAX has already started"),
        (["--batch-size", 12], "8 replicas can't share"),
    ],
)
def test_what_jax_cannot_do_is_refused_before_anything_is_written(data, tmp_path, flags, words):
    jax.devices()

    result = run("train", "dense", data, "--out", tmp_path / "run", *flags)

    assert result.exit_code
    assert words in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_damaged_record_is_named(tmp_path):
    (shard,) = write_tiny(tmp_path / "data", {"train": [8]}).glob("*.tfrecord-*")
    damaged = bytearray(shard.read_bytes())
    damaged[len(damaged) // 2 + 50] ^= 0xFF
    shard.write_bytes(damaged)

    result = run("train", "dense", shard.parent, "--out", tmp_path / "run", *FLAGS)

    assert (result.exit_code, shard.name in result.stderr) == (1, True)


def test_the_clock_counts_the_waits_for_a_batch_and_not_the_steps_between(monkeypatch):
    from trainers.backends.jax import feed

    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(feed, "time", clock)

    def in_turn(function, items, **_limits):
        yield from map(function, items)

    def slow():
        for number in count():
            clock.now += 1
            yield number

    monkeypatch.setattr(feed, "ordered_map", in_turn)
    queued = feed.QueuedFeed(slow(), 1)
    for _ in islice(queued.batches, 3):
        clock.now += 100

    assert queued.seconds_waited() == 3


def test_bench_the_synthetic_rate_and_the_doctor_work(data, monkeypatch):
    from trainers.models import FROM_SCRATCH

    monkeypatch.setitem(FROM_SCRATCH, "convnet", mean_colour)
    sizes = {"image_size": 16, "channels": 3, "num_classes": 3, "batch_size": 8}

    bench = run_json("bench", "convnet", data, *FLAGS[:2], "--image-size", 16, "--seconds", 0.01)
    doctor = run_json("doctor", data)

    assert [row["mode"] for row in bench["rows"]] == ["xla", "xla", "multi_step", "multi_step"]
    assert trainers.synthetic_rate("convnet", **sizes, seconds=0.01) > 0
    details = {check["name"]: check["detail"] for check in doctor["checks"]}
    assert (bench["backend"], doctor["backend"], doctor["ok"]) == ("jax", "jax", True)
    assert details["on every replica"] == "right on 8 replicas"
    assert "loss of" in details["training step"]


def test_two_processes_resume_a_run_and_end_where_one_does(data, tmp_path, free_address):
    from tfrecord_kit import Shuffle

    train_tiny(data, tmp_path / "one", hardware=ONE, shuffle=Shuffle(streams=2))
    train_tiny(data, tmp_path / "two", hardware=ONE, shuffle=Shuffle(streams=2), epochs=1)
    address = free_address()
    flags = "--out", tmp_path / "two", *FLAGS, "--steps-per-execution", 3, "--json"

    def start(index):
        task = {"type": "worker", "index": index}
        variables = {
            "TF_CONFIG": json.dumps(
                {"cluster": {"worker": [address, "127.0.0.1:1"]}, "task": task}
            ),
            "JAX_COORDINATOR_BIND_ADDRESS": address,
            "JAX_NUM_CPU_DEVICES": "2",
        }
        module = "tests.trainers.backends.jax.on_loopback"
        return subprocess.Popen(
            [sys.executable, "-m", module, "train", "dense", *map(str, (data, *flags))],
            cwd=Path(__file__).parents[4],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
        )

    processes = [start(0), start(1)]
    try:
        results = [json.loads(process.communicate(timeout=300)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()

    for metrics in results:
        assert (metrics["strategy"], metrics["replicas"]) == ("multi-worker", 4)
        assert (metrics["resumed_from_step"], metrics["val_examples"]) == (5, VALIDATION_EXAMPLES)
        assert metrics["val_loss"] == pytest.approx(numpy_score(tmp_path / "two")[0], rel=1e-3)
    assert_same_weights(tmp_path / "two", tmp_path / "one", tolerance=1e-4)
