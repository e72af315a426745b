import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from pipelines import shard_images, shard_parquet, shard_webdataset
from tests.support.archives import tar_bytes
from tests.support.cli import run
from tests.support.sharding import make_files, manifest_of, photo, shard_table, stored_lists
from tfrecord_kit import open_dataset
from tfrecord_kit.errors import DataError


def texts(dest, name="caption"):
    return {id: [t.decode() for t in record[name]] for id, record in stored_lists(dest).items()}


def test_the_txt_of_a_webdataset_is_a_caption_however_often_it_repeats(tmp_path):
    files = {}
    for n in range(6):
        notes = json.dumps({"url": f"https://example.com/{n}", "width": 24}).encode()
        files |= {f"{n}.jpg": photo(n), f"{n}.json": notes, f"{n}.txt": "café\n".encode()}
    (tmp_path / "00000.tar").write_bytes(tar_bytes(files))

    shard_webdataset(tmp_path / "00000.tar", tmp_path / "out")

    assert manifest_of(tmp_path / "out").features["caption"].kind == "text"
    assert list(texts(tmp_path / "out").values()) == [["café"]] * 6


def test_a_parquet_column_may_hold_several_captions_and_a_type_may_be_stated(tmp_path):
    rows = {"image": [photo(0), photo(1), photo(2)], "zip": [7, 7, 8]}
    table = pyarrow.table(rows | {"sentences": [["a", "b"], ["c"], None]})
    pyarrow.parquet.write_table(table, tmp_path / "train.parquet")

    shard_parquet(tmp_path / "train.parquet", tmp_path / "out", columns=["zip:category"])

    assert texts(tmp_path / "out") == {"train/0": ["a", "b"], "train/1": ["c"], "train/2": [""]}
    assert manifest_of(tmp_path / "out").columns["zip"].categories == ("7", "8")


def test_a_table_gives_captions_in_several_rows_or_in_a_list(tmp_path):
    rows = ["a.jpg,NA,1.50", "b.jpg,\"['x', 'y']\",2", "c.jpg,'=1+1,3", "a.jpg,[sic] 007,1.50"]

    shard_table(tmp_path, "\n".join(["image,text,price", *rows]), columns=["price:text"])

    out = tmp_path / "out"
    assert texts(out) == {"a.jpg": ["NA", "[sic] 007"], "b.jpg": ["x", "y"], "c.jpg": ["=1+1"]}
    assert texts(out, "price")["a.jpg"] == ["1.50"]
    assert manifest_of(out).classes == ()


def test_a_cell_that_lacks_the_stated_type_stops_the_job(tmp_path):
    with pytest.raises(DataError, match=r"b.jpg: the column 'age' has 2.5, which is no int64"):
        shard_table(tmp_path, "path,label,age\na.jpg,x,1\nb.jpg,x,2.5", columns=["age:int64"])


def test_class_folders_keep_their_classes_beside_a_table_of_captions(tmp_path):
    table = b"file_name,text\ncat/a.jpg,A cat\ndog/b.jpg,A dog\n"
    src = make_files(
        tmp_path / "src", {"cat/a.jpg": None, "dog/b.jpg": None, "metadata.csv": table}
    )

    shard_images(src, tmp_path / "out")

    assert manifest_of(tmp_path / "out").classes == ("cat", "dog")
    assert texts(tmp_path / "out") == {"cat/a.jpg": ["A cat"], "dog/b.jpg": ["A dog"]}


def test_training_draws_a_caption_repeatably_and_evaluation_gives_the_first(tmp_path):
    rows = [f"{n}.jpg,{n} {word}" for word in ("one", "two", "three") for n in range(4)]
    shard_table(tmp_path, "\n".join(["image,caption", *rows]))
    data = open_dataset(tmp_path / "out")
    options = {"batch_size": 4, "features": ["caption"]}

    def drawn(steps, **more):
        batches = iter(data.train_arrays(**options, **more))
        return np.array([next(batches)["caption"] for _ in range(steps)])

    captions = drawn(30)
    assert len(set(captions.ravel())) == 12
    assert (drawn(5, start_step=25, parallelism=1) == captions[25:]).all()
    (batch,) = data.eval_arrays("train", **options)
    assert sorted(batch["caption"]) == [f"{n} one".encode() for n in range(4)]


def test_tensorflow_and_the_checkers_read_several_captions(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    pytest.importorskip("tensorflow")
    shard_table(tmp_path, "image,caption\na.jpg,one\na.jpg,two\nb.jpg,three")
    data, options = open_dataset(tmp_path / "out"), {"batch_size": 2, "features": ["caption"]}

    (batch,) = data.eval_batches("train", engine="graph", **options)
    examples = tfds.builder_from_directory(tmp_path / "out").as_dataset(split="train")

    assert sorted(batch["caption"].numpy()) == [b"one", b"three"]
    assert sorted(len(example["caption"]) for example in examples) == [1, 2]
    assert (
        run("verify", tmp_path / "out").exit_code == run("inspect", tmp_path / "out").exit_code == 0
    )
