"""Whole runs, from Python and from the command line. No test depends on what the clock said."""

import dataclasses
import json
import os
import runpy
import sys
import threading
from html.parser import HTMLParser
from pathlib import Path

import pytest
import tensorflow as tf

import tfrecord_kit
from tests.support.cli import run, run_json, run_process
from tests.support.datasets import encoded, pixels_of, write_dataset
from tfrecord_kit import profile
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.profiling import session
from tfrecord_kit.profiling.results import Change, Experiment, Hint, Plan, ReaderComparison
from tfrecord_kit.profiling.stage_timer import StageTimer

pytestmark = pytest.mark.usefixtures("brief")

Dataset = tf.data.Dataset
AMPLE = ("--seconds", 900)
EXAMPLE = Path(__file__).parents[2] / "examples" / "profile_own_pipeline.py"
SCRIPT = """
import sys
import tensorflow as tf

print("loading")
assert len(sys.argv) == 1

def make(count, name: str = "", size=(2, 2)):
    assert (name, size) == ("007", (8, 8))
    return tf.data.Dataset.from_tensor_slices(tf.zeros([count, *size, 3], tf.uint8)).batch(4)

def pair():
    return tf.data.Dataset.range(3), tf.data.Dataset.range(3)

def broken():
    return {}["images"]
"""
MAKE = ("--arg", "count=8", "--arg", "name=007", "--arg", "size=8,8")


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_input.py").write_text(SCRIPT)
    (tmp_path / "exits.py").write_text("raise SystemExit(3)")
    yield
    sys.modules.pop("my_input", None)


def stage_names(result):
    return [stage["name"] for stage in result["stages"]]


def test_a_dataset_is_profiled_stage_by_stage(tmp_path):
    data = write_dataset(tmp_path / "data")
    flags = ("--batch-size", 8, "--image-size", 8, "--augment", "flip", "--target-rate", 1e9)

    result = run_json("profile", data, *flags, "--engine", "graph", "--no-advice", *AMPLE)

    stages = ["read", "shuffle", "parse", "decode", "resize", "augment", "batch"]
    assert (result["engine"], stage_names(result)) == ("graph", stages)
    assert result["bottleneck"] in stages
    assert min(result["images_per_s"], result["first_batch_s"], result["peak_memory_bytes"]) > 0
    record_bytes = sum(path.stat().st_size for path in data.glob("*-train.*")) / 40
    assert result["megabytes_per_s"] == pytest.approx(result["images_per_s"] * record_bytes / 1e6)
    assert result["target"]["megabytes_per_s_needed"] == pytest.approx(1e3 * record_bytes)
    assert result["verdict"].startswith("Input-bound")


def test_the_native_engine_is_tried_against_the_graph_engine_and_leaves_no_thread(
    tmp_path, new_threads
):
    data = write_dataset(tmp_path / "data", encoding="raw")

    result = profile(data, batch_size=8, cache="decoded", engine="graph", seconds=900)

    assert "engine" in [tried.kind for tried in result.advice + result.no_gain]
    assert not [thread for thread in new_threads() if thread.name == "tfrk-map"]


def test_foreign_records_in_a_bucket_are_profiled_and_the_page_goes_there_too(tmp_path, gcs):
    data = write_dataset(tmp_path / "data", {"train": [12]})
    gcs.put("records/train-0.tfrecord", next(data.glob("*-train.*")).read_bytes())
    flags = ("--batch-size", 4, "--no-advice", "--html", gcs.path("profile.html"))

    result = run_json("profile", gcs.path("records"), *flags, "--engine", "graph", *AMPLE)

    assert stage_names(result)[0] == "read"
    assert b"Where the time goes" in gcs.get("profile.html")


def test_a_damaged_shard_is_named(tmp_path):
    data = write_dataset(tmp_path / "data", {"train": [12]})
    shard = next(data.glob("*-train.*"))
    damaged = bytearray(shard.read_bytes())
    damaged[100] ^= 1
    shard.write_bytes(damaged)

    with pytest.raises(DataError, match=f"{shard.name}: record 0"):
        profile(data, batch_size=4, engine="graph", seconds=900)


def test_a_function_gets_its_arguments_and_what_it_prints_stays_out_of_the_json():
    result = run("profile", "--pipeline", "my_input:make", *MAKE, "--json", *AMPLE)

    assert stage_names(json.loads(result.stdout)) == ["from_tensor_slices", "batch"]
    assert json.loads(result.stdout)["engine"] is None
    assert "loading" in result.stderr


@pytest.mark.parametrize(("least", "status"), [(1e-6, 0), (1e11, 1)])
def test_fail_under_sets_the_exit_status_and_still_prints_the_table(least, status):
    result = run("profile", "--pipeline", "my_input.py:make", *MAKE, "--fail-under", least, *AMPLE)

    assert result.exit_code == status
    assert "← bottleneck" in result.stdout
    assert ("under --fail-under" in result.stderr) == bool(status)


def test_a_model_is_timed_on_batches_of_the_pipelines_shape():
    flags = ("--pipeline", "my_input.py:make", *MAKE, "--model", "dense", "--no-advice")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "_MODEL_SHARE", 1e-5)
        target = run_json("profile", *flags, *AMPLE)["target"]

    assert target["source"] == "dense"
    assert target["images_per_s"] > 0


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "either DATA or --pipeline"),
        ("data --pipeline a.py:b", 2, "either DATA or --pipeline"),
        ("data --arg a=1", 2, "--arg is for"),
        ("data --model dense --target-rate 5", 2, "only one"),
        ("data --seconds nan", 2, "above 0"),
        ("data --target-rate nan", 2, "above 0"),
        ("data --fail-under nan", 2, "above 0"),
        ("data --html .", 2, "this is a folder"),
        ("nowhere", 1, "nowhere"),
        ("--pipeline my_input.py:make --batch-size 4", 2, "--batch-size is for DATA"),
        ("--pipeline my_input.py", 2, "FILE.py:function"),
        ("--pipeline absent.py:make", 2, "no such Python file"),
        ("--pipeline absent:make", 2, "no such module"),
        ("--pipeline my_input.py:mkae", 2, "broken, make, pair"),
        ("--pipeline my_input.py:make", 2, "missing a required argument: 'count'"),
        ("--pipeline my_input.py:make --arg count", 2, "key=value"),
        ("--pipeline my_input.py:pair", 2, "gave a tuple"),
        ("--pipeline my_input.py:broken", 1, "my_input.py:16: 'images'"),
        ("--pipeline exits.py:make", 1, "exited with status 3"),
    ],
)
def test_wrong_usage_and_broken_code_get_a_few_clear_lines(flags, status, message):
    result = run("profile", *AMPLE, *flags.split())

    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


def test_the_python_call_refuses_what_it_cannot_profile():
    with pytest.raises(OptionError, match="Can't profile a dict"):
        profile({})
    with pytest.raises(OptionError, match="only for our reader"):
        profile(Dataset.range(3), batch_size=4)


def test_an_empty_pipeline_names_the_stage_where_the_elements_end():
    dataset = Dataset.range(5).batch(8, drop_remainder=True).prefetch(1)

    with pytest.raises(DataError, match=r"is empty.*no element is batch"):
        profile(dataset, seconds=900)


def test_a_failure_in_the_users_python_is_quoted_with_its_stage():
    def rows():
        raise KeyError("no such column")
        yield

    dataset = Dataset.from_generator(rows, output_signature=tf.TensorSpec([])).batch(2)

    with pytest.raises(DataError, match=r"KeyError: 'no such column'\n.*from_generator\(rows\)"):
        profile(dataset, seconds=900)


@pytest.mark.parametrize("before_the_hang", [0, 1])
def test_the_run_ends_while_the_pipeline_still_hangs(before_the_hang):
    released = threading.Event()

    def rows():
        yield from range(before_the_hang)
        released.wait()

    dataset = Dataset.from_generator(rows, output_signature=tf.TensorSpec([]))
    try:
        with pytest.raises(DataError, match="raise seconds="):
            profile(dataset, seconds=0.5)
    finally:
        released.set()


def test_the_process_exits_though_a_parallel_map_never_returns(tmp_path):
    # The short budget starts when the map is stuck, however long the machine takes to get there.
    (tmp_path / "hangs.py").write_text(
        """
import threading, time
import tensorflow as tf
from tfrecord_kit.common import deadline
from tfrecord_kit.profiling.measuring import budget

stuck = threading.Event()
real = time.monotonic
clock = type("Clock", (), {"monotonic": lambda: real() + 1e6 * stuck.is_set()})
clock.process_time = time.process_time
budget.time = deadline.time = clock

def wait(_):
    stuck.set()
    threading.Event().wait()

def fetch(x):
    return tf.numpy_function(wait, [x], tf.bool)

dataset = tf.data.Dataset.range(9).map(fetch, 4).batch(2).prefetch(1)
"""
    )

    result = run_process("profile", "--pipeline", "hangs.py:dataset", *AMPLE, timeout=300)

    assert result.returncode == 1
    assert "yielded nothing" in result.stderr


def test_a_full_cache_is_noted_and_the_users_cache_file_is_left_alone(tmp_path):
    (tmp_path / "cache").mkdir()
    dataset = Dataset.range(20).cache(str(tmp_path / "cache" / "rows")).shuffle(500).batch(4)

    result = profile(dataset, seconds=900, advice=False)

    assert [stage.first_epoch_only for stage in result.stages] == [True, False, False, False]
    assert any("full cache" in note for note in result.notes)
    assert os.listdir(tmp_path / "cache") == []


def test_a_shuffle_buffer_too_large_to_fill_is_never_filled():
    dataset = Dataset.from_tensors(tf.zeros([100_000])).repeat().shuffle(10**9)

    result = profile(dataset, seconds=900, advice=False)

    assert result.first_batch_s is None
    assert "400.0 TB" in str(result.notes)


def test_stages_that_there_was_no_time_for_are_counted_together(monkeypatch, tmp_path):
    monkeypatch.setattr(StageTimer, "has_time_for_a_pass", lambda _: False)

    result = profile(write_dataset(tmp_path / "data"), batch_size=4, seconds=900)

    assert [stage.name for stage in result.stages] == [result.bottleneck] == ["read to batch"]


def test_names_from_the_data_stay_text_in_the_page_and_the_terminal():
    name = '<script>alert("x")</script><img src=//a>\x1b[2J'

    def function(x):
        return x

    dataset = Dataset.range(9).map(function)
    function.__name__ = name
    gain = Experiment(kind="k", change=name, how=name, cost=name, speedup=2, speedup_range=(2, 3))
    result = dataclasses.replace(
        profile(dataset, seconds=900, target_rate=5, advice=False),
        source=name,
        plan=Plan(changes=(Change(kind="k", change=name, how=name, cost=name, functions=()),)),
        our_reader=ReaderComparison(call=name, images_per_s=1, leaves_out=(name,)),
        advice=(gain,),
        no_gain=(gain,),
        hints=(Hint(kind="k", text=name),),
        notes=(name,),
    )
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append

    parser.feed(result.to_html())

    assert not tags & {"script", "img", "link", "src", "href"}
    assert 'map(<script>alert("x")</script><img src=//a>\\x1b[2J)' in texts
    assert "\x1b" not in str(result) + result._repr_html_()
    for report in (str(result), result.to_html()):
        assert report.index("Plan: ") < report.index("own CPU ms")


def test_the_example_finds_its_own_mistakes(tmp_path, monkeypatch, capsys):
    (tmp_path / "roses").mkdir()
    for number in range(4):
        (tmp_path / "roses" / f"{number}.jpg").write_bytes(encoded(pixels_of(number, 0), "jpeg"))
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path)])
    monkeypatch.setattr(tfrecord_kit, "profile", lambda data, **_: profile(data, seconds=900))

    runpy.run_path(str(EXAMPLE), run_name="__main__")

    printed = " ".join(capsys.readouterr().out.split())
    assert "shuffle() comes after map(load)" in printed
    assert "Nothing prefetches" in printed
