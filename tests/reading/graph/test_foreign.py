import numpy as np
import pytest
import tensorflow as tf

from tests.support.datasets import encoded, pixels_of, write_dataset
from tests.support.reading import context, ids_in, take
from tfrecord_kit import Shuffle, TfrecordKitError, open_dataset
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.format.manifest import find_manifest


def write_records(path, numbers, keys=("image", "label", "id"), compression="", encoding="jpeg"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for n in numbers:
            example = tf.train.Example()
            features = example.features.feature
            features[keys[0]].bytes_list.value.append(encoded(pixels_of(n, n % 3), encoding))
            features[keys[1]].int64_list.value.append(n % 3)
            features[keys[2]].bytes_list.value.append(b"%d" % n)
            writer.write(example.SerializeToString())


@pytest.fixture
def folder(tmp_path):
    """Named as the codelab names them, each compressed in another way."""
    for number, compression in enumerate(["", "GZIP", "ZLIB"]):
        numbers = range(10 * number, 10 * number + 10)
        write_records(tmp_path / f"flowers0{number}-10.tfrec", numbers, compression=compression)
    (tmp_path / "README").write_text("Not records.")
    return tmp_path


def test_each_pass_over_a_folder_holds_each_example_once_and_nothing_is_written(folder):
    before = sorted(folder.iterdir())
    data = open_dataset(folder)

    shuffle = Shuffle(window_bytes=10_000)
    ids = ids_in(
        take(data.train_batches(batch_size=4, shuffle=shuffle, with_ids=True, engine="graph"), 15)
    )

    assert sorted(map(int, ids[:30])) == sorted(map(int, ids[30:])) == list(range(30))
    assert ids[:30] != ids[30:]
    assert data.num_examples("train") == 30
    assert sorted(folder.iterdir()) == before


def test_hosts_take_different_files(folder):
    data = open_dataset(folder)

    shares = [
        data.train_batches(
            batch_size=30, input_context=context(host, 3), with_ids=True, engine="graph"
        )
        for host in range(3)
    ]

    assert sorted(int(id_) for share in shares for id_ in ids_in(take(share, 1))) == list(range(30))


def test_a_glob_and_a_list_pick_files(folder):
    assert open_dataset(f"{folder}/flowers0[01]-*").num_examples() == 20
    assert open_dataset([folder / "flowers02-10.tfrec"]).num_examples() == 10


def test_a_cache_gives_records_with_no_index_the_exact_order(folder):
    data = open_dataset(folder)
    options = {"batch_size": 10, "cache": "encoded", "with_ids": True}

    ids = ids_in(take(data.train_batches(**options, engine="graph"), 4))

    assert sorted(map(int, ids[:30])) == list(range(30))
    assert ids_in(take(data.train_batches(start_step=3, **options, engine="graph"), 1)) == ids[30:]


@pytest.mark.parametrize(
    ("keys", "encoding"),
    [
        (("image", "class", "label"), "jpeg"),
        (("image/encoded", "image/class/label", "image/filename"), "png"),
        (("image_raw", "target", "id"), "gif"),
        (("img", "label", "id"), "bmp"),
    ],
)
def test_the_usual_keys_and_formats_are_detected(tmp_path, keys, encoding):
    write_records(tmp_path / "val" / "part", range(5), keys, encoding=encoding)

    ((images, labels, weights),) = take(
        open_dataset(tmp_path).eval_batches(batch_size=6, image_size=8)
    )

    assert labels[weights > 0].tolist() == [0, 1, 2, 0, 1]
    np.testing.assert_array_equal(images[:5].mean(axis=(1, 2)).argmax(axis=1), labels[:5])


def test_other_keys_can_be_named_and_a_wrong_one_lists_those_that_are_there(tmp_path):
    write_records(tmp_path / "a.tfrecord", range(3), ("scan", "grade", "who"))
    listed = r"'grade' \(int64\), 'scan' \(bytes\), 'who' \(bytes\)"

    for keys in ({}, {"image_key": "sacn"}, {"image_key": "scan", "label_key": "woh"}):
        with pytest.raises(TfrecordKitError, match=listed):
            open_dataset(tmp_path, **keys)
    with pytest.raises(TfrecordKitError, match="holds no JPEG"):
        open_dataset(tmp_path, image_key="who")
    with pytest.raises(TfrecordKitError, match="label_key="):
        open_dataset(tmp_path, image_key="scan").train_batches(batch_size=3, engine="graph")
    data = open_dataset(tmp_path, image_key="scan", label_key="grade")
    assert sorted(take(data.train_batches(batch_size=3, engine="graph"), 1)[0][1]) == [0, 1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"start_step": 1},
        {"shuffle": Shuffle(streams=2)},
        {"shuffle": Shuffle(block_bytes=1000)},
        {"service": "grpc://localhost:1"},
        {"input_context": context(0, 4)},
    ],
)
def test_what_needs_an_index_is_refused_without_one(folder, options):
    with pytest.raises(TfrecordKitError, match=r"needs an index.*tfrk adopt"):
        open_dataset(folder).train_batches(batch_size=4, **options, engine="graph")


def test_evaluation_on_several_hosts_needs_counts(folder):
    with pytest.raises(TfrecordKitError, match="needs an index"):
        open_dataset(folder).eval_batches(
            "train", batch_size=4, input_context=context(0, 2), engine="graph"
        )


def test_a_tfds_directory_gives_its_classes_and_counts(tmp_path):
    write_dataset(tmp_path, channels=1, encoding="png")
    for name, contents in tfds_side_files(find_manifest(str(tmp_path))).items():
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "manifest.json").unlink()

    data = open_dataset(tmp_path)
    second_half = data.eval_batches(
        "train", batch_size=8, input_context=context(1, 2), with_ids=True, engine="graph"
    )

    assert (data.classes, data.channels) == (["class0", "class1", "class2"], 1)
    assert ids_in(take(second_half)) == [f"train/{n}" for n in range(20, 40)]
    next(tmp_path.glob("*-train.*")).write_bytes(b"")
    with pytest.raises(TfrecordKitError, match="the shard is empty"):
        open_dataset(tmp_path)


def test_a_test_set_with_no_labels_is_read_by_id_but_never_trains_in_silence(tmp_path):
    write_records(tmp_path / "train.tfrec", range(2))
    write_records(tmp_path / "test.tfrec", range(5), ("image", "other", "id"))
    data = open_dataset(tmp_path)

    (batch,) = take(data.eval_batches("test", batch_size=5, with_ids=True, engine="graph"))
    assert batch[1].tolist() == [-1] * 5
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        take(data.train_batches("test", batch_size=5, engine="graph"), 1)
    assert "test.tfrec: record 0 at byte 0 has no feature 'label'" in str(
        data.explain(caught.value)
    )


@pytest.mark.parametrize(
    "names",
    [
        ("train.tfrecord", "train.tfrecord.gz"),
        ("train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"),
    ],
)
def test_a_second_copy_of_the_records_is_refused(tmp_path, names):
    for name in names:
        write_records(tmp_path / name, range(2))

    with pytest.raises(TfrecordKitError, match="would be read twice"):
        open_dataset(tmp_path)


def test_a_split_of_empty_compressed_files_is_refused(tmp_path):
    write_records(tmp_path / "train.tfrec", [], compression="GZIP")
    write_records(tmp_path / "val.tfrec", range(2))

    with pytest.raises(TfrecordKitError, match="no examples"):
        open_dataset(tmp_path).train_batches(batch_size=2, engine="graph")


def test_a_gap_in_the_shards_numbers_is_named(tmp_path):
    for number in (0, 2):
        write_records(tmp_path / f"train-0000{number}-of-00003", [number])

    with pytest.raises(TfrecordKitError, match="train-00001-of-00003: the shard is missing"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("imagenet-style", {"train": 512, "validation": 128}),
        ("cifar10", {"test": 128, "train": 128}),
    ],
)
def test_published_records_read_with_no_options(shared_data, name, counts):
    data = open_dataset(shared_data / "tfrecords" / name)

    assert data.splits == list(counts)
    for split, count in counts.items():
        batches = take(data.eval_batches(split, batch_size=100, image_size=32, engine="graph"))
        assert sum(weights.sum() for _, _, weights in batches) == count
    ((images, labels),) = take(data.train_batches(batch_size=64, image_size=32, engine="graph"), 1)
    assert images.shape == (64, 32, 32, 3)
    assert set(labels) <= set(range(10))
