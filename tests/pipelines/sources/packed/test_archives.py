import os
import struct
import zipfile
import zlib

import pytest

from pipelines import ShardOptions, shard_images
from pipelines.job.monitor import JobMonitor
from pipelines.sources.layout import divide
from pipelines.sources.packed.archives import find_archive, list_archive, open_archive
from pipelines.sources.packed.scratch import Scratch
from tests.support.archives import Link, make_archive, photos_named, tar_bytes, zip_bytes
from tests.support.cli import run_json
from tests.support.gcs.server import FAULTS
from tests.support.sharding import make_files, photo, reject_reasons, stored, stored_records
from tfrecord_kit.errors import DataError

PETS = photos_named("cats/1.jpg", "cats/2.jpg", "dogs/1.jpg")
PET_CLASSES = {id: ("train", id[:4]) for id in PETS}
MESSY = {
    **photos_named("train/cats/1.jpg", "train/cats/deep/é.jpg", "train/dogs/no_extension"),
    **photos_named("val/val/cats/1.jpg", "test/1.jpg", "stray.jpg", "train/cats/.thumbs/1.jpg"),
    "train/dogs/2.png": photo(2, kind="bmp"),
    "train/dogs/blank.jpg": b"",
    "train/dogs/page.jpg": b"<html>Not found</html>",
    "train/dogs/notes.txt": b"good dogs",
}


def below(top, files):
    return {f"{top}/{name}": data for name, data in files.items()}


def images_in(archive):
    folder, warnings = open_archive(archive, JobMonitor())
    tasks = divide(folder, has_label_file=False, classes=None)
    return list_archive(archive, folder, tasks, warnings)


def listed(src, text_encoding=None):
    """Each image by its id, without running a job."""
    scratch = Scratch(str(src.parent / "unused"), ShardOptions(dry_run=True))
    archive = find_archive(str(src), scratch, text_encoding)
    return {image.id: image for image in images_in(archive)}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    summary = shard_images(make_files(folder / "pets", MESSY), folder / "out")
    return summary, folder / "out"


@pytest.mark.parametrize("ending", ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"])
def test_an_archive_gives_what_its_unpacked_folder_gives(tmp_path, out, unpacked, ending):
    expected, folder_out = unpacked

    summary = shard_images(make_archive(tmp_path / f"pets.{ending}", below("top", MESSY)), out)

    assert stored_records(out) == stored_records(folder_out)
    assert vars(summary) | {"dest": "", "build": ""} == vars(expected) | {"dest": "", "build": ""}
    assert (summary.found, summary.written, summary.rejected) == (len(MESSY), 6, 2)
    assert reject_reasons(out) == reject_reasons(folder_out)
    assert sorted(path.name[:8] for path in out.iterdir() if not path.match("blocks-*")) == sorted(
        path.name[:8] for path in folder_out.iterdir() if not path.match("blocks-*")
    )


def test_what_macos_adds_is_counted_and_the_top_folder_is_still_the_only_one(tmp_path, out):
    extras = {"__MACOSX/pets/cats/._1.jpg": b"\0\5\x16\7", ".DS_Store": b"x", "pets/cats/": b""}

    summary = shard_images(make_archive(tmp_path / "a.zip", below("pets", PETS) | extras), out)

    assert stored(out) == PET_CLASSES
    assert (summary.found, summary.ignored_by_reason) == (5, {"hidden": 2})


def test_a_folder_in_an_archive_can_be_the_source(tmp_path, out):
    files = below("top/photos", PETS) | photos_named("top/masks/1.png")
    archive = make_archive(tmp_path / "a.zip", files)

    summary = shard_images(archive / "photos", out)

    assert stored(out) == PET_CLASSES
    assert summary.ignored_by_reason == {"outside_source": 1}
    assert listed(archive / "top/photos").keys() == listed(archive / "photos").keys()
    with pytest.raises(DataError, match=r"holds no folder fotos\. .* top, top/masks, top/photos"):
        listed(archive / "fotos")


@pytest.mark.parametrize(
    ("name", "labels"), [("a.zip", "a.zip/top/train.csv"), ("a.tar.gz", "train.csv")]
)
def test_the_label_file_and_the_class_list_may_be_inside(tmp_path, out, monkeypatch, name, labels):
    files = photos_named("train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg")
    files["train.csv"] = "id;label\r\n1;chat\r\n2;bête\r\n9;chat\r\n".encode("utf-16")
    files["classes.txt"] = "chat\nbête\n".encode()
    make_archive(tmp_path / name, below("top", files))
    monkeypatch.chdir(tmp_path)

    flags = "--labels", labels, "--classes", f"{name}/classes.txt"
    summary = run_json("shard", "images", name, out, *flags)

    assert stored(out) == {
        "train/1.jpg": ("train", "chat"),
        "train/2.jpg": ("train", "bête"),
        "test/1.jpg": ("test", None),
    }
    assert summary["classes"] == ["chat", "bête"]
    assert summary["ignored_by_reason"] == {"not_an_image": 2, "not_in_label_file": 1}
    assert reject_reasons(out) == {"9": "missing"}


def test_a_label_file_that_lies_elsewhere_in_the_archive_is_pointed_out(tmp_path, out):
    archive = make_archive(tmp_path / "a.tar", PETS | {"meta/v2/l.csv": b"cats/1.jpg,a"})

    with pytest.raises(DataError, match=f"holds no file l.csv. Give {archive}/meta/v2/l.csv"):
        shard_images(archive, out, labels=archive / "l.csv")


@pytest.mark.parametrize("name", ["train.tar", "train.tar.gz"])
def test_each_tar_in_a_tar_is_a_class_as_in_imagenet(tmp_path, out, name):
    wnids = {wnid: photos_named(f"{wnid}_1.JPEG", f"{wnid}_2.JPEG") for wnid in ("n01", "n02")}
    inner = {f"{wnid}.tar": tar_bytes(files) for wnid, files in wnids.items()}

    summary = shard_images(make_archive(tmp_path / name, inner), out)

    images = {record["id"].decode(): record["image"] for _, record in stored_records(out)}
    assert images == below("n01", wnids["n01"]) | below("n02", wnids["n02"])
    assert (summary.classes, summary.found) == (("n01", "n02"), 4)


def test_an_archive_beside_images_is_left_shut_with_a_warning(tmp_path):
    files = {"backup.tar": tar_bytes(PETS), "odd.tar": b"no tar", **PETS}

    images = listed(make_archive(tmp_path / "a.tar", files))

    assert {id for id, image in images.items() if not image.ignored} == PETS.keys()
    assert "2 more archives, such as backup.tar" in images["cats/1.jpg"].warnings[0]


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("a.zip", {"train.zip": zip_bytes(PETS)}, "1 more archive, such as train.zip.*unpack this"),
        ("a.zip", {"train.zip": bytes(200_000), "logo.jpg": photo(0)}, "unpack this"),
        ("a.tar", {"n01.tar": tar_bytes(PETS)[:2000]}, "a.tar/n01.tar: the archive is cut off"),
    ],
)
def test_inner_archives_that_cannot_be_read_are_named(tmp_path, name, files, message):
    with pytest.raises(DataError, match=message):
        listed(make_archive(tmp_path / name, files))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_members_name_is_only_an_id(tmp_path, name):
    names = ["../../cats/1.jpg", f"{tmp_path}/2.jpg", "dogs\\1.jpg", "./dogs//2.jpg"]
    archive = make_archive(tmp_path / name, photos_named(*names))
    out = tmp_path / "deep" / "out"

    shard_images(archive, out)

    assert stored(out).keys() == {"cats/1.jpg", names[1][1:], "dogs/1.jpg", "dogs/2.jpg"}
    assert {path for path in tmp_path.rglob("*") if out not in path.parents} == {
        archive,
        out.parent,
        out,
    }


def test_links_lead_where_they_would_on_a_disk_but_never_out_of_the_archive(tmp_path, out):
    outside = make_files(tmp_path / "outside", ["1.jpg"]) / "1.jpg"
    links = {
        "cats/hard.jpg": Link("cats/1.jpg", hard=True),
        "cats/soft.jpg": Link("../dogs/1.jpg"),
        "cats/up": Link(".."),
        "cats/self.jpg": Link("self.jpg"),
        "cats/absolute.jpg": Link(str(outside)),
        "cats/relative.jpg": Link("../../outside/1.jpg"),
        "wolves": Link("dogs"),
    }

    shard_images(make_archive(tmp_path / "a.tar.gz", PETS | links), out)

    images = {record["id"].decode(): record["image"] for _, record in stored_records(out)}
    cat, dog = PETS["cats/1.jpg"], PETS["dogs/1.jpg"]
    assert images == PETS | {"cats/hard.jpg": cat, "cats/soft.jpg": dog, "wolves/1.jpg": dog}
    broken = ("cats/self.jpg", "cats/absolute.jpg", "cats/relative.jpg")
    assert reject_reasons(out) == dict.fromkeys(broken, "broken_link")


def test_a_link_in_a_zip_is_followed(tmp_path):
    images = listed(make_archive(tmp_path / "a.zip", PETS | {"cats/3.jpg": Link("2.jpg")}))

    assert images["cats/3.jpg"].offset == images["cats/2.jpg"].offset > 0


def test_links_that_multiply_without_end_are_refused(tmp_path):
    links = {f"{n}/{side}": Link(f"../{n + 1}") for n in range(30) for side in "ab"}

    with pytest.raises(DataError, match="repeat its files over 100 times"):
        listed(make_archive(tmp_path / "a.tar", links | photos_named("30/1.jpg")))


def test_the_last_member_of_a_name_counts_and_the_others_are_counted(tmp_path, out):
    files = [("cats/1.jpg", photo(1)), ("dogs", b"x"), *PETS.items()]

    summary = shard_images(make_archive(tmp_path / "a.tar", files), out)

    assert {record["image"] for _, record in stored_records(out)} == set(PETS.values())
    assert (summary.found, summary.ignored_by_reason) == (5, {"replaced": 2})


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_members_version_follows_its_bytes_alone(tmp_path, name):
    before = listed(make_archive(tmp_path / name, PETS))
    edited = PETS["cats/2.jpg"][:-3] + b"\0\xff\xd9"
    files = photos_named("cats/0.jpg") | PETS | {"cats/2.jpg": edited}

    after = listed(make_archive(tmp_path / name, files))

    assert [id for id in PETS if before[id].version != after[id].version] == ["cats/2.jpg"]
    assert all(after[id].size == len(data) for id, data in files.items())


@pytest.mark.parametrize(
    ("encoding", "given", "warns"),
    [("utf-8", None, False), ("cp437", None, True), ("cp1252", "cp1252", False)],
)
def test_names_in_a_zip_that_does_not_declare_their_encoding(tmp_path, encoding, given, warns):
    name = "bête".encode(encoding)
    data = zip_bytes(PETS | photos_named("Q" * len(name) + "/1.jpg"))
    (tmp_path / "a.zip").write_bytes(data.replace(b"Q" * len(name), name))

    image = listed(tmp_path / "a.zip", given)["bête/1.jpg"]

    assert any("--text-encoding" in text for text in image.warnings) == warns


def test_a_legacy_name_that_happens_to_be_valid_utf8_is_read_like_its_neighbours(tmp_path):
    data = zip_bytes(photos_named("QQ/1.jpg", "ZZ/1.jpg"))
    data = data.replace(b"QQ/", "猫/".encode("gbk")).replace(b"ZZ/", "狗/".encode("gbk"))
    (tmp_path / "a.zip").write_bytes(data)

    assert listed(tmp_path / "a.zip", "gbk").keys() == {"猫/1.jpg", "狗/1.jpg"}


def test_a_zips_unicode_spelling_of_a_name_counts_unless_it_is_stale(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, true_name in ("___/1.jpg", "кот"), ("___/2.jpg", "пёс"), ("new/1.jpg", "old"):
            checksum = zlib.crc32(name.replace("new", "old").encode())
            field = struct.pack("<BI", 1, checksum) + f"{true_name}/1.jpg".encode()
            info = zipfile.ZipInfo(name)
            info.extra = struct.pack("<HHBHH", 0x5455, 1, 0, 0x7075, len(field)) + field
            archive.writestr(info, photo(1))

    assert listed(tmp_path / "a.zip").keys() == {"кот/1.jpg", "пёс/1.jpg", "new/1.jpg"}


def test_a_damaged_member_of_a_zip_is_rejected_and_the_rest_are_written(tmp_path, out):
    data = zip_bytes(PETS, zipfile.ZIP_STORED)
    part = PETS["cats/2.jpg"][-40:]
    (tmp_path / "a.zip").write_bytes(data.replace(part, b"\1" + part[1:]))

    shard_images(tmp_path / "a.zip", out)

    assert (len(stored(out)), reject_reasons(out)) == (2, {"cats/2.jpg": "corrupt"})


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_member_over_the_limit_is_rejected_and_never_stored(tmp_path, out, monkeypatch, name):
    monkeypatch.setattr("tfrecord_kit.images.rejection.MAX_FILE_BYTES", 100_000)
    monkeypatch.setattr("pipelines.sources.packed.tar_listing.MAX_FILE_BYTES", 100_000)
    sizes, real_replace = [], os.replace
    monkeypatch.setattr(
        os, "replace", lambda a, b: (sizes.append(os.path.getsize(a)), real_replace(a, b))
    )

    shard_images(make_archive(tmp_path / name, PETS | {"cats/big.jpg": bytes(100_001)}), out)

    assert (stored(out), reject_reasons(out)) == (PET_CLASSES, {"cats/big.jpg": "too_large"})
    assert max(sizes) < 100_000


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archive_that_changes_under_the_job_fails_it(tmp_path, name):
    path = make_archive(tmp_path / name, PETS)
    archive = find_archive(str(path), Scratch(str(tmp_path / "out"), ShardOptions()), None)
    image = listed(path)["cats/2.jpg"]
    assert archive.loader().load(image) == PETS["cats/2.jpg"]

    make_archive(path, {"new.txt": b"x" * 9999} | PETS)

    with pytest.raises(DataError, match="changed while the job ran"):
        archive.loader().load(image)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("fault", [*FAULTS, "corrupt"])
def test_a_member_in_a_bucket_takes_one_request_and_survives_a_fault(tmp_path, gcs, name, fault):
    data = photo(0, size=(200, 200))
    path = gcs.put(name, make_archive(tmp_path / name, {"1.jpg": data}).read_bytes())
    archive = find_archive(path, Scratch(str(tmp_path / "out"), ShardOptions()), None)
    (image,) = images_in(archive)
    before = len(gcs.server.requests)
    assert (archive.loader().load(image), len(gcs.server.requests)) == (data, before + 1)
    faults = [fault]
    gcs.server.intercept = lambda _: faults.pop() if faults else None

    assert (archive.loader().load(image), faults) == (data, [])


def test_another_folders_label_file_is_not_taken_for_the_sources(tmp_path, out):
    files = photos_named("train/1.jpg", "test/1.jpg") | {"test/y.csv": b"file,label\n1.jpg,cat\n"}
    src = make_archive(tmp_path / "a.zip", files)

    with pytest.raises(DataError, match=r"no file y\.csv\. Give .*a\.zip/test/y\.csv"):
        shard_images(src / "train", out, labels="y.csv")


@pytest.mark.parametrize(
    ("later", "warns"), [(PETS["cats/1.jpg"], False), (photo(7), True)], ids=["same", "other"]
)
def test_an_image_that_a_different_one_replaces_gets_a_warning(tmp_path, later, warns):
    src = make_archive(tmp_path / "a.tar", [*PETS.items(), ("cats/1.jpg", later)])

    warnings = listed(src)["cats/1.jpg"].warnings

    assert any("left out 1 image, such as cats/1.jpg" in text for text in warnings) == warns


def test_a_label_file_with_a_legacy_name_is_found_in_a_zip(tmp_path, out):
    data = zip_bytes(photos_named("1.jpg") | {"QQQQ.csv": b"file,label\n1.jpg,cat\n"})
    (tmp_path / "a.zip").write_bytes(data.replace(b"QQQQ", "标签".encode("gbk")))

    shard_images(tmp_path / "a.zip", out, labels="标签.csv", text_encoding="gbk")

    assert stored(out) == {"1.jpg": ("train", "cat")}


def test_a_zip_whose_class_names_would_be_garbled_is_refused(tmp_path):
    data = zip_bytes(PETS | photos_named("QQQ/1.jpg")).replace(b"QQQ/", "кот/".encode("cp866"))
    (tmp_path / "a.zip").write_bytes(data)

    with pytest.raises(DataError, match="give --text-encoding"):
        listed(tmp_path / "a.zip")
    assert "кот/1.jpg" in listed(tmp_path / "a.zip", "cp866")
