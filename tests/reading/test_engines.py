"""The two engines, held to each other."""

import gc
import gzip
import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.datasets import named, pixels_of, write_dataset
from tests.support.reading import all_ids, assert_same_batches, context, first, ids_in, take
from tfrecord_kit import Host, Shuffle, TfrecordKitError, augment, open_dataset
from tfrecord_kit.reading.engines import choose_engine, decode_for_evaluation
from tfrecord_kit.reading.graph.windows import ORDER_OPS
from tfrecord_kit.reading.native.kernels.philox import permutation
from tfrecord_kit.reading.options import TrainBatchOptions

ENGINES = ("graph", "native")
STEPS = [
    augment.Flip(vertical=True),
    augment.Saturation(),
    augment.Brightness(),
    augment.Contrast(),
    augment.Hue(max_delta=0.3),
    augment.PadAndCrop(padding=20),
    augment.Cutout(fill=99),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return open_dataset(write_dataset(tmp_path_factory.mktemp("data"), size=(12, 18)))


def both(make, count, **options):
    return [take(make(engine=engine, **options), count) for engine in ENGINES]


def differences(graph, native):
    """Of the pixels, once all else is known to be equal."""
    assert_same_batches([batch[1:] for batch in graph], [batch[1:] for batch in native])
    return np.abs(np.array([b[0] for b in graph], int) - np.array([b[0] for b in native], int))


@given(size=st.integers(0, 3000), key=st.integers(0, 2**56), position=st.integers(0, 2**62))
def test_the_permutation_is_tensorflows(size, key, position):
    expected = ORDER_OPS.permutation(size, key, position)

    np.testing.assert_array_equal(permutation(size, key, position), expected)


@pytest.mark.parametrize(
    ("shards", "encoding", "channels", "hosts", "streams", "block_bytes", "start_step", "cache"),
    [
        ([30, 0, 17], "jpeg", 3, 1, 1, None, 0, None),
        ([1], "png", 1, 3, 1, 300, 50, None),
        ([8, 25, 3, 11], "mixed", 3, 2, 2, 2500, 7, "encoded"),
        ([13, 29], "raw", 1, 1, 2, 900, 21, "decoded"),
        ([0, 22], "mixed", 1, 3, 2, 6000, 1, None),
    ],
)
def test_plain_batches_are_equal(
    tmp_path, shards, encoding, channels, hosts, streams, block_bytes, start_step, cache
):
    data = open_dataset(
        write_dataset(tmp_path, {"train": shards}, encoding=encoding, channels=channels)
    )
    options = {"batch_size": 12 * hosts, "cache": cache, "with_ids": True}
    options["input_context"] = context(hosts - 1, hosts, 2 * hosts)
    shuffle = Shuffle(streams=hosts * streams, window_bytes=4000, block_bytes=block_bytes)
    order = {"shuffle": shuffle, "start_step": start_step}

    assert_same_batches(*both(data.train_batches, 16, **options, **order))
    assert_same_batches(*both(data.eval_batches, -1, split="train", **options))


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_each_step_gets_the_same_draws_and_gives_the_same_pixels(data, step):
    apart = differences(*both(data.train_batches, 2, batch_size=32, augment=step, seed=7))

    assert apart.max() <= 1
    assert (first(data.train_arrays(batch_size=32, seed=7), 1)[0][0] != augmented(data, step)).any()


def augmented(data, step):
    return first(data.train_arrays(batch_size=32, augment=step, seed=7), 1)[0][0]


@settings(max_examples=3)
@given(steps=st.lists(st.sampled_from(STEPS), min_size=2, max_size=4), batch_size=st.integers(1, 9))
def test_steps_in_a_row_stay_within_two_levels(data, steps, batch_size):
    apart = differences(*both(data.train_batches, 4, batch_size=batch_size, augment=steps))

    assert apart.max() <= 2


@pytest.mark.parametrize("crop", [[], ["random_resized_crop"]], ids=["centre", "random"])
@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_keeps_the_same_boxes(tmp_path, crop, channels):
    sizes = [(400, 900), (300, 130), (97, 131), (64, 96), (32, 48), (32, 48), (1, 1), (1, 50)]
    options = {"size": sizes.__getitem__, "encoding": "mixed", "channels": channels}
    data = open_dataset(write_dataset(tmp_path, {"train": [8]}, **options))

    apart = differences(
        *both(data.train_batches, 3, batch_size=8, image_size=(32, 48), augment=crop)
    )

    assert apart.mean(axis=(2, 3, 4)).max() < 1


@pytest.mark.parametrize("options", [{"augment": "random_resized_crop"}, {}], ids=str)
def test_real_photos_differ_by_under_two_levels_when_resized(shared_data, options):
    data = open_dataset(shared_data / "tfrecords" / "imagenet-style")

    apart = differences(*both(data.train_batches, 1, batch_size=32, image_size=75, **options))

    assert apart.mean(axis=(2, 3, 4)).max() < 2


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGB", "jpeg", {"progressive": True}),
        ("RGB", "jpeg", {"subsampling": 0, "exif": b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"}),
        ("L", "jpeg", {}),
        ("CMYK", "jpeg", {}),
        ("RGBA", "png", {}),
        ("P", "png", {}),
        ("1", "png", {}),
        ("RGB", "bmp", {}),
        ("P", "gif", {}),
    ],
)
def test_other_peoples_kinds_of_image_decode_alike(mode, kind, options):
    stream = io.BytesIO()
    Image.fromarray(pixels_of(1, 1, (24, 40))).convert(mode).save(stream, kind, **options)
    schema = {"channels": 3, "image_size": (24, 40)}

    graph, native = (
        decode_for_evaluation([stream.getvalue()], engine=engine, **schema) for engine in ENGINES
    )

    assert np.abs(graph.astype(int) - native).max() <= (mode == "CMYK")


@pytest.mark.parametrize("dtype", ["float32", tf.bfloat16, np.float16, float], ids=str)
def test_floats_are_equal(data, dtype):
    graph, native = both(data.eval_batches, -1, batch_size=4, dtype=dtype)

    assert graph[0][0].dtype == native[0][0].dtype == tf.as_dtype(dtype).as_numpy_dtype
    np.testing.assert_allclose(graph[0][0].astype(float), native[0][0].astype(float), atol=1e-7)


def test_compressed_records_with_no_index_come_in_the_same_order(tmp_path):
    write_dataset(tmp_path / "ours", {"train": [*range(0, 40, 2)]})
    for number, shard in enumerate(sorted(tmp_path.glob("ours/*.tfrecord-*"))):
        contents = gzip.compress(shard.read_bytes()) if number % 2 else shard.read_bytes()
        (tmp_path / f"{number}.tfrec").write_bytes(contents)
    data = open_dataset(f"{tmp_path}/*.tfrec")
    options = {"batch_size": 50, "with_ids": True}

    assert_same_batches(
        *both(data.train_batches, 20, shuffle=Shuffle(window_bytes=30_000), **options)
    )
    assert_same_batches(*both(data.eval_batches, -1, split="train", **options))


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    root = tmp_path_factory.mktemp("joined")
    many = {"train": [*range(0, 60, 3)], "validation": [7]}
    return open_dataset([named(root / "week1", "bd", many), named(root / "week2", "abcd")])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("cache", [None, "decoded"])
def test_joined_datasets_match_their_classes_by_name(joined, engine, cache):
    options = {"batch_size": 10, "cache": cache, "engine": engine}

    ((_, labels, _),) = take(joined.eval_batches(**options))
    ((_, trained),) = take(joined.train_batches("validation", **options), 1)

    assert joined.classes == ["b", "d", "a", "c"]
    assert "".join(joined.classes[label] for label in labels) == "bdbdbdbabc"
    assert sorted(trained) == sorted(labels)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("hosts", [1, 2])
def test_joined_datasets_resume_at_any_step(joined, engine, hosts):
    options = {"batch_size": 6 * hosts, "shuffle": Shuffle(window_bytes=25_000), "with_ids": True}
    unbroken = first(joined.train_arrays(host=Host(index=0, count=hosts), **options), 260)

    for step in (1, 50, 93, 96, 250) if engine == "native" else (50, 250):
        resumed = joined.train_batches(
            start_step=step, input_context=context(0, hosts), engine=engine, **options
        )
        assert_same_batches(take(resumed, 10), unbroken[step : step + 10])


def test_joined_datasets_use_their_indexes_for_streams_and_several_hosts(joined):
    total = joined.num_examples()
    options = {"batch_size": 3, "shuffle": Shuffle(streams=3, block_bytes=3000), "with_ids": True}

    graph, native = both(joined.train_batches, total // 3, **options)
    scored = [
        take(joined.eval_batches(batch_size=4, input_context=context(host, 2))) for host in (0, 1)
    ]

    assert_same_batches(graph, native)
    assert sorted(ids_in(graph)) == sorted(all_ids("train", total - 9) + all_ids("train", 9))
    assert sum(weights.sum() for host in scored for _, _, weights in host) == 10


def test_native_batches_have_the_graph_engines_static_shapes(data):
    options = {"batch_size": 8, "with_ids": True, "input_context": context(0, 1, 2)}

    def specs(make, **more):
        return [make(engine=engine, **options, **more).element_spec for engine in ENGINES]

    for graph, native in specs(data.train_batches, augment="mixup"), specs(data.eval_batches):
        assert graph == native
    assert len(data.eval_batches(engine="native", **options)) == 4


def invert(images, seed):
    return 255 - images


@pytest.mark.parametrize("steps", [[], ["flip", "affine", "mixup"]])
def test_the_native_engine_is_the_default(data, steps):
    options = TrainBatchOptions(batch_size=8, augment=steps)
    assert choose_engine(options) == ("native", None)

    batches = take(data.train_batches(batch_size=8, augment=steps), 2)

    assert_same_batches(batches, first(data.train_arrays(batch_size=8, augment=steps), 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "graph", "augment": "erase"}, "Erase needs the native engine"),
        ({"augment": ["affine", invert]}, "Affine needs the native.*invert is a TensorFlow step"),
        ({"engine": "native", "augment": invert}, "wrap it in augment.NumpyStep"),
        ({"engine": "native", "service": "grpc://localhost:1"}, "workers run no Python"),
        ({"engine": "fast"}, "engine= must be"),
    ],
)
def test_what_needs_both_engines_is_refused(data, options, message):
    with pytest.raises(TfrecordKitError, match=message):
        data.train_batches(batch_size=8, **options)


def test_a_native_fault_keeps_its_name_through_tensorflow(tmp_path):
    data = open_dataset(write_dataset(tmp_path, {"train": [9]}))
    (shard,) = tmp_path.glob("*.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")

    with pytest.raises(tf.errors.OpError, match="record 8 at byte") as caught:
        take(data.train_batches(batch_size=4, engine="native"), 5)

    explained = str(data.explain(caught.value))
    assert explained.startswith(f"{shard}: record 8 at byte")
    assert explained.endswith("saves the intact records.")


def test_an_iterator_outlives_its_dataset_and_a_collection(data):
    iterators = [
        iter(read("train", batch_size=4)) for read in (data.train_batches, data.eval_batches)
    ]
    gc.collect()

    assert [len(first(iterator, 5)) for iterator in iterators] == [5, 5]


def test_a_dropped_tf_data_iterator_leaves_no_thread(data, new_threads):
    iterator = iter(data.train_batches(batch_size=4, engine="native"))
    next(iterator)
    assert new_threads()

    del iterator
    gc.collect()

    assert not new_threads()
