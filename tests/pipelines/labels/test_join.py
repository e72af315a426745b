import pytest

from pipelines import LabelFile, shard_images
from tests.support.sharding import make_files, reject_reasons, stored
from tfrecord_kit.errors import DataError


@pytest.fixture
def shard(tmp_path):
    def shard(files, rows, group_column=None, **options):
        src, csv = make_files(tmp_path / "photos", files), tmp_path / "labels.csv"
        csv.write_text("\n".join(rows).replace("SRC", str(src)), encoding="utf-8")
        labels = LabelFile(csv, group_column=group_column)
        return shard_images(src, tmp_path / "out", labels=labels, **options)

    return shard


def test_a_competitions_ids_label_the_training_files_and_leave_the_test_files(shard, tmp_path):
    files = ["train/1.jpg", "train/2.JPG", "train/3.jpg", "test/1.jpg", "test/9.jpg"]

    summary = shard(files, ["id,breed", "1,pug", "2,collie", "9,pug"])

    assert stored(tmp_path / "out") == {
        "train/1.jpg": ("train", "pug"),
        "train/2.JPG": ("train", "collie"),
        "test/1.jpg": ("test", None),
        "test/9.jpg": ("test", None),
    }
    assert reject_reasons(tmp_path / "out") == {"9": "missing"}
    assert summary.ignored_by_reason == {"not_in_label_file": 1}
    assert summary.found == 6


def test_a_path_finds_its_file_however_it_is_spelled(shard, tmp_path):
    spellings = {
        "a/plain.jpg": "a/plain.jpg",
        "b/plain.jpg": "SRC/b/plain.jpg",
        "a/windows.jpg": r"C:\Users\me\photos\a\WINDOWS.JPG",
        "a/bucket.jpg": "gs://bucket/photos/a/bucket.jpg",
        "a/above.jpg": "photos/a/above.jpg",
        "a/b/c/d/deep.jpg": "deep.jpg",
        "a/e\u0301.jpg": "a/\xe9.jpg",
        "a/1.2.3.jpg": "1.2.3",
        "a/twice.jpg.jpg": "twice.jpg",
        "a/Case.jpg": "a/Case.jpg",
        "a/case.jpg": "a/case.jpg",
    }
    labels = {id: f"class{n}" for n, id in enumerate(spellings)}

    shard(
        list(spellings), ["path,label,split", *(f"{spellings[i]},{labels[i]},val" for i in labels)]
    )

    assert stored(tmp_path / "out") == {id: ("validation", labels[id]) for id in labels}


def test_a_listed_file_that_is_missing_or_no_image_is_rejected(shard, tmp_path):
    files = {"1.jpg": None, "notes.txt": b"hello"}

    shard(files, ["path,label", "1.jpg,cat", "other/1.jpg,dog", "notes.txt,cat"])

    assert stored(tmp_path / "out") == {"1.jpg": ("train", "cat")}
    assert set(reject_reasons(tmp_path / "out")) == {"other/1.jpg", "notes.txt"}


@pytest.mark.parametrize(
    ("files", "rows", "message"),
    [
        (["a/1.jpg"], ["a/1.jpg,cat", "1,dog"], "rows 2 and 3 give .* two labels"),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg,cat"], "row 2 .* could be a/1.jpg or b/1.jpg"),
        (["1.jpg", "1.png"], ["1,cat"], "could be 1.jpg or 1.png"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_rows(shard, tmp_path, files, rows, message):
    with pytest.raises(DataError, match=message):
        shard(files, ["path,label", *rows])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{"folds": 3}, {"val_fraction": 0.4}])
def test_a_group_stays_within_one_split(shard, tmp_path, options):
    files = [f"{patient}_{n}.jpg" for patient in range(20) for n in range(3)]
    rows = [f"{name},class{name[-5]},{name[:-6]}" for name in files]

    summary = shard(files, ["path,label,patient", *rows], group_column="patient", **options)

    places = {(id[:-6], split) for id, (split, _) in stored(tmp_path / "out").items()}
    assert len(places) == 20
    assert len(summary.splits) == options.get("folds", 2)
    assert not any("group" in warning for warning in summary.warnings)


def test_a_group_that_the_file_itself_puts_in_two_splits_is_refused(shard):
    rows = ["path,label,split,patient", "1.jpg,a,train,p1", "2.jpg,a,test,P01"]

    with pytest.raises(DataError, match=r"2.jpg \(test\) and 1.jpg \(train\) are of one group"):
        shard(["1.jpg", "2.jpg"], rows, group_column="patient")


def test_a_group_that_the_folders_put_in_two_splits_is_refused(shard):
    patients = {"train/1.jpg": "p1", "test/2.jpg": "p1", "train/3.jpg": "p2", "train/4.jpg": "p2"}
    patients |= {"train/5.jpg": "p3", "val/6.jpg": "p3"}
    rows = ["path,label,patient", *(f"{path},a,{patient}" for path, patient in patients.items())]

    with pytest.raises(DataError, match="2 groups would lie in more than one split"):
        shard(list(patients), [*rows, "test/gone.jpg,a,p2"], group_column="patient")


def test_a_gap_in_the_labels_is_no_class_unless_the_classes_list_it(shard, tmp_path):
    labels = {"1.jpg": "EU", "2.jpg": "NA", "3.jpg": "#N/A", "4.jpg": "-1"}

    summary = shard(
        list(labels), ["path,label", *map(",".join, labels.items())], classes=["EU", "NA"]
    )

    assert [stored(tmp_path / "out")[id][1] for id in labels] == ["EU", "NA", None, None]
    assert "The split train has 2 images with no class (label -1)." in summary.warnings


def test_a_folder_that_is_named_after_its_label_is_no_split(shard, tmp_path):
    labels = {"valid/1.jpg": "valid", "invalid/2.jpg": "invalid", "Testing/valid/3.jpg": "valid"}

    shard(list(labels), ["path,label", *map(",".join, labels.items())])

    assert stored(tmp_path / "out") == {
        "valid/1.jpg": ("train", "valid"),
        "invalid/2.jpg": ("train", "invalid"),
        "Testing/valid/3.jpg": ("test", "valid"),
    }


def test_a_table_moves_an_image_from_a_held_out_folder_to_train_only_when_told_to(shard, tmp_path):
    rows = ["path,label,split", "train/1.jpg,oak,train", "val/2.jpg,oak,train"]

    with pytest.raises(DataError, match=r"row 3 puts val/2\.jpg in train"):
        shard(["train/1.jpg", "val/2.jpg"], rows)
    labels = LabelFile(tmp_path / "labels.csv", split_column="split")
    shard_images(tmp_path / "photos", tmp_path / "out", labels=labels)

    assert stored(tmp_path / "out")["val/2.jpg"] == ("train", "oak")
