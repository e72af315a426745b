import pytest

from tests.support.checking import labelled, write_records
from tests.support.cli import run_json
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.dataset.record_files import find_record_files


@pytest.mark.parametrize(
    "splits",
    [
        {"trainData": "train", "valData": "validation", "testData": "test"},
        {"traindata": "train", "valdata": "validation", "testset": "test"},
        {"train": "train", "myTestSet": "test"},
        {"trainSet/0": "train", "valSet/0": "validation"},
        {"trainfoo": "train", "valfoo": "validation"},
        {"latest": "train", "contest": "train", "values": "train"},
        {"valencia-0": "train", "valencia-1": "train"},
        {"train": "train", "holdout": "holdout", "held-out_1": "holdout"},
        {"data": "train", "valdata": "validation"},
        {"photos": "train", "testset": "test"},
        {"train/0": "train", "train/valdata": "train_validation", "val/0": "validation"},
        {"train": "train", "val_of_train": "validation_train"},
        {"test_data_train": "train", "test_data_val": "validation"},
        {"mnisttrain": "train", "mnisttest": "test"},
        {"flowerstrain0": "train", "flowersval0": "validation"},
        {"data": "train", "datatest": "test"},
        {"trn": "train", "vld": "validation", "tst": "test"},
        {"train_2017": "train", "val_2017": "validation", "test-dev2017": "test"},
        {"a/train": "train", "b/flowers00": "train"},
    ],
    ids=str,
)
def test_a_file_that_is_named_as_held_out_never_joins_train(tmp_path, splits):
    for name in splits:
        write_records(tmp_path / f"{name}.tfrec", labelled([0]))

    found = find_record_files(tmp_path)

    assert {shard.name.removesuffix(".tfrec"): shard.split for shard in found.shards} == splits
    assert found.doubts == ()


def test_an_unnamed_file_beside_the_training_set_has_its_own_split_as_every_command_says(tmp_path):
    for number, name in enumerate(["train", "unseen-01"]):
        write_records(tmp_path / "in" / f"{name}.tfrec", labelled([number]))

    with pytest.warns(UserWarning, match="unseen-01.tfrec: .* in the split 'unseen'") as got:
        assert open_dataset(tmp_path / "in").splits == ["train", "unseen"]

    for command, *more in (["inspect"], ["verify"], ["repair", tmp_path / "out"], ["adopt"]):
        assert str(got[0].message) in run_json(command, tmp_path / "in", *more)["warnings"]


def test_a_name_that_may_or_may_not_be_a_splits_is_refused_until_it_is_moved(tmp_path):
    for name in ("madrid", "valencia"):
        write_records(tmp_path / f"{name}.tfrec", labelled([0]))

    with pytest.raises(TfrecordKitError, match=r"valencia.tfrec: .* all into one named train"):
        find_record_files(tmp_path)
    (tmp_path / "train").mkdir()
    for path in tmp_path.glob("*.tfrec"):
        path.rename(tmp_path / "train" / path.name)

    assert find_record_files(tmp_path).splits == ("train",)
