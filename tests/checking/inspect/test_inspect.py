import json

import numpy as np
import pytest
from PIL import Image

from tests.support.checking import (
    damage_record,
    labelled,
    photo,
    refusal,
    shards_of,
    write_records,
)
from tests.support.cli import run, run_json
from tests.support.datasets import encoded, write_dataset
from tfrecord_kit.checking.inspect.grid import stored_tiles
from tfrecord_kit.dataset.locating import locate
from tfrecord_kit.format.example import Record
from tfrecord_kit.storage.local import LocalStorage


def test_a_manifest_answers_without_opening_a_shard(tmp_path, monkeypatch):
    folder = write_dataset(tmp_path)
    monkeypatch.setattr(LocalStorage, "open", None)

    summary = run_json("inspect", folder)

    train = summary["splits"]["train"]
    assert summary["classes"] == ["class0", "class1", "class2"]
    assert (train["num_examples"], train["num_shards"], train["class_counts"]) == (
        40,
        2,
        [14, 13, 13],
    )
    assert train["num_bytes"] == sum(shard.stat().st_size for shard in shards_of(folder)[:2])
    assert "16 high, 16 wide" in run("inspect", folder).stdout


def test_sizes_that_vary_are_sampled_and_said_to_be(tmp_path):
    folder = write_dataset(tmp_path, {"train": [5]}, size=lambda n: (10 + n, 20))

    assert "10 to 14 high, 20 wide (in the first 5)" in run("inspect", folder).stdout


def test_of_many_classes_the_largest_and_smallest_are_shown(tmp_path):
    printed = run("inspect", write_dataset(tmp_path, {"train": [45]}, classes=40)).stdout

    assert "class0 " in printed
    assert "class20 " not in printed
    assert "largest and smallest of 40 classes" in printed


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_foreign_features_get_their_type_length_and_presence(tmp_path, compression):
    rows = [{"age": 3, "scores": [0.5, 1.5]}, {"age": 4, "scores": [0.5] * 5}, {"age": 5}]
    path = write_records(tmp_path / "rows", rows, compression)

    summary = run_json("inspect", path)

    assert (summary["compression"], summary["images"], summary["classes"]) == (
        compression,
        None,
        [],
    )
    assert [(f["key"], f["type"], f["length"], f["present"]) for f in summary["features"]] == [
        ("age", "int64", [1, 1], 3),
        ("scores", "float", [2, 5], 2),
    ]
    assert "2 to 5   2 of 3" in run("inspect", path).stdout


def test_foreign_images_get_their_formats_sizes_and_class_balance(tmp_path):
    records = [*labelled(range(4)), {"image": photo(0, "png", (5, 30)), "label": -1}]

    summary = run_json("inspect", write_records(tmp_path / "a.tfrec", records))

    images, train = summary["images"], summary["splits"]["train"]
    assert images["formats"] == {"jpeg": 4, "png": 1}
    assert (images["height"], images["width"]) == ([5, 8], [8, 30])
    assert (train["class_counts"], train["unlabelled"]) == ([2, 1, 1], 1)


def test_a_sequence_example_shows_its_steps(tmp_path):
    record = Record()
    steps = record.feature_lists.feature_list.add(key="words").value.feature
    for words in ([b"a"], [b"b", b"c"]):
        steps.add().bytes_list.value.extend(words)
    path = write_records(tmp_path / "a.tfrec", [record.SerializeToString()])

    summary = run_json("inspect", path, "--head", 1)

    assert (summary["features"][0]["steps"], summary["features"][0]["length"]) == ([2, 2], [1, 2])
    assert summary["records"][0]["feature_lists"] == {"words": [["a"], ["b", "c"]]}
    assert "words: 2 steps: ['a'], ['b', 'c']" in run("inspect", path, "--head", 1).stdout


def test_head_summarises_bytes_and_stays_valid_json(tmp_path):
    image = photo(0)
    features = {"blob": b"\xff\0" * 50, "f": [0.1, float("nan")], "image": image, "n": [*range(20)]}
    path = write_records(tmp_path / "a.tfrec", [features] * 3)

    records = run_json("inspect", path, "--head", 2)["records"]

    assert [record["record"] for record in records] == [0, 1]
    assert records[0]["features"] == {
        "blob": [{"bytes": 100, "start": "ff00ff00ff00ff00"}],
        "f": [0.1, "nan"],
        "image": [{"bytes": len(image), "format": "jpeg", "height": 8, "width": 8}],
        "n": [*range(20)],
    }
    printed = run("inspect", path, "--head", 1).stdout
    assert "image: <jpeg, 8x8, " in printed
    assert "6, 7, ... 20 in all" in printed


def test_head_crosses_shards_and_takes_a_split(tmp_path):
    folder = write_dataset(tmp_path, {"train": [1, 2], "validation": [2]})

    def ids(*options):
        records = run_json("inspect", folder, *options)["records"]
        return [record["features"]["id"][0] for record in records]

    assert ids("--head", 2) == ["train/0", "train/1"]
    assert ids("--head", 9, "--split", "validation") == ["validation/0", "validation/1"]
    assert "train, validation" in refusal("inspect", folder, "--head", 1, "--split", "dev")


def test_damage_is_never_passed_over_in_silence(tmp_path):
    path = write_records(tmp_path / "a.tfrec", labelled(range(4)))
    damage_record(path, 2)

    result = run("inspect", path, "--json")

    assert (result.exit_code, json.loads(result.stdout)["num_problems"]) == (1, 1)
    assert "tfrk verify" in result.stderr
    assert "record 2 at byte" in refusal("inspect", path, "--head", 4)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_grid_shows_each_image_over_its_own_label(tmp_path, compression):
    colours = np.eye(3, dtype=np.uint8) * 255
    records = [
        {"image": encoded(np.tile(colours[n], (4, 4, 1)), "png"), "class": n, "label": name}
        for n, name in enumerate([b"red", b"green", b"blue"])
    ]
    path = write_records(tmp_path / "a.tfrec", records, compression)

    assert run("inspect", path, "--grid", tmp_path / "grid.png").exit_code == 0

    captions = [tile.caption for tile in stored_tiles(locate(str(path)), "train")]
    assert captions == ["0: red", "1: green", "2: blue"]
    sheet = np.asarray(Image.open(tmp_path / "grid.png"))
    assert (sheet[80, [80, 250, 420]] == colours).all()
    assert sheet[168:186, 6:60].min() < 100  # The caption's ink.


def test_the_grid_of_sorted_shards_shows_every_class(tmp_path):
    records = [record for label in range(3) for record in labelled([label]) * 50]

    tiles = stored_tiles(locate(str(write_records(tmp_path / "a.tfrec", records))), "train")

    assert (len(tiles), {tile.caption for tile in tiles}) == (32, {"0", "1", "2"})


def test_the_grid_draws_raw_grey_pixels(tmp_path):
    folder = write_dataset(tmp_path, {"train": [4]}, encoding="raw", channels=1)

    assert len(stored_tiles(locate(str(folder)), "train")) == 4


def test_a_grid_of_records_without_images_lists_their_keys(tmp_path):
    path = write_records(tmp_path / "a.tfrec", [{"age": 3}])

    assert "'age' (int64)" in refusal("inspect", path, "--grid", tmp_path / "grid.png")


@pytest.mark.parametrize(
    "options", [["--augment"], ["--grid", "a.jpg"], ["--image-size", "9"], ["--split", "train"]]
)
def test_an_option_that_would_do_nothing_is_wrong_usage(tmp_path, options):
    assert options[0] in refusal("inspect", write_dataset(tmp_path), *options, status=2)
