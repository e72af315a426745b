import os

import pytest

from pipelines import ListImages, ShardOptions, shard_images
from pipelines.shard import run_sharding
from tests.support.sharding import (
    make_classes,
    make_files,
    manifest_of,
    photo,
    reject_reasons,
    stored,
    stored_records,
)
from tfrecord_kit.errors import DataError, OptionError


@pytest.fixture
def src(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_every_file_of_an_untidy_folder_is_written_rejected_or_ignored(src, out):
    make_files(
        src,
        {
            "cats/a.jpg": None,
            "cats/2019/june/B.JPG": None,
            "cats/no_extension": None,
            "cats/misnamed.txt": None,
            "dogs/a.png": photo(1, kind="png"),
            "dogs/old.bmp": photo(2, kind="bmp"),
            "dogs/blank.jpg": b"",
            "dogs/page.jpg": b"<!DOCTYPE html><html></html>",
            "dogs/._a.jpg": None,
            "dogs/Thumbs.db": b"x",
            "dogs/.ipynb_checkpoints/a.jpg": None,
            "__MACOSX/cats/a.jpg": None,
            ".DS_Store": b"x",
            "notes/readme.txt": b"BMW photos",
            "loose.jpg": None,
        },
    )
    (src / "empty").mkdir()
    (src / "cats" / "gone.jpg").symlink_to("nowhere.jpg")
    os.mkfifo(src / "cats" / "pipe")

    summary = shard_images(src, out)

    cats = ["cats/a.jpg", "cats/2019/june/B.JPG", "cats/no_extension", "cats/misnamed.txt"]
    dogs = ["dogs/a.png", "dogs/old.bmp"]
    assert stored(out) == {id: ("train", id[:4]) for id in cats + dogs}
    assert set(reject_reasons(out)) == {"dogs/blank.jpg", "dogs/page.jpg", "cats/gone.jpg"}
    assert summary.rejected_by_reason.items() >= {"empty": 1, "broken_link": 1}.items()
    assert summary.ignored_by_reason == {"hidden": 5, "not_an_image": 2, "outside_class_folders": 1}
    assert (summary.found, summary.written, summary.rejected, summary.ignored) == (17, 6, 3, 8)
    assert summary.conversions == {"bmp_to_png": 1}
    assert any("1 image beside the class folders" in warning for warning in summary.warnings)
    manifest = manifest_of(out)
    assert (manifest.classes, manifest.image.encoding) == (("cats", "dogs"), "mixed")
    assert manifest.counts.found == 17
    images = {record["id"].decode(): record["image"] for _, record in stored_records(out)}
    assert images["cats/a.jpg"] == (src / "cats/a.jpg").read_bytes()


def test_links_are_followed_but_not_loops(src, out, tmp_path):
    make_classes(src, cats=1, dogs=1)
    (src / "birds").symlink_to(make_files(tmp_path / "elsewhere", ["0.jpg"]))
    (src / "cats" / "itself").symlink_to(".")
    (src / "cats" / "source").symlink_to("..")
    (src / "dogs" / "above").symlink_to(tmp_path)
    (src / "again").symlink_to(".")

    shard_images(src, out)

    assert set(stored(out)) == {"birds/0.jpg", "cats/0.jpg", "dogs/0.jpg"}


@pytest.mark.parametrize(
    ("names", "ordered"),
    [(["10", "2", "-1", "1.5"], ("-1", "1.5", "2", "10")), (["10", "2", " b "], ("10", "2", "b"))],
)
def test_classes_sort_by_name_or_by_value_when_all_are_numbers(src, out, names, ordered):
    make_files(src, [f"{name}/a.jpg" for name in names])

    assert shard_images(src, out, dry_run=True).classes == ordered


def test_a_class_list_fixes_the_order_and_must_cover_the_source(src, out):
    make_classes(src, cats=1, dogs=1)

    with pytest.raises(DataError, match="--classes lacks 1 class of the source: cats"):
        shard_images(src, out, classes=["dogs"])
    summary = shard_images(src, out, classes=["dogs", "birds", "cats"])

    assert {r["id"]: r["label"] for _, r in stored_records(out)} == {
        b"dogs/0.jpg": 0,
        b"cats/0.jpg": 2,
    }
    assert summary.warnings == ("The split train has no images of birds.",)


def test_a_class_name_with_a_line_break_is_refused(src, out):
    make_files(src, ["two\nlines/a.jpg"])

    with pytest.raises(DataError, match="line break"):
        shard_images(src, out)
    assert not out.exists()


def test_split_folders_share_one_class_map(src, out):
    make_files(
        src,
        ["Train/cats/a.jpg", "Train/dogs/a.jpg", "VALID/dogs/b.jpg", "test/c.jpg", "extra/d.jpg"],
    )

    summary = shard_images(src, out)

    assert stored(out) == {
        "Train/cats/a.jpg": ("train", "cats"),
        "Train/dogs/a.jpg": ("train", "dogs"),
        "VALID/dogs/b.jpg": ("validation", "dogs"),
        "test/c.jpg": ("test", None),
        "extra/d.jpg": ("extra", None),
    }
    assert set(summary.warnings) == {
        "extra lies beside the splits, and became the split extra.",
        "The split validation has no images of cats.",
        "The split test has 1 image with no class (label -1).",
        "The split extra has 1 image with no class (label -1).",
    }
    with pytest.raises(OptionError, match="has a validation split already"):
        shard_images(src, out, val_fraction=0.2)


def test_train_is_a_class_among_other_vehicles_and_a_split_beside_annotations(tmp_path, out):
    vehicles = make_classes(tmp_path / "vehicles", bus=1, train=1)
    annotated = make_files(tmp_path / "pets", {"train/cats/a.jpg": None, "boxes/a.xml": b"<a/>"})

    assert shard_images(vehicles, out, dry_run=True).classes == ("bus", "train")
    assert shard_images(annotated, out, dry_run=True).classes == ("cats",)


def test_the_validation_share_comes_from_train_and_stays_put_when_files_are_added(src, out):
    make_classes(src / "train", cats=100, dogs=100)
    make_files(src, [f"test/cats/{n}.jpg" for n in range(10)])
    shard_images(src, out, val_fraction=0.25)
    before = stored(out)

    make_classes(src / "train", birds=40)
    summary = shard_images(src, out, val_fraction=0.25, overwrite=True)

    assert stored(out).items() > before.items()
    assert summary.splits["test"].num_examples == 10
    assert 40 < summary.splits["validation"].num_examples < 80


def test_folds_take_the_place_of_train_and_validation(src, out):
    for split in ("train", "val", "test"):
        make_files(src, [f"{split}/cats/{n}.jpg" for n in range(20)])

    summary = shard_images(src, out, folds=3, keep_duplicates=True)

    assert list(summary.splits) == ["fold0", "fold1", "fold2", "test"]
    assert (summary.written, summary.splits["test"].num_examples) == (60, 20)


def test_odd_names_work_in_the_source_and_the_destination(tmp_path):
    stray = os.fsdecode(b"caf\xe9")
    names = ["a [1]/*?.jpg", "猫/é ü.jpg", f"{stray}/{stray}.jpg", "e\u0301/a.jpg", "\xe9/b.jpg"]
    src = make_files(tmp_path / f"2 größe [x]* {stray}", names)
    out = tmp_path / f"out [a]? 猫 {stray}"

    shard_images(src, out)

    assert {id: label for id, (_, label) in stored(out).items()} == {
        "a [1]/*?.jpg": "a [1]",
        "猫/é ü.jpg": "猫",
        "caf%E9/caf%E9.jpg": "caf%E9",
        "e\u0301/a.jpg": "\xe9",
        "\xe9/b.jpg": "\xe9",
    }
    assert manifest_of(out).name == "images_2_groe_x_caf"


@pytest.mark.parametrize("inside", ["records", "cats/records"])
def test_a_destination_inside_the_source_is_no_part_of_it(src, inside):
    make_classes(src, cats=2, dogs=2)

    first, second = (shard_images(src, src / inside) for _ in range(2))

    assert (first.found, second.found, second.unchanged) == (4, 4, True)


@pytest.mark.parametrize(
    ("files", "name", "cause"),
    [
        ({}, "absent", "there is no such folder"),
        ({}, ".", "there are no images"),
        ({"a/b.txt": b"x"}, ".", "there are no images among 1 file"),
        ({"a.jpg": None}, "a.jpg", "this is no folder"),
    ],
)
def test_a_source_without_images_is_named_and_nothing_is_touched(src, out, files, name, cause):
    src.mkdir()
    make_files(src, files)

    with pytest.raises(DataError) as raised:
        shard_images(src / name, out)

    assert str(raised.value).startswith(f"{src / name}: {cause}")
    assert "while running" not in str(raised.value)
    assert not out.exists()


def test_training_and_testing_are_split_folders(src, out):
    make_files(src, ["Training/cats/a.jpg", "Testing/cats/a.jpg"])

    shard_images(src, out)

    assert set(stored(out).values()) == {("train", "cats"), ("test", "cats")}


def test_a_broken_link_that_is_named_like_a_file_gets_a_warning(src, out, tmp_path):
    make_classes(src, cats=1, dogs=1)
    (src / "notes.txt").symlink_to(tmp_path / "unmounted")

    summary = shard_images(src, out)

    assert summary.ignored_by_reason == {"broken_link": 1}
    assert any("1 broken link" in warning for warning in summary.warnings)


@pytest.mark.parametrize("with_label_file", [False, True])
def test_a_doubled_slash_in_a_bucket_counts_as_one(gcs, tmp_path, with_label_file):
    expected = {
        "/train/cats/1.jpg": ("train", "cats"),
        "train///dogs/1.jpg": ("train", "dogs"),
        "test/cats//1.jpg": ("test", "cats"),
    }
    for number, id in enumerate(expected):
        gcs.put(f"photos/{id}", photo(number))
    csv = tmp_path / "labels.csv"
    csv.write_text("train/cats/1.jpg,cats\ntrain/dogs/1.jpg,dogs\ntest/cats/1.jpg,cats\n")

    summary = shard_images(
        gcs.path("photos"), tmp_path / "out", labels=csv if with_label_file else None
    )

    assert stored(tmp_path / "out") == expected
    assert summary.found == 3


@pytest.mark.parametrize("options", [{}, {"val_fraction": 0.4}, {"folds": 3, "stratify": True}])
def test_pages_make_the_same_dataset_as_single_images(src, out, options):
    make_classes(src, cats=5, dogs=5)
    make_files(src, {"cats/.hidden.jpg": None, "cats/nameless": None, "loose.jpg": None})
    os.rename(src / "dogs/0.jpg", os.fsencode(src / "dogs") + b"/caf\xe9.jpg")
    singly = run_sharding(ListImages(src), out, ShardOptions(name=src.name, **options))

    in_pages = shard_images(src, out, **options)

    assert in_pages.unchanged
    assert (in_pages.build, in_pages.ignored) == (singly.build, singly.ignored)
