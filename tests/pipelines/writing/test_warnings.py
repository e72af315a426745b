"""What only the images' contents show: identical images that are kept."""

import base64
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from pipelines import shard_images
from pipelines.job.destination import Destination
from pipelines.writing import duplicates
from pipelines.writing.receipt import Receipt
from tests.support.cli import run_json
from tests.support.images import saved
from tests.support.sharding import (
    make_classes,
    make_files,
    manifest_of,
    photo,
    stored,
    stored_records,
)
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import Record, encode_example, features_by_key
from tfrecord_kit.format.features import ClassLabel
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.images import decode_pixels

RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def flawed(tmp_path):
    """One image leaks into test, one has two labels, and one is harmlessly doubled."""
    names = [f"{s}/{c}/{n}.jpg" for s in ("train", "test") for c in "ab" for n in range(4)]
    twins = {"train/a/leak": 1, "test/a/leak": 1, "train/a/both": 2, "train/b/both": 2}
    twins |= {"train/b/twice": 3, "train/b/again": 3}
    files = {f"{name}.jpg": photo(seed) for name, seed in twins.items()}
    return make_files(make_files(tmp_path / "photos", names), files)


def test_each_warning_has_a_count_and_names_the_images_which_are_kept(flawed, out):
    summary = run_json("shard", "images", flawed, out, "--min-shards", 3, "--keep-duplicates")

    labels, splits = summary["warnings"]
    assert labels.startswith(
        "Found 1 image under two labels, and kept every copy: "
        "train/a/both.jpg (train, a) is the same as train/b/both.jpg (train, b). "
    )
    assert splits.startswith(
        "Found 1 image in two splits, and kept every copy: "
        "train/a/leak.jpg (train, a) is the same as test/a/leak.jpg (test, a). "
    )
    assert len(stored(out)) == summary["found"] == 22


def test_a_resumed_job_and_a_finished_one_repeat_the_warnings(flawed, out, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("The disk is full.")

    expected = shard_images(flawed, tmp_path / "unbroken", min_shards=3).warnings
    with monkeypatch.context() as patch:
        patch.setattr(Destination, "publish", fail)
        with pytest.raises(OSError, match="disk is full"):
            shard_images(flawed, out, min_shards=3)
    min(out.glob("_work/*/*.json")).unlink()

    resumed, again = (shard_images(flawed, out, min_shards=3) for _ in range(2))

    assert resumed.shards_reused >= 4
    assert (again.unchanged, len(expected)) == (True, 2)
    assert resumed.warnings == again.warnings == expected


def test_a_copy_of_the_tree_under_other_names_is_counted_whole(tmp_path, out, monkeypatch):
    monkeypatch.setattr("pipelines.planning.plan.block_bytes_for", lambda *_: 3000)
    src = make_classes(tmp_path / "trees", oak=20, elm=20)
    originals = sorted(src.glob("*/*"))
    make_files(src, {f"old/{n}.jpg": path.read_bytes() for n, path in enumerate(originals)})

    (warning,) = shard_images(src, out).warnings

    assert warning.startswith("Found 40 images under two labels")
    pairs = [
        f"{path.parent.name}/{path.name} (train, {path.parent.name}) is the same as old/{n}.jpg"
        for n, path in enumerate(originals)
    ]
    assert sum(pair in warning for pair in pairs) == 3


def test_an_unlabelled_copy_is_only_in_two_splits(tmp_path, out):
    files = {"train/a/0.jpg": photo(0), "train/b/0.jpg": photo(1), "test/0.jpg": photo(0)}

    warnings = shard_images(
        make_files(tmp_path / "photos", files), out, keep_duplicates=True
    ).warnings

    (warning,) = (warning for warning in warnings if "the same as" in warning)
    assert "in two splits, and kept every copy: test/0.jpg (test, no label)" in warning


def test_the_flowers_have_one_photo_under_two_labels(shared_data, out):
    (warning,) = shard_images(shared_data / "flowers", out).warnings

    assert warning.startswith("Found 1 image under two labels")
    assert "(train, roses) is the same as tulips/" in warning


def test_the_search_holds_a_fraction_of_the_marks(monkeypatch):
    monkeypatch.setattr(duplicates, "_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(
        duplicates,
        "_stored_features",
        lambda receipt, n, _: features_by_key(
            Record.FromString(
                encode_example(
                    image=b"", label=int(n == 0), id=f"{receipt.shard.name}#{n}", height=1, width=1
                )
            )
        ),
    )
    unused = dict.fromkeys(Receipt.__dataclass_fields__)
    shards = [
        Shard(name=str(n), split="train", num_records=10_000, num_bytes=0, crc32c=0)
        for n in range(100)
    ]

    tracemalloc.start()
    with closing(duplicates.DuplicateSearch()) as search:
        for number, shard in reversed(list(enumerate(shards))):
            marks = np.zeros(10_000, duplicates._MARK)
            marks["image_hash"] = (
                np.arange(10_000) + 9_999 * number
            )  # Each shard's last is the next's first.
            marks["label"] = number == 99
            search.add(Receipt(**unused | {"shard": shard, "marks": base64.b64encode(marks)}))
        receipts = [Receipt(**unused | {"shard": shard}) for shard in shards]
        (warning,) = search.warnings(receipts, ClassLabel(classes=("a", "b")), None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert "Found 1 image under two labels" in warning
    assert "98#9999 (train, a) is the same as 99#0 (train, b)" in warning
    assert peak < 5_000_000  # Of 24 MB.


def test_stretching_is_another_job_and_is_recorded_only_when_given(tmp_path, out):
    files = {"a/1.png": saved(RAMP * 16, "png"), "b/1.png": saved(RAMP.T * 4 + 100, "png")}
    src = make_files(tmp_path / "scans", files)
    shard_images(src, out)
    assert "stretch" not in manifest_of(out).options

    with pytest.raises(DataError, match="other inputs or options"):
        shard_images(src, out, stretch=True)
    summary = run_json("shard", "images", src, out, "--stretch", "--overwrite")

    assert (summary["warnings"], summary["conversions"]) == ([], {"stretched": 2})
    assert manifest_of(out).options["stretch"] is True
    pixels = {r["id"]: decode_pixels(r["image"])[..., 0] for _, r in stored_records(out)}
    assert np.array_equal(pixels[b"a/1.png"], RAMP)
    assert np.array_equal(pixels[b"b/1.png"], RAMP.T)


def test_a_flat_folder_with_one_small_sub_folder_is_not_cut_down_to_that(tmp_path, out):
    src = make_files(tmp_path / "photos", ["best/0.jpg", *(f"{n}.jpg" for n in range(21))])

    with pytest.raises(DataError, match="21 images lie beside the folders of the classes"):
        shard_images(src, out)
