import gzip

import pytest

from tests.support.checking import labelled, write_records
from tests.support.datasets import write_dataset
from tests.support.reading import assert_same_batches, first, ids_in
from tfrecord_kit import Host, Shuffle, open_dataset
from tfrecord_kit.errors import DataError, OptionError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    splits = {"train": [20, 0, 17, 13], "test": [5]}
    return open_dataset(write_dataset(tmp_path_factory.mktemp("sliced"), splits))


def numbers_in(batches):
    return [int(name.split("/")[1]) for name in ids_in(batches)]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:10%]", range(5)),
        ("train[33%:35%]", range(16, 18)),  # 16.5 and 17.5 round to even numbers, as in TFDS.
        ("train[-12.5%:]", range(44, 50)),
        ("train[1_1:-9]", range(11, 41)),
        ("train[2shard]", range(20, 37)),
        ("train[-1shard:]", range(37, 50)),
        ("train[7:9] + train[:3]+train[3:4]", [0, 1, 2, 3, 7, 8]),
        (["train[48:]", "test"], [48, 49, *range(5)]),
        ("all", [*range(50), *range(5)]),
        ("all[:40%]", [*range(20), 0, 1]),
        ("all[40%:]", [*range(20, 50), 2, 3, 4]),
        ("train[5:5]", []),
    ],
)
def test_every_reader_gives_just_the_examples_of_a_slice(data, split, expected):
    expected, options = list(expected), {"batch_size": 2, "with_ids": True}
    hosts = [data.eval_arrays(split, host=Host(index=n, count=2), **options) for n in range(2)]
    examples = data.examples(split)

    assert data.num_examples(split) == len(examples) == len(expected)
    assert numbers_in([*hosts[0], *hosts[1]]) == expected
    assert numbers_in(data.eval_arrays(split, cache="decoded", **options)) == expected
    for each in (examples, map(examples.__getitem__, range(len(examples)))):
        assert [int(example["id"].split("/")[1]) for example in each] == expected


@pytest.mark.parametrize("block_bytes", [None, 700, 20_000])
def test_each_epoch_of_a_slice_has_each_example_once_with_or_without_a_cache(data, block_bytes):
    split, shuffle = "train[3:11]+train[14:42]", Shuffle(block_bytes=block_bytes)
    options = {"batch_size": 6, "with_ids": True, "shuffle": shuffle}

    batches = first(data.train_arrays(split, **options), 12)

    for epoch in batches[:6], batches[6:]:
        assert sorted(numbers_in(epoch)) == [*range(3, 11), *range(14, 42)]
    resumed = data.train_arrays(split, start_step=5, cache="encoded", **options)
    assert_same_batches(first(resumed, 7), batches[5:])


def test_find_looks_only_in_the_slice(data):
    examples = data.examples("train[22:30]")

    assert examples.find("train/29")["id"] == "train/29"
    with pytest.raises(LookupError):
        examples.find("train/30")


def test_a_slice_reads_no_block_outside_it(tmp_path):
    (shard,) = write_dataset(tmp_path, {"train": [60]}).glob("*.tfrecord*")
    stored = shard.read_bytes()
    third = len(stored) // 3
    shard.write_bytes(bytes(third) + stored[third:-third] + bytes(third))
    data, options = open_dataset(tmp_path), {"batch_size": 10, "with_ids": True}

    assert numbers_in(data.eval_arrays("train[25:35]", **options)) == [*range(25, 35)]
    assert len({*ids_in(first(data.train_arrays("train[25:35]", **options), 3))}) == 10


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("train[10]", "is no slice"),
        ("train[0.1:0.5]", "is no slice"),
        ("train[:101%]", "goes past"),
        ("train[:51]", "which number 50"),
        ("train[:5shard]", "shards, which number 4"),
        ("train[9:3]", "after its end"),
        ("train[:60%]+train[50%:]", "overlap"),
        (["train", "train[:1]"], "overlap"),
        ("tarin[:1]", "no split 'tarin'"),
        ("train[:0]", "no examples"),
    ],
)
def test_a_slice_that_cannot_be_read_is_refused(data, split, message):
    with pytest.raises((OptionError, DataError), match=message):
        data.train_arrays(split, batch_size=1)


def test_records_that_are_sorted_by_class_are_not_sliced(tmp_path):
    folder = write_dataset(tmp_path, {"train": [90]}, label_of=lambda n: n // 30)

    with pytest.raises(DataError, match=r"train\[:10%\] would hold only some classes"):
        open_dataset(f"{folder}/*.tfrecord*").num_examples("train[:10%]")


def test_a_list_of_datasets_with_different_classes_is_not_sliced(tmp_path):
    one, same, other = (
        write_dataset(tmp_path / name, {"train": [count]}, stated={"classes": tuple(name)})
        for name, count in (("abc", 30), ("cab", 20), ("bcd", 10))
    )

    with pytest.raises(DataError, match="different classes"):
        open_dataset([one, other]).num_examples("train[:50%]")
    assert open_dataset([one, same]).num_examples("train[:50%]") == 25
    assert open_dataset({one: 1, other: 1}).num_examples("train[:50%]") == 20


def test_records_with_no_index_are_sliced_too(tmp_path):
    plain, packed = tmp_path / "a" / "train.tfrecord", tmp_path / "train.tfrecord.gz"
    write_records(plain, labelled(range(20)))
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    expected = [example["label"] for example in open_dataset(plain).examples()][4:9]

    for path, cache in (plain, None), (packed, "encoded"):
        data = open_dataset(path)
        ((_, labels, _),) = data.eval_arrays("train[4:9]", batch_size=5)
        assert labels.tolist() == expected
        _, labels = next(iter(data.train_arrays("train[4:9]", batch_size=5, cache=cache)))
        assert sorted(labels) == sorted(expected)
    with pytest.raises(OptionError, match="training on a slice needs an index"):
        open_dataset(packed).train_arrays("train[4:9]", batch_size=5)


@pytest.mark.parametrize("split", ["all[:5]", "all[10%:9]", "all[1shard]"])
def test_a_count_of_all_the_splits_is_refused(data, split):
    with pytest.raises(OptionError, match=r"in each split, or in all .* all\[:50%\]"):
        data.num_examples(split)
