import errno
import fcntl
import itertools
import os
import random
import shutil

import pytest

from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage import streaming_file
from tfrecord_kit.storage.local import LocalStorage

storage = LocalStorage()


def failing_with(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_named_pipe_never_blocks(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (entry,) = storage.walk(str(tmp_path))

    assert storage.read_unchanged(entry) == b""
    for reading in (storage.read, storage.open):
        with pytest.raises(StorageError, match=r"pipe\.jpg: this is a pipe"):
            reading(entry.path)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_file_that_became_something_else_has_changed(tmp_path, make):
    (tmp_path / "file").write_bytes(b"x")
    entry = storage.stat(str(tmp_path / "file"))
    os.remove(entry.path)
    make(entry.path)

    assert storage.read_unchanged(entry) is None


def test_links_are_followed_but_not_loops(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "file").write_bytes(b"x")
    for name, target in {"in": "../outside", "loop": ".", "gone": "no", "self": "self"}.items():
        (tmp_path / "set" / name).symlink_to(target)

    entries = storage.walk(str(tmp_path / "set"))

    found = {os.path.relpath(e.path, tmp_path / "set"): e.is_broken_link for e in entries}
    assert found == {"in/file": False, "gone": True, "self": True}


@pytest.mark.parametrize("name", ["a\0b", "x" * 300])
def test_a_name_that_no_file_can_have_is_missing(tmp_path, name):
    assert storage.stat(f"{tmp_path}/{name}") is None


def test_a_disk_without_hard_links_or_fsync_still_has_one_creator(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    monkeypatch.setattr(os, "fsync", failing_with(errno.EINVAL))

    assert storage.create(f"{tmp_path}/claim", b"first")
    assert not storage.create(f"{tmp_path}/claim", b"second")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"first"]


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing_with(errno.ENOSPC))

    with pytest.raises(StorageError, match=r"shard: No space left on device\. Free some space"):
        storage.write(f"{tmp_path}/shard", b"x")
    assert list(tmp_path.iterdir()) == []


def test_a_write_that_the_disk_loses_midway_fails_the_file(tmp_path, monkeypatch):
    reports, set_flags = iter([failing_with(errno.EIO)]), fcntl.fcntl  # In the writing thread.
    monkeypatch.setattr(fcntl, "fcntl", lambda *call: next(reports, set_flags)(*call))

    with pytest.raises(StorageError, match="shard: Input/output error"):
        storage.write(f"{tmp_path}/shard", bytes(9_000_000))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("refused", ["nothing", "the flag", "the write"])
def test_a_long_file_is_whole_whether_or_not_the_disk_takes_direct_writes(
    tmp_path, monkeypatch, refused
):
    data, set_flags = random.Random(0).randbytes(9_000_001), fcntl.fcntl
    if refused == "the flag":
        refuse = failing_with(errno.EINVAL)
        monkeypatch.setattr(fcntl, "fcntl", lambda *call: (refuse if call[2] else set_flags)(*call))
    elif refused == "the write":  # It isn't a whole number of the disk's blocks.
        monkeypatch.setattr(streaming_file, "_PART_BYTES", 1_000_003)

    with storage.writer(f"{tmp_path}/shard") as stream:
        for begin, end in itertools.pairwise([0, 5, 70_000, 70_001, 8_400_000, len(data)]):
            stream.write(data[begin:end])
            assert stream.tell() == end

    assert (tmp_path / "shard").read_bytes() == data


def test_a_folder_removed_during_a_write_is_not_taken_for_a_missing_input(tmp_path):
    with pytest.raises(StorageError, match="removed while"), storage.writer(f"{tmp_path}/a/b"):
        shutil.rmtree(tmp_path / "a")


def test_a_tree_is_removed_although_another_job_is_removing_it_too(tmp_path, monkeypatch):
    for name in "abc":
        storage.write(f"{tmp_path}/work/{name}", b"x")
    unlink = os.unlink
    monkeypatch.setattr(os, "unlink", lambda *a, **k: [unlink(*a, **k) for _ in range(2)])

    storage.delete_tree(f"{tmp_path}/work")

    assert list(tmp_path.iterdir()) == []
