"""Tags, numbers and columns, from a source to what other people's readers find."""

import math
import struct

import apache_beam as beam
import numpy as np
import pytest

from pipelines import Loader, ShardOptions, SourceImage, WriteImageShards, shard_images, shard_mnist
from tests.support.cli import run
from tests.support.sharding import (
    make_classes,
    make_files,
    manifest_of,
    photo,
    shard_table,
    stored_lists,
)
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.features import Column

TABLE = """file,tags,x,y,age,sex,height,visit
0.jpg,red round,0.5,-1,45,f,1.62,20240101123
1.jpg,,1.5,2e3,,m,1.8,7
2.jpg,round,2.5,0,61,,NA,8
3.jpg,NA,,,30,f,1.7,9
"""
COLUMNS = ["age", "sex", "height", "visit"]
NAN = math.nan


def tfds_examples(dest):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(str(dest))
    examples = tfds.as_numpy(builder.as_dataset(split="train"))
    return builder.info.features, sorted(examples, key=lambda example: example["id"])


def plain_examples(dest):
    import tensorflow as tf

    records = tf.data.TFRecordDataset([str(path) for path in dest.glob("*.tfrecord-*")])
    examples = [tf.train.Example.FromString(r.numpy()).features.feature for r in records]
    return sorted(examples, key=lambda example: example["id"].bytes_list.value[0])


def test_tags_and_columns_come_back_through_plain_examples_and_tfds(tmp_path):
    summary = shard_table(tmp_path, TABLE, task="multilabel", columns=COLUMNS)

    features, examples = tfds_examples(tmp_path / "out")
    plain = plain_examples(tmp_path / "out")
    assert features["label"].names == list(summary.classes) == ["red", "round"]
    assert features["sex"].names == ["f", "m"]
    expected = {
        ("label", "int64_list"): [[0, 1], [], [1], [-1]],
        ("age", "float_list"): [[45], [NAN], [61], [30]],
        ("sex", "int64_list"): [[0], [1], [-1], [0]],
        ("column_height", "float_list"): np.float32([[1.62], [1.8], [NAN], [1.7]]).tolist(),
        ("visit", "int64_list"): [[20240101123], [7], [8], [9]],
        ("height", "int64_list"): [[24]] * 4,
    }
    for (key, kind), values in expected.items():
        np.testing.assert_equal([np.ravel(e[key]).tolist() for e in examples], values)
        np.testing.assert_equal([list(getattr(e[key], kind).value) for e in plain], values)
        assert {e[key].WhichOneof("kind") for e in plain} == {kind}
    train = summary.splits["train"]
    assert (train.num_examples, train.class_counts, train.unlabelled) == (4, (1, 2), 1)


def test_numbers_come_back_through_plain_examples_and_tfds(tmp_path):
    summary = shard_table(tmp_path, TABLE, labels={"label_column": ["y", "x"]}, task="regression")

    expected = [[-1, 0.5], [2000, 1.5], [0, 2.5], [NAN, NAN]]
    plain = plain_examples(tmp_path / "out")
    np.testing.assert_equal([e["label"] for e in tfds_examples(tmp_path / "out")[1]], expected)
    np.testing.assert_equal([list(e["label"].float_list.value) for e in plain], expected)
    assert manifest_of(tmp_path / "out").targets == summary.targets == ("y", "x")
    assert summary.warnings == ("The split train has 1 image with no label.",)


def test_a_changed_cell_makes_another_job_and_naming_the_default_task_does_not(tmp_path):
    options = {"labels": {"label_column": "sex"}, "columns": ["age"]}
    first = shard_table(tmp_path, TABLE, **options)
    src, labels = tmp_path / "photos", tmp_path / "labels.csv"

    def build(table, **more):
        labels.write_text(table.replace("sex", "label"))
        return shard_images(src, tmp_path / "out", labels=labels, dry_run=True, **more).build

    assert build(TABLE, columns=["age"], task="classification") == first.build
    assert build(TABLE.replace("61", "62"), columns=["age"]) != first.build
    assert build(TABLE) != first.build


def test_scores_become_classes_only_when_asked(tmp_path):
    options = {"labels": {"label_column": "x"}, "dry_run": True}

    with pytest.raises(DataError, match="--task regression"):
        shard_table(tmp_path, TABLE, **options)
    assert len(shard_table(tmp_path, TABLE, task="classification", **options).classes) == 3


def test_folders_may_name_numbers_and_are_not_doubted_as_classes(tmp_path):
    src = make_classes(tmp_path / "photos", **{"0.5": 1, "12": 1})

    shard_images(src, tmp_path / "out", task="regression")

    records = stored_lists(tmp_path / "out")
    assert (records["0.5/0.jpg"]["label"], records["12/0.jpg"]["label"]) == ([0.5], [12.0])
    assert not shard_images(src, tmp_path / "other", dry_run=True).warnings


def test_identical_images_with_other_tags_get_a_warning(tmp_path):
    src = make_files(tmp_path / "photos", dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], photo(0)))
    (tmp_path / "tags.csv").write_text("file,tags\na.jpg,x y\nb.jpg,\n")

    summary = shard_images(src, tmp_path / "out", labels=tmp_path / "tags.csv", task="multilabel")

    (warning,) = summary.warnings
    assert "a.jpg (train, x + y)" in warning
    assert "b.jpg (train, no tags)" in warning


def write(dest, fields, **options):
    images = [
        SourceImage(id=str(n), path="none", size=4, offset=n, **more)
        for n, more in enumerate(fields)
    ]
    loader = Loader(load=lambda image: np.full((4, 4, 3), image.offset, np.uint8), version="1")
    with beam.Pipeline("FnApiRunner") as pipeline:
        shards = WriteImageShards(dest, ShardOptions(**options), loader=loader)
        _ = pipeline | beam.Create(images) | shards


def test_any_source_can_give_tags_and_columns_of_any_shape(tmp_path):
    labels = [["b c", "a"], "a|d", {"a": 0, "d": 1}, np.array([], int), *[[]] * 21]
    boxes = np.arange(100).reshape(25, 2, 2)

    write(
        tmp_path,
        [
            {"label": label, "columns": {"box": boxes[n], "a/b": f"é {n}", "on": n == 1}}
            for n, label in enumerate(labels)
        ],
        task="multilabel",
    )

    manifest, records = manifest_of(tmp_path), stored_lists(tmp_path)
    assert manifest.classes == ("a", "b c", "d")
    assert [records[id]["label"] for id in "0123"] == [[0, 1], [0, 2], [2], []]
    assert manifest.columns == {
        "box": Column(key="box", dtype="int64", shape=(2, 2)),
        "a/b": Column(key="column_a_b", dtype="text"),
        "on": Column(key="on", dtype="int64"),
    }
    second = tfds_examples(tmp_path)[1][1]
    assert second["box"].tolist() == [[4, 5], [6, 7]]
    assert (second["column_a_b"].decode(), second["on"]) == ("é 1", 1)


@pytest.mark.parametrize(
    ("fields", "task", "message"),
    [
        ([{"label": "cat"}], "regression", "0: the label 'cat' is no number"),
        ([{"label": [1.0, NAN]}], "regression", "lacks one of its numbers"),
        ([{"label": 1.0}, {"label": [1, 2]}], "regression", "some images have the targets"),
        ([{"label": None}], "regression", "no image has a number"),
        ([{"label": []}], "multilabel", "no image has a tag"),
        ([{"columns": {"a": 1}}, {"columns": {"a": "x"}}], None, "number for 0, and text for 1"),
        ([{"columns": {"a": [1]}}, {"columns": {"a": [1, 2]}}], None, r"shape \[1\] for 0"),
        ([{"columns": {"a": {"b": 1}}}], None, "0: the column 'a' has {'b': 1}"),
        ([{"columns": {"image": 1}}], None, "can't be called 'image'"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_any_writing(tmp_path, fields, task, message):
    with pytest.raises(DataError, match=message):
        write(tmp_path / "out", fields, task=task)

    assert not (tmp_path / "out").exists()


def test_the_command_shows_each_class_in_each_split_and_the_columns(tmp_path):
    src = make_files(tmp_path / "photos", [f"{n}.jpg" for n in range(3)])
    table = "file,oak,elm,k,age,sex\n0.jpg,1,1,0,4,f\n1.jpg,0,1,0,5,m\n2.jpg,1,0,1,6,f\n"
    (tmp_path / "labels.csv").write_text(table)

    result = run(
        *("shard", "images", src, tmp_path / "out", "--labels", tmp_path / "labels.csv"),
        *("--task", "multilabel", "--label-column", "oak", "--label-column", "elm"),
        *("--split-column", "k", "--columns", "age, sex"),
    )

    assert "tag  fold0  fold1\nelm      2      0\noak      1      1\n" in result.stdout
    assert "2 tags: elm, oak\n2 columns: age (int64), sex (2 categories)\n" in result.stdout


def test_mnists_digits_may_be_numbers(tmp_path):
    files = {}
    for split in ("train", "t10k"):
        files[f"{split}-images-idx3-ubyte"] = struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8)
        files[f"{split}-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, 2) + bytes([7, 0])

    shard_mnist(tmp_path / "out", source=make_files(tmp_path / "idx", files), task="regression")

    assert stored_lists(tmp_path / "out")["train/00000"]["label"] == [7.0]
