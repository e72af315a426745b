import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.datasets import write_dataset
from tests.support.reading import all_ids, assert_same_batches, context, ids_in, take
from tfrecord_kit import Shuffle, TfrecordKitError, open_dataset
from tfrecord_kit.reading import plans

SMALL_WINDOWS = Shuffle(window_bytes=12_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    splits = {"train": [25, 0, 18], "validation": [11], "empty": [0]}
    return write_dataset(tmp_path_factory.mktemp("data"), splits)


@pytest.fixture(scope="module")
def data(folder):
    return open_dataset(folder)


def test_a_dataset_knows_its_classes_and_counts(data):
    assert data.classes == ["class0", "class1", "class2"]
    assert (data.image_size, data.channels, data.encoding) == ((16, 16), 3, "jpeg")
    assert data.num_examples("train") == 43
    assert data.steps_per_epoch(batch_size=8) == 5
    assert data.eval_steps(batch_size=8) == 2


def test_batches_have_static_shapes_and_each_image_keeps_its_label(data):
    batches = data.train_batches(
        batch_size=8, image_size=(12, 10), augment=["flip"], engine="graph"
    )

    assert batches.element_spec == (
        tf.TensorSpec((8, 12, 10, 3), tf.uint8),
        tf.TensorSpec((8,), tf.int32),
    )
    for images, labels in take(batches, 12):
        np.testing.assert_array_equal(images.mean(axis=(1, 2)).argmax(axis=1), labels)


@settings(max_examples=3)
@given(
    shards=st.lists(st.integers(0, 30), min_size=1, max_size=5).filter(any),
    hosts=st.integers(1, 3),
    per_host=st.integers(1, 7),
)
@example(shards=[9, 0, 4], hosts=4, per_host=2)
@example(shards=[2], hosts=3, per_host=4)
def test_each_epoch_holds_each_example_once_across_hosts(tmp_path_factory, shards, hosts, per_host):
    folder = tmp_path_factory.mktemp("exact")
    data = open_dataset(
        write_dataset(folder, {"train": shards}, encoding="raw", size=(8, 8), block_bytes=900)
    )
    total, epochs = sum(shards), 3

    by_host = [
        ids_in(
            take(
                data.train_batches(
                    batch_size=hosts * per_host,
                    input_context=context(host, hosts),
                    shuffle=Shuffle(window_bytes=3600),
                    with_ids=True,
                    engine="graph",
                ),
                epochs * total // (hosts * per_host) + 1,
            )
        )
        for host in range(hosts)
    ]

    in_turn = [id_ for turn in zip(*by_host, strict=True) for id_ in turn]
    for epoch in range(epochs):
        assert sorted(in_turn[epoch * total : (epoch + 1) * total]) == all_ids("train", total)


def test_a_list_of_splits_reads_as_one(data):
    batches = data.train_batches(
        ["validation", "train"], batch_size=54, with_ids=True, engine="graph"
    )

    assert sorted(ids_in(take(batches, 1))) == all_ids("train", 43) + all_ids("validation", 11)


def test_order_and_augmentation_differ_between_epochs_and_seeds(data):
    def epochs(seed):
        return take(
            data.train_batches(
                batch_size=43, augment="brightness", seed=seed, with_ids=True, engine="graph"
            ),
            2,
        )

    first, second = epochs(0)

    assert ids_in([first]) != ids_in([second])
    assert ids_in([first]) != ids_in(epochs(1)[:1])
    aligned = [images[np.argsort(ids)] for images, _, ids in (first, second)]
    assert (aligned[0] != aligned[1]).any(axis=(1, 2, 3)).mean() > 0.9


DIGEST_SCRIPT = """
import hashlib, sys, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(5)
tf.config.threading.set_inter_op_parallelism_threads(7)
from tfrecord_kit import Shuffle, open_dataset
batches = open_dataset(sys.argv[1]).train_batches(
    engine="graph",
    batch_size=6, augment=sys.argv[2], seed=3, shuffle=Shuffle(window_bytes=12_000), parallelism=5)
parts = [part.numpy().tobytes() for batch in batches.take(20) for part in batch]
print(hashlib.sha256(b"".join(parts)).hexdigest())
"""


def test_the_same_seed_gives_the_same_bits_in_another_process_with_other_threads(data, folder):
    augment = "random_resized_crop,flip,saturation,contrast,mixup"
    here = data.train_batches(
        batch_size=6, augment=augment, seed=3, shuffle=SMALL_WINDOWS, parallelism=1, engine="graph"
    )
    digest = hashlib.sha256(b"".join(part.tobytes() for batch in take(here, 20) for part in batch))

    there = subprocess.check_output(
        [sys.executable, "-c", DIGEST_SCRIPT, folder, augment],
        env={**os.environ, "PYTHONHASHSEED": "99"},
        text=True,
    )

    assert there.strip() == digest.hexdigest()


@pytest.mark.parametrize(("streams", "steps"), [(1, [3, 7]), (2, [29])])
def test_start_step_gives_what_an_unbroken_run_gives(data, streams, steps):
    options = {
        "batch_size": 6,
        "augment": "brightness",
        "with_ids": True,
        "shuffle": Shuffle(window_bytes=8000, streams=streams),
    }
    unbroken = take(data.train_batches(**options, engine="graph"), 40)

    for step in steps:
        resumed = take(data.train_batches(start_step=step, **options, engine="graph"), 10)
        assert_same_batches(resumed, unbroken[step : step + 10])


def test_a_far_start_step_continues_the_step_before_it(data):
    def from_step(step):
        return take(
            data.train_batches(
                batch_size=8, start_step=step, shuffle=SMALL_WINDOWS, engine="graph"
            ),
            3,
        )

    assert_same_batches(from_step(10**9)[:2], from_step(10**9 - 1)[1:])


def test_four_streams_give_the_same_global_batches_on_any_number_of_hosts(data):
    def shift(images, seed):
        return images + tf.cast(tf.random.stateless_uniform([], seed, 0, 9, tf.int32), tf.uint8)

    def global_batches(hosts, replicas):
        per_host = replicas // hosts
        by_host = [
            take(
                data.train_batches(
                    batch_size=16,
                    augment=["flip", shift, "mixup"],
                    with_ids=True,
                    shuffle=Shuffle(window_bytes=8000, streams=4),
                    input_context=context(host, hosts, replicas),
                    engine="graph",
                ),
                6 * per_host,
            )
            for host in range(hosts)
        ]
        steps = (
            [b for host in by_host for b in host[s * per_host : (s + 1) * per_host]]
            for s in range(6)
        )
        return [[np.concatenate(parts) for parts in zip(*step, strict=True)] for step in steps]

    one_host = global_batches(1, 1)

    assert_same_batches(global_batches(2, 8), one_host)
    assert_same_batches(global_batches(4, 4), one_host)


@pytest.mark.parametrize("kind", ["encoded", "decoded"])
def test_a_cache_changes_no_batch_and_reads_the_shards_once(tmp_path, kind):
    data = open_dataset(write_dataset(tmp_path))
    options = {"batch_size": 8, "image_size": 12, "augment": "flip", "shuffle": SMALL_WINDOWS}
    expected = take(data.train_batches(**options, engine="graph"), 20)
    cached = data.train_batches(cache=kind, **options, engine="graph")
    take(cached, 1)

    for shard in tmp_path.glob("*.tfrecord-*"):
        shard.unlink()

    assert_same_batches(take(cached, 19), expected[1:])


def test_a_cache_that_would_not_fit_is_refused(data, monkeypatch):
    monkeypatch.setattr(plans, "available_memory", lambda: 1_000_000)

    for batches in (data.train_batches, data.eval_batches):
        with pytest.raises(TfrecordKitError, match=r'needs .* MB.*Try cache="encoded"'):
            batches(batch_size=8, image_size=512, cache="decoded")


@pytest.mark.parametrize("dtype", ["float32", tf.bfloat16])
def test_a_float_dtype_scales_to_one(data, dtype):
    ((whole, _),) = take(data.train_batches(batch_size=4, engine="graph"), 1)
    ((scaled, _),) = take(data.train_batches(batch_size=4, dtype=dtype, engine="graph"), 1)

    assert scaled.dtype == tf.as_dtype(dtype).as_numpy_dtype
    np.testing.assert_allclose(scaled.astype(float), whole / 255, atol=0.004)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 10, "input_context": context(0, 2, 4)}, "4 replicas can't share 10.*12"),
        ({"batch_size": 0}, "batch_size= must be a whole number"),
        ({"shuffle": Shuffle(streams=3)}, "divide the batch"),
        ({"shuffle": Shuffle(streams=1), "input_context": context(0, 2)}, "multiple of the input"),
        ({"split": "tarin"}, "no split 'tarin'.*train, validation"),
        ({"split": ["train", "train"]}, "each split once"),
        ({"split": "empty"}, "no examples"),
        ({"augment": ["flop"]}, "'flop' is no augmentation.*flip"),
        ({"augment": lambda images, seed: tf.cast(images, tf.float32)}, "must return uint8"),
        ({"augment": "random_resized_crop", "cache": "decoded"}, 'Use cache="encoded"'),
        ({"cache": True}, "cache= must be"),
        ({"dtype": "int32"}, "uint8 or a float"),
        ({"image_size": "big"}, "not an image size"),
        ({"start_step": -1}, "0 or more"),
        ({"service": "grpc://localhost:1", "start_step": 5}, "no fixed order"),
    ],
)
def test_a_wrong_option_is_refused_with_its_fix(data, options, message):
    with pytest.raises(TfrecordKitError, match=message):
        data.train_batches(**{"batch_size": 8, **options}, engine="graph")
