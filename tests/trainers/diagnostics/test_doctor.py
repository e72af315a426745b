import json
from dataclasses import replace

import pytest
import tensorflow as tf

from tests.support.cli import run, run_json
from tests.support.training import mean_colour, write_tiny
from tfrecord_kit.errors import InstallError
from trainers.diagnostics import versions
from trainers.models import FROM_SCRATCH
from trainers.recipes import RECIPES


@pytest.fixture(autouse=True)
def a_quick_step(monkeypatch, no_pictures):
    monkeypatch.setitem(FROM_SCRATCH, "convnet", mean_colour)


def failure_of(*arguments):
    result = run("doctor", *arguments, "--json")
    (failed,) = (c for c in json.loads(result.stdout)["checks"] if c["status"] == "failed")
    assert result.exit_code == 1
    return failed["name"], failed["detail"]


def statuses(result):
    return {check["name"]: check["status"] for check in result["checks"]}


def test_a_healthy_machine_passes_with_its_versions_both_products_and_a_step():
    result = run_json("doctor")

    assert result["ok"]
    (build,) = result["versions"].keys() & {"tensorflow", "tensorflow-tpu"}
    assert result["versions"][build] == tf.__version__
    assert {"versions", "devices", "matrix product", "on every replica"} <= statuses(result).keys()
    assert list(statuses(result).items())[-2:] == [
        ("augmented batch", "ok"),
        ("training step", "ok"),
    ]


def test_the_step_trains_on_the_dataset_that_is_given_and_leaves_it_as_it_was(data):
    before = sorted(data.iterdir())

    details = {check["name"]: check["detail"] for check in run_json("doctor", data)["checks"]}

    assert details["dataset"] == f"{data}, with train, validation"
    assert details["augmented batch"] == "32 images at 16x16, with flip, saturation"
    assert "loss of" in details["training step"]
    assert sorted(data.iterdir()) == before


def test_an_augmentation_that_cannot_run_fails(data, monkeypatch):
    def broken(images, _seed):
        with tf.control_dependencies([tf.Assert(tf.reduce_min(tf.cast(images, tf.int32)) < 0, [])]):
            return tf.identity(images)

    monkeypatch.setitem(RECIPES, "convnet", replace(RECIPES["convnet"], augment=(broken,)))

    assert failure_of(data)[0] == "augmented batch"


def test_a_step_that_cannot_run_fails(data, monkeypatch):
    monkeypatch.setattr(tf.nn, "sparse_softmax_cross_entropy_with_logits", None)

    assert failure_of(data)[0] == "training step"


@pytest.mark.parametrize(
    ("split", "check"), [("train", "augmented batch"), ("validation", "training step")]
)
def test_a_damaged_record_that_training_would_meet_is_named(tmp_path, split, check):
    (shard,) = write_tiny(tmp_path, {"train": [8], "validation": [8]}).glob(f"*{split}.tfrecord-*")
    damaged = bytearray(shard.read_bytes())
    damaged[len(damaged) // 2 + 50] ^= 0xFF
    shard.write_bytes(damaged)

    name, detail = failure_of(tmp_path)

    assert name == check
    assert shard.name in detail


def test_data_that_train_would_refuse_fails(tmp_path):
    assert "there is one class" in failure_of(write_tiny(tmp_path / "one", classes=1))[1]
    shard = next(write_tiny(tmp_path / "cut").glob("*.tfrecord-*"))
    shard.unlink()
    assert shard.name in failure_of(tmp_path / "cut")[1]


def test_a_wrong_product_fails_both_checks(monkeypatch):
    monkeypatch.setattr(tf, "matmul", lambda *_: tf.zeros((2, 2)))

    result = run("doctor")

    assert result.exit_code == 1
    assert "failed  matrix product" in result.stdout
    assert "failed  on every replica" in result.stdout


def test_without_tensorflow_the_rest_is_still_checked(monkeypatch, data):
    def absent(_purpose):
        raise InstallError("pip install")

    monkeypatch.setattr("tfrecord_kit.cli.training.flags.load_tensorflow", absent)

    found = statuses(json.loads(run("doctor", data, "--json").stdout))

    assert (found["TensorFlow"], found["read access"]) == ("failed", "ok")


def test_a_bucket_is_read_by_both_clients_and_left_as_it_was(gcs):
    gcs.put("data/file", b"bytes")

    found = statuses(run_json("doctor", gcs.path("data")))

    assert {found["read access"], found["TensorFlow's access"], found["write access"]} == {"ok"}
    assert (found["dataset"], found["training step"]) == ("warning", "ok")
    assert gcs.names("") == ["data/file"]


@pytest.mark.parametrize(
    ("denied", "check", "status"),
    [("read", "read access", "failed"), ("upload", "write access", "warning")],
)
def test_access_that_a_bucket_denies_is_reported(gcs, denied, check, status):
    gcs.put("data/file", b"bytes")
    gcs.server.intercept = lambda request: 403 if request.kind == denied else None

    result = run("doctor", gcs.path("data"), "--json")

    assert statuses(json.loads(result.stdout))[check] == status
    assert result.exit_code == (status == "failed")


@pytest.mark.parametrize(
    ("installed", "words"),
    [
        ({"tensorflow": "2.19.1", "tensorflow-tpu": "2.19.1"}, "overwrite each other's files"),
        ({"tensorflow": "2.22.0", "libtpu": "0.0.9"}, "up to TensorFlow 2.19.1"),
        ({"tensorflow": "2.22.0", "protobuf": "3.0"}, 'pip install "protobuf>=5"'),
    ],
)
def test_versions_that_do_not_fit_are_named_with_the_fix(monkeypatch, installed, words):
    needs = {"tensorflow": ["protobuf>=5", "absent>=1", 'protobuf<1; extra == "other"']}
    monkeypatch.setattr(versions, "_version_of", installed.get)
    monkeypatch.setattr(versions.metadata, "requires", needs.get)

    (problem,) = versions.conflicts(versions.installed_versions())

    assert words in problem
