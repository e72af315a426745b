import os
from dataclasses import replace

import pytest

from pipelines import shard_images
from pipelines.job.destination import Destination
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
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.manifest import encode_manifest


@pytest.fixture
def src(tmp_path):
    return make_classes(tmp_path / "photos", cats=6, dogs=6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_rerun_over_a_finished_dataset_touches_nothing(src, out):
    make_files(src, {"cats/blank.jpg": b""})
    first = shard_images(src, out, min_shards=3)
    times = {path: path.stat().st_mtime_ns for path in (out, *out.iterdir())}

    again = shard_images(src, out, min_shards=3, workers=1)

    assert again == replace(first, shards_reused=3, unchanged=True)
    assert {path: path.stat().st_mtime_ns for path in (out, *out.iterdir())} == times


def test_overwrite_stores_what_no_size_or_time_shows_and_resumes_itself(tmp_path, out, monkeypatch):
    def put(seed):
        src = make_files(tmp_path / "scans", {"a/0.bmp": photo(seed, kind="bmp")})
        os.utime(src / "a/0.bmp", (10**9, 10**9))
        return src

    def fail(*_):
        raise OSError("The disk is full.")

    first, before = shard_images(put(0), out), stored_records(out)
    src = put(1)
    with monkeypatch.context() as patch:
        patch.setattr(Destination, "publish", fail)
        with pytest.raises(OSError, match="disk is full"):
            shard_images(src, out, overwrite=True)
    assert stored_records(out) == before

    second = shard_images(src, out, overwrite=True)

    assert (second.shards_reused, second.unchanged) == (1, False)
    assert stored_records(out) != before
    assert shard_images(src, out).unchanged
    third = shard_images(put(0), out, overwrite=True)
    assert stored_records(out) == before
    assert len({first.build, second.build, third.build}) == 3


def edit_keeping_the_size(src):
    path = src / "cats/0.jpg"
    data, written = path.read_bytes(), path.stat().st_mtime_ns
    path.write_bytes(data[:15] + b"\x48" + data[16:])  # The density in its JFIF header.
    os.utime(path, ns=(written + 1000, written + 1000))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (edit_keeping_the_size, {}),
        (lambda src: (src / "cats/0.jpg").rename(src / "dogs/9.jpg"), {}),
        (lambda src: None, {"resize": 8}),
    ],
    ids=["edit", "move", "option"],
)
def test_a_change_needs_overwrite_and_then_leaves_nothing_stale(
    src, out, tmp_path, change, options
):
    shard_images(src, out)
    make_files(out, {"notes.txt": b"mine", "plots/a.png": b"mine too"})
    before = contents_of(out)
    change(src)

    with pytest.raises(DataError, match=r"other inputs or options. Add --overwrite"):
        shard_images(src, out, **options)
    assert contents_of(out) == before

    assert shard_images(src, out, overwrite=True, **options).shards_reused == 0
    shard_images(src, tmp_path / "clean", **options)
    make_files(tmp_path / "clean", {"notes.txt": b"mine", "plots/a.png": b"mine too"})
    assert contents_of(out) == contents_of(tmp_path / "clean") != before


def test_every_option_that_shapes_the_output_changes_the_build(src, out):
    shaping = {"val_fraction": 0.5, "folds": 2, "short_side": 8, "encoding": "png", "quality": 50}
    shaping |= {"shard_size": "1KB", "min_shards": 2, "seed": 1, "name": "other"}
    shaping |= {"classes": ["dogs", "cats"], "workers": 1}

    builds = {shard_images(src, out, dry_run=True, **{k: v}).build for k, v in shaping.items()}

    assert len(builds) == len(shaping)


@pytest.mark.parametrize(
    "lost", ["*.tfrecord-00001-*", "blocks-*", "manifest.json", "dataset_info.json"]
)
def test_a_rerun_restores_a_file_that_was_lost(src, out, lost):
    shard_images(src, out, min_shards=2)
    whole = contents_of(out)
    next(out.glob(lost)).unlink()

    shard_images(src, out, min_shards=2)

    assert contents_of(out) == whole


def test_a_damaged_manifest_is_replaced_only_on_request(src, out):
    shard_images(src, out)
    (out / "manifest.json").write_text("{")

    with pytest.raises(DataError, match="manifest here is damaged"):
        shard_images(src, out, seed=1)
    shard_images(src, out, seed=1, overwrite=True)

    assert len(stored(out)) == 12
    assert len(list(out.glob("*.tfrecord-*"))) == 1


def test_shards_copied_beside_a_finished_dataset_go_only_with_overwrite(src, out):
    shard_images(src, out)
    own = contents_of(out)
    make_files(out, {"other-train.tfrecord-00000-of-00001-0123abcd": b"records"})
    both = contents_of(out)

    shard_images(src, out)
    assert contents_of(out) == both

    shard_images(src, out, overwrite=True)
    assert len(contents_of(out)) == len(own)
    assert not list(out.glob("other-*"))


def test_a_users_work_folder_that_is_named_like_a_build_is_left_alone(src, out):
    before = contents_of(make_files(out, {"_work/20240101/notes.txt": b"mine"}))

    with pytest.raises(DataError, match="didn't write, such as _work/20240101"):
        shard_images(src, out)

    assert contents_of(out) == before


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "_work/a.txt", "rejects.jsonl"])
def test_a_destination_that_holds_something_else_is_left_alone(src, out, name):
    before = contents_of(make_files(out, {name: b"{}"}))

    with pytest.raises(DataError, match=f"didn't write, such as {name}"):
        shard_images(src, out, overwrite=True)

    assert contents_of(out) == before


def test_an_adopted_dataset_a_file_and_the_source_are_no_destinations(src, out):
    shard_images(src, out)
    adopted = replace(manifest_of(out), shard_root="/data/records")
    (out / "manifest.json").write_bytes(encode_manifest(adopted))

    with pytest.raises(DataError, match="didn't write"):
        shard_images(src, out, seed=1, overwrite=True)
    with pytest.raises(DataError, match="this is no folder"):
        shard_images(src, src / "cats/0.jpg")
    with pytest.raises(OptionError, match="this is the source too"):
        shard_images(src, src)


def test_an_overwrite_that_fails_leaves_the_old_dataset_with_its_own_rejects(src, out):
    shard_images(src, out)
    before = contents_of(out)
    make_files(src, {"cats/blank.jpg": b""})

    with pytest.raises(DataError, match="over the limit") as raised:
        shard_images(src, out, max_rejects=0, overwrite=True)

    assert contents_of(out).items() > before.items()
    assert reject_reasons(out, str(raised.value).split(": ")[0]) == {"cats/blank.jpg": "empty"}
    (src / "cats/blank.jpg").unlink()
    assert shard_images(src, out).unchanged
    assert contents_of(out) == before
