"""What these commands write is what TensorFlow, TFDS and our reader expect, and the reverse."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from tests.support.checking import (
    damage_record,
    labelled,
    photo,
    shards_of,
    verdict,
    write_records,
)
from tests.support.cli import run_json
from tests.support.datasets import write_dataset
from tfrecord_kit import open_dataset


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_reads_the_repair_of_a_cut_file_that_it_wrote(tmp_path, compression):
    path, rng = tmp_path / "a.tfrecord", np.random.default_rng(0)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for _ in range(10):
            example = tf.train.Example()
            example.features.feature["noise"].bytes_list.value.append(rng.bytes(500))
            writer.write(example.SerializeToString())
    assert verdict(path)["records"] == 10
    path.write_bytes(path.read_bytes()[:-250])

    run_json("repair", path, tmp_path / "out")

    assert len(list(tf.data.TFRecordDataset(str(tmp_path / "out" / path.name), compression))) == 9


def test_a_repaired_dataset_opens_in_our_reader_and_in_tfds(tmp_path):
    folder = write_dataset(tmp_path / "in", {"train": [4, 3, 3]})
    damage_record(shards_of(folder)[0], 1)
    shards_of(folder)[1].unlink()
    run_json("repair", folder, tmp_path / "out")

    batches = open_dataset(tmp_path / "out").eval_batches("train", batch_size=6, with_ids=True)
    records = tfds.builder_from_directory(tmp_path / "out").as_dataset(split="train")

    expected = {b"train/%d" % n for n in (0, 2, 3, 7, 8, 9)}
    assert {id for batch in batches for id in batch[-1].numpy()} == expected
    assert {record["id"].numpy() for record in records} == expected


def test_adopted_records_get_counts_whole_epochs_and_resuming(tmp_path):
    write_records(tmp_path / "in/train/a.tfrec", labelled(range(12)))
    write_records(tmp_path / "in/test/a.tfrec", [{"image": photo(0, "png")}])
    run_json("adopt", tmp_path / "in", "--out", tmp_path / "index")
    data = open_dataset(tmp_path / "index")

    def ids(start_step, steps):
        batches = data.train_batches(batch_size=4, with_ids=True, start_step=start_step)
        return [id for batch in batches.take(steps) for id in batch[-1].numpy()]

    epoch = ids(0, 3)
    assert sorted(epoch) == sorted(b"photo%d" % n for n in range(12))
    assert ids(2, 1) == epoch[8:]
    (test,) = data.eval_batches("test", batch_size=1, features=["label"])
    assert test["label"].numpy().tolist() == [-1]


@pytest.mark.parametrize("cut", [2, 200])
def test_decode_agrees_with_tensorflow_about_a_jpeg_without_its_end(tmp_path, cut):
    image = photo(0, size=(64, 64))[:-cut]
    path = write_records(tmp_path / "a.tfrec", labelled([0], image=image))

    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.io.decode_jpeg(image)
    report = verdict(path, "--decode")
    # With whole pixels, the native engine reads it.
    assert report["ok"] == any("no end marker" in w for w in report["warnings"]) == (cut == 2)
