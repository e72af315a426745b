"""`evaluate` never passes an image that the run trained on for a held-out one."""

import csv
import shutil
from pathlib import Path

import pytest
from PIL import Image

import trainers
from tests.support.checking import photo, write_records
from tests.support.datasets import pixels_of
from tests.support.training import leave_out_pictures, train_tiny, write_tiny
from tfrecord_kit import open_dataset
from tfrecord_kit.checking.adopt import adopt_records
from tfrecord_kit.errors import DataError
from trainers.run import trained_images

pytestmark = pytest.mark.usefixtures("no_pictures")


def ids_of(data, split):
    return {example["id"] for example in open_dataset(data).examples(split)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A `run` on `first`. `second` has the same photos, at another size and split anew."""
    from pipelines import shard_images

    root = tmp_path_factory.mktemp("held_out")
    for n in range(32):
        (root / "photos" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels_of(n, n % 2)).save(root / "photos" / "ab"[n % 2] / f"{n}.png")
    shard_images(root / "photos", root / "first", val_fraction=0.5, resize=8, workers=1)
    shard_images(root / "photos", root / "second", val_fraction=0.5, seed=1, resize=12, workers=1)
    with pytest.MonkeyPatch.context() as patch:
        leave_out_pictures(patch.setattr)
        train_tiny(root / "first", root / "run", epochs=1)
    return root


def test_trained_images_are_left_out_of_a_dataset_that_was_split_anew(folder, tmp_path):
    candidates = ids_of(folder / "second", "validation")
    unseen = candidates - ids_of(folder / "first", "train")

    result = trainers.evaluate(
        folder / "run", folder / "second", batch_size=8, csv=tmp_path / "p.csv"
    )

    with open(tmp_path / "p.csv", newline="") as stream:
        assert {row["id"] for row in csv.DictReader(stream)} == unseen
    assert 0 < result["examples"] == len(unseen) < len(candidates)
    assert result["trained_on"] == 0
    assert f"Left out {len(candidates - unseen)} images" in result["warnings"][0]


def test_a_training_split_that_is_asked_for_is_scored_whole_and_counted(folder):
    asked = ids_of(folder / "second", "train")

    result = trainers.evaluate(folder / "run", folder / "second", split="train")

    assert result["examples"] == len(asked)
    assert result["trained_on"] == len(asked & ids_of(folder / "first", "train"))
    assert "no held-out score" in result["warnings"][0]


def test_a_run_with_no_record_of_its_images_is_stopped_until_it_makes_one(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(trained_images, "_MAX_BYTES_TO_HASH", 0)
    data, run = write_tiny(tmp_path / "data"), tmp_path / "run"
    train_tiny(data, run, epochs=1)

    with pytest.raises(DataError, match=r"nothing tells.*once more"):
        trainers.evaluate(run, folder / "second")
    train_tiny(data, run, epochs=1)
    assert (run / "trained.npy").exists()


def test_an_earlier_releases_run_with_no_record_of_its_images_only_warns(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "compatibility/format-1-run.zip", tmp_path)
    write_records(tmp_path / "new/test.tfrec", [{"image": photo(0), "label": 0}])

    result = trainers.evaluate(tmp_path / "stopped", tmp_path / "new")

    assert "nothing tells" in result["warnings"][0]


def test_a_trained_image_in_another_split_of_the_runs_own_records_is_left_out(tmp_path):
    for split, numbers in ("train", range(8)), ("validation", [1, 8, 9]):
        records = [{"image": photo(n), "label": n % 2} for n in numbers]
        write_records(tmp_path / f"data/{split}.tfrec", records)
    adopt_records(str(tmp_path / "data"))
    train_tiny(tmp_path / "data", tmp_path / "run", epochs=1, image_size=8)

    assert trainers.evaluate(tmp_path / "run", tmp_path / "data")["examples"] == 2


def test_images_that_the_first_weights_trained_on_are_left_out_too(finished, data, tmp_path):
    other = write_tiny(tmp_path / "other", {"more": [8]})
    seen = write_tiny(
        tmp_path / "seen", {"test": [6]}, picture_of=lambda _, n: n if n < 2 else 100 + n
    )
    weights = finished[0] / "model.keras"
    train_tiny(other, tmp_path / "run", train_split="more", weights=weights, epochs=1)

    assert trainers.evaluate(tmp_path / "run", seen)["examples"] == 4


def test_other_peoples_records_are_known_by_their_images(tmp_path):
    def records(numbers):
        return [{"image": photo(n), "label": n % 2} for n in numbers]

    write_records(tmp_path / "data/train.tfrec", records(range(8)))
    write_records(tmp_path / "new/test.tfrec", records([9, 1, 2, 10, 3]))
    write_records(tmp_path / "old/test.tfrec", records([1, 2]))
    adopt_records(str(tmp_path / "data"))
    train_tiny(tmp_path / "data", tmp_path / "run", epochs=1, image_size=8)

    trainers.evaluate(tmp_path / "run", tmp_path / "new", csv=tmp_path / "p.csv")

    with open(tmp_path / "p.csv", newline="") as stream:
        assert [row["id"] for row in csv.DictReader(stream)] == ["test/0", "test/3"]
    with pytest.raises(DataError, match="trained on every image of test"):
        trainers.evaluate(tmp_path / "run", tmp_path / "old")


def test_train_is_never_the_default(finished, tmp_path):
    with pytest.raises(DataError, match=r"no held-out split.*split=.train"):
        trainers.evaluate(finished[0], write_tiny(tmp_path, {"train": [8]}))
