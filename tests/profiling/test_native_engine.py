"""Whole runs on the native engine, which need no TensorFlow. None depends on the clock."""

import gzip
import sys

import pytest

from tests.support.cli import run, run_json, run_process
from tests.support.datasets import write_dataset
from tests.support.profiling import BRIEF
from tests.support.waiting import running_first
from tfrecord_kit import open_dataset, profile
from tfrecord_kit.augment import NumpyStep
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.profiling.advice import reader_fixes, samples
from tfrecord_kit.profiling.measuring.probe import NoElementsError, Probe
from tfrecord_kit.profiling.measuring.stopwatch import measure
from tfrecord_kit.profiling.subjects.own_reader import OwnReader

pytestmark = pytest.mark.usefixtures("brief")

NATIVE = {"engine": "native", "batch_size": 4, "seconds": 900}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


def test_without_tensorflow_it_is_the_default_and_gives_stages_and_advice(
    data, monkeypatch, new_threads
):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setattr(reader_fixes, "_WORTH_TRYING", 0)
    monkeypatch.setattr(samples, "_MOST_RECORDS", 64)
    flags = ("--batch-size", 8, "--image-size", 8, "--augment", "flip", "--seconds", 900)

    result = run_json("profile", data, *flags)

    assert result["engine"] == "native"
    names = [stage["name"] for stage in result["stages"]]
    assert names == ["read", "shuffle", "parse", "decode", "resize", "augment", "batch"]
    record_bytes = sum(path.stat().st_size for path in data.glob("*-train.*")) / 40
    assert result["megabytes_per_s"] == pytest.approx(result["images_per_s"] * record_bytes / 1e6)
    tried = {each["kind"] for each in result["advice"] + result["no_gain"]}
    assert tried - {"parallelism"} == {"resize", "raw", "cache_decoded", "cache_encoded"}
    assert not new_threads()


def test_the_command_loads_no_tensorflow_for_it(data, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    flags = ("--batch-size", 4, "--no-advice", "--seconds", 900)

    result = run_process("profile", data, *flags, env=running_first(tmp_path, BRIEF))

    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(f"{data}, on the native engine")


@pytest.mark.parametrize(
    ("cache", "stages"),
    [("encoded", ["shuffle", "parse", "decode", "batch"]), ("decoded", ["shuffle", "batch"])],
)
def test_the_stages_that_a_cache_saves_are_left_out(data, cache, stages):
    result = profile(data, cache=cache, advice=False, **NATIVE)

    assert [stage.name for stage in result.stages] == stages
    assert "on the native engine" in result.to_html()


def test_uncounted_records_in_a_bucket_are_weighed_as_they_are_read(data, gcs):
    shard = next(data.glob("*-train.*")).read_bytes()
    gcs.put("records/train-0.tfrecord.gz", gzip.compress(shard))

    result = profile(gcs.path("records"), advice=False, **NATIVE)

    assert 100 < result.megabytes_per_s * 1e6 / result.images_per_s < len(shard) / 2


def test_a_damaged_shard_is_named_and_no_thread_is_left(tmp_path, new_threads):
    shard = next(write_dataset(tmp_path, {"train": [12]}).glob("*-train.*"))
    damaged = bytearray(shard.read_bytes())
    damaged[100] ^= 1
    shard.write_bytes(damaged)

    with pytest.raises(DataError, match=f"{shard.name}: record 0"):
        profile(tmp_path, **NATIVE)

    assert not new_threads()


def test_a_pass_that_runs_out_of_time_leaves_no_thread(data, monkeypatch, new_threads):
    monkeypatch.setattr(Probe, "grace", Probe.grace * 300)  # However busy the machine is.
    probe = Probe(dataset=open_dataset(data).train_arrays(batch_size=4))

    with pytest.raises(NoElementsError):
        measure(probe, 1, timeout=1e-6)

    assert not new_threads()


@pytest.mark.parametrize(
    ("step", "waiting"), [("flip", []), (NumpyStep(lambda images, _: images), ["augment"])]
)
def test_only_a_users_own_step_can_be_blamed_for_waiting(data, tmp_path, step, waiting):
    reader = OwnReader(open_dataset(data), {"engine": "native", "augment": step}, str(tmp_path))

    assert [cut.traits.name for cut in reader.cuts() if cut.traits.may_wait] == waiting


def test_an_option_that_it_would_ignore_is_refused(data):
    with pytest.raises(OptionError, match="without service="):
        profile(data, service="grpc://localhost:1", **NATIVE)
    assert "is for DATA" in run("profile", "--pipeline", "a.py:b", "--engine", "native").stderr
