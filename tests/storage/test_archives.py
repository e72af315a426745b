import gzip
import io
import itertools
import random
import tarfile
import zipfile

import pytest

from tests.support.archives import tar_bytes, zip_bytes
from tfrecord_kit.errors import DataError
from tfrecord_kit.storage.archives.inner_files import read_inner_file
from tfrecord_kit.storage.archives.kinds import archive_kind
from tfrecord_kit.storage.archives.tars import open_tar
from tfrecord_kit.storage.archives.zips import DamagedMemberError, list_zip, read_zip_member

FILES = {
    "noise": random.Random(0).randbytes(3000),
    "a/" + "long" * 200: b"abc" * 999,
    "a/empty": b"",
    "last": b"x",
}
TAR, ZIP = tar_bytes(FILES), zip_bytes(FILES)
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def contents(path, data):
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    path = str(path)
    if (kind := archive_kind(path)) == "zip":
        return {member.name: read_zip_member(path, member) for member in list_zip(path)[0]}
    with open_tar(path, kind) as tar:
        return {member.name: b"".join(tar.chunks(member.size)) for member in tar.members()}


def patched(data, signature, offset, new):
    start = data.index(signature) + offset
    return data[:start] + new + data[start + len(new) :]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_of_zipfile_is_read(tmp_path, method):
    assert contents(tmp_path / "a.zip", zip_bytes(FILES, method)) == FILES


def test_zip64_is_read(tmp_path, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(zipfile, "ZIP64_LIMIT", 10)
        patches.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
        data = zip_bytes(FILES)

    assert b"PK\x06\x06" in data
    assert contents(tmp_path / "a.zip", data) == FILES


@pytest.mark.parametrize("data", [ZIP, TAR, tar_bytes(FILES, "xz")], ids=["zip", "tar", "xz"])
def test_the_kind_follows_from_the_bytes_whatever_the_name(tmp_path, data):
    assert contents(tmp_path / "download", data) == contents(tmp_path / "a.tar.gz", data) == FILES


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_member_that_understates_its_size_is_not_unpacked_past_it(tmp_path, method):
    (tmp_path / "a.zip").write_bytes(zip_bytes({"bomb": bytes(1_000_000)}, method))
    member = list_zip(str(tmp_path / "a.zip"))[0][0]._replace(size=10)

    assert read_zip_member(str(tmp_path / "a.zip"), member, 99) == bytes(10)
    with pytest.raises(DamagedMemberError, match="checksum"):
        read_zip_member(str(tmp_path / "a.zip"), member)


@pytest.mark.parametrize("kind", ["zip", "", "gz", "bz2", "xz", "zst"])
def test_an_archive_that_is_cut_anywhere_is_refused_as_cut(tmp_path, kind):
    data = ZIP if kind == "zip" else tar_bytes(FILES, kind)
    end = len(data) if kind else len(data.rstrip(b"\0")) + 1022  # Within a plain tar's end mark.

    for length in {*range(512, end, 256), *range(300, end, 97), end - 1}:
        with pytest.raises(DataError, match="the archive is cut off"):
            contents(tmp_path / "a", data[:length])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.zip", patched(ZIP, b"PK\x01\x02", 8, b"\1"), "is encrypted"),
        ("a.zip", patched(ZIP, b"PK\x01\x02", 10, b"\x09"), "noise is compressed with Deflate64"),
        ("a.zip", patched(ZIP, b"PK\x05\x06", 4, b"\2")[900:], "one part of a split archive"),
        ("a.zip", ZIP[:100] + ZIP[200:], "a part of it is missing"),
        ("a.z01", b"PK\x07\x08" + ZIP[:900], "one part of a split archive"),
        ("a.zip.001", ZIP[:900], "one part of a split archive"),
        ("a.tar.gz.ab", b"middle", "one part of a split archive"),
        ("a.tar", patched(TAR, b"last", 0, b"lost"), r"is damaged \(no valid header"),
        ("a.tar", patched(TAR, b"last", 0, bytes(512)), "data follows the archive's end"),
        ("a.tar", TAR + TAR, "several tars in a row"),
        ("a.tar", TAR[:1024] + bytes(5_000_000), "is cut off"),
        ("a.tgz", gzip.compress(TAR)[:-8] + bytes(8), r"is damaged \(CRC"),
        ("a.gz", gzip.compress(b"path,label\n" * 99), "holds no tar archive"),
        ("a.gz", gzip.compress(b"path,label\n"), "holds no tar archive"),
        ("a.zip", b"<!DOCTYPE html><title>Sign in", "a web page"),
        ("a.tar", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.7z", b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
        ("a.zip", b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, name, data, cause):
    with pytest.raises(DataError, match=f"^{tmp_path / name}: .*{cause}"):
        contents(tmp_path / name, data)


@pytest.mark.parametrize(("kind", "size"), [(tarfile.XHDTYPE, 10**10), (tarfile.REGTYPE, -512)])
def test_a_header_with_an_absurd_size_is_refused_at_once(tmp_path, kind, size):
    info = tarfile.TarInfo("a")
    info.type, info.size = kind, size

    with pytest.raises(DataError, match="is damaged"):
        contents(tmp_path / "a.tar", TAR[:3584] + info.tobuf(tarfile.GNU_FORMAT) + TAR)


def test_an_inner_file_is_the_last_of_its_name_and_follows_the_archive(tmp_path):
    path = tmp_path / "a.tar"
    path.write_bytes(tar_bytes([("top/l.csv", b"old"), ("top/l.csv", b"new")]))
    assert read_inner_file(f"{path}/l.csv") == read_inner_file(f"{path}/top/l.csv") == b"new"

    path.write_bytes(zip_bytes({"l.csv": b"newer", "top/l.csv": b"other"}))

    assert read_inner_file(f"{path}/l.csv") == b"newer"
    assert read_inner_file(f"{tmp_path}/absent/l.csv") is None


def test_a_zip_over_4_gib_whose_offsets_wrap_around_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 2**32)
    small, path, hole = io.BytesIO(), tmp_path / "a.zip", 2**31
    with zipfile.ZipFile(small, "w") as archive:
        for name in ("first", "filler", "second", "filler2", "third"):
            archive.writestr(name, name)
        _, filler, second, filler2, third = archive.infolist()
        cuts = [0, second.header_offset, third.header_offset, None]
        filler.compress_size += hole
        filler2.compress_size += hole
        second.header_offset += hole
        filler2.header_offset += hole
    with open(path, "wb") as sparse:
        for start, end in itertools.pairwise(cuts):
            sparse.seek(hole if start else 0, 1)
            sparse.write(small.getvalue()[start:end])

    members = list_zip(str(path))[0][::2]

    assert [read_zip_member(str(path), m) for m in members] == [b"first", b"second", b"third"]


@pytest.mark.parametrize(
    "data",
    [
        TAR + b"a signature",
        gzip.compress(TAR + b"a signature"),
        gzip.compress(TAR) + b"a signature",
    ],
    ids=["plain", "within gzip", "after gzip"],
)
def test_bytes_may_follow_a_tars_end(tmp_path, data):
    assert contents(tmp_path / "a", data) == contents(tmp_path / "b", TAR)
