"""The changes that are proposed for our reader, and the samples that they are tried on."""

import sys

import pytest

from tests.profiling.support import evidence_for
from tests.support.datasets import write_dataset
from tfrecord_kit import open_dataset
from tfrecord_kit.profiling.advice import samples
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.subjects import own_reader
from tfrecord_kit.profiling.subjects.own_reader import OwnReader


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_RECORDS", 64)


@pytest.fixture(params=["graph", "native"])
def engine(request):
    if request.param == "graph":
        pytest.importorskip("tensorflow")
    return request.param


@pytest.fixture
def reader_of(engine, tmp_path):
    def make(path, **options):
        options = {"batch_size": 4, "engine": engine, **options}
        return OwnReader(open_dataset(path), options, str(tmp_path))

    return make


on_graph = pytest.mark.parametrize("engine", ["graph"], indirect=True)
# For what the engines share, since the graph engine takes seconds to build.
on_native = pytest.mark.parametrize("engine", ["native"], indirect=True)


def all_proposals(reader, slow):
    evidence = evidence_for(reader, slow, cause="cpu")
    return {proposal.kind: proposal for proposal in reader.proposals(evidence, Budget(3600))}


def proposals(reader, slow):
    """Those that both engines get."""
    found = all_proposals(reader, slow)
    assert bool(found.pop("engine", None)) == (reader.engine == "graph")
    return found


def first_shape(probe):
    return tuple(next(iter(probe.dataset))[0].shape)


def test_slow_decoding_is_met_with_resized_shards_a_cache_and_raw_pixels(tmp_path, reader_of):
    data = write_dataset(tmp_path / "data", size=(32, 32), channels=1, encoding="png")

    found = proposals(reader_of(data, image_size="8x12"), "decode")

    assert {kind: candidate.how for kind, candidate in found.items()} == {
        "resize": "tfrk shard images SRC DEST --resize 8x12",
        "cache_decoded": '--cache decoded, or cache="decoded" in Python',
        "raw": "tfrk shard images SRC DEST --resize 8x12 --encoding raw",
    }
    assert "7.3 KB on disk" in found["raw"].cost  # 40 records, each with 8 × 12 bytes of pixels.
    assert {first_shape(candidate.probe) for candidate in found.values()} == {(4, 8, 12, 1)}


@on_native
def test_a_change_that_spares_large_images_is_timed_with_whole_batches(
    tmp_path, reader_of, monkeypatch
):
    monkeypatch.setattr(own_reader, "_SHORT_WINDOW_BYTES", 1000)
    reader = reader_of(write_dataset(tmp_path / "data", size=(32, 32)), batch_size=32, image_size=8)

    found = proposals(reader, "decode")

    assert first_shape(reader.cuts()[-1].probe)[0] == 16
    assert {first_shape(candidate.probe)[0] for candidate in found.values()} == {32}


@on_native
def test_a_cache_stacks_on_resized_shards_and_nothing_is_stored_twice(tmp_path, reader_of):
    reader = reader_of(write_dataset(tmp_path / "data", size=(32, 32)), image_size=8)

    resized = reader.after(proposals(reader, "decode")["resize"])

    assert "resize" not in [cut.traits.name for cut in resized.cuts()]
    (cache,) = proposals(resized, "decode").values()
    assert (cache.kind, cache.control) == ("cache_decoded", None)
    assert cache.recipe.source.schema.image.size == (8, 8)


@on_native
def test_with_random_crops_the_images_are_only_shrunk(tmp_path, reader_of):
    data = write_dataset(tmp_path / "data", size=(32, 32), encoding="raw")
    reader = reader_of(data, image_size=14, augment="random_resized_crop")

    (candidate,) = proposals(reader, "resize").values()

    assert candidate.how.endswith("--short-side 16")
    assert first_shape(candidate.probe) == (4, 14, 14, 3)


@on_native
def test_slow_reading_of_tiny_shards_is_met_with_larger_ones_and_more_threads(tmp_path, reader_of):
    data = write_dataset(tmp_path / "data", {"train": [1] * 20})

    found = proposals(reader_of(data, parallelism=1), "read")

    assert list(found) == ["parallelism", "larger_shards", "cache_encoded"]
    assert found["parallelism"].how.startswith("--parallelism 4")
    assert [candidate.control for candidate in found.values()] == [None] * 3


@on_native
def test_in_a_bucket_the_bandwidth_caps_what_raw_pixels_can_gain(
    tmp_path, gcs, monkeypatch, reader_of
):
    monkeypatch.setattr(own_reader, "_SHORT_WINDOW_BYTES", 1000)
    data = gcs.upload(write_dataset(tmp_path / "data", size=(64, 64)), "data")
    names = gcs.names("")

    reader = reader_of(data)

    assert [cut.leaves_out for cut in reader.cuts()] == ["", "read", "read", "read", ""]
    assert proposals(reader, "decode")["raw"].ceiling < 1
    assert gcs.names("") == names


@on_graph
@pytest.mark.parametrize("cache", [None, "encoded"])
def test_the_native_engine_is_tried_as_tf_data_and_with_no_second_cache(tmp_path, reader_of, cache):
    reader = reader_of(write_dataset(tmp_path / "data"), image_size=8, cache=cache)

    candidate = all_proposals(reader, "decode")["engine"]

    assert candidate.probe.dataset.element_spec[0].shape == (4, 8, 8, 3)
    assert first_shape(candidate.probe) == (4, 8, 8, 3)
    assert (candidate.control is not None) == bool(cache)


@on_graph
def test_the_native_engine_is_not_tried_where_it_cannot_run(tmp_path, reader_of, monkeypatch):
    data = write_dataset(tmp_path / "data")
    with_tensorflow_step = reader_of(data, augment=lambda images, seed: images)
    assert "engine" not in all_proposals(with_tensorflow_step, "decode")

    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    assert "engine" not in all_proposals(reader_of(data), "decode")
