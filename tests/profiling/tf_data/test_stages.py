"""What the profiler makes of TensorFlow's private parts. This is the check on a new TensorFlow."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.support.datasets import write_dataset
from tfrecord_kit import open_dataset, profile
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.subjects.any_pipeline import AnyPipeline
from tfrecord_kit.profiling.tf_data import internals

Dataset = tf.data.Dataset


def double(x):
    return x * 2


def is_fourth(x):
    return x % 4 == 0


def three_of(x):
    return Dataset.from_tensors(x).repeat(3)


def image_batches():
    while True:
        yield np.zeros((4, 2, 2, 3), np.uint8)


def generated():
    return Dataset.from_generator(
        image_batches, output_signature=tf.TensorSpec([4, 2, 2, 3], "uint8")
    )


def numbers():
    return Dataset.range(48)


def subject(dataset, tmp_path):
    return AnyPipeline(dataset, "test", str(tmp_path))


@pytest.mark.parametrize(
    ("make", "stages"),
    [
        (
            lambda: numbers().repeat().map(double, 2).shuffle(9).map(double).batch(4).prefetch(1),
            "range:0 map(double):0 shuffle:0 map(double) #2:0 batch:1 prefetch:1",
        ),
        (
            lambda: Dataset.zip(numbers().map(functools.partial(double)), numbers()).enumerate(),
            "range:0 map(double):0 range #2:0 zip:0 enumerate:0",
        ),
        (lambda: numbers().shuffle(48).interleave(three_of, 2), "interleave(three_of):0"),
        (lambda: tf.data.TFRecordDataset(["a"], num_parallel_reads=2), "TFRecordDataset:0"),
        (lambda: generated().map(double), "from_generator(image_batches):1 map(double):1"),
        (lambda: numbers().batch(2).batch(3).unbatch(), "range:0 batch:1 batch #2:2 unbatch:1"),
        (lambda: Dataset.sample_from_datasets([numbers().batch(2)] * 2), "sample_from_datasets:1"),
        (lambda: Dataset.from_tensors((tf.zeros([8, 5]), tf.zeros([8]))), "from_tensors:1"),
        (
            lambda: Dataset.from_tensors((tf.zeros([8, 8, 3]), tf.zeros([8, 8, 1]))),
            "from_tensors:0",
        ),
    ],
)
def test_stages_carry_the_operation_the_function_and_the_axes_that_count(make, stages, tmp_path):
    cuts = subject(make(), tmp_path).cuts()

    assert " ".join(f"{cut.traits.name}:{cut.probe.batch_axes}" for cut in cuts) == stages


def test_a_lambda_goes_by_its_line(tmp_path):
    function = lambda x: x + 1  # noqa: E731

    name = subject(numbers().map(function), tmp_path).cuts()[-1].traits.name

    assert name == f"map(lambda:{function.__code__.co_firstlineno})"


@pytest.mark.parametrize(
    ("make", "source", "scale"),
    [
        (lambda: numbers().map(double).batch(5), "range", 1),
        (lambda: numbers().filter(is_fourth).batch(2), "range", 0.25),
        (lambda: numbers().map(double).flat_map(three_of), "map(double)", 3),
        (lambda: Dataset.from_tensors(tf.zeros([6])).unbatch(), "from_tensors", 6),
        (lambda: numbers().map(lambda _: tf.zeros([7, 2, 2, 3])), "range", 7),
    ],
)
@pytest.mark.usefixtures("brief")
def test_early_stages_are_counted_in_images_that_are_delivered(make, source, scale, tmp_path):
    assert subject(make(), tmp_path).scales(Budget(3600))[source] == scale


def test_a_rebuilt_pipeline_gives_the_same_elements_as_the_original():
    offset, options = tf.Variable(5, dtype=tf.int64), tf.data.Options()
    options.autotune.enabled = False

    def make(source):
        items = source.apply(tf.data.experimental.assert_cardinality(48)).with_options(options)
        for step in (1, 10):  # Tracing these again would see only the last step.
            items = items.map(lambda x: x + step + offset, num_parallel_calls=2)  # noqa: B023
        items = items.skip(1).shard(2, 1).filter(lambda x: x != 20).cache().repeat(2).take(30)
        items = items.flat_map(three_of).interleave(three_of, 2, 2).ignore_errors()
        items = items.interleave(three_of, 3, num_parallel_calls=2).concatenate(Dataset.range(3))
        pairs = Dataset.zip({"x": items.batch(7).rebatch(5).unbatch(), "n": Dataset.range(500)})
        return (
            pairs.map(lambda p: {"x": p["x"], "v": tf.range(p["n"] % 3)})
            .padded_batch(4)
            .prefetch(1)
        )

    root = internals.walk(make(numbers()))
    source = next(n for n in root.upstream() if n.operation == "range" and len(n.dataset) == 48)

    rebuilt = root.built({source: lambda _: Dataset.range(1, 49)})

    expected = list(make(Dataset.range(1, 49)).as_numpy_iterator())
    np.testing.assert_equal(list(rebuilt.as_numpy_iterator()), expected)
    assert rebuilt.options().autotune.enabled is False


def test_options_set_at_the_end_apply_to_every_cut(tmp_path):
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1

    cuts = subject(numbers().map(double).with_options(options), tmp_path).cuts()

    assert [cut.probe.dataset.options().threading.private_threadpool_size for cut in cuts] == [1, 1]


@pytest.mark.usefixtures("brief")
def test_batches_from_our_own_reader_are_profiled_like_anyones(tmp_path):
    batches = open_dataset(write_dataset(tmp_path / "data")).train_batches(
        batch_size=8, engine="graph"
    )

    cuts = subject(batches, tmp_path).cuts()

    assert cuts[-1].probe.batch_axes == 1
    assert any(cut.traits.reads_files for cut in cuts)


@pytest.mark.usefixtures("brief")
def test_if_the_private_attributes_change_the_overall_rate_is_still_given():
    dataset = numbers().map(double).batch(4)
    dataset._input_dataset.__dict__["_renamed"] = dataset._input_dataset.__dict__.pop("_map_func")

    result = profile(dataset, seconds=600)

    assert [stage.name for stage in result.stages] == ["pipeline"]
    assert result.images_per_s > 0
    assert "Only the overall rate" in result.notes[0]
