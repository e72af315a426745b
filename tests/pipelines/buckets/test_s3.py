import signal
import subprocess
import threading

import pytest

from pipelines import shard_images
from tests.support.archives import make_archive
from tests.support.cli import TFRK
from tests.support.datasets import write_dataset
from tests.support.sharding import contents_of, make_classes
from tfrecord_kit.dataset.publishing import Publication, publish
from tfrecord_kit.errors import StorageError
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.storage import storage_for


def shards_and_index(folder):
    """Their bytes. Their names hold the build, which tells one source from another."""
    manifest = find_manifest(str(folder))
    paths = [f"{folder}/{file.name}" for file in (*manifest.shards, manifest.index)]
    return [storage_for(path).read(path) for path in paths]


def test_a_job_from_s3_to_s3_that_is_killed_and_resumed_gives_a_local_jobs_bytes(s3, tmp_path):
    photos = make_classes(tmp_path / "photos", cats=4, dogs=4)
    source, dest = s3.upload(photos, "photos"), f"{s3.url}/set"
    receipt_stored = threading.Event()

    def kill():
        receipt_stored.wait(60)
        job.kill()

    s3.fail(r"PUT \S+/_work/.*-00000-of-", hold=receipt_stored.set)
    s3.fail(r"PUT \S+-00001-of-", status=500, hold=kill)
    with subprocess.Popen([TFRK, "shard", "images", source, dest, "--min-shards", "2"]) as job:
        assert job.wait() == -signal.SIGKILL
    s3.fail(r"GET \S+jpg", times=3, status=503)

    assert shard_images(source, dest, min_shards=2).shards_reused == 1
    shard_images(photos, tmp_path / "set", min_shards=2)
    assert shards_and_index(dest) == shards_and_index(tmp_path / "set")
    assert not storage_for(dest).stat(f"{dest}/_work")


def test_an_archive_on_s3_is_sharded_like_a_local_one(s3, tmp_path):
    photos = contents_of(make_classes(tmp_path / "photos", cats=2, dogs=2))
    files = {name: data for name, data in photos.items() if data}
    (tmp_path / "archives").mkdir()
    for name in ("a.zip", "a.tar.gz"):
        archive = make_archive(tmp_path / "archives" / name, files)
        shard_images(f"{s3.upload(archive.parent, 'in')}/{name}", f"{s3.url}/{name}/set")
        shard_images(archive, tmp_path / name / "set")

        assert shards_and_index(f"{s3.url}/{name}/set") == shards_and_index(tmp_path / name / "set")


def test_a_job_that_stalls_before_publishing_leaves_the_next_jobs_manifest(s3, tmp_path):
    dest = f"{s3.url}/set"
    storage, path = storage_for(dest), f"{dest}/manifest.json"
    stalled = Publication(find_manifest(str(write_dataset(tmp_path))), None)

    with pytest.raises(StorageError, match="another job has just written it"):
        publish(dest, stalled, guard=lambda: storage.write(path, b"theirs"))

    assert storage.read(path) == b"theirs"
