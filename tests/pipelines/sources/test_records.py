"""`shard records` and `export`, each of which must give back the examples that it was given."""

import csv
import gzip
import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from pipelines import shard_images, shard_records
from tests.support.cli import run, run_json
from tests.support.sharding import (
    make_classes,
    make_files,
    manifest_of,
    photo,
    shard_table,
    stored,
    stored_lists,
)
from tfrecord_kit import open_dataset
from tfrecord_kit.checking.export.exporting import export_dataset
from tfrecord_kit.checking.export.file_names import FileNames
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.example import feature_entry, field_head
from tfrecord_kit.format.records import frame

KINDS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}


def write_records(path, examples, pack=bytes):
    def record(features):
        lists = {key: v if isinstance(v, list) else [v] for key, v in features.items()}
        entries = b"".join(feature_entry(k, KINDS[type(v[0])], v) for k, v in lists.items())
        return frame(field_head(1, len(entries)) + entries)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pack(b"".join(map(record, examples))))
    return path.parent


def without_ids(dest):
    records = stored_lists(dest).values()
    return sorted(repr(sorted((k, v) for k, v in r.items() if k != "id")) for r in records)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    counts = {"train/cat": 6, "train/dog": 6, "train/eel": 2, "test/cat": 3, "test/dog": 3}
    make_classes(folder / "src", **counts)
    shard_images(folder / "src", folder / "out", classes=["eel", "dog", "yak", "cat"])
    return folder / "out"


TABLES = {
    None: ["cat", "NA?", "=SUM(1)", "", "a/b"],
    "multilabel": ["red|big", "", "NA", "big", "x y"],
    "regression": ["1.5", "", "-2", "0.1", "1e-7"],
}


@pytest.mark.parametrize("task", TABLES)
def test_every_feature_survives_shard_records_and_an_export(tmp_path, task):
    notes = ['"["" a "", ""b""]"', "=1+1", "NA", "", '"two\nlines"']
    rest = ["train,7,0.25,NA", "train,8,,007", "extra,9,3,007", "test,1,4,", "train,2,5,x"]
    rows = zip(TABLES[task], notes, rest, strict=True)
    table = "".join(f"{n}.jpg,{','.join(row)}\n" for n, row in enumerate(rows))
    (tmp_path / "t.csv").write_text("path,label,caption,split,id,size,zip\n" + table)
    src = make_files(tmp_path / "src", [f"{n}.jpg" for n in range(5)])
    first, columns = tmp_path / "first", "id,size,zip:category"
    flags = ["--split-column", "split", "--columns", columns, "--task", task or "classification"]
    run_json("shard", "images", src, first, "--labels", tmp_path / "t.csv", *flags)

    run_json("shard", "records", first, tmp_path / "second")
    run_json("export", first, tmp_path / "files")
    run_json("shard", "images", tmp_path / "files", tmp_path / "third")

    assert repr(stored_lists(tmp_path / "second")) == repr(stored_lists(first))
    assert without_ids(tmp_path / "third") == without_ids(first)
    for dest in ("second", "third"):
        assert manifest_of(tmp_path / dest).features == manifest_of(first).features
    with open(tmp_path / "files/metadata.csv", encoding="utf-8-sig", newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_classes_and_ids_choose_the_examples(pets, tmp_path):
    (tmp_path / "ids.csv").write_text('\ufeffid,why\r\n"train/cat/0.jpg",blurred\r\nnone.jpg,\r\n')

    flags = ["--keep-classes", "cat,eel", "--drop-ids", tmp_path / "ids.csv"]
    summary = run_json("shard", "records", pets, tmp_path / "out", *flags)

    kept = {id: place for id, place in stored(pets).items() if place[1] != "dog"}
    del kept["train/cat/0.jpg"]
    assert stored(tmp_path / "out") == kept
    assert manifest_of(tmp_path / "out").classes == ("eel", "cat")
    assert summary["ignored_by_reason"] == {"other_class": 9, "in_drop_ids": 1}
    assert any("lacks 1 id, such as 'none.jpg" in text for text in summary["warnings"])


def test_per_class_thins_only_train_after_the_draw_and_its_subsets_nest(pets, tmp_path):
    shard_records(pets, tmp_path / "1", per_class=1, val_fraction=0.3)
    shard_records(pets, tmp_path / "2", per_class=2, val_fraction=0.3)

    one, two = stored(tmp_path / "1"), stored(tmp_path / "2")
    assert one.items() < two.items()
    assert {two[id][0] for id in two.keys() - one} == {"train"}
    assert Counter(two.values())["train", "cat"] == Counter(two.values())["train", "dog"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_classes": ["cow"]}, "no class 'cow'. Give --keep-classes some of: eel, dog"),
        ({"drop_ids": ["0.jpg"]}, "none of these ids"),
        ({"per_class": 2, "folds": 2}, "in a job of its own"),
        ({"columns": ["age"]}, "no column 'age'"),
    ],
)
def test_a_choice_that_cannot_be_meant_is_refused(pets, tmp_path, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        shard_records(pets, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_shard_images_points_a_dataset_here(pets, tmp_path):
    assert "use `tfrk shard records`" in run("shard", "images", pets, tmp_path / "out").stderr


def test_an_update_follows_a_larger_choice(pets, tmp_path):
    shard_records(pets, tmp_path / "out", per_class=1)

    summary = shard_records(pets, tmp_path / "out", per_class=3, update=True)

    assert (summary.changes.added, summary.changes.changed) == (5, 0)


def test_groups_stay_together_in_a_new_draw(tmp_path):
    rows = [f"{n}.jpg,cat,p{n // 4}" for n in range(24)]
    shard_table(tmp_path, "\n".join(["path,label,who", *rows]), labels={"group_column": "who"})

    shard_records(tmp_path / "out", tmp_path / "folds", folds=2)

    places = {(int(id[:-4]) // 4, split) for id, (split, _) in stored(tmp_path / "folds").items()}
    assert len(places) == 6


def test_drop_similar_keeps_the_held_out_copy(tmp_path):
    def saved(seed, side, quality):
        coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
        stream = io.BytesIO()
        Image.fromarray(coarse).resize((side, side), 3).save(stream, "jpeg", quality=quality)
        return stream.getvalue()

    files = {"train/a/0.jpg": saved(0, 192, 95), "train/a/1.jpg": saved(1, 192, 95)}
    src = make_files(tmp_path / "src", files | {"test/a/0.jpg": saved(0, 128, 60)})
    shard_images(src, tmp_path / "all")

    shard_records(tmp_path / "all", tmp_path / "out", drop_similar=True)

    assert set(stored(tmp_path / "out")) == {"train/a/1.jpg", "test/a/0.jpg"}


def test_compressed_records_of_img2dataset_keep_their_captions(tmp_path):
    examples = [
        {"key": b"%d" % (n % 3), "jpg": photo(n), "txt": b"a cat", "rank": n or b""}
        | {"alt": [b"a"] * (n + 1), "blob": b"\xff", "tokens": [5] * (n + 1)}
        for n in range(4)
    ]
    src = write_records(tmp_path / "src/00000.tfrecord", examples, gzip.compress)

    assert shard_records(src, tmp_path / "out", dry_run=True).warnings
    summary = shard_records(src, tmp_path / "out")

    records = stored_lists(tmp_path / "out")
    assert {id: r["image"] for id, r in records.items()} == {
        id: [photo(n)] for n, id in enumerate(["0", "1", "2", "0~2"])
    }
    assert (records["2"]["rank"], records["2"]["alt"]) == ([2], [b"a"] * 3)
    assert records["1"]["tokens"] == [5, 5, -1, -1]
    assert manifest_of(tmp_path / "out").features["txt"].kind == "text"
    assert any("left out" in text and "'blob'" in text for text in summary.warnings)
    assert not (tmp_path / "out/_work").exists()


def test_a_feature_that_only_a_late_record_has_is_kept(tmp_path):
    examples = [{"id": b"%d" % n, "image": photo(n)} for n in range(40)]
    examples[-1]["note"] = b"blurred"

    shard_records(write_records(tmp_path / "src/a.tfrecord", examples), tmp_path / "out")

    records = stored_lists(tmp_path / "out")
    assert (records["0"]["note"], records["39"]["note"]) == ([b""], [b"blurred"])


def test_raw_grey_pixels_stay_so_and_are_exported_as_png(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 28, 28, 1), dtype=np.uint8)
    sizes = {"height": 28, "width": 28, "depth": 1}
    examples = [{"image_raw": p.tobytes(), "label": 2 * n, **sizes} for n, p in enumerate(pixels)]
    src = write_records(tmp_path / "src/train.tfrecord", examples)

    shard_records(src, tmp_path / "raw", classes=list("abcde"), encoding="raw")
    shard_records(tmp_path / "raw", tmp_path / "out")
    export_dataset(tmp_path / "out", tmp_path / "files")
    shard_images(tmp_path / "files", tmp_path / "again")

    assert manifest_of(tmp_path / "out").image.is_raw
    for dest in ("out", "again"):
        data = open_dataset(tmp_path / dest)
        found = {e["label"]: e["image"] for e in data.examples("train")}
        assert data.classes == list("abcde")
        np.testing.assert_array_equal([found[0], found[2], found[4]], pixels)


def test_the_folders_of_an_export_are_its_labels_and_may_be_edited(pets, tmp_path):
    files = tmp_path / "files"
    export_dataset(pets, files)
    assert (files / "test/dog/2.jpg").read_bytes() == stored_lists(pets)["test/dog/2.jpg"]["image"][
        0
    ]
    (files / "train/eel").rename(files / "train/ant")

    shard_images(files, tmp_path / "out")

    assert manifest_of(tmp_path / "out").classes == ("dog", "yak", "cat", "ant")
    assert stored(tmp_path / "out")["train/ant/0.jpg"] == ("train", "ant")
    assert "holds files already" in run("export", pets, files).stderr


def test_an_unfinished_export_is_not_sharded_and_can_be_finished(pets, tmp_path):
    export_dataset(pets, tmp_path / "files")
    notes = tmp_path / "files/tfrk-export.json"
    notes.write_text(json.dumps(json.loads(notes.read_text()) | {"is_complete": False}))

    with pytest.raises(DataError, match="didn't finish"):
        shard_images(tmp_path / "files", tmp_path / "out")
    assert export_dataset(pets, tmp_path / "files").splits == {"train": 14, "test": 6}


def test_an_export_goes_to_a_bucket(pets, gcs):
    export_dataset(pets, f"gs://{gcs.name}/files")

    summary = shard_images(f"gs://{gcs.name}/files", f"gs://{gcs.name}/out", dry_run=True)

    assert (summary.ignored, summary.classes) == (2, ("eel", "dog", "yak", "cat"))


def test_no_id_leads_out_of_its_folder_or_takes_the_name_of_another():
    ids = ["../../a.jpg", "/etc/A.JPG", "b\\a.png", "..", ".", "", "é", "e\u0301", "É", "con.jpg"]
    ids += ["a~2.jpg", ".hidden.jpg", "x" * 300, "x" * 301, "a\0\n\udc80", "a. ", "C:a", "ß", "SS"]
    names = FileNames()

    files = [names.new_image("train", id, "jpeg") for id in ids]

    assert len({name.casefold() for name in files}) == len(ids)
    assert files[:3] == ["a.jpg", "A~2.JPG", "a~3.jpg"]
    for name in files:
        assert name.isprintable()
        assert len(name.encode()) < 255
        assert not (name.startswith("."))
        assert not ({*name} & {*"/\\:"})


@pytest.mark.parametrize("name", ["cifar10", "imagenet-style"])
def test_real_records_keep_their_pixels_and_labels(shared_data, tmp_path, name):
    def examples(path):
        data = open_dataset(path)
        return {
            (s, e["label"], e["image"].tobytes()) for s in data.splits for e in data.examples(s)
        }

    src = shared_data / "tfrecords" / name
    shard_records(src, tmp_path / "records", keep_duplicates=True)
    export_dataset(tmp_path / "records", tmp_path / "files")
    shard_images(tmp_path / "files", tmp_path / "again", keep_duplicates=True)

    assert examples(src) == examples(tmp_path / "records") == examples(tmp_path / "again")


def test_an_unusual_image_key_is_asked_for_with_the_commands_own_flag(tmp_path):
    src = write_records(tmp_path / "src/a.tfrecord", [{"scan": b"pixels", "label": 0}])
    for command in (["export"], ["shard", "records"]):
        assert "with --image-key." in run(*command, src, tmp_path / "out").stderr


@pytest.mark.parametrize("write", [shard_records, export_dataset])
def test_a_mixtures_weights_are_refused_and_not_lost(tmp_path, write):
    for n, name in enumerate("ab"):
        write_records(tmp_path / name / "train.tfrec", [{"image": photo(n), "label": 0}])

    with pytest.raises(OptionError, match="weights apply only in reading"):
        write({tmp_path / "a": 0.9, tmp_path / "b": 0.1}, tmp_path / "out")

    assert not (tmp_path / "out").exists()
