"""Which of the reader's engines feeds TensorFlow."""

import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import trainers
from tests.support.cli import run, run_json
from tests.support.training import FLAGS, assert_same_weights, stored_arrays, train_tiny
from tfrecord_kit.augment import NumpyStep
from tfrecord_kit.errors import TfrecordKitError
from trainers import Hardware, TrainOptions
from trainers.backends.choice import start_backend
from trainers.planning.planner import make_plan
from trainers.planning.splits import opened

pytestmark = pytest.mark.usefixtures("no_pictures")


def invert(images, seed):
    return 255 - images


def plan_for(data, *, on_a_pod=False, **options):
    backend = start_backend(Hardware())
    backend.devices = replace(backend.devices, is_remote=on_a_pod)
    return make_plan("dense", opened(data), TrainOptions(batch_size=8, **options), backend)


def test_the_engine_may_change_on_resume(finished, data, tmp_path):
    flags = "--out", tmp_path, *FLAGS

    begun = run_json("train", "dense", data, *flags, "--epochs", 1, "--engine", "graph")
    resumed = run_json("train", "dense", data, *flags)

    assert (begun["engine"], resumed["engine"]) == ("graph", "native")
    assert resumed["resumed_from_step"] == 5
    assert_same_weights(tmp_path, finished[0], tolerance=1e-4)


@pytest.mark.parametrize(
    ("on_a_pod", "augment", "missing", "reason"),
    [
        (True, [], None, "the cluster's workers run no Python"),
        (False, [invert], None, "invert is a TensorFlow step"),
        (False, [], "numba", "the native engine needs numba"),
        (False, [], "cv2", "the native engine needs opencv"),
    ],
)
def test_where_the_native_engine_cannot_run_the_graph_one_does_and_says_why(
    data, monkeypatch, on_a_pod, augment, missing, reason
):
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)

    plan = plan_for(data, on_a_pod=on_a_pod, augment=augment)

    assert plan.engine == "graph"
    assert f"graph engine, because {reason}" in plan.reader_remarks[0]
    for wish in {"augment": augment, "engine": "native"}, {"augment": [*augment, "erase"]}:
        with pytest.raises(TfrecordKitError, match=f"(?i){reason}"):
            plan_for(data, on_a_pod=on_a_pod, **wish)


@pytest.mark.parametrize("engine", ["graph", "native"])
def test_evaluating_resizes_as_the_runs_validation_did(data, tmp_path, engine):
    metrics = train_tiny(data, tmp_path, epochs=1, image_size=5, engine=engine)

    scored = trainers.evaluate(tmp_path, data)

    assert scored["engine"] == "native"
    assert scored["loss"] == pytest.approx(
        metrics["val_loss"], 1e-5 if engine == "native" else 2e-3
    )


def test_evaluating_falls_back_too(finished, data, monkeypatch):
    native = trainers.evaluate(finished[0], data)
    monkeypatch.setitem(sys.modules, "numba", None)

    graph = trainers.evaluate(finished[0], data)

    assert (native["engine"], graph["engine"]) == ("native", "graph")
    assert graph["loss"] == pytest.approx(native["loss"])


def test_the_native_engines_own_steps_train_and_stay_on_the_host(finished, data, tmp_path):
    steps = "--augment", "affine,rand_augment,trivial_augment,erase,flip", "--augment-on", "device"
    command = "train", "dense", data, "--out", tmp_path, *FLAGS, *steps

    result = run(*command)

    assert "Staying on the host: Affine, RandAugment, TrivialAugment, Erase." in result.stderr
    augmented, plain = (stored_arrays(out)["model/0"] for out in (tmp_path, finished[0]))
    assert np.abs(augmented - plain).max() > 1e-3
    assert "Affine needs the native engine" in run(*command, "--engine", "graph").stderr


def test_the_clock_sees_the_native_engine_keep_the_model_waiting(data):
    def slow(images, _draws):
        time.sleep(0.2)
        return images

    feed = plan_for(data, augment=[NumpyStep(slow)]).feed(0)
    batches, start = iter(feed.batches), time.time()
    next(batches)

    assert 0.2 <= feed.seconds_waited() <= time.time() - start
