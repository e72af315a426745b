"""The writer, the reader and the checkers go by one model, so they see the same in a path."""

import json
from dataclasses import asdict

import pytest

from tests.support.checking import contents, labelled, photo, refusal, verdict, write_records
from tests.support.cli import run, run_json
from tests.support.datasets import write_dataset
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import values_by_key


@pytest.mark.parametrize(
    "names",
    [
        ("train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"),
        ("train.tfrecord", "train.tfrecord.gz"),
    ],
)
def test_a_second_copy_is_refused_by_adopt_as_by_the_reader_and_the_others_warn(tmp_path, names):
    folder = tmp_path / "records"
    for name in names:
        write_records(folder / name, labelled(range(2)))
    before = contents(folder)

    with pytest.raises(DataError, match="second copy") as refused:
        open_stored(folder)

    cause = str(refused.value)
    assert cause in refusal("adopt", folder)
    assert contents(folder) == before
    assert cause in verdict(folder)["warnings"]
    assert cause in run("inspect", folder).stderr
    assert cause in run_json("repair", folder, tmp_path / "copy")["warnings"]
    assert run_json("adopt", folder / names[0])["splits"]["train"]["num_examples"] == 2


def test_an_odd_first_record_gives_the_reader_and_the_checkers_the_same_keys(tmp_path):
    write_records(tmp_path / "train.tfrec", [{"image": photo(0)}, *labelled(range(5))])

    keys = asdict(open_stored(tmp_path).schema.keys)

    assert keys == json.loads(run("inspect", tmp_path, "--json").stdout)["keys"]
    assert keys == {"image": "image", "label": "label", "id": "id"}


def test_a_small_unlabelled_file_does_not_hide_the_labels_of_the_others(tmp_path):
    write_records(tmp_path / "a.tfrec", [{"image": photo(0)}])
    write_records(tmp_path / "b.tfrec", labelled(range(5)))

    assert open_stored(tmp_path).schema.keys.label == "label"


def test_labels_that_are_no_classes_are_read_but_not_counted(tmp_path):
    write_records(tmp_path / "a.tfrec", [{"image": photo(0), "label": 5_000_000}])

    assert open_stored(tmp_path).schema.keys.label == "label"
    assert run_json("inspect", tmp_path)["classes"] == []


def test_written_records_and_tfds_have_the_features_of_the_schema(tmp_path):
    data = open_stored(write_dataset(tmp_path))

    stated = {*asdict(data.schema.keys).values(), *data.schema.image.size_keys}
    tfds = json.loads(tfds_side_files(data.manifest)["features.json"])

    assert values_by_key(next(data.shards[0].salvage()).record).keys() == stated
    assert tfds["featuresDict"]["features"].keys() == stated
