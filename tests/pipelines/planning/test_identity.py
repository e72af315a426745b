import os

import apache_beam as beam
import numpy as np
import pytest

from pipelines import LabelFile, Loader, ShardOptions, SourceImage, shard_images
from pipelines.job import release
from pipelines.job.destination import Destination
from pipelines.shard import run_sharding
from tests.support.sharding import contents_of, make_files, manifest_of, photo, pretend_release
from tfrecord_kit.errors import DataError

ANOTHER_JOB = "other inputs or options"


def make_twin(root, seed=0):
    """Whatever the seed, the files have the same names, sizes and times."""
    make_files(root, {f"{'ab'[n % 2]}/{n}.bmp": photo(seed + n, kind="bmp") for n in range(6)})
    for path in root.glob("*/*"):
        os.utime(path, (10**9, 10**9))
    return root


@pytest.fixture
def src(tmp_path):
    return make_twin(tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def shard_flat_images(out, level, *, version=None, image_version="1"):
    images = [
        SourceImage(id=str(n), path="none", size=4, offset=n, version=image_version)
        for n in range(12)
    ]
    loader = Loader(
        load=lambda image: np.full((2, 2, 3), level + image.offset, np.uint8), version=version
    )
    return run_sharding(beam.Create(images), out, ShardOptions(), loader=loader)


def test_what_another_release_finished_stays_up_to_date(src, out, monkeypatch):
    build = "345404e5"  # Never change it: datasets that users hold were named in this way.
    with monkeypatch.context() as patch:
        pretend_release(patch, "earlier")
        assert shard_images(src, out, resize=8, val_fraction=0.3).build == build
    before = contents_of(out)

    summary = shard_images(src, out, resize=8, val_fraction=0.3)
    with pytest.raises(DataError, match=ANOTHER_JOB):
        shard_images(src, out, resize=9, val_fraction=0.3)

    assert (summary.unchanged, summary.build, contents_of(out)) == (True, build, before)


def test_what_another_release_left_unfinished_is_written_anew(src, out, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("The disk is full.")

    with monkeypatch.context() as patch:
        pretend_release(patch, "earlier")
        patch.setattr(Destination, "publish", fail)
        with pytest.raises(OSError, match="disk is full"):
            shard_images(src, out, min_shards=2)
    assert len(list(out.glob("_work/*/*.json"))) == 2

    with pytest.raises(DataError, match=ANOTHER_JOB):
        shard_images(src, out, min_shards=3)
    assert shard_images(src, out, min_shards=2).shards_reused == 0

    shard_images(src, tmp_path / "clean", min_shards=2)
    assert contents_of(out) == contents_of(tmp_path / "clean")


def test_another_releases_dataset_that_lost_a_shard_comes_back_under_new_names(
    src, out, monkeypatch
):
    with monkeypatch.context() as patch:
        pretend_release(patch, "earlier")
        old = shard_images(src, out, min_shards=2).build
    next(out.glob("*.tfrecord-00001-*")).unlink()

    assert shard_images(src, out, min_shards=2).written == 6
    assert not list(out.glob(f"*{old}*"))


def test_a_change_to_the_code_or_to_a_codec_makes_another_release(tmp_path, monkeypatch):
    fingerprint = release.writer_fingerprint.__wrapped__
    assert {folder.name for folder in release._WRITING_CODE if folder.is_dir()} >= {"images"}
    monkeypatch.setattr(release, "_WRITING_CODE", [make_files(tmp_path, {"a/b.py": b"x = 1"})])
    first = fingerprint()
    assert fingerprint() == first

    make_files(tmp_path, {"a/b.py": b"x = 2"})
    edited = fingerprint()
    monkeypatch.setattr(release, "installed_version", lambda _: "99")

    assert len({first, edited, fingerprint()}) == 3


def test_a_loader_that_gives_other_images_is_another_job(out):
    shard_flat_images(out, 0)

    with pytest.raises(DataError, match=ANOTHER_JOB):
        shard_flat_images(out, 100)


@pytest.mark.parametrize("versions", [{}, {"version": "1", "image_version": ""}], ids=str)
def test_a_job_with_no_versions_to_compare_is_written_again(out, versions):
    first, second = (shard_flat_images(out, 0, **versions) for _ in range(2))

    assert (second.unchanged, second.shards_reused) == (False, 0)
    assert first.build != second.build == manifest_of(out).build


def test_a_loaders_version_stands_for_its_images(out):
    shard_flat_images(out, 0, version="1")

    assert shard_flat_images(out, 100, version="1").unchanged
    with pytest.raises(DataError, match=ANOTHER_JOB):
        shard_flat_images(out, 0, version="2")


def test_the_same_ids_for_other_files_are_another_job(src, out, tmp_path):
    def shard(folder):
        images = [SourceImage(id=path.stem, path=str(path)) for path in folder.glob("*/*")]
        return run_sharding(beam.Create(images), out, ShardOptions())

    shard(src)

    assert shard(src).unchanged
    with pytest.raises(DataError, match=ANOTHER_JOB):
        shard(make_twin(tmp_path / "masks", seed=100))


def test_a_folder_that_has_moved_is_the_same_job(src, out, tmp_path):
    shard_images(src, out)
    (tmp_path / "disk").mkdir()

    assert shard_images(src.rename(tmp_path / "disk" / src.name), out).unchanged


def test_each_choice_of_a_label_files_columns_is_another_job(src, out, tmp_path):
    rows = [f"{n}.bmp,{5 - n}.bmp,{n % 2},{n // 3},{n // 2}" for n in range(6)]
    (tmp_path / "l.csv").write_text("\n".join(["p,q,x,y,g", *rows]))
    choices = [("p", "x", None), ("q", "x", None), ("p", "y", None), ("p", "x", "g")]

    builds = set()
    for path, label, group in choices:
        labels = LabelFile(
            tmp_path / "l.csv", path_column=path, label_column=label, group_column=group
        )
        builds.add(shard_images(src, out, labels=labels, folds=3, dry_run=True).build)

    assert len(builds) == len(choices)
