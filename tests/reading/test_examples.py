"""Single examples, by position and by id."""

import multiprocessing
import pickle

import numpy as np
import pytest

from tests.support.checking import damage_record, labelled, photo, shards_of, spans, write_records
from tests.support.datasets import pixels_of, write_dataset
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.format.manifest import encode_manifest, find_manifest


def ids_at(examples, positions):
    return [examples[position]["id"] for position in positions]


def shuffled(count):
    return np.random.default_rng(0).permutation(count)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    splits = {"train": [20, 0, 13], "validation": [7], "test": [0]}
    return open_dataset(write_dataset(tmp_path_factory.mktemp("data"), splits))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("encoding", ["jpeg", "png", "raw"])
def test_an_example_has_the_pixels_and_the_label_that_evaluation_gives(
    tmp_path, encoding, channels
):
    data = open_dataset(write_dataset(tmp_path, encoding=encoding, channels=channels))
    images, labels, _ = next(iter(data.eval_arrays("train", batch_size=40)))
    examples = data.examples("train")

    for n in shuffled(40):
        example = examples[n]
        image = example.pop("image")
        np.testing.assert_array_equal(image, images[n], strict=True)
        assert image.flags.writeable
        assert example == {"label": labels[n], "id": f"train/{n}", "height": 16, "width": 16}


def test_each_image_keeps_its_stored_size(tmp_path):
    data = open_dataset(write_dataset(tmp_path, size=lambda n: (8 + n, 30), encoding="mixed"))

    examples = data.examples("validation")

    assert [example["image"].shape for example in examples] == [(8 + n, 30, 3) for n in range(11)]
    np.testing.assert_array_equal(examples[3]["image"], pixels_of(3, 0, (11, 30)))


def test_positions_work_as_in_a_list(data):
    examples = data.examples(["train", "validation"])

    assert len(examples) == 40
    assert ids_at(examples, [20, 33, -1]) == ["train/20", "validation/0", "validation/6"]
    assert [example["id"] for example in examples] == ids_at(examples, range(40))
    for outside in (40, -41):
        with pytest.raises(IndexError, match=f"no example {outside} among 40"):
            examples[outside]
    assert len(data.examples("test")) == len(list(data.examples("test"))) == 0


def test_an_id_is_found_as_text_or_as_the_bytes_of_a_batch(data):
    examples = data.examples("train")

    assert [examples.find(f"train/{n}")["label"] for n in range(33)] == [n % 3 for n in range(33)]
    assert examples.find(b"train/25")["id"] == "train/25"


@pytest.mark.parametrize(
    ("split", "id", "error", "message"),
    [
        ("train", "validation/0", LookupError, "no example with the id .* look like 'train/0'"),
        ("test", "train/0", LookupError, "It is empty"),
        ("train", 3, ValueError, r"For a position, use `\[i\]`"),
    ],
)
def test_an_id_that_cant_be_found_is_explained(data, split, id, error, message):
    with pytest.raises(error, match=message) as caught:
        data.examples(split).find(id)

    assert isinstance(caught.value, TfrecordKitError)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_records_with_no_index_can_be_read_in_any_order(tmp_path, monkeypatch, compression):
    monkeypatch.setattr("tfrecord_kit.reading.native.shard_reads._STREAMED_BYTES", 1500)
    for name, numbers in {"a": range(12), "b": [], "c": range(12, 17)}.items():
        write_records(tmp_path / f"train-{name}.tfrecord", labelled(numbers), compression)

    examples = open_dataset(tmp_path).examples()

    assert ids_at(examples, shuffled(17)) == [f"photo{n}" for n in shuffled(17)]
    assert examples.find("photo14")["label"] == 2


def test_large_compressed_shards_get_a_warning_with_the_fix(tmp_path):
    noise = np.random.default_rng(0).bytes(1_100_000)
    write_records(tmp_path / "train.tfrecord", labelled([0], noise=noise), "gzip")

    with pytest.warns(UserWarning, match="compressed.*decompress them") as caught:
        examples = open_dataset(tmp_path).examples()

    assert caught[0].filename == __file__
    assert examples[0]["noise"] == noise


def test_every_other_feature_is_kept_even_one_that_has_our_name(tmp_path):
    record = {"image/encoded": photo(0), "class": 2, "label": b"rose", "age": 1.5}
    lists = {"box": [0.5, 0.25], "one_hot": [0, 0, 1], "tags": [b"a", b"b"]}
    examples = open_dataset(write_records(tmp_path / "train.tfrec", [record | lists])).examples()

    example = examples[0]

    assert example.pop("image").shape == (8, 8, 3)
    np.testing.assert_array_equal(example.pop("box"), np.float32([0.5, 0.25]), strict=True)
    np.testing.assert_array_equal(example.pop("one_hot"), np.int64([0, 0, 1]), strict=True)
    assert example == {"label": 2, "stored/label": b"rose", "age": 1.5, "tags": [b"a", b"b"]}
    with pytest.raises(TfrecordKitError, match="the records have no ids"):
        examples.find("rose")


def test_joined_datasets_share_their_class_numbers(tmp_path):
    for name, classes, count in [("a", ("cat", "dog"), 2), ("b", ("dog", "eel"), 3)]:
        folder = write_dataset(tmp_path / name, {"train": [count]}, classes=2)
        manifest = find_manifest(str(folder)).with_classes(classes)
        (folder / "manifest.json").write_bytes(encode_manifest(manifest))
    data = open_dataset([tmp_path / "a", tmp_path / "b"])

    names = [data.classes[data.examples()[n]["label"]] for n in range(4)]

    assert names == ["cat", "dog", "dog", "eel"]


@pytest.mark.parametrize("offsets_are_known", [False, True])
def test_damage_is_named_by_shard_and_record(tmp_path, offsets_are_known):
    examples = open_dataset(write_dataset(tmp_path)).examples()
    if offsets_are_known:
        examples[27]
    offset = damage_record(shard := shards_of(tmp_path)[1], 7)

    with pytest.raises(TfrecordKitError, match=f"{shard}: record 7 at byte {offset} fails its"):
        examples[27]
    assert examples[3]["id"] == "train/3"


def test_an_image_that_doesnt_decode_is_named_by_shard_and_record(tmp_path):
    records = labelled(range(300))
    records[290]["image"] = b"no image"
    path = write_records(tmp_path / "train.tfrec", records)
    offset = spans(path.read_bytes())[290][0]

    with pytest.raises(TfrecordKitError, match=f"{path}: record 290 at byte {offset} holds an"):
        open_dataset(path).examples()[290]


def bytes_fetched(gcs, read):
    gcs.server.requests.clear()
    read()
    return [request.response_bytes for request in gcs.server.requests]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_block_that_a_forked_worker_has_measured_is_not_read_again(tmp_path, monkeypatch):
    examples = open_dataset(write_dataset(tmp_path, block_bytes=10**6)).examples()
    examples[-1]  # So that the worker inherits the kernels.
    worker = multiprocessing.get_context("fork").Process(target=examples.__getitem__, args=[3])
    worker.start()
    worker.join()
    monkeypatch.delattr(type(examples), "_read_ends")

    assert [examples[n]["id"] for n in (0, 19)] == ["train/0", "train/19"]


def test_in_a_bucket_only_the_record_is_fetched_once_its_block_is_known(tmp_path, gcs):
    folder = write_dataset(tmp_path, {"train": [20]}, block_bytes=10**6)
    begin, end = spans(shards_of(folder)[0].read_bytes())[11]
    examples = open_dataset(gcs.upload(folder, "data")).examples()
    examples.find("train/2")

    assert bytes_fetched(gcs, lambda: examples[11]) == [end - begin]
    assert bytes_fetched(gcs, lambda: examples.find("train/11")) == [end - begin]


def test_threads_may_share_the_examples(data):
    examples, positions = data.examples(), shuffled(330) % 33

    found = ordered_map(examples.__getitem__, positions, threads=8)

    assert [example["id"] for example in found] == [f"train/{n}" for n in positions]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_from_a_bucket_beside_its_parent(tmp_path, gcs):
    examples = open_dataset(gcs.upload(write_dataset(tmp_path), "data")).examples()
    expected = ids_at(examples, range(5))
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(ids_at(examples, range(5))), daemon=True)

    child.start()

    assert ids_at(examples, range(5)) == answers.get(timeout=120) == expected
    child.join()


def test_the_repr_survives_pickling_and_moving_and_tells_splits_apart(tmp_path):
    examples = open_dataset(write_dataset(tmp_path / "here")).examples()
    examples.find("train/30")

    copy = pickle.loads(pickle.dumps(examples))

    assert copy.find("train/30")["id"] == copy[30]["id"]
    moved = open_dataset((tmp_path / "here").rename(tmp_path / "there"))
    assert repr(examples) == repr(copy) == repr(moved.examples())
    assert repr(examples) != repr(moved.examples("validation"))
