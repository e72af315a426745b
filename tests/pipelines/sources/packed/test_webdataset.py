import io
import json
import re

import numpy as np
import pytest

from pipelines import shard_webdataset
from tests.support.archives import Link, make_archive
from tests.support.cli import run_json
from tests.support.sharding import manifest_of, photo, reject_reasons, stored, stored_lists
from tests.support.sources import stored_examples
from tfrecord_kit.errors import DataError, OptionError


def sample(key, image=".jpg", **files):
    """`cls=1` gives KEY.cls, and `json={...}` gives KEY.json."""
    texts = {
        f"{key}.{ending}": (json.dumps(value) if ending == "json" else str(value)).encode()
        for ending, value in files.items()
    }
    return texts | ({f"{key}{image}": photo(list(key.encode()))} if image else {})


def shard(path, *samples):
    return make_archive(path, [pair for files in samples for pair in files.items()])


def test_folders_in_one_tar_give_the_splits(tmp_path, out):
    tar = shard(tmp_path / "all.tar", sample("train/0", cls=0), sample("test/0", cls=0))

    shard_webdataset(tar, out)

    assert stored(out) == {"all/train/0.jpg": ("train", "0"), "all/test/0.jpg": ("test", "0")}


def test_a_split_field_that_the_first_samples_lack_is_noticed(tmp_path, out, monkeypatch):
    monkeypatch.setattr("pipelines.sources.packed.webdataset._SAMPLES_LOOKED_AT", 1)
    tar = shard(tmp_path / "a.tar", sample("0", cls=0), sample("1", cls=0, json={"split": "test"}))

    with pytest.raises(DataError, match="'split' is 'test'"):
        shard_webdataset(tar, out)


def test_minus_one_is_a_class_after_samples_that_are_all_1(tmp_path, out, monkeypatch):
    monkeypatch.setattr("pipelines.sources.packed.webdataset._SAMPLES_LOOKED_AT", 1)
    tar = shard(tmp_path / "a.tar", sample("0", cls=1), sample("1", cls=-1))

    assert shard_webdataset(tar, out).classes == ("-1", "1")


def test_a_fold_field_leaves_the_test_files_held_out(tmp_path, out):
    for split in ("train", "test"):
        shard(tmp_path / f"src/{split}.tar", sample(split, cls=0, json={"fold": 1}))

    shard_webdataset(tmp_path / "src", out, split_column="fold")

    assert {split for split, _ in stored(out).values()} == {"fold1", "test"}


def test_splits_come_from_the_names_and_classes_keep_their_order(tmp_path, out):
    src = tmp_path / "pets"
    shard(src / "pets-train-0000.tar", sample("0", cls=1), sample("a.b/1", ".png", cls=0))
    shard(src / "pets-train-0001.tar.gz", sample("0", cls="2\n"))
    shard(src / "val/0.tar.xz", sample("0", cls=0))
    shard(src / "test/0.tar", sample("0"), sample("1", cls=-1))
    (src / "classnames.txt").write_text("zebra\ncrane\ncrane\nant\n")

    summary = run_json("shard", "webdataset", src, out, "--keep-duplicates")

    assert stored(out) == {
        "pets-train-0000/0.jpg": ("train", "crane (1)"),
        "pets-train-0000/a.b/1.png": ("train", "zebra"),
        "pets-train-0001/0.jpg": ("train", "crane (2)"),
        "val/0/0.jpg": ("validation", "zebra"),
        "test/0/0.jpg": ("test", None),
        "test/0/1.jpg": ("test", None),
    }
    assert summary["classes"] == ["zebra", "crane (1)", "crane (2)", "ant"]
    assert "share a name" in "".join(summary["warnings"])
    assert stored_examples(out)[1]["pets-train-0001/0.jpg"][0] == sample("0")["0.jpg"]
    assert not (out / "_work").exists()


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (None, ("0", "2", "10")),
        (["10", "2", "0"], ("10", "2", "0")),
        ("kjihgfedcba", "kjihgfedcba"),
    ],
)
def test_numbers_are_classes_unless_the_class_list_names_them(tmp_path, out, classes, expected):
    src = shard(tmp_path / "a.tar", *(sample(str(n), cls=n) for n in (10, 0, 2)))

    summary = shard_webdataset(src, out, classes=classes and list(classes))

    assert summary.classes == tuple(expected)
    assert stored(out)["a/10.jpg"] == ("train", "a" if expected[0] == "k" else "10")


def test_labels_columns_groups_and_splits_come_from_the_json(tmp_path, out):
    rows = [
        {"label": ["red", "round"], "meta": {"age": 3.5}, "fold": 0},
        {"label": [], "meta": {"age": None}, "fold": 1},
    ]
    src = shard(tmp_path / "a.tar", *(sample(str(n), json=r, txt="é") for n, r in enumerate(rows)))

    shard_webdataset(src, out, task="multilabel", columns=["meta/age", "txt"], split_column="fold")

    manifest, features = manifest_of(out), stored_lists(out)
    assert (manifest.classes, list(manifest.splits)) == (("red", "round"), ["fold0", "fold1"])
    assert [features[f"a/{n}.jpg"].get("label", []) for n in (0, 1)] == [[0, 1], []]
    assert features["a/0.jpg"][manifest.columns["meta/age"].key] == [3.5]
    assert manifest.columns["txt"].dtype == "text"


def test_every_member_is_in_a_sample_or_counted(tmp_path, out):
    src = shard(
        tmp_path / "a.tar.gz",
        {"0.cls": b"0", "._0.jpg": b"\0\5\x16\7", "0.jpg": photo(0), "0.npy": b"\x93NUMPY"},
        {"1.cls": Link("0.cls", hard=True), "1.jpg": Link("0.jpg", hard=True), "README": b"hi"},
        sample("2", image=None, cls=0),
        {"3.cls": b"\xff", "3.jpg": photo(3)},
        {"4.cls": b"1", "4.json": b"{not needed", "4.jpg": photo(4)},
        {"5.cls": b"1", "5.jpg": b""},
    )

    summary = shard_webdataset(src, out)

    examples = {"a/0.jpg": (photo(0), 0), "a/1.jpg": (photo(0), 0), "a/4.jpg": (photo(4), 1)}
    assert stored_examples(out)[1] == examples
    assert reject_reasons(out) == {"a/2": "missing", "a/3.jpg": "corrupt", "a/5.jpg": "empty"}
    assert summary.ignored_by_reason == {"hidden": 1, "not_an_image": 1, "outside_samples": 1}


def test_one_of_several_images_must_be_chosen(tmp_path, out):
    src = shard(tmp_path / "a.tar.gz", sample("0", cls=0) | {"0.mask.png": photo(1, kind="png")})

    with pytest.raises(OptionError, match=r"Give --image-key: jpg or mask\.png"):
        shard_webdataset(src, out)
    summary = shard_webdataset(src, out, image_key="mask.png")

    assert (list(stored(out)), summary.ignored_by_reason) == (["a/0.mask.png"], {"not_chosen": 1})
    assert "that end in jpg are left out" in "".join(summary.warnings)


@pytest.mark.parametrize("pattern", ["a-{08..09}.tar", "a-0[89].tar"])
def test_a_pattern_picks_shards(tmp_path, out, pattern):
    for n in (7, 8, 9):
        shard(tmp_path / f"a-0{n}.tar", sample("0", txt="a caption"))

    summary = shard_webdataset(tmp_path / pattern, out, label_key="", dry_run=True)

    assert (summary.written, summary.classes, out.exists()) == (2, (), False)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.tar", {}, "which field is the label. Give --label-key with one of kind, n, or with ''"),
        ("a.tar", {"label_key": "knid"}, "no field 'knid'"),
        ("a.tar", {"label_key": "kind", "image_key": "png"}, "--image-key with one of jpg"),
        ("a.tar", {"label_key": "kind"}, "in a/0.jpg, 'kind' is ['x'], and no one class"),
        ("a.tar", {"label_key": "n", "classes": ["a"]}, "'n' is 1, and the names go from 0 to 0"),
        ("{1..2}.tar", {}, "1.tar: there is no such file"),
        ("empty", {}, "it holds no tar files"),
        ("b.zip", {}, "use `tfrk shard images`"),
    ],
)
def test_a_wrong_choice_names_its_fix(tmp_path, out, name, options, message):
    for file in ("a.tar", "b.zip"):
        shard(tmp_path / file, sample("0", json={"kind": ["x"], "n": 1}))
    (tmp_path / "empty").mkdir()

    with pytest.raises((DataError, OptionError), match=re.escape(message)):
        shard_webdataset(tmp_path / name, out, **options)


def test_a_class_number_that_was_written_as_a_float_is_that_number(tmp_path, out):
    src = shard(tmp_path / "a.tar", sample("0", cls=1), sample("1", cls=1.0), sample("2", cls=-1.0))

    shard_webdataset(src, out)

    assert [label for _, (_, label) in sorted(stored(out).items())] == ["1", "1", "-1"]


def test_minus_one_beside_0_and_1_needs_a_class_list(tmp_path, out):
    src = shard(tmp_path / "a.tar", *(sample(str(n), cls=n - 1) for n in range(3)))

    with pytest.raises(DataError, match="could be a class or mean no label"):
        shard_webdataset(src, out)
    shard_webdataset(src, out, classes=["0", "1"])

    assert stored(out)["a/0.jpg"] == ("train", None)


def npy(value):
    saved = io.BytesIO()
    np.save(saved, value)
    return saved.getvalue()


@pytest.mark.parametrize(
    ("ending", "files", "key"),
    [
        ("label", [b"7", b"2\n"], None),
        ("npy", [npy(7), npy([2.0])], "npy"),
        ("label.npy", [npy(b"7"), npy(np.uint8(2))], None),
    ],
)
def test_labels_in_other_files(tmp_path, out, ending, files, key):
    samples = [sample(str(n)) | {f"{n}.{ending}": data} for n, data in enumerate(files)]

    summary = shard_webdataset(shard(tmp_path / "a.tar", *samples), out, label_key=key)

    assert stored(out) == {"a/0.jpg": ("train", "7"), "a/1.jpg": ("train", "2")}
    assert not summary.ignored_by_reason


def test_an_array_that_is_damaged_or_pickled_is_rejected(tmp_path, out):
    arrays = [npy(1), npy(1)[:-3], npy({"a": 1}), npy(np.zeros((10**9, 0)))]
    samples = [sample(str(n)) | {f"{n}.npy": data} for n, data in enumerate(arrays)]

    shard_webdataset(shard(tmp_path / "a.tar", *samples), out, label_key="npy")

    assert reject_reasons(out) == {f"a/{n}.jpg": "corrupt" for n in (1, 2, 3)}


def test_labels_that_cannot_be_read_are_not_passed_over(tmp_path, out):
    src = shard(tmp_path / "a.tar", sample("0", pth=0), sample("1", pth=1))

    with pytest.raises(OptionError, match=r"its \.pth files can't be read"):
        shard_webdataset(src, out)


def test_a_name_may_have_dots_if_its_label_has_them_too(tmp_path, out):
    names = ["cat", "cat.1", "cat.2", "dog_jpg.rf.0a1b", "j.smith"]
    src = shard(tmp_path / "a.tar.gz", *(sample(name, cls=name[0]) for name in names))

    shard_webdataset(src, out, image_key="jpg")

    assert stored(out) == {f"a/{name}.jpg": ("train", name[0]) for name in names}


def test_views_with_labels_of_their_own_stay_one_sample(tmp_path, out):
    src = shard(tmp_path / "a.tar", sample("0.left", cls=0), sample("0.right", cls=1))

    shard_webdataset(src, out, image_key="right.jpg", label_key="right.cls")

    assert stored(out) == {"a/0.right.jpg": ("train", "1")}


def test_a_split_that_the_first_samples_do_not_show_stops_the_job(tmp_path, out, monkeypatch):
    monkeypatch.setattr("pipelines.sources.packed.webdataset._SAMPLES_LOOKED_AT", 1)
    rows = [{"label": 0, "fold": 0}, {"label": 1, "fold": "test"}]
    src = shard(tmp_path / "a.tar", *(sample(str(n), json=row) for n, row in enumerate(rows)))

    with pytest.raises(DataError, match=r"'fold' is 'test'\. To split by it, give --split-column"):
        shard_webdataset(src, out)
