"""Real datasets, on a clock that only their own elements advance."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from tests.support.waiting import wait_for
from tfrecord_kit.common import deadline
from tfrecord_kit.profiling.measuring import stopwatch
from tfrecord_kit.profiling.measuring.probe import NoElementsError, Probe
from tfrecord_kit.profiling.measuring.stopwatch import measure
from tfrecord_kit.profiling.tf_data.internals import Interrupter
from tfrecord_kit.profiling.tf_data.probe import DatasetProbe


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(
        perf_counter=lambda: now[0], process_time=lambda: now[0] / 2, sleep=time.sleep
    )
    monkeypatch.setattr(stopwatch, "time", clock)
    return now


@pytest.fixture
def ticking(now):
    """Makes a dataset of batches of 8 whose nth takes `cost(n)` seconds, half on the CPU."""

    def make(cost, count=10**9):
        def batches():
            for n in range(count):
                now[0] += cost(n)
                yield [0] * 8

        options = tf.data.Options()
        options.autotune.enabled = False  # Nothing may run ahead of the clock.
        spec = tf.TensorSpec([8], tf.int32)
        return tf.data.Dataset.from_generator(batches, output_signature=spec).with_options(options)

    return make


def test_the_rate_leaves_out_the_start_and_the_warm_up(ticking):
    dataset = ticking(lambda n: 3.0 if n == 0 else 0.2 if n < 5 else 0.1)

    timed = measure(DatasetProbe(dataset=dataset), 8.0, timeout=600)

    assert (timed.rate, timed.first_seconds) == pytest.approx((80, 3.0))
    assert timed.cpu_seconds / timed.images == pytest.approx(0.05 / 8)
    assert (timed.images_per_element, timed.element_bytes_per_image) == (8, 4)


def test_quick_elements_are_counted_without_fetching_each_into_python(ticking):
    probe = DatasetProbe(dataset=ticking(lambda _: 0.001))

    timed = measure(probe, 0.2, timeout=600)

    assert probe.stride > 1
    assert timed.rate == pytest.approx(8000)


def test_a_finite_dataset_is_timed_over_several_epochs(ticking):
    timed = measure(DatasetProbe(dataset=ticking(lambda _: 0.1, count=3)), 4.0, timeout=600)

    assert timed.rate == pytest.approx(80)
    assert timed.images > 3 * 8


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_plain_iterable_of_arrays_is_timed_with_every_batch_counted(now, repeatable):
    class Batches:
        def __iter__(self):
            for _ in range(300):
                now[0] += 0.001
                yield {"image": np.zeros((8, 2, 2, 3), np.uint8)}, np.zeros(8, np.int32)

    timed = measure(Probe(dataset=Batches() if repeatable else iter(Batches())), 1, timeout=600)

    assert timed.rate == pytest.approx(8000)
    assert (timed.images > 300 * 8) == repeatable
    assert (timed.images_per_element, timed.element_bytes_per_image) == (8, 16)


@pytest.mark.parametrize(
    "make", [lambda: Probe(dataset=[]), lambda: DatasetProbe(dataset=tf.data.Dataset.range(0))]
)
def test_an_empty_dataset_is_said_to_be_empty(make):
    with pytest.raises(NoElementsError, match="is empty"):
        measure(make(), 1, timeout=600)


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_search_that_never_ends_is_cancelled_rather_than_left_spinning(
    monkeypatch, new_threads, has_begun
):
    late, given_up, skip_one = threading.Event(), threading.Event(), Interrupter.skip_one

    def note_the_search():
        late.set()
        return 0

    def after_the_deadline(*arguments):
        late.set()
        given_up.wait()
        return skip_one(*arguments)

    def search(_):
        return tf.numpy_function(note_the_search, [], tf.int64)

    never = tf.data.Dataset.range(1).map(search).cache().repeat().filter(lambda x: x < 0)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: 1e6 * late.is_set()))
    if not has_begun:
        monkeypatch.setattr(Interrupter, "skip_one", after_the_deadline)

    with pytest.raises(NoElementsError, match="yielded nothing"):
        measure(DatasetProbe(dataset=never), 0.1, timeout=600)
    given_up.set()

    wait_for(lambda: not new_threads())


@pytest.mark.parametrize(
    ("make", "axes", "images"),
    [
        (lambda: {"a": tf.constant(1), "b": tf.zeros([6, 2])}, 1, 6),
        (lambda: tf.zeros([2, 4, 3]), 2, 8),
        (lambda: tf.zeros([9, 9, 3]), 0, 1),
        (lambda: tf.ragged.constant([[1], [2, 3], []]), 1, 3),
        (lambda: tf.sparse.from_dense(tf.eye(5)), 1, 5),
    ],
)
def test_images_are_counted_in_any_kind_of_element(make, axes, images):
    assert DatasetProbe(dataset=None, batch_axes=axes).count_images(make()) == images
