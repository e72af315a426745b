"""Several tables, and those that come with a source."""

import shutil

import pytest

from pipelines import shard_images
from pipelines.labels.label_file import LabelFile
from pipelines.sources.folders import ImageFolder, ListingTask
from pipelines.sources.join import Join
from pipelines.sources.label_tables import named_tables, own_tables
from tests.support.sharding import make_files, stored
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.storage import storage_for


@pytest.fixture
def warnings():
    return set()


@pytest.fixture
def label(tmp_path, warnings):
    """Each image's split and label, or why it is left out. None if no table is used."""

    def label(images, tables, named=(), task=None, **choices):
        files = dict.fromkeys(images.split(), b"x") | {k: v.encode() for k, v in tables.items()}
        src = str(make_files(tmp_path / "src", files))
        folder = ImageFolder(root=src, dest=None)
        found = named_tables([LabelFile(f"{src}/{name}", **choices) for name in named], task)
        if not named:
            has_file = storage_for(src).stat
            found, texts = own_tables(
                LabelFile(**choices), task, src=src, folder=folder, has_file=has_file
            )
            warnings.update(texts)
        if not found:
            return None
        listed = list(Join(src, found, None, task).label_all(folder.images(ListingTask(path=src))))
        warnings.update(text for image in listed for text in image.warnings)
        return {
            i.id: i.ignored or (i.rejected[0] if i.rejected else (i.split, i.label))
            for i in listed
            if i.id not in tables
        }

    return label


def test_a_tables_paths_are_first_looked_for_beside_it(label, warnings):
    tables = {"test/labels.csv": "file,label\na.png,elm\nb.png,oak\n../x/c.png,ash\n"}

    assert label("a.png train/a.png train/b.png test/a.png x/c.png", tables, tables) == {
        "test/a.png": ("test", "elm"),
        "test/b.png": "missing",
        "x/c.png": ("test", "ash"),
        **dict.fromkeys(["a.png", "train/a.png", "train/b.png"], "not_in_label_file"),
    }
    assert ["split train are in no table" in text for text in warnings] == [True]


def test_a_test_table_never_labels_the_training_files(label):
    tables = {"test.csv": "id,label\n1,elm\n2,oak\n"}

    found = label("train/1.png train/2.png test/1.png", tables, tables)

    assert (found["test/1.png"], found["2"]) == (("test", "elm"), "missing")
    assert found["train/1.png"] == found["train/2.png"] == "not_in_label_file"


def test_among_several_tables_a_name_gives_the_split(label):
    tables = {"train_val.csv": "file,label\na.png,3\n", "testLabels.txt": "b.png 3.0\n"}

    assert label("a.png b.png", tables, tables) == {"a.png": (None, "3"), "b.png": ("test", "3")}


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("public.csv", "b.png,x", r"public\.csv: beside train\.csv, it isn't clear which split"),
        ("val.csv", "a.png,x", r"train\.csv: row 1, and row 1 of .*val\.csv, .* two splits"),
    ],
)
def test_tables_that_leave_a_split_in_doubt_are_refused(label, name, row, message):
    tables = {"train.csv": "a.png,x", name: row}

    with pytest.raises(DataError, match=message):
        label("a.png b.png", tables, tables)


def test_an_id_that_lost_its_zeros_finds_its_file_where_no_other_fits(label):
    tables = {"t.csv": "id,label\n17,a\n18.0,b\n19.png,c\n0,d\n20,e\n"}

    found = label(
        "x/0017.png x/0018.png 0019.png 000.png 20.png 020.png test/17.png", tables, tables
    )

    assert {id: row[1] for id, row in found.items() if row[0] is None} == {
        "x/0017.png": "a",
        "x/0018.png": "b",
        "0019.png": "c",
        "000.png": "d",
        "20.png": "e",
    }


def test_a_sources_own_tables_are_used_and_must_list_every_image(label):
    tables = {
        "data/train/metadata.csv": "file_name,animal,text\na.png,cat,A cat\n",
        "data/val/metadata.jsonl": '{"file_name": "a.png", "animal": "dog"}',
    }

    assert label("data/train/a.png data/train/b.png data/val/a.png", tables) == {
        "data/train/a.png": ("train", "cat"),
        "data/train/b.png": "not_in_label_file",
        "data/val/a.png": ("validation", "dog"),
    }


def test_a_table_with_no_labels_is_named_and_used_only_when_asked(label, warnings):
    tables = {"metadata.csv": "file_name,description\na.png,A cat\n"}

    assert label("a.png", tables) is None
    assert ["metadata.csv isn't used" in text for text in warnings] == [True]
    assert label("a.png", tables, columns=["description"]) == {"a.png": (None, None)}


def test_another_kind_of_table_with_such_a_name_is_passed_over(label):
    tables = {
        "metadata.csv": "author,year\nme,2020\n",
        "_classes.csv": "Pixel Value, Class\n0, sky\n",
    }

    assert label("cat/a.png", tables) is None
    with pytest.raises(OptionError, match="need --labels"):
        label("cat/a.png", tables, label_column="year")


def test_an_unnamed_column_never_displaces_class_folders(label):
    tables = {"metadata.csv": "file_name,camera\ncat/a.png,x\ndog/b.png,y\n"}

    with pytest.raises(DataError, match=r"--label-column.*--labels ''"):
        label("cat/a.png dog/b.png", tables)


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_a_roboflow_download_needs_no_flags(tmp_path, kind):
    files = dict.fromkeys(["train/a.jpg", "train/b.jpg", "valid/a.jpg"])
    files["train/_classes.csv"] = b"filename, oak, elm\na.jpg, 1, 0\nb.jpg, 0, 1\n"
    files["valid/_classes.csv"] = b"filename, oak, elm\na.jpg, 0, 1\n"
    src = make_files(tmp_path / "trees", files)
    src = shutil.make_archive(src, kind, tmp_path, "trees") if kind else src

    shard_images(src, tmp_path / "out")

    assert stored(tmp_path / "out") == {
        "train/a.jpg": ("train", "oak"),
        "train/b.jpg": ("train", "elm"),
        "valid/a.jpg": ("validation", "elm"),
    }
    assert shard_images(src, tmp_path / "plain", labels="", dry_run=True).classes == ()


def test_a_lone_test_table_gives_its_split_and_labels_no_training_image(label):
    table = {"test.csv": "file,label\na.jpg,cat\nb.jpg,dog\n"}

    found = label("a.jpg train/b.jpg", table, named=table)

    assert found == {
        "a.jpg": ("test", "cat"),
        "b.jpg": "missing",
        "train/b.jpg": "not_in_label_file",
    }


def test_folds_leave_the_test_folder_held_out(label):
    table = {"t.csv": "file,label,fold\ntrain/a.jpg,cat,0\ntest/b.jpg,cat,1\n"}

    found = label("train/a.jpg test/b.jpg", table, named=table, split_column="fold")

    assert found == {"train/a.jpg": ("fold0", "cat"), "test/b.jpg": ("test", "cat")}


def test_a_column_that_may_mark_test_rows_is_not_ignored_beside_folds(label):
    table = {"t.csv": "file,label,fold,test\na.jpg,cat,0,0\nb.jpg,cat,1,1\n"}

    with pytest.raises(DataError, match="beside the folds, the column 'test'"):
        label("a.jpg b.jpg", table, named=table, split_column="fold")


@pytest.mark.parametrize("column", [("type", "train", "test"), ("in_test_set", "no", "yes")])
def test_a_split_column_is_known_by_its_cells_or_its_heading(label, column):
    table = {"t.csv": "file,label,{}\na.jpg,cat,{}\nb.jpg,cat,{}\n".format(*column)}

    found = label("a.jpg b.jpg", table, named=table)

    assert (found["a.jpg"][0] or "train", found["b.jpg"][0]) == ("train", "test")


def test_lists_of_paths_give_the_splits_and_their_folders_the_classes(label):
    tables = {"meta/train.txt": "pie/1\nsoup/2\n", "meta/test.txt": "pie/3\n"}

    found = label("images/pie/1.jpg images/soup/2.jpg images/pie/3.jpg", tables, named=tables)

    assert sorted(found.values(), key=str) == [("test", "pie"), (None, "pie"), (None, "soup")]


def test_a_test_table_of_ids_alone_gives_unlabelled_rows(label):
    tables = {"train.csv": "id,label\n1,cat\n", "test.csv": "id\n2\n3\n"}

    found = label("1.jpg 2.jpg 3.jpg", tables, named=tables)

    assert found == {"1.jpg": (None, "cat"), "2.jpg": ("test", None), "3.jpg": ("test", None)}
