import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support.checking import damage_record, refusal, verdict, write_records
from tests.support.cli import run
from tests.support.datasets import write_dataset
from tfrecord_kit.checking.scan import scanning
from tfrecord_kit.checking.verify import grouping
from tfrecord_kit.checking.verify.fingerprints import FINGERPRINT, describe, fingerprints_of
from tfrecord_kit.checking.verify.similar import similar_groups
from tfrecord_kit.dataset.foreign.inference import infer_schema
from tfrecord_kit.dataset.locating import locate


def picture(n, size=(240, 180)):
    coarse = np.random.default_rng(n).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.BICUBIC)


def saved(image, kind="jpeg", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def again(n):
    return saved(picture(n).resize((160, 120)), quality=60)


def write(folder, compression=None, **splits):
    for split, files in splits.items():
        records = [
            {"image": file, "label": n % 2, "id": f"{split}{n}".encode()}
            for n, file in enumerate(files)
        ]
        write_records(folder / f"{split}.tfrecord{'.gz' * bool(compression)}", records, compression)
    return folder


def firsts_of(images):
    return grouping.first_of_group(fingerprints_of(images)).tolist()


@pytest.fixture
def originals():
    return [saved(picture(n), quality=90) for n in range(6)]


def test_a_near_copy_in_another_split_is_a_problem(tmp_path, originals):
    write(tmp_path, train=[*originals, again(0)], validation=[again(9), again(4)])

    report, text = verdict(tmp_path, "--similar"), run("verify", tmp_path, "--similar").stdout

    assert report["similar"] == [["validation1", "train4"], ["train0", "train6"]]
    assert [(p["ids"], p["record"]) for p in report["problems"]] == [(["validation1"], 1)]
    assert "train4 (train)" in text
    assert "2 groups, 1 across splits" in text
    assert "OK" not in text
    assert "repair" not in text
    assert verdict(tmp_path)["similar"] is None


def test_near_copies_within_a_split_are_only_a_warning(tmp_path, originals):
    report = verdict(write(tmp_path, train=[again(2), *originals]), "--similar")

    assert report["ok"]
    assert "Near copies in one split: train3 (train), train0 (train)." in report["warnings"]


def test_every_way_to_store_a_picture_gives_a_near_copy():
    image, exif = picture(1, (800, 600)), Image.Exif()
    exif[0x0112] = 6
    copies = [
        saved(image),
        saved(image, progressive=True),
        saved(image.convert("L")),
        saved(image.convert("CMYK")),
        saved(image.rotate(90, expand=True), exif=exif),
        *(saved(image.resize((100, 100)), kind) for kind in ("png", "webp", "gif", "bmp")),
        np.asarray(image),
        np.asarray(image.convert("L"))[..., None],
    ]

    assert firsts_of([*copies, saved(picture(2))]) == [0] * len(copies) + [len(copies)]


def test_plain_images_that_look_alike_are_grouped_only_if_identical_and_not_blank():
    rng, images = np.random.default_rng(0), []
    for n in range(4):
        framed = Image.new("L", (200, 200), 255)
        ImageDraw.Draw(framed).rectangle((10, 10, 190, 190), outline=0, width=8)
        ImageDraw.Draw(framed).text((90, 90), str(n), 0)
        ramp = Image.linear_gradient("L").point(lambda value, n=n: value // 2 + n)
        dark = Image.fromarray(rng.integers(0, 12, (200, 200), dtype=np.uint8))
        disc, mask = Image.new("RGB", (200, 200)), Image.new("L", (200, 200))
        ImageDraw.Draw(mask).ellipse((10, 10, 190, 190), 255)
        disc.paste(picture(n, (200, 200)).point(lambda value: 140 + value // 8), mask=mask)
        images += map(saved, (Image.new("L", (64, 64), 250 + n), framed, ramp, dark, disc))

    blank, framed = images[:2]
    assert firsts_of([*images, blank, framed]) == [*range(len(images) + 1), 1]


def test_the_search_finds_the_pairs_among_thousands():
    rng = np.random.default_rng(0)
    thumbnails = rng.integers(60, 160, (3000, 32, 32), dtype=np.uint8)
    noisy = thumbnails + rng.integers(0, 30, thumbnails.shape, dtype=np.uint8)
    prints = np.zeros(6000, FINGERPRINT)
    describe(np.concatenate([thumbnails, noisy]), prints)

    assert grouping.first_of_group(prints).tolist() == [*range(3000)] * 2


def test_damage_and_images_that_cannot_be_compared_leave_the_rest_in_place(tmp_path, originals):
    blank = saved(Image.new("L", (40, 40)))
    write(tmp_path, train=[originals[0][:900], blank, *originals], test=[again(5)])
    damage_record(tmp_path / "train.tfrecord", 3)

    report = verdict(tmp_path, "--similar")

    assert report["similar"] == [["test0", "train7"]]
    assert sum("near copies: 1 image" in warning for warning in report["warnings"]) == 2
    assert "tfrk repair" in run("verify", tmp_path, "--similar").stdout


def test_the_most_held_out_copy_is_first_however_the_shards_are_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MIN_TASK_BYTES", 5000)
    write(tmp_path, train=map(again, range(20)), validation=[again(17)], test=[again(17)])
    inventory = locate(str(tmp_path))

    (group,) = similar_groups(inventory, infer_schema(inventory))

    assert [(copy.id, copy.record) for copy in group] == [
        ("test0", 0),
        ("validation0", 0),
        ("train17", 17),
    ]


def test_records_with_no_ids_are_named_by_their_place(tmp_path):
    write_records(tmp_path / "train.tfrecord", [{"image": again(n)} for n in (1, 2, 1)])

    assert verdict(tmp_path, "--similar")["similar"] == [["train.tfrecord:0", "train.tfrecord:2"]]


@pytest.mark.parametrize("encoding", ["raw", "mixed"])
def test_our_own_datasets_are_searched_and_drawn(tmp_path, encoding):
    folder = write_dataset(tmp_path / "data", {"train": [4], "test": [1]}, encoding=encoding)

    report = verdict(folder, "--similar", "--grid", tmp_path / "copies.png")

    assert report["similar"] == [["test/0", "train/0"]]
    assert (tmp_path / "copies.png").exists()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_grid_shows_each_group_side_by_side(tmp_path, originals, compression):
    folder = write(tmp_path / "data", compression, train=originals, test=[again(4), again(2)])

    verdict(folder, "--similar", "--grid", tmp_path / "copies.png")

    sheet = np.asarray(Image.open(tmp_path / "copies.png"))
    tiles = [sheet[26:146, 6 + 166 * n :][:, :160] for n in range(5)]
    assert firsts_of([again(4), again(2), *tiles]) == [0, 1, 0, 0, 4, 1, 1]


def test_what_cannot_be_searched_is_refused(tmp_path):
    write_records(tmp_path / "train.tfrecord", [{"age": 3}])

    assert "image" in refusal("verify", tmp_path, "--similar")
    assert "needs --similar" in refusal("verify", tmp_path, "--grid", "a.png", status=2)
    assert "with --similar" in refusal("verify", tmp_path, "--similar", "--quick", status=2)
    assert ".png" in refusal("verify", tmp_path, "--similar", "--grid", "a.jpg", status=2)
