"""Where a new iterator over arrays goes on from."""

import pickle

import pytest

from tests.support.checking import labelled, write_records
from tests.support.datasets import write_dataset
from tests.support.reading import all_ids, assert_same_batches, first, ids_in
from tfrecord_kit import Host, Shuffle, open_dataset


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return open_dataset(write_dataset(tmp_path_factory.mktemp("data"), {"train": [24, 24]}))


@pytest.mark.parametrize("more", [{}, {"start_step": 7}, {"cache": "decoded"}])
def test_iterators_in_turn_give_the_batches_of_an_unbroken_run(data, more):
    options = {"batch_size": 5, "augment": "brightness", "with_ids": True, **more}
    arrays = data.train_arrays(**options)

    in_turn = [batch for count in (1, 0, 9, 1, 12) for batch in first(arrays, count)]

    assert_same_batches(in_turn, first(data.train_arrays(**options), 23))


def test_records_with_no_index_go_on_too(tmp_path):
    data = open_dataset(write_records(tmp_path / "train.tfrec", labelled(range(11)), "gzip"))
    options = {"batch_size": 2, "with_ids": True, "shuffle": Shuffle(window_bytes=3000)}
    arrays = data.train_arrays(**options)

    in_turn = [batch for count in (1, 3, 9, 5) for batch in first(arrays, count)]

    assert_same_batches(in_turn, first(data.train_arrays(**options), 18))


def test_a_pickled_copy_goes_on_from_the_same_place_by_itself(data):
    arrays = data.train_arrays(batch_size=4)
    first(arrays, 3)
    copy = pickle.loads(pickle.dumps(arrays))

    assert_same_batches(first(copy, 2), first(data.train_arrays(batch_size=4, start_step=3), 2))
    assert_same_batches(first(arrays, 2), first(data.train_arrays(batch_size=4, start_step=3), 2))


@pytest.mark.parametrize("looks", [1, 2])
def test_looks_on_one_host_leave_every_epoch_whole(data, looks):
    hosts = [
        data.train_arrays(batch_size=8, with_ids=True, host=Host(index=n, count=2)) for n in (0, 1)
    ]
    looked_at = [ids_in(first(hosts[0], 1)) for _ in range(looks)]

    epochs = [[ids_in(first(host, 6)) for host in hosts] for _ in range(2)]

    assert epochs[0][0][:4] not in looked_at
    assert [sorted(one + other) for one, other in epochs] == [all_ids("train", 48)] * 2


def test_an_iterator_for_each_step_is_no_look(data):
    options = {"batch_size": 8, "host": Host(index=1, count=2)}
    arrays = data.train_arrays(**options)

    singly = [next(iter(arrays)) for _ in range(14)]

    assert_same_batches(singly, first(data.train_arrays(**options), 14))
