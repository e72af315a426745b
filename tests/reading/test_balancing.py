"""`balance=`."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

from tests.support.datasets import write_dataset
from tests.support.tables import make_table_dataset, rows_in
from tfrecord_kit import Host, Shuffle, open_dataset
from tfrecord_kit.errors import OptionError
from tfrecord_kit.reading.order.balancing import balanced, rarest_tags

SMALL_WINDOWS = Shuffle(window_bytes=4000, streams=2)


def skewed(n):
    """Of 100: 81, 18 and 1."""
    return 2 if n == 50 else int(n % 5 == 0 and n != 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skewed")
    return write_dataset(folder, {"train": [50, 50]}, size=(4, 4), encoding="raw", label_of=skewed)


def order_of(data, steps, **options):
    batches = data.train_arrays(**{"batch_size": 20, "with_ids": True} | options)
    return [rows_in(ids) for *_, ids in islice(batches, steps)]


@pytest.mark.parametrize("power", [0.25, 0.5, 1])
def test_each_class_and_each_example_gets_its_share_to_within_one(power):
    generator = np.random.default_rng(0)
    classes = generator.choice(5, 400, p=[0.8, 0.1, 0.05, 0.04, 0.01])
    drawn = balanced(classes, power, generator.permutation(400))
    counts = np.bincount(classes)
    wanted = 400 * counts ** (1 - power) / (counts ** (1 - power)).sum()
    assert np.abs(np.bincount(classes[drawn]) - wanted).max() < 1
    assert np.abs(np.bincount(drawn, minlength=400) - (wanted / counts)[classes]).max() < 1


def test_an_epoch_is_even_and_later_ones_show_the_examples_left_out(folder):
    rows = np.ravel(order_of(open_dataset(folder), 150, balance=1))
    assert sorted(Counter(map(skewed, rows[:100])).values()) == [33, 33, 34]
    assert set(rows) == set(range(100))
    assert all(len(set(map(skewed, batch))) > 1 for batch in rows.reshape(-1, 20))


def test_a_balance_of_0_changes_nothing(folder):
    data = open_dataset(folder)
    assert order_of(data, 7, balance=0) == order_of(data, 7)


def test_the_order_is_the_same_after_resuming_with_a_cache_and_on_more_hosts(tmp_path):
    folder = write_dataset(
        tmp_path, {"train": [50, 50]}, size=(4, 4), encoding="raw", label_of=lambda n: int(n < 30)
    )
    data, options = open_dataset(folder), {"balance": 0.7, "shuffle": SMALL_WINDOWS, "seed": 3}
    whole = order_of(data, 14, **options)
    assert whole != order_of(data, 14, **options | {"seed": 4})
    assert order_of(data, 6, start_step=8, parallelism=3, **options) == whole[8:]
    for cache in ("encoded", "decoded"):
        assert order_of(data, 14, cache=cache, **options) == whole
    hosts = [
        order_of(data, 11, host=Host(index=n, count=2), start_step=3, **options) for n in (0, 1)
    ]
    assert [first + second for first, second in zip(*hosts, strict=True)] == whole[3:]


def test_windows_that_lack_the_rarest_class_are_refused(folder):
    open_dataset(folder).train_arrays(batch_size=20, balance=0.01, shuffle=SMALL_WINDOWS)

    with pytest.raises(OptionError, match="'class2' has only 1 example"):
        open_dataset(folder).train_arrays(batch_size=20, balance=1, shuffle=SMALL_WINDOWS)


def test_tags_go_by_each_examples_rarest(tmp_path):
    owners, tags = np.array([0, 0, 1, 3, 3, 4]), np.array([0, 2, 0, 0, 1, 1])
    assert rarest_tags(owners, tags, 5).tolist() == [2, 0, -1, 1, 1]
    data = open_dataset(make_table_dataset(tmp_path, "multilabel"))
    order = order_of(data, 3, balance=1)
    assert order == order_of(data, 3, balance=1, cache="decoded") != order_of(data, 3)


def test_batches_take_the_native_engine_for_it(folder):
    pytest.importorskip("tensorflow")
    data = open_dataset(folder)
    *_, ids = next(iter(data.train_batches(batch_size=20, balance=1, with_ids=True)))
    assert [rows_in(ids.numpy())] == order_of(data, 1, balance=1)
    with pytest.raises(OptionError, match="balance= needs the native engine"):
        data.train_batches(batch_size=20, balance=1, engine="graph")


def test_what_cannot_be_balanced_is_refused(folder, tmp_path):
    for balance in (-0.1, 2, "even", float("nan")):
        with pytest.raises(OptionError, match="from 0"):
            open_dataset(folder).train_arrays(batch_size=4, balance=balance)
    with pytest.raises(OptionError, match="no classes to balance"):
        open_dataset(make_table_dataset(tmp_path, "regression")).train_arrays(
            batch_size=4, balance=1
        )
