"""Training and scoring on mixtures and on slices."""

import pytest

import trainers
from tests.reading.native.test_following import objects, scene, write
from tests.support.cli import run, run_json
from tests.support.datasets import named
from tests.support.training import SIZE, assert_same_weights, train_tiny, write_tiny
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.features import Boxes, Mask, MaskFile
from trainers.errors import RunError
from trainers.planning.splits import opened, splits_to_predict, validation_splits
from trainers.run.run_folder import TRAINED

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_run_on_a_mixture_resumes_only_with_the_same_shares(tmp_path):
    for at, classes in enumerate([["cat", "dog"], ["owl", "cat"]]):
        pictures = {"picture_of": lambda split, n, at=at: [at, n, len(split)]}
        named(tmp_path / "ab"[at], classes, size=SIZE, **pictures)
    a, b, out = tmp_path / "a", tmp_path / "b", tmp_path / "out"
    train_tiny({a: 0.75, b: 0.25}, tmp_path / "unbroken")
    train_tiny({a: 0.75, b: 0.25}, out, epochs=1)

    with pytest.raises(RunError, match="other settings"):
        train_tiny({a: 1, b: 1}, out)
    flags = "--batch-size", 8, "--epochs", 2, "--augment", "none", "--out", out
    metrics = run_json("train", "dense", f"{a}=3", f"{b}=1", *flags)

    assert (metrics["resumed_from_step"], metrics["val_examples"]) == (2, 6)
    assert_same_weights(out, tmp_path / "unbroken")
    assert list(run_json("evaluate", out, f"{a}=3", f"{b}=1")["classes"]) == ["cat", "dog", "owl"]
    assert "PATH=WEIGHT" in run("train", "dense", a, b, *flags).output


def test_the_rest_of_a_split_is_held_out_from_a_run_on_its_slice(tmp_path, capsys):
    data, out = write_tiny(tmp_path / "data", {"train": [20, 20]}), tmp_path / "out"
    splits = {"train_split": "train[:80%]", "val_split": "train[80%:]"}

    metrics = train_tiny(data, out, epochs=1, class_weights="balanced", progress=True, **splits)

    assert (metrics["steps"], metrics["val_examples"]) == (4, 8)
    assert "flatter" not in capsys.readouterr().err
    expected = {None: (8, 0), "train[50%:]": (8, 0), "train[:5]": (5, 5), "train": (40, 32)}
    for _ in "with the hashes", "by place alone":
        for split, counts in expected.items():
            score = trainers.evaluate(out, data, split=split)
            assert (score["examples"], score["trained_on"]) == counts
            assert bool(score["warnings"]) == bool(split)
        (out / TRAINED).unlink(missing_ok=True)
    predicted = trainers.predict(out, data, split="train[-2:]")
    assert [each.id for each in predicted] == ["train/38", "train/39"]


def test_a_classifier_predicts_on_a_dataset_of_boxes_or_masks(tmp_path):
    train_tiny(write_tiny(tmp_path / "data"), tmp_path / "out", epochs=1)
    pixels, box, mask = scene(0)
    labels = {
        Boxes(classes=("a", "b"), max_boxes=1): objects(pixels, box),
        Mask(classes=("a", "b")): MaskFile.of(mask),
    }
    for label, value in labels.items():
        (tmp_path / label.kind).mkdir()
        data = write(tmp_path / label.kind, label, [(pixels, value)] * 3)

        assert [each.id for each in trainers.predict(tmp_path / "out", data)] == ["0", "1", "2"]
        with pytest.raises(DataError, match="Run `tfrk predict`"):
            trainers.evaluate(tmp_path / "out", data, split="train")


def test_a_split_that_one_dataset_lacks_is_scored_only_if_named(tmp_path):
    web = named(tmp_path / "web", "ab", {"train": [4]}, picture_of=lambda _, n: 90 + n)
    data, usual = opened({web: 1, named(tmp_path / "clean", "ab"): 1}), ("validation",)

    with pytest.raises(DataError, match=r"web has no split 'validation'.*val.split"):
        validation_splits(data, None, usual, training=("train",))
    with pytest.raises(DataError, match="web has no split 'validation'"):
        splits_to_predict(data, None, usual)
    assert validation_splits(data, "validation", usual, training=("train",)) == usual
    assert splits_to_predict(data, "validation", usual) == usual
