import errno
import itertools
import statistics
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines import ShardOptions, shard_images
from pipelines.job.encoder import ImageEncoder
from pipelines.writing import write
from pipelines.writing.write import threads_for_shard
from tests.support.sharding import (
    contents_of,
    make_classes,
    make_files,
    manifest_of,
    photo,
    reject_reasons,
    stored,
    stored_records,
)
from tfrecord_kit.errors import DataError, OptionError, StorageError
from tfrecord_kit.storage.local import LocalStorage


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = {f"class{n % 3}/{n}.jpg": photo(n, (20 + n % 40, 30)) for n in range(240)}
    return make_files(tmp_path_factory.mktemp("photos"), files | {"class0/blank.jpg": b""})


def assert_even(dest, shard_size):
    manifest = manifest_of(dest)
    for split in manifest.splits:
        shards = [shard for shard in manifest.shards if shard.split == split]
        mean = statistics.fmean(shard.num_bytes for shard in shards)
        assert len(shards) >= 4
        assert min(shard.num_records for shard in shards) >= 50
        assert mean == pytest.approx(shard_size, rel=0.25)
        assert [shard.num_bytes for shard in shards] == pytest.approx(
            [mean] * len(shards), rel=0.15
        )


@pytest.mark.parametrize(
    ("options", "shard_size"), [({}, 1_000_000), ({"resize": 96}, 270_000)], ids=["copy", "resize"]
)
def test_the_flowers_come_back_once_each_from_even_shards(
    shared_data, tmp_path, options, shard_size
):
    flowers = shared_data / "flowers"

    shard_images(flowers, tmp_path, val_fraction=0.19, shard_size=shard_size, **options)

    assert_even(tmp_path, shard_size)
    expected = {f"{p.parent.name}/{p.name}": p.parent.name for p in flowers.glob("*/*.jpg")}
    del expected["tulips/15922772266_1167a06620.jpg"]  # Its copy in roses is in the other split.
    assert {id: label for id, (_, label) in stored(tmp_path).items()} == expected


def test_shards_are_even_when_some_files_are_copied_and_others_shrink_by_conversion(tmp_path):
    flat = photo(0, (1, 1), "bmp")
    files = {f"a/{n}.jpg": photo(n, (24 + n % 9, 24)) for n in range(200)}
    files |= {f"b/{n}.bmp": flat + bytes(20_000) for n in range(200)}

    shard_images(make_files(tmp_path / "photos", files), tmp_path / "out", shard_size=50_000)

    assert_even(tmp_path / "out", 50_000)


def test_any_number_of_workers_gives_the_same_bytes(photos, tmp_path):
    for workers in (1, 2, 9):  # Nine take three processes.
        dest = tmp_path / str(workers)
        shard_images(photos, dest, resize=16, val_fraction=0.2, min_shards=2, workers=workers)

    assert contents_of(tmp_path / "1") == contents_of(tmp_path / "2") == contents_of(tmp_path / "9")
    assert manifest_of(tmp_path / "1").image.size == (16, 16)


def test_a_long_job_has_a_process_for_each_core_and_gives_the_same_bytes(tmp_path, monkeypatch):
    files = {f"a/{n}.jpg": photo(n, (200, 200)) for n in range(8)}
    src = make_files(tmp_path / "photos", files | {"a/cut.jpg": files["a/0.jpg"][:-2000]})
    call, in_bulk = write.Worker.call, {}

    def watched_call(worker, function, destination, encoder, *arguments, **keywords):
        in_bulk[worker] = encoder.in_bulk
        return call(worker, function, destination, encoder, *arguments, **keywords)

    monkeypatch.setattr(write.Worker, "call", watched_call)
    shard_images(src, tmp_path / "short", min_shards=2, workers=2)
    assert not in_bulk

    monkeypatch.setattr(write, "_BYTES_WORTH_A_PROCESS", 1000)
    monkeypatch.setattr(write, "WORTH_BULK_BYTES", 1000)
    summary = shard_images(src, tmp_path / "long", min_shards=2, workers=2)

    assert list(in_bulk.values()) == [True, True]
    assert (summary.written, summary.rejected) == (8, 1)
    assert contents_of(tmp_path / "long") == contents_of(tmp_path / "short")


def test_a_long_job_starts_no_process_that_memory_has_no_room_for(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "_BYTES_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(write, "available_memory", lambda: 900_000_000)
    monkeypatch.delattr(write, "Worker")

    assert shard_images(photos, tmp_path / "out", min_shards=4, workers=4).written


def test_the_seed_decides_an_order_that_mixes_the_classes(photos, tmp_path):
    orders = []
    for seed in (0, 1):
        shard_images(photos, tmp_path / str(seed), seed=seed)
        orders.append([(r["id"], r["label"]) for _, r in stored_records(tmp_path / str(seed))])

    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1])
    assert len(list(itertools.groupby(label for _, label in orders[0]))) > 120


def test_every_worker_is_busy_even_with_one_shard(photos, tmp_path, monkeypatch):
    normalise, meeting, calls = ImageEncoder.normalise, threading.Barrier(4), itertools.count()

    def normalise_together(encoder, loaded):
        if next(calls) < 4:
            meeting.wait(timeout=60)
        return normalise(encoder, loaded)

    monkeypatch.setattr(ImageEncoder, "normalise", normalise_together)

    assert shard_images(photos, tmp_path, workers=4).shards == 1
    assert not meeting.broken


@given(shards=st.integers(1, 200), cores=st.integers(1, 128))
def test_every_round_of_shards_uses_all_the_cores(shards, cores):
    processes = min(shards, -(-cores // 4))
    threads = [
        threads_for_shard(n, shards=shards, processes=processes, cores=cores) for n in range(shards)
    ]

    for first in range(0, shards, processes):
        assert cores <= sum(threads[first : first + processes]) < cores + processes


def test_empty_shards_break_neither_our_reader_nor_tfds(tmp_path):
    import tensorflow_datasets as tfds

    from tfrecord_kit import open_dataset

    files = {f"a/{n}.jpg": None for n in range(4)} | {"b/huge.jpg": photo(0, (200, 200))}
    src, out = make_files(tmp_path / "photos", files | {"a/bad.jpg": b"x" * 9000}), tmp_path / "out"

    shard_images(src, out, min_shards=6)

    assert [shard.num_records for shard in manifest_of(out).shards].count(0) >= 2
    batches = open_dataset(out).eval_batches("train", batch_size=2, image_size=8)
    assert sum(float(weights.numpy().sum()) for _, _, weights in batches) == 5
    examples = tfds.builder_from_directory(out).as_dataset(split="train")
    assert sorted(int(example["label"]) for example in examples) == [0, 0, 0, 0, 1]


def test_too_many_rejects_leave_their_list_and_no_manifest(tmp_path):
    src, out = make_classes(tmp_path / "photos", cats=20), tmp_path / "out"
    make_files(src, {f"cats/bad{n}.jpg": b"" for n in range(11)})

    with pytest.raises(DataError, match=r"rejects.jsonl: 11 of 31 .*11 empty.* limit of 10\."):
        shard_images(src, out)
    assert manifest_of(out) is None
    assert len(reject_reasons(out)) == 11

    summary = shard_images(src, out, max_rejects=0.4)
    assert (summary.rejected, summary.shards_reused) == (11, 1)


def test_after_too_many_rejects_the_mended_folder_needs_no_overwrite(tmp_path):
    src, out = make_files(tmp_path / "photos", {"a/0.jpg": None, "a/1.jpg": b""}), tmp_path / "out"
    with pytest.raises(DataError, match="over the limit of 0"):
        shard_images(src, out, max_rejects=0)

    make_files(src, ["a/1.jpg"])
    shard_images(src, out, max_rejects=0)
    shard_images(src, tmp_path / "clean")

    assert contents_of(out) == contents_of(tmp_path / "clean")


def test_a_dataset_of_nothing_but_rejects_is_not_published(tmp_path):
    with pytest.raises(DataError, match="every image was rejected"):
        shard_images(make_files(tmp_path / "photos", {"a/0.jpg": b""}), tmp_path / "out")


def test_raw_images_of_different_sizes_are_refused(photos, tmp_path):
    with pytest.raises(DataError, match=r"raw images must all have one size.*--resize"):
        shard_images(photos, tmp_path, encoding="raw")

    shard_images(photos, tmp_path, encoding="raw", resize="4x6")
    assert {len(record["image"]) for _, record in stored_records(tmp_path)} == {4 * 6 * 3}


@pytest.mark.parametrize("failures", [2, 3])
def test_a_failing_read_is_retried_and_never_counts_as_a_bad_image(tmp_path, monkeypatch, failures):
    src, out = make_classes(tmp_path / "photos", cats=1), tmp_path / "out"
    read, attempts = LocalStorage.read_unchanged, itertools.count()

    def flaky_read(storage, entry):
        if next(attempts) < failures:
            raise StorageError(f"{entry.path}: {errno.errorcode[errno.EIO]}")
        return read(storage, entry)

    monkeypatch.setattr(LocalStorage, "read_unchanged", flaky_read)

    if failures == 2:
        assert shard_images(src, out).written == 1
    else:
        with pytest.raises(StorageError, match=r"0\.jpg: EIO$"):
            shard_images(src, out)


@pytest.mark.parametrize(
    "options",
    [
        {"val_fraction": 1},
        {"val_fraction": float("nan")},
        {"val_fraction": 0.1, "folds": 5},
        {"folds": 1},
        {"min_shards": 0},
        {"workers": 0},
        {"max_rejects": -1},
        {"max_rejects": 1.5},
        {"shard_size": "lots"},
        {"shard_size": 0},
        {"resize": "3x"},
        {"resize": 8, "short_side": 8},
        {"classes": ["a", " a"]},
        {"classes": "classes.txt"},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(OptionError):
        ShardOptions(**options)
