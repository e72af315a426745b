import datetime
import json
import re
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest

from pipelines import shard_parquet
from pipelines.sources.packed import parquet, parquet_pages
from tests.support.buckets import objects_in
from tests.support.cli import run_json
from tests.support.sharding import (
    make_files,
    manifest_of,
    photo,
    reject_reasons,
    stored,
    stored_lists,
    stored_records,
)
from tests.support.sources import stored_examples
from tfrecord_kit.errors import DataError, OptionError

NAMES = {"_type": "ClassLabel", "names": ["zebra", "ant", "moth"]}


def table(path, features=None, **columns):
    """As Hugging Face writes it. Row n has `photo(n)`, unless `image` is given."""
    count = len(next(iter(columns.values())))
    columns = {"image": [{"bytes": photo(n), "path": f"{n}.jpg"} for n in range(count)]} | columns
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    data = pyarrow.table(columns, metadata=metadata)
    pyarrow.parquet.write_table(data, path, row_group_size=2, write_page_checksum=True)
    return path


def test_splits_and_classes_come_from_the_source_in_its_order(tmp_path, out, monkeypatch):
    monkeypatch.setattr(parquet, "_PART_BYTES", 1)
    data, features = tmp_path / "pets" / "data", {"image": {"_type": "Image"}, "label": NAMES}
    table(data / "train-00000-of-00002-0123456789abcdef.parquet", features, label=[1, 0, 1])
    table(data / "train-00001-of-00002-fedcba9876543210.parquet", features, label=[0])
    table(data / "test-00000-of-00001.parquet", features, label=[-1, None])
    table(data / "extra-00000-of-00001.parquet", features, label=[1])

    summary = run_json("shard", "parquet", data.parent, out, "--keep-duplicates")

    assert summary["classes"] == NAMES["names"]
    assert stored_examples(out)[1] == {
        **{f"train/{n}": (photo(n % 3), label) for n, label in enumerate([1, 0, 1, 0])},
        **{f"test/{n}": (photo(n), -1) for n in range(2)},
        "extra/0": (photo(0), 1),
    }
    assert {split for split, _ in stored(out).values()} == {"train", "test", "extra"}
    assert not (out / "_work").exists()


def test_a_row_may_have_bytes_a_path_or_neither(tmp_path, out):
    make_files(tmp_path, {"files/1.jpg": photo(1)})
    paths = ["files/1.jpg", str(tmp_path / "files/1.jpg"), "gone.jpg", "https://a.test/1.jpg", None]
    images = [{"bytes": photo(0), "path": None}, *({"bytes": None, "path": p} for p in paths), None]

    shard_parquet(table(tmp_path / "a.parquet", image=images, label=["cat"] * 7), out)

    written = {"train/0": photo(0), "train/1": photo(1), "train/2": photo(1)}
    assert {id: image for id, (image, _) in stored_examples(out)[1].items()} == written
    assert reject_reasons(out) == {f"train/{n}": "missing" for n in range(3, 7)}


@pytest.mark.parametrize(
    "feature", [{"_type": "List", "feature": NAMES}, [NAMES]], ids=["new", "old"]
)
def test_a_list_of_classes_is_stored_as_tags(tmp_path, out, feature):
    src = table(tmp_path / "a.parquet", {"kinds": feature}, kinds=[[2, 0], [], None])

    with pytest.raises(DataError, match="Give --task multilabel"):
        shard_parquet(src, out)
    summary = shard_parquet(src, out, task="multilabel")

    assert summary.classes == ("zebra", "ant", "moth")
    labels = {id: features.get("label", []) for id, features in stored_lists(out).items()}
    assert labels == {"train/0": [0, 2], "train/1": [], "train/2": [-1]}


def test_numbers_and_further_columns(tmp_path, out):
    src = table(
        tmp_path / "a.parquet",
        {"meta": {"kind": NAMES}},
        x=[0.5, 2.0],
        y=[1, 2],
        meta=[{"kind": 2, "box": [1, 2]}, {"kind": -1, "box": [3, 4]}],
        day=[datetime.date(2020, 1, 2)] * 2,
        split=["train", "val"],
    )

    flags = "--task", "regression", "--label-key", "x", "--label-key", "y"
    run_json("shard", "parquet", src, out, *flags, "--columns", "meta/kind,meta/box,day,image/path")

    manifest, row = manifest_of(out), stored_lists(out)["train/0"]
    assert (manifest.targets, list(manifest.splits)) == (("x", "y"), ["train", "validation"])
    assert (row["label"], row[manifest.columns["meta/box"].key]) == ([0.5, 1.0], [1, 2])
    categories = [column.categories for column in manifest.columns.values()]
    assert categories == [("moth",), (), ("2020-01-02",), ("0.jpg", "1.jpg")]


def test_groups_stay_whole_and_an_unused_fold_column_is_pointed_out(tmp_path, out):
    flags = {"cat": [n % 2 for n in range(24)], "dog": [1 - n % 2 for n in range(24)]}
    src = table(tmp_path / "a.parquet", **flags, who=[n // 4 for n in range(24)], kfold=[0] * 24)

    summary = shard_parquet(src, out, label_key=["dog", "cat"], group_column="who", folds=3)

    places = stored(out)
    assert [places[f"train/{n}"][1] for n in range(24)] == ["dog", "cat"] * 12
    assert len({(n // 4, places[f"train/{n}"][0]) for n in range(24)}) == 6
    assert len(summary.splits) > 1
    assert "'kfold' wasn't used" in "".join(summary.warnings)


def test_a_bucket_gives_the_same_records_and_a_dry_run_writes_nothing(tmp_path, out, gcs):
    src = table(tmp_path / "a.parquet", image=[photo(n) for n in range(5)], label=[0, 1, 0, 1, 1])
    gcs.put("pets/a.parquet", src.read_bytes())
    assert shard_parquet(gcs.path("pets"), gcs.path("set"), dry_run=True).written == 5
    assert not gcs.names("set")

    shard_parquet(gcs.path("pets"), gcs.path("set"))

    shard_parquet(src, out)
    copy = make_files(tmp_path / "copy", objects_in(gcs, "set"))
    assert stored_records(copy) == stored_records(out)
    assert not gcs.names("set/_work")


def test_files_with_different_classes_are_refused(tmp_path, out):
    table(tmp_path / "a/train.parquet", {"label": NAMES}, label=[0])
    table(tmp_path / "a/test.parquet", {"label": NAMES | {"names": ["x"]}}, label=[0])

    with pytest.raises(DataError, match="differ in the classes of 'label'"):
        shard_parquet(tmp_path / "a", out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give --label-key with one of fine, coarse"),
        ({"label_key": "fine", "image_key": "fine"}, "Give --image-key: image"),
        ({"label_key": "fine", "columns": ["age"]}, "no field 'age'. Give --columns with one of"),
        ({"label_key": "coarse"}, "in train/0, 'coarse' is 3, and the names go from 0 to 2"),
    ],
)
def test_a_wrong_choice_names_its_fix(tmp_path, out, options, message):
    src = table(tmp_path / "a.parquet", {"fine": NAMES, "coarse": NAMES}, fine=[0], coarse=[3])

    with pytest.raises((DataError, OptionError), match=re.escape(message)):
        shard_parquet(src, out, **options)

    assert not any(out.rglob("*"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-100], "cut off"),
        (lambda data: data[:500] + bytes(50) + data[550:], "damaged"),
        (lambda data: b"PARE" + data[4:-4] + b"PARE", "encrypted"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        (lambda data: b"path,label\n" * 9, "not Parquet"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(tmp_path, out, spoil, cause):
    src = table(tmp_path / "a.parquet", label=[0, 1])
    src.write_bytes(spoil(src.read_bytes()))

    with pytest.raises(DataError, match=f"^{src}: the file is {cause}"):
        shard_parquet(src, out)


def test_a_field_called_split_that_means_something_else_can_be_left_unused(tmp_path, out):
    src = table(tmp_path / "a.parquet", label=["a", "b"], split=["left half", "right half"])

    with pytest.raises(DataError, match="give --split-column ''"):
        shard_parquet(src, out)
    summary = run_json("shard", "parquet", src, out, "--split-column", "")

    assert stored(out) == {"train/0": ("train", "a"), "train/1": ("train", "b")}
    assert not summary["warnings"]


@pytest.mark.parametrize(
    ("columns", "splits"),
    [
        ({"is_valid": [False, False, True]}, ["train", "train", "validation"]),
        ({"partition": [0, 1, 2]}, ["train", "validation", "test"]),
    ],
)
def test_a_field_that_declares_the_split_is_kept(tmp_path, out, columns, splits):
    shard_parquet(table(tmp_path / "a.parquet", label=[0, 1, 0], **columns), out)

    assert [stored(out)[f"train/{n}"][0] for n in range(3)] == splits


def test_a_field_may_hold_out_more_of_train_but_not_contradict_the_files(tmp_path, out):
    src = tmp_path / "a"
    table(src / "train.parquet", label=[0, 1], split=["train", "val"])
    table(src / "test.parquet", image=[{"bytes": photo(9), "path": ""}], label=[0], split=["train"])
    assert [*shard_parquet(src, out, dry_run=True).splits] == ["train", "validation", "test"]

    table(src / "train.parquet", label=[0, 1], split=["train", "test"])

    with pytest.raises(DataError, match="'split' says test, and the file train"):
        shard_parquet(src, out)


def test_a_list_of_0_and_1_has_a_place_for_each_tag_and_masks_are_named(tmp_path, out):
    masks = [{"bytes": photo(n), "path": None} for n in range(2)]
    src = table(tmp_path / "a.parquet", labels=[[1, 0, 1], [0, 1, 0]], mask=masks)

    summary = shard_parquet(src, out, task="multilabel", classes=["a", "b", "c"])

    assert [stored_lists(out)[f"train/{n}"]["label"] for n in range(2)] == [[0, 2], [1]]
    assert "of 'mask' are left out" in "".join(summary.warnings)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_an_oversized_cell_is_told_from_a_full_page(
    tmp_path, monkeypatch, codec, dictionary, version
):
    monkeypatch.setattr(parquet_pages, "MAX_FILE_BYTES", 1000)
    options = {"compression": codec, "use_dictionary": dictionary, "data_page_version": version}

    def read(last):
        cells = [{"bytes": bytes([n]) * 300} for n in range(5)] + [None, {"bytes": bytes(last)}]
        pyarrow.parquet.write_table(pyarrow.table({"image": cells}), tmp_path / "a", **options)
        return list(parquet._rows(str(tmp_path / "a"), {"image"}, 10))

    assert len(read(1000)) == 7
    with pytest.raises(DataError, match="a cell of the column 'image' is over the limit"):
        read(1001)


_ORDINARY, _HUGE = b"\x15\x64", b"\x15" + b"\xf2" * 7 + b"\x01"  # Thrift's next integer.


@pytest.mark.parametrize(
    "sizes",
    [
        _HUGE + _ORDINARY,
        _ORDINARY + _HUGE,
        _ORDINARY * 2 + b"\x5c" + _ORDINARY * 5 + _HUGE + b"\0",
    ],
)
def test_a_page_that_claims_more_than_its_column_has_is_malformed(tmp_path, monkeypatch, sizes):
    monkeypatch.setattr(parquet_pages, "MAX_FILE_BYTES", 10)
    (tmp_path / "a").write_bytes(b"PAR1\x15\0" + sizes + bytes(100))
    chunk = SimpleNamespace(
        physical_type="BYTE_ARRAY",
        compression="SNAPPY",
        total_uncompressed_size=100,
        total_compressed_size=100,
        dictionary_page_offset=4,
    )

    with pytest.raises(OSError, match="a page's header is malformed"):
        parquet_pages.has_oversized_cell(str(tmp_path / "a"), chunk)
