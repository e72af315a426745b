import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.datasets import encoded, pixels_of, write_dataset
from tests.support.reading import assert_same_batches, context, ids_in, take
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.reading.engines import decode_for_evaluation


@settings(max_examples=5)
@given(
    shards=st.lists(st.integers(0, 20), min_size=1, max_size=4),
    hosts=st.integers(1, 3),
    replicas_per_host=st.integers(1, 2),
    per_replica=st.integers(1, 5),
)
@example(shards=[2], hosts=4, replicas_per_host=2, per_replica=3)
@example(shards=[9], hosts=2, replicas_per_host=1, per_replica=4)
def test_hosts_count_each_example_once_in_as_many_batches_of_one_shape(
    tmp_path_factory, shards, hosts, replicas_per_host, per_replica
):
    folder = write_dataset(tmp_path_factory.mktemp("exact"), {"validation": shards}, encoding="raw")
    data, replicas = open_dataset(folder), hosts * replicas_per_host
    batch_size, seen = replicas * per_replica, []

    for host in range(hosts):
        dataset = data.eval_batches(
            batch_size=batch_size,
            input_context=context(host, hosts, replicas),
            with_ids=True,
            engine="graph",
        )
        batches = take(dataset)
        assert dataset.element_spec[0].shape == (per_replica, 16, 16, 3)
        assert (
            len(batches)
            == len(dataset)
            == data.eval_steps(batch_size=batch_size) * replicas_per_host
        )
        for _, _, weights, ids in batches:
            np.testing.assert_array_equal(weights, ids != b"")
        seen += ids_in(batches)

    assert seen == [f"validation/{n}" for n in range(sum(shards))]


@pytest.mark.parametrize(
    ("encoding", "channels"), [("jpeg", 3), ("jpeg", 1), ("png", 3), ("mixed", 3), ("raw", 1)]
)
def test_pixels_are_exactly_those_that_pillow_decodes(tmp_path, encoding, channels):
    folder = write_dataset(tmp_path, {"test": [4]}, encoding=encoding, channels=channels)

    ((images, _, _),) = take(
        open_dataset(folder).eval_batches("test", batch_size=4, engine="graph")
    )

    for n, image in enumerate(images):
        expected = pixels_of(n, n % 3, channels=channels)
        if encoding == "jpeg" or (encoding == "mixed" and n % 2 == 0):
            expected = np.atleast_3d(Image.open(io.BytesIO(encoded(expected, "jpeg"))))
        np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("crop_fraction", [1.0, 0.875])
def test_images_of_any_size_fill_the_output_and_are_cropped_at_the_centre(tmp_path, crop_fraction):
    sizes = [(400, 900), (300, 130), (64, 96), (97, 131), (32, 48), (32, 48), (1, 1), (1, 50)]
    folder = write_dataset(tmp_path, {"test": [8]}, size=sizes.__getitem__, encoding="mixed")
    options = {"batch_size": 8, "image_size": (32, 48), "crop_fraction": crop_fraction}

    ((images, _, _),) = take(open_dataset(folder).eval_batches("test", **options, engine="graph"))

    for n, (height, width) in enumerate(sizes):
        zoom = min(height / 32, width / 48) * crop_fraction
        left, top = (width - 48 * zoom) / 2, (height - 32 * zoom) / 2
        source = Image.fromarray(pixels_of(n, n % 3, (height, width)))
        expected = source.resize((48, 32), Image.BILINEAR, (left, top, width - left, height - top))
        assert np.abs(images[n].astype(int) - expected).mean() < 3, (height, width)


@pytest.mark.parametrize("encoding", ["jpeg", "png"])
def test_fine_stripes_shrink_to_grey_and_not_to_a_false_pattern(encoding):
    stripes = np.zeros((1000, 1000, 3), np.uint8)
    stripes[:, np.arange(1000) % 14 < 7] = 255

    images = decode_for_evaluation([encoded(stripes, encoding)], channels=3, image_size=23)

    assert np.abs(images[0, :, 1:-1].astype(int) - 128).max() < 8


def test_images_of_several_sizes_need_an_image_size(tmp_path):
    data = open_dataset(write_dataset(tmp_path, size=lambda n: (8 + n, 8)))

    with pytest.raises(TfrecordKitError, match="Give image_size="):
        data.eval_batches(batch_size=4, engine="graph")


@pytest.mark.parametrize("kind", ["encoded", "decoded"])
def test_a_cached_evaluation_reads_the_shards_once(tmp_path, kind):
    batches = open_dataset(write_dataset(tmp_path)).eval_batches(
        batch_size=4, cache=kind, engine="graph"
    )
    first = list(batches.as_numpy_iterator())

    for shard in tmp_path.glob("*.tfrecord-*"):
        shard.unlink()

    assert_same_batches(take(batches), first)


def test_keras_fits_and_evaluates_on_the_batches_as_they_are(tmp_path):
    data = open_dataset(write_dataset(tmp_path))
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(3),
    ]
    model = keras.Sequential([keras.Input((16, 16, 3), dtype="uint8"), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.2), loss, metrics=["accuracy"])

    model.fit(data.train_batches(batch_size=8, engine="graph"), steps_per_epoch=40, verbose=0)
    scores = model.evaluate(
        data.eval_batches(batch_size=8, engine="graph"), verbose=0, return_dict=True
    )

    assert scores["accuracy"] == 1  # With the padding counted, it could not be.


def test_a_strategy_distributes_evaluation_from_a_function(tmp_path):
    data, strategy = (
        open_dataset(write_dataset(tmp_path)),
        tf.distribute.MirroredStrategy(["CPU:0"]),
    )

    batches = strategy.distribute_datasets_from_function(
        lambda context: data.eval_batches(batch_size=4, input_context=context, engine="graph")
    )

    assert sum(float(tf.reduce_sum(weights)) for _, _, weights in batches) == 11
