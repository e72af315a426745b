"""`shard records --split` takes the examples that the reader gives for that split or slice."""

from pipelines import shard_records
from tests.support.checking import labelled, write_records
from tests.support.cli import run_json
from tests.support.datasets import write_dataset
from tests.support.sharding import stored, stored_lists


def test_only_the_slices_examples_are_written_and_chosen_from(tmp_path):
    write_dataset(tmp_path / "src", {"train": [6, 6, 6], "test": [3]})
    choice = "--split", "train[4:8]+train[10:11]", "--keep-classes", "class0,class1"

    run_json("shard", "records", tmp_path / "src", tmp_path / "out", *choice)

    assert stored(tmp_path / "out").keys() == {f"train/{n}" for n in (4, 6, 7, 10)}


def test_a_slice_of_a_compressed_file_has_its_own_images(tmp_path):
    write_records(tmp_path / "train.tfrec", labelled(range(9)), "gzip")

    shard_records(tmp_path / "train.tfrec", tmp_path / "out", split="train[5:]")
    shard_records(tmp_path / "train.tfrec", tmp_path / "all")

    whole, part = stored_lists(tmp_path / "all"), stored_lists(tmp_path / "out")
    assert part == {id: whole[id] for id in sorted(whole)[5:]}
