import pickle
import shutil
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from tests.support.checking import damage_record
from tests.support.datasets import named
from tests.support.reading import assert_same_batches, first
from tfrecord_kit import Host, Shuffle, open_dataset
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.example import int_entry
from tfrecord_kit.reading.image_dataset import stored_of
from tfrecord_kit.reading.native.mixing import component_plans
from tfrecord_kit.reading.order.interleaving import Interleaving

SIZES = {"pets": 30, "farm": 7, "wild": 11}
CLASSES = {"pets": ["cat", "dog"], "farm": ["cow", "hen"], "wild": ["owl", "cat"]}
SMALL_WINDOWS = Shuffle(window_bytes=12_000)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    for number, (name, size) in enumerate(SIZES.items()):
        splits = {"train": [size - 3, 3], "validation": [2 + number]}
        named(root / name, CLASSES[name], splits, picture_of=lambda _, n, at=number: 50 * at + n)
    return root


def mixture(root, **weights):
    return open_dataset({root / name: weight for name, weight in weights.items()})


def seen_in(batches, data):
    """Each example's class and number."""
    pairs = (pair for _, labels, *_, ids in batches for pair in zip(labels, ids, strict=True))
    return [(data.classes[label], int(name.split(b"/")[1])) for label, name in pairs if name]


def on_hosts(data, hosts, steps, **options):
    each = [data.train_arrays(host=Host(index=n, count=hosts), **options) for n in range(hosts)]
    parts = zip(*(first(arrays, steps) for arrays in each), strict=True)
    return [tuple(map(np.concatenate, zip(*step, strict=True))) for step in parts]


@pytest.mark.parametrize("hosts", [1, 2])
def test_each_dataset_has_its_share_and_its_own_exact_epochs(root, hosts):
    data = mixture(root, pets=0.7, farm=0.3)

    batches = on_hosts(data, hosts, 50, batch_size=4, with_ids=True, shuffle=SMALL_WINDOWS)

    assert data.steps_per_epoch(batch_size=4) == (30 + 7) // 4
    for steps in range(1, 51):
        seen = seen_in(batches[:steps], data)
        for name, share in ("pets", 0.7), ("farm", 0.3):
            counts = Counter(n for label, n in seen if label in CLASSES[name])
            assert abs(counts.total() - share * 4 * steps) < 1
            assert max(counts.values()) - min(counts[n] for n in range(SIZES[name])) <= 1


@pytest.mark.parametrize("streams", [1, 2, 3, 8, 64])
def test_the_shares_hold_in_every_stretch_however_late(streams):
    rng = np.random.default_rng(streams)
    for datasets in [2, 3] * 10:
        weights = rng.integers(1, 1000, datasets).tolist()
        shares = [Fraction(weight, sum(weights)) for weight in weights]
        positions = np.arange(300) + int(rng.choice([0, 10**9]))
        orders = [Interleaving(shares, stream, streams) for stream in range(streams)]
        counts = np.array([order.counts_before(positions) for order in orders])

        assert (np.diff(counts) >= 0).all()
        assert (range(streams) == np.sort([order.own_streams for order in orders], 0).T).all()
        errors = counts.sum(0) - np.outer(np.array(shares, float), positions * streams)
        bound = 1 if datasets == 2 else 2 + np.log2(streams) / 2
        assert np.ptp(errors, axis=1).max() < bound


def test_a_mixture_resumed_at_any_step_on_two_hosts_equals_the_unbroken_run(root):
    data = mixture(root, pets=5, farm=2, wild=3)
    shuffle = Shuffle(window_bytes=12_000, streams=2)
    options = {"batch_size": 6, "with_ids": True, "shuffle": shuffle, "augment": ["flip"]}
    unbroken = first(data.train_arrays(**options), 24)

    for step in range(21):
        resumed = on_hosts(data, 2, 4, start_step=step, **options)
        assert_same_batches(resumed, unbroken[step : step + 4])
    far = first(data.train_arrays(start_step=10**9, **options), 3)
    assert_same_batches(on_hosts(data, 2, 1, start_step=10**9 + 2, **options), far[2:])


@pytest.mark.parametrize("cache", ["encoded", "decoded"])
def test_a_cache_a_pickle_and_a_second_iterator_give_the_same_batches(root, cache):
    data = mixture(root, wild=1, pets=2)
    options = {"split": "train[2:]", "batch_size": 5, "shuffle": SMALL_WINDOWS, "balance": 1}
    arrays = pickle.loads(pickle.dumps(data.train_arrays(cache=cache, **options)))

    batches = first(arrays, 7) + first(arrays, 9)

    assert_same_batches(batches, first(data.train_arrays(**options), 16))


def test_evaluation_reads_each_example_once_and_classes_are_matched_by_name(root):
    data = mixture(root, pets=1, wild=100)

    seen = seen_in(data.eval_arrays(batch_size=4, with_ids=True), data)

    assert data.classes == ["cat", "dog", "owl"]
    assert seen == [("cat", 0), ("dog", 1), ("owl", 0), ("cat", 1), ("owl", 2), ("cat", 3)]


def test_a_slice_is_taken_of_each_dataset(root):
    data = mixture(root, pets=1, farm=1)

    seen = seen_in(first(data.train_arrays("train[:2]", batch_size=4, with_ids=True), 3), data)

    assert Counter(seen) == dict.fromkeys([("cat", 0), ("dog", 1), ("cow", 0), ("hen", 1)], 3)


def test_the_datasets_share_one_window(root):
    plan = mixture(root, pets=98, farm=1, wild=1).train_arrays(batch_size=4).plan

    windows = [own.options.shuffle.window_bytes for own in component_plans(plan)]

    assert sum(windows) == pytest.approx(Shuffle().window_bytes, abs=3)


def test_a_mixture_is_known_by_its_shares_and_not_by_its_place(root, tmp_path):
    moved = shutil.copytree(root, tmp_path / "moved")
    choices = (root, 0.8, 0.2), (moved, 4, 1), (root, 1, 4)

    builds = [stored_of(mixture(at, pets=a, farm=b)).build for at, a, b in choices]

    assert builds[0] == builds[1] != builds[2]


def test_a_dataset_in_a_bucket_mixes_with_one_on_a_disk(root, gcs):
    data = open_dataset({gcs.upload(root / "wild", "wild"): 1, root / "pets": 3})
    options = {"split": "train[1:]", "batch_size": 4, "shuffle": Shuffle(block_bytes=3000)}

    batches = first(data.train_arrays(**options), 12)

    assert stored_of(data).is_remote
    assert_same_batches(batches, first(mixture(root, wild=1, pets=3).train_arrays(**options), 12))


def test_a_bad_record_is_named_by_its_own_shard(root, tmp_path):
    wrong = [b"", b"", b"", int_entry("label", 7), b""]  # The last entry under a key counts.
    named(tmp_path, ["dog", "cat"], {"train": [5]}, columns_of=wrong.__getitem__)

    with pytest.raises(DataError, match=rf"{tmp_path}.*record 3.* label 7"):
        first(open_dataset({root / "farm": 1, tmp_path: 1}).train_arrays(batch_size=4), 5)
    damage_record(next(tmp_path.glob("*.tfrecord*")), 2)
    with pytest.raises(DataError, match=rf"{tmp_path}.*record 2"):
        first(open_dataset({root / "farm": 1, tmp_path: 1}).train_arrays(batch_size=4), 5)


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), "1", None, True, 1e-9])
def test_a_weight_must_be_a_number_above_zero(root, weight):
    with pytest.raises(OptionError, match="farm"):
        mixture(root, pets=1, farm=weight)


def test_a_dataset_that_is_named_twice_or_lacks_the_split_is_refused(root, tmp_path):
    with pytest.raises(OptionError, match="two weights"):
        open_dataset({root / "pets": 1, f"{root}/pets/": 2})
    data = open_dataset({root / "pets": 1, named(tmp_path, ["a", "b"], {"test": [4]}): 1})
    with pytest.raises(DataError, match="can't give its share"):
        data.train_arrays(batch_size=2)


def test_a_split_that_one_dataset_lacks_is_scored_only_as_a_list(root, tmp_path):
    web = named(tmp_path / "web", ["ant", "dog"], {"train": [10]}, picture_of=lambda _, n: 900 + n)
    paths = [web, root / "pets"]
    mixed, listed = open_dataset(dict.fromkeys(paths, 1)), open_dataset(paths)

    with pytest.raises(DataError, match=rf"{web} has no split 'validation'.* as a list"):
        mixed.eval_arrays(batch_size=2)

    assert len(mixed.eval_arrays("train[90%:]", batch_size=2)) == 2
    assert (len(listed.eval_arrays(batch_size=2)), listed.classes) == (1, mixed.classes)
