"""Sources whose dataset would be wrong as a whole."""

import pytest

from pipelines import ShardOptions, shard_images
from tests.support.sharding import make_files, manifest_of, photo
from tfrecord_kit.errors import COMMAND_LINE, DataError, OptionError


def test_a_train_that_validation_copies_is_not_published_empty(tmp_path):
    files = {f"{split}/{n}/a.jpg": photo(n) for split in ("train", "val") for n in range(2)}
    src, out = make_files(tmp_path / "src", files), tmp_path / "out"

    with pytest.raises(DataError, match=r"split train was rejected \(2 duplicate.*--keep-dup"):
        shard_images(src, out)

    assert manifest_of(out) is None
    assert shard_images(src, out, keep_duplicates=True).written == 4


def test_a_broken_link_that_may_be_a_class_stops_a_fresh_write(tmp_path):
    src = make_files(tmp_path / "src", ["cat/a.jpg", "dog/a.jpg"])
    (src / "bird").symlink_to(tmp_path / "unmounted")

    with pytest.raises(DataError, match="bird is a broken link"):
        shard_images(src, tmp_path / "out")


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train/cat train/dog val/cats val/dogs", "train has none of them"),
        ("images masks", "tfrk shard masks"),
    ],
)
def test_folders_that_can_hardly_be_the_classes_must_be_listed(tmp_path, folders, cause):
    src = make_files(tmp_path / "src", [f"{folder}/a.jpg" for folder in folders.split()])
    classes = [folder.rpartition("/")[2] for folder in folders.split()]

    with pytest.raises(DataError, match=cause):
        shard_images(src, tmp_path / "out")

    assert shard_images(src, tmp_path / "out", classes=classes).written == len(classes)


def test_a_python_caller_is_told_of_arguments(monkeypatch):
    monkeypatch.delenv(COMMAND_LINE)

    with pytest.raises(OptionError, match="Give val_fraction= or folds=, not both"):
        ShardOptions(val_fraction=0.1, folds=2)
