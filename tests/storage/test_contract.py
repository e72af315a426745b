"""What callers may rely on, whether the path is local or in a bucket."""

import errno
import gc
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tfrecord_kit.errors import OptionError
from tfrecord_kit.storage import absolute, parent, storage_for


@pytest.fixture(params=["local", "gcs", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue(request.param).url


@pytest.fixture
def storage(root):
    return storage_for(root)


@pytest.mark.parametrize("name", ["plain", "a b/é 花 [1]*?.jpg", "100%/a+b#c&d=%2F"])
@pytest.mark.parametrize("data", [b"", b"\r\n--\r\n\x00\xff\r"])
def test_a_file_comes_back_as_written_whatever_its_name(storage, root, name, data):
    path = f"{root}/{name}"
    storage.write(path, data)

    assert storage.read(path) == data
    assert list(storage.walk(root)) == [storage.stat(path)]
    assert storage.stat(path).size == len(data)
    assert storage.read_unchanged(storage.stat(path)) == data


@pytest.mark.parametrize(
    ("offset", "length"), [(0, 1), (3, 4), (3, None), (8, 10**15), (10, 1), (99, None), (2, 0)]
)
def test_a_range_ends_where_the_file_does(storage, root, offset, length):
    storage.write(f"{root}/digits", b"0123456789")

    assert storage.read(f"{root}/digits", offset, length) == b"0123456789"[offset:][:length]


def test_a_copy_replaces_its_target_and_outlives_its_source(storage, root):
    storage.write(f"{root}/old", b"records")
    storage.write(f"{root}/new", b"stale")

    storage.copy(f"{root}/old", f"{root}/new")
    storage.copy(f"{root}/old", f"{root}/new")
    storage.delete(f"{root}/old")

    assert [storage.read(entry.path) for entry in storage.walk(root)] == [b"records"]
    with pytest.raises(FileNotFoundError):
        storage.copy(f"{root}/old", f"{root}/new")


def test_a_disk_without_hard_links_copies_the_bytes(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "old").write_bytes(b"records")

    storage_for(str(tmp_path)).copy(f"{tmp_path}/old", f"{tmp_path}/new")

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"records", b"records"]


def test_a_stream_reads_and_seeks(storage, root):
    data = os.urandom(1_500_000)
    storage.write(f"{root}/file", data)

    with storage.open(f"{root}/file") as stream:
        assert b"".join(iter(lambda: stream.read(70_001), b"")) == data
        stream.seek(-10, io.SEEK_END)
        assert stream.read(99) == data[-10:]
        stream.seek(5)
        assert (stream.read(3), stream.tell()) == (data[5:8], 8)
        assert stream.read() == data[8:]
        assert stream.read() == b""


@pytest.mark.parametrize("name", ["missing", "file/below"])
def test_what_is_missing_is_not_a_failure_of_the_storage(storage, root, name):
    storage.write(f"{root}/file", b"x")
    path = f"{root}/{name}"

    assert storage.stat(path) is None
    assert [*storage.list_dir(path), *storage.walk(path)] == []
    storage.delete(path)
    storage.delete_tree(path)
    for reading in (storage.read, storage.open):
        with pytest.raises(FileNotFoundError, match=name):
            reading(path)


def test_a_folder_holds_nothing_of_a_neighbour_whose_name_starts_alike(storage, root):
    for name in ("set/a", "set/deep/er/b", "set2/c", "set.txt"):
        storage.write(f"{root}/{name}", b"x")

    assert storage.stat(root).is_dir
    assert storage.stat(f"{root}/set").is_dir
    listed = {entry.path: entry.is_dir for entry in storage.list_dir(f"{root}/set")}
    assert listed == {f"{root}/set/a": False, f"{root}/set/deep": True}
    storage.delete_tree(f"{root}/set")
    assert {entry.path for entry in storage.walk(root)} == {f"{root}/set2/c", f"{root}/set.txt"}


@pytest.mark.parametrize("size", [10, 17 << 20])
def test_a_write_that_is_interrupted_leaves_the_old_file(storage, root, size):
    def interrupted_write():
        with storage.writer(f"{root}/file") as stream:
            stream.write(bytes(size))
            raise KeyboardInterrupt

    storage.write(f"{root}/file", b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted_write()
    gc.collect()

    assert [entry.size for entry in storage.walk(root)] == [3]


def test_of_many_who_create_a_file_exactly_one_wins(storage, root):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: storage.create(f"{root}/claim", b"%d" % n), range(8)))

    assert won.count(True) == 1
    assert storage.read(f"{root}/claim") == b"%d" % won.index(True)
    assert len(list(storage.walk(root))) == 1


def test_a_conditional_write_never_replaces_what_it_has_not_seen(storage, root):
    path = f"{root}/manifest"
    assert storage.write_if_unchanged(path, b"1", None)
    first = storage.stat(path)

    assert not storage.write_if_unchanged(path, b"late", None)
    assert storage.write_if_unchanged(path, b"22", first)
    assert not storage.write_if_unchanged(path, b"late", first)
    assert storage.find([path, f"{root}/other"]) == {path: (second := storage.stat(path))}
    assert storage.read(path) == b"22"
    storage.delete(path)
    assert not storage.write_if_unchanged(path, b"late", second)
    assert storage.stat(path) is None


def test_an_edit_that_keeps_the_size_and_a_removal_are_both_noticed(storage, root):
    path = f"{root}/file"
    storage.write(path, b"one")
    if os.path.exists(path):
        os.utime(path, (0, 0))  # Two writes can fall within one tick of a disk's clock.
    entry = storage.stat(path)

    storage.write(path, b"two")
    assert storage.read_unchanged(entry) is None
    storage.delete(path)
    assert storage.read_unchanged(entry) is None


def test_a_bucket_path_survives_pathlib_and_has_the_bucket_as_its_root():
    assert absolute(Path("gs://bucket/set/")) == absolute("gs://bucket/set/") == "gs://bucket/set"
    assert parent("gs://bucket/set") == parent("gs://bucket") == "gs://bucket"
    assert parent("/set") == parent("/") == "/"


def test_other_schemes_are_refused():
    with pytest.raises(OptionError, match="only local paths, gs://, s3:// and https://"):
        storage_for("ftp://bucket/set")
