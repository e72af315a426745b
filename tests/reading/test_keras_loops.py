"""tf.data on either engine, as Keras and people's own loops use it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.checking import labelled, photo, write_records
from tests.support.datasets import write_dataset
from tests.support.reading import all_ids, assert_same_batches, context, first, ids_in, take
from tfrecord_kit import Shuffle, TfrecordKitError, open_dataset
from tfrecord_kit.reading import unlabelled

on_both_engines = pytest.mark.parametrize("engine", ["native", "graph"])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    splits = {"train": [24, 24], "validation": [10]}
    return open_dataset(write_dataset(tmp_path_factory.mktemp("data"), splits, encoding="raw"))


def model_that_says_one():
    layers = [keras.layers.Flatten(), keras.layers.Dense(3, kernel_initializer="zeros")]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    model.layers[-1].bias.assign([0, 1, 0])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=["accuracy"], jit_compile=False)
    return model


@on_both_engines
@pytest.mark.parametrize(
    "more",
    [
        {"start_step": 5, "shuffle": Shuffle(window_bytes=6000, streams=2)},
        {"cache": "decoded"},
    ],
)
def test_iterators_in_turn_give_the_batches_of_an_unbroken_run(data, engine, more):
    options = {"batch_size": 4, "with_ids": True, **more}
    batches = data.train_batches(engine=engine, **options)

    in_turn = [batch for count in (1, 9, 14, 3) for batch in take(batches, count)]

    assert_same_batches(in_turn, first(data.train_arrays(**options), 27))


def test_the_graph_engine_goes_on_in_records_with_no_index(tmp_path):
    data = open_dataset(write_records(tmp_path / "train.tfrec", labelled(range(11))))
    options = {"batch_size": 2, "with_ids": True, "shuffle": Shuffle(window_bytes=3000)}
    batches = data.train_batches(engine="graph", **options)

    in_turn = [batch for count in (1, 8, 5) for batch in take(batches, count)]

    assert_same_batches(in_turn, first(data.train_arrays(**options), 14))


def test_a_step_that_only_one_replica_took_is_dropped(data):
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        batches = data.train_batches(batch_size=4, input_context=context(0, 1, replicas=2))
    take(batches, 1)

    images = np.concatenate([images for images, _ in take(batches, 2)])

    np.testing.assert_array_equal(images, first(data.train_arrays(batch_size=4), 2)[1][0])


@on_both_engines
def test_a_look_on_one_host_leaves_every_epoch_whole(data, engine):
    options = {"batch_size": 8, "with_ids": True, "start_step": 6, "engine": engine}
    hosts = [data.train_batches(input_context=context(n, 2, 4), **options) for n in (0, 1)]
    looked_at = ids_in(take(hosts[0], 1))

    epochs = [[ids_in(take(host, 4) + take(host, 8)) for host in hosts] for _ in range(2)]

    assert epochs[0][0][:2] != looked_at
    assert [sorted(one + other) for one, other in epochs] == [all_ids("train", 48)] * 2


@on_both_engines
def test_a_second_fit_goes_on(data, engine):
    batches, model = data.train_batches(batch_size=4, engine=engine), model_that_says_one()

    for _ in range(2):
        model.fit(batches, steps_per_epoch=3, shuffle=False, verbose=0)

    assert_same_batches(take(batches, 1), first(data.train_arrays(batch_size=4, start_step=6), 1))


def test_the_graph_engines_iterator_can_be_checkpointed(data, tmp_path):
    saved, restored = (iter(data.train_batches(batch_size=4, engine="graph")) for _ in range(2))
    first(saved, 3)

    path = tf.train.Checkpoint(saved).write(str(tmp_path / "iterator"))
    tf.train.Checkpoint(restored).read(path)

    assert_same_batches(first(restored, 2), first(saved, 2))


@on_both_engines
def test_keras_reports_the_true_loss_and_metrics(data, engine):
    batches = data.eval_batches(batch_size=8, engine=engine)

    loss, accuracy = model_that_says_one().evaluate(batches, verbose=0)

    assert accuracy == pytest.approx(0.3)  # The labels are 0, 1, 2, 0…
    assert loss == pytest.approx(np.log(2 + np.e) - 0.3)
    assert len(batches) == data.eval_steps(batch_size=8)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, [8, 2]),
        ({"pad": True}, [8, 8]),
        ({"input_context": context(0, 1)}, [8, 8]),
        ({"input_context": context(0, 1), "pad": False}, [8, 2]),
    ],
)
def test_the_last_batch_is_padded_where_it_must_be(data, options, rows):
    batches = take(data.eval_batches(batch_size=8, with_ids=True, **options))

    assert [{len(member) for member in batch} for batch in batches] == [{n} for n in rows]
    assert sum(weights.sum() for _, _, weights, _ in batches) == 10


def test_replicas_that_divide_the_batches_themselves_get_no_padding(data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tf.distribute, "get_strategy", lambda: context(0, 2))  # It has 2 replicas.
        batches = data.eval_batches(batch_size=8)

    assert [len(images) for images, _, _ in batches] == [8, 2]


@pytest.mark.parametrize("kept", [0, 4])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_split_that_lacks_labels_is_refused_unless_read_by_id(tmp_path, has_manifest, kept):
    if has_manifest:
        write_dataset(tmp_path, {"validation": [6]}, label_of=lambda n: 1 if n < kept else -1)
    else:
        records = labelled(range(kept)) + labelled(range(kept, 6), label=-1)
        write_records(tmp_path / "val.tfrec", records)
    data = open_dataset(tmp_path)

    for read in (data.eval_batches, data.eval_arrays):
        with pytest.raises(TfrecordKitError, match=r"with no label.* with_ids=True"):
            read(batch_size=6)
        ((_, labels, weights, _),) = read(batch_size=6, with_ids=True)
        assert (list(labels[4:]), min(weights)) == ([-1, -1], 1)


@on_both_engines
def test_a_missing_label_past_the_sample_stops_evaluation(tmp_path, monkeypatch, engine):
    monkeypatch.setattr(unlabelled, "_SAMPLED_RECORDS", 2)
    write_records(tmp_path / "val.tfrec", labelled(range(4)) + labelled([4], label=-1))
    data = open_dataset(tmp_path)

    with pytest.raises(tf.errors.OpError, match="with no label"):
        take(data.eval_batches(batch_size=2, engine=engine))


def test_keras_predicts_on_records_with_no_label_as_the_refusal_says(tmp_path):
    path = write_records(tmp_path / "test.tfrec", [{"image": photo(n)} for n in range(5)])
    data, model = open_dataset(path), model_that_says_one()
    options = {"split": data.splits, "batch_size": 2, "image_size": 16}

    with pytest.raises(TfrecordKitError, match=r"with no label.*features=\['image'\]"):
        data.eval_batches(**options)
    batches = data.eval_batches(features=["image"], **options)

    assert model.predict(batches.map(lambda batch: batch["image"]), verbose=0).shape == (5, 3)
    assert len(take(open_dataset(path, label_key="").eval_batches(**options))) == 3
