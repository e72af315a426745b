"""What is spotted and proposed for real pipelines, given a made-up diagnosis."""

import numpy as np
import pytest
import tensorflow as tf

import tfrecord_kit
from tests.profiling.support import evidence_for
from tests.support.datasets import encoded, pixels_of, write_dataset
from tfrecord_kit.format.records import frame
from tfrecord_kit.profiling.advice.candidates import Candidate
from tfrecord_kit.profiling.advice.our_reader import _spelled
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.results import Hint
from tfrecord_kit.profiling.subjects.any_pipeline import AnyPipeline
from tfrecord_kit.profiling.tf_data.internals import walk

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE
JPEGS = [encoded(pixels_of(n, 0), "jpeg") for n in range(12)]


def jpegs():
    return Dataset.from_tensor_slices(JPEGS)


def decode(data):
    return tf.io.decode_jpeg(data, 3)


def flip(image):
    return tf.image.random_flip_left_right(image)


def in_python(image):
    return tf.numpy_function(np.copy, [image], tf.uint8)


def scale(image):
    return tf.cast(image, tf.float32) / 255


def centre(image):
    return image - tf.reduce_max(image)


def images():
    return jpegs().map(decode, AUTOTUNE)


def raw_images():
    return Dataset.from_tensor_slices(np.stack([pixels_of(n, n) for n in range(12)]))


@pytest.fixture
def findings(tmp_path):
    """Candidates and hints by kind, if the time went to the stage `slow`."""

    def find(dataset, slow="", **options):
        subject, budget = AnyPipeline(dataset, "test", str(tmp_path)), Budget(3600)
        subject.prepare(budget)
        evidence = evidence_for(subject, slow, **options)
        found = [*subject.mistakes(evidence), *subject.proposals(evidence, budget)]
        return {finding.kind: finding for finding in found}

    return find


def first(candidate):
    return next(candidate.probe.dataset.as_numpy_iterator())


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("python_in_map", lambda: images().map(in_python, AUTOTUNE).prefetch(1)),
        ("no_prefetch", lambda: images().prefetch(1).batch(2)),
        ("shuffle_after_decode", lambda: images().shuffle(10).prefetch(1)),
        ("cache_after_random", lambda: images().map(flip, AUTOTUNE).cache().prefetch(1)),
        ("cache_after_repeat", lambda: jpegs().repeat().cache().prefetch(1)),
        ("cache_after_shuffle", lambda: jpegs().shuffle(5).cache().prefetch(1)),
        ("serial_map", lambda: images().map(flip).prefetch(1)),
    ],
)
def test_a_classic_mistake_is_hinted_at_and_marked_as_not_measured(findings, kind, make):
    found = findings(make())

    assert list(found) == [kind]
    assert isinstance(found[kind], Hint)
    assert not found[kind].measured


def test_a_hint_says_only_what_is_true(findings):
    def mean(image):
        return tf.reduce_mean(image)

    assert "Nothing" not in findings(images().prefetch(1).cache().batch(2))["no_prefetch"].text
    assert findings(images().map(mean, AUTOTUNE).shuffle(10).prefetch(1)) == {}
    assert findings(jpegs().repeat().take(9).cache().prefetch(1)) == {}
    endless = images().shuffle(5).map(flip, AUTOTUNE).repeat().cache().prefetch(1)
    assert set(findings(endless)) == {"cache_after_repeat", "shuffle_after_decode"}
    rows = Dataset.from_generator(lambda: [1], output_signature=tf.TensorSpec([]))
    assert findings(rows.prefetch(1)) == {}


def test_a_rebuilt_pipeline_takes_further_changes_and_keeps_the_earlier(findings):
    dataset = raw_images().map(in_python).map(flip).batch(4)

    once = findings(dataset, "map(in_python)")["serial_map"]
    twice = findings(once.probe.dataset, "map(flip)")["serial_map"]

    assert (once.functions, twice.functions) == (("in_python",), ("flip",))
    maps = [node for node in walk(twice.probe.dataset).upstream() if node.operation == "map"]
    assert [node.parallel_calls for node in maps] == [4, 4]


def test_our_reader_is_offered_as_a_call_that_runs_on_the_same_files(tmp_path):
    def load(record):
        stored = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], "string")})
        return tf.image.resize(decode(stored["image"]), (8, 12))

    files = list(map(str, write_dataset(tmp_path / "data", {"train": [6, 6]}).glob("*-train.*")))
    dataset = tf.data.TFRecordDataset(files).map(load).map(flip).batch(4)
    subject = AnyPipeline(dataset, "test", str(tmp_path))

    reader, probe = subject.our_reader(evidence_for(subject, ""))("graph")
    call = reader.call

    assert reader.leaves_out == ("map(flip)",)
    for batches in (probe.dataset, eval(call, {"tfrecord_kit": tfrecord_kit})):
        assert batches.element_spec[0] == tf.TensorSpec([4, 8, 12, 3], tf.float32)


def test_more_shards_than_are_surveyed_still_get_a_pattern(tmp_path):
    paths = [tmp_path / f"train-{number:05}-of-01024" for number in range(1024)]
    for path in (*paths, tmp_path / "validation-00000-of-00001"):
        path.touch()

    assert _spelled(list(map(str, paths[:1000])), 1024) == repr(f"{tmp_path}/train-*")


def test_a_sound_pipeline_gets_no_remark(findings):
    dataset = images().cache().shuffle(1000).repeat().map(flip, AUTOTUNE).batch(4).prefetch(2)

    assert findings(dataset, "map(flip)", cause="cpu", cpu_ms=1) == {}


def test_a_slow_serial_map_is_rebuilt_in_parallel(findings, monkeypatch):
    applied = []
    real = tf.raw_ops.ParallelMapDatasetV2
    monkeypatch.setattr(
        tf.raw_ops, "ParallelMapDatasetV2", lambda **kw: applied.append(kw) or real(**kw)
    )
    dataset = raw_images().map(in_python).batch(4)

    busy = findings(dataset, "map(in_python)")["serial_map"]
    waiting = findings(dataset, "map(in_python)", cause="waiting")["serial_map"]

    assert busy.how == "pass num_parallel_calls=4"
    assert waiting.how == "pass num_parallel_calls=16, use_unbounded_threadpool=True"
    assert [call["num_parallel_calls"] for call in applied] == [4, 16]
    np.testing.assert_array_equal(first(waiting), next(iter(dataset)))


def test_a_fix_that_cannot_be_rebuilt_becomes_a_hint(findings):
    dataset = raw_images().map(flip).take_while(lambda _: True)

    hint = findings(dataset, "map(flip)")["serial_map"]

    assert isinstance(hint, Hint)
    assert "can't rebuild take_while" in hint.text


@pytest.mark.parametrize(
    "mix", [Dataset.sample_from_datasets, lambda two: Dataset.concatenate(*two)]
)
def test_in_a_mixture_that_waits_only_the_users_maps_are_blamed(findings, mix):
    dataset = mix([raw_images().map(in_python).batch(2), raw_images().batch(2)])

    found = findings(dataset, walk(dataset).operation, cause="waiting")["serial_map"]

    assert "Run map(in_python) in parallel" in repr(found)


def test_cheap_work_moves_after_the_batch_only_if_the_result_is_the_same(findings):
    dataset = raw_images().map(scale).batch(4)

    moved = findings(dataset, "map(scale)")["map_before_batch"]

    assert [n.operation for n in walk(moved.probe.dataset).upstream()][1:3] == ["batch", "map"]
    np.testing.assert_allclose(first(moved), next(iter(dataset)))
    for function in (centre, flip):
        name = f"map({function.__name__})"
        kept = findings(raw_images().map(function).batch(4), name)["map_before_batch"]
        assert isinstance(kept, Hint)


def test_a_cache_is_proposed_before_the_random_work_and_only_if_it_fits(findings):
    dataset = jpegs().repeat().map(decode, AUTOTUNE).map(flip, AUTOTUNE)

    cache = findings(dataset, "map(decode)", cause="cpu")["cache"]

    assert "map(decode)" in cache.change
    assert ".repeat() after that" in cache.how
    assert first(cache).shape == (16, 16, 3)
    assert "cache" not in findings(dataset, "map(decode)", cause="cpu", image_bytes=1e13)


def test_with_a_target_prefetching_is_tried_against_a_training_step(findings):
    prefetch = findings(raw_images().batch(4), target_rate=100)["no_prefetch"]

    assert prefetch.probe.step_seconds == prefetch.control.step_seconds == pytest.approx(0.04)
    assert walk(prefetch.probe.dataset).operation == "prefetch"


def test_shuffling_before_decoding_is_measured_by_its_start(findings):
    hint = findings(images().repeat().shuffle(200).batch(4))["shuffle_after_decode"]

    assert hint.measured
    assert "before map(decode), the first batch came after" in hint.text


def test_tiny_record_files_are_tried_joined_and_read_in_parallel(findings, tmp_path):
    for number in range(120):
        (tmp_path / f"{number:03}.tfrecord").write_bytes(frame(b"%d" % number))
    names = Dataset.list_files(str(tmp_path / "*.tfrecord"))

    found = findings(tf.data.TFRecordDataset(names).batch(120), "TFRecordDataset")
    loose = findings(names.map(tf.io.read_file))["tiny_files"]

    assert "120 files" in found["tiny_files"].change
    assert found["serial_read"].how == "pass num_parallel_reads=4"
    for kind in ("tiny_files", "serial_read"):
        assert isinstance(found[kind], Candidate)
        assert sorted(map(int, first(found[kind]))) == list(range(120))
    assert isinstance(loose, Hint)
