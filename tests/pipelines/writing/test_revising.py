"""No image is published in two splits."""

import json
import shutil
from collections import Counter, defaultdict

import pytest

from pipelines import shard_images
from pipelines.job.encoder import ImageEncoder
from pipelines.writing.shard_writer import ShardWriter
from tests.support.cli import run
from tests.support.sharding import (
    contents_of,
    make_files,
    photo,
    reject_reasons,
    stored,
    stored_records,
    with_comment,
)
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Changes

LEFT_OUT = {"train/a/1.jpg", "val/a/1.jpg", "train/b/2.jpg", "train/a/3.bmp"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def src(tmp_path):
    """Copies of a file, of a photo with other metadata, of pixels, and within one split."""
    files = dict.fromkeys(
        ["train/a/1.jpg", "val/a/1.jpg", "test/a/1.jpg", "test/a/9.jpg"], photo(1)
    )
    files |= {"train/b/2.jpg": photo(2), "val/b/2.jpg": with_comment(photo(2), b"edited")}
    files |= {"train/a/3.bmp": photo(3, kind="bmp"), "val/a/3.tif": photo(3, kind="tiff")}
    files |= {"train/a/4.jpg": photo(4), "train/b/4.jpg": photo(4)}
    others = [f"{split}/b/x{n}.jpg" for split in ("train", "val", "test") for n in range(4)]
    return make_files(make_files(tmp_path / "photos", others), files)


def test_the_lower_copy_is_left_out_and_no_file_is_read_twice(src, out, monkeypatch):
    reads, load = Counter(), ImageEncoder.load
    monkeypatch.setattr("pipelines.planning.plan.measure", lambda *_: [])
    monkeypatch.setattr(
        ImageEncoder,
        "load",
        lambda self, image: (image.rejected or reads.update([image.id]), load(self, image))[1],
    )

    result = run("shard", "images", src, out, "--max-rejects", 0, "--keep-metadata")

    assert reject_reasons(out) == dict.fromkeys(LEFT_OUT, "duplicate")
    assert "4 duplicate" in result.stdout
    assert "--keep-duplicates" in result.stdout
    assert (
        "same image as val/b/2.jpg, which is in validation" in (out / "rejects.jsonl").read_text()
    )
    assert len(stored(out)) == 18
    assert {count for id, count in reads.items() if id.endswith(".jpg")} == {1}
    verdict = json.loads(run("verify", out, "--json").stdout)
    assert verdict["ok"]
    assert "in two splits" not in str(verdict)


@pytest.mark.parametrize("draw", [{"val_fraction": 0.25}, {"folds": 4, "stratify": True}], ids=str)
def test_a_draw_keeps_each_image_in_one_split_and_favours_none(tmp_path, out, draw):
    files = {f"{'ab'[n % 2]}/{n}-{k}.jpg": photo(n, (8, 8)) for n in range(60) for k in range(5)}
    src = make_files(tmp_path / "photos", files)

    shard_images(src, out, **draw)

    splits = defaultdict(set)
    for split, record in stored_records(out):
        splits[record["image"]].add(split)
    assert [len(places) for places in splits.values()] == [1] * 60
    assert min(Counter(split for (split,) in splits.values()).values()) >= 8
    assert shard_images(src, out, update=True, **draw).unchanged


def test_updates_follow_the_copies_that_come_and_go(src, out):
    def update(**options):
        return shard_images(src, out, update=True, **options)

    update()
    assert update().unchanged
    (src / "val/b/2.jpg").unlink()
    make_files(src, {"test/b/new.jpg": (src / "train/b/x0.jpg").read_bytes()})

    assert update().changes == Changes(added=1, removed=1, changed=1)
    assert reject_reasons(out).keys() == LEFT_OUT - {"train/b/2.jpg"} | {"train/b/x0.jpg"}
    assert update().unchanged
    assert update(keep_duplicates=True).changes == Changes(added=4)


def test_copies_that_would_empty_a_split_stop_an_update(src, out):
    shard_images(src, out)
    before = stored(out)
    shutil.copytree(src / "train", src / "test", dirs_exist_ok=True)

    with pytest.raises(DataError, match="would remove the whole split train"):
        shard_images(src, out, update=True)

    assert stored(out) == before
    assert not shard_images(src, out, update=True, allow_removals=True).splits["train"].num_examples


def test_a_job_that_stops_among_its_revisions_resumes(src, out, tmp_path, monkeypatch):
    write = ShardWriter.write

    def fail_in_train(self, task):
        if task.revision and task.shard.split == "train":
            raise OSError("The disk is full.")
        return write(self, task)

    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "write", fail_in_train)
        with pytest.raises(OSError, match="disk is full"):
            shard_images(src, out)

    shard_images(src, out)
    shard_images(src, tmp_path / "unbroken")
    assert contents_of(out) == contents_of(tmp_path / "unbroken")


def test_a_late_second_try_at_a_shard_puts_no_copy_back(src, out, monkeypatch):
    write = ShardWriter.write

    def revise_then_write_again(self, task):
        receipt = write(self, task)
        if task.revision:
            assert write(self, task._replace(revision=None)).shard == receipt.shard
        return receipt

    monkeypatch.setattr(ShardWriter, "write", revise_then_write_again)

    assert shard_images(src, out).rejected == 4
    assert not LEFT_OUT & stored(out).keys()
