"""Any iterable of batches. Rates are checked on a clock that only the loader moves."""

import itertools
import json
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.cli import run, run_process
from tests.support.datasets import write_dataset
from tfrecord_kit import open_dataset, profile
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.profiling.loaders import probe
from tfrecord_kit.profiling.loaders.source import BatchSource, Remade
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.subjects.any_iterable import AnyIterable
from tfrecord_kit.profiling.subjects.base import BatchShape

pytestmark = pytest.mark.usefixtures("brief")

BATCH = {"image": np.zeros((10, 8, 6, 3), np.uint8), "label": np.arange(10)}


class SlowToStart:
    """Each epoch takes 1 s to start, and then 0.1 s for each batch of 10."""

    def __init__(self, batches):
        self.batches, self.now = batches, 0.0

    def __iter__(self):
        self.now += 1
        for _ in range(self.batches):
            self.now += 0.1
            yield BATCH


class Sized(SlowToStart):
    def __len__(self):
        return self.batches


@pytest.mark.parametrize(
    ("loader", "rate"),
    [(SlowToStart(10), 50), (SlowToStart(1), 10 / 1.1), (Sized(90), 90), (SlowToStart(90), 100)],
)
def test_the_rate_includes_each_epochs_start_wherever_its_length_shows(loader, rate, monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: loader.now, thread_time=float, process_time=float)
    monkeypatch.setattr(probe, "time", clock)

    timed = probe.LoaderProbe(dataset=BatchSource(loader)).measure(5, timeout=900)

    assert (timed.rate, timed.first_seconds) == pytest.approx((rate, 1.1))


def test_a_function_that_makes_a_generator_is_called_for_each_epoch():
    def batches():
        yield from [BATCH] * 3

    result = profile(batches, seconds=900, target_rate=1e15)

    assert [stage.name for stage in result.stages] == [result.bottleneck] == ["batches"]
    assert result.target.input_bound
    assert result.first_batch_s > 0
    assert result.peak_memory_bytes > 1e7
    assert (
        "counted as 10: the leading axis of its ndarray of shape [10, 8, 6, 3]" in result.notes[0]
    )
    assert "whole epochs" in result.notes[1]
    assert not result.plan.changes


def test_a_generator_is_timed_while_it_lasts():
    result = profile((BATCH for _ in range(3)), seconds=900)

    assert result.images_per_s > 0
    assert result.cores_in_use <= result.cores + 1e-6
    assert "give the function that makes it" in str(result.notes)
    assert "seconds=" not in str(result.notes)


def test_an_endless_generator_is_closed_at_the_end():
    batches = (BATCH for _ in itertools.count())

    assert "ran out" not in str(profile(batches, seconds=900).notes)
    assert next(batches, None) is None


def test_our_own_arrays_are_an_iterable_like_any_other(tmp_path, new_threads):
    arrays = open_dataset(write_dataset(tmp_path / "data")).train_arrays(batch_size=4)

    assert "counted as 4" in profile(arrays, seconds=900).notes[0]
    assert not new_threads()


def test_grains_workers_are_counted_and_stopped(new_children):
    grain = pytest.importorskip("grain")
    dataset = grain.MapDataset.source(np.zeros((8, 8, 8, 3), np.uint8)).repeat().batch(4)
    workers = grain.multiprocessing.MultiprocessingOptions(num_workers=1)
    batches = iter(dataset.to_iter_dataset().mp_prefetch(workers))

    result = profile(batches, seconds=900)

    assert "counted as 4" in result.notes[0]
    assert not new_children()


@pytest.mark.parametrize("shape", [(10, 8, 6, 3), (10, 3, 8, 6)])
def test_a_model_gets_the_shape_wherever_the_channels_are(shape):
    def batches():
        yield np.zeros(shape), np.zeros((10, 7))

    subject = AnyIterable(BatchSource(Remade(batches)), "name", "batches")

    assert subject.batch_shape(Budget(900)) == BatchShape(
        batch_size=10, image_size=(8, 6), channels=3, num_classes=7
    )


def fails():
    yield BATCH
    raise KeyError("no such column")


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (iter(()), DataError, "is empty"),
        (fails, DataError, r"at .*test_iterables.py:\d+: KeyError: 'no such column'"),
        ([object()], OptionError, "no array or tensor"),
        (lambda: 5, OptionError, "Can't profile a"),
    ],
)
def test_what_gives_no_batches_is_explained(data, error, message):
    with pytest.raises(error, match=message):
        profile(data, seconds=900)


def test_the_run_ends_while_a_generator_hangs():
    released = threading.Event()
    try:
        with pytest.raises(DataError, match="raise seconds="):
            profile(iter(released.wait, True), seconds=0.2)
    finally:
        released.set()


def test_the_command_loads_no_framework_and_keeps_stdout_for_the_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.py").write_text(
        """
import atexit, os, sys
import numpy as np
from tfrecord_kit.profiling.measuring.budget import Budget

Budget.pass_seconds = lambda *_, **__: 0.01
print("importing")
atexit.register(lambda: print({"tensorflow", "torch"} & {*sys.modules} or "none", file=sys.stderr))

def batches(size):
    os.write(1, b"as a worker would\\n")
    while True:
        yield np.zeros((size, 8, 8, 3))
"""
    )

    result = run_process(
        *("profile", "--pipeline", "plain.py:batches", "--arg", "size=5", "--json"),
        *("--seconds", "900"),
    )

    assert "counted as 5" in json.loads(result.stdout)["notes"][0]
    assert {"importing", "as a worker would", "none"} <= {*result.stderr.splitlines()}


def test_the_command_takes_the_name_of_a_generator(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "once.py").write_text("import numpy\nrows = (numpy.ones(4) for _ in range(9))")

    result = run("profile", "--pipeline", f"{tmp_path}/once.py:rows", "--seconds", 900)

    assert "can't start again" in " ".join(result.stdout.split())
