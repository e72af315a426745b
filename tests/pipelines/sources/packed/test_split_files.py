import json

import pytest

from pipelines.sources.packed.split_files import find_split_files
from tests.support.sharding import make_files
from tfrecord_kit.errors import DataError

CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: a-*}
  - {split: val, path: [b.parquet]}
---
# Pets"""


def splits_in(src, names, pattern=""):
    make_files(src, dict.fromkeys(names, b"x"))
    kind = "Parquet" if "parquet" in next(iter(names)) else "tar"
    files = find_split_files(str(src / pattern), kind, lambda name: kind.lower() in name)
    return {file.path[len(str(src)) + 1 :]: split for file, split in files.splits.items()}


@pytest.mark.parametrize(
    "expected",
    [
        {"training.parquet": "train", "dev.parquet": "validation", "evaluation.parquet": "test"},
        {"my_train.parquet": "train", "eval.parquet": "test"},
        {"train-0.tar": "train", "eval-0.tar": "validation", "holdout/0.tar": "holdout"},
        {"train/0000.parquet": "train", "unseen/0000.parquet": "unseen"},
        {"seg_train/0.parquet": "train", "seg_test/0.parquet": "test"},
        {"split=train/a.parquet": "train", "split=test/a.parquet": "test"},
        {"train.parquet/part-0.parquet": "train", "test.parquet/part-0.parquet": "test"},
        {
            f"data/{name}-00000-of-00001.parquet": name.replace(".", "_")
            for name in ("train", "test.easy", "test.hard", "evaluation", "extra")
        },
        {"data/part-00000-of-00001.parquet": "train"},
        {
            "birds_train-00000-of-00001.parquet": "train",
            "birds_val-00000-of-00001.parquet": "validation",
        },
        {"part (1).tar": "train", "part (2).tar": "train"},
        {"2019.tar": "train", "2021.tar": "train"},
        {"train/00.tar": "train", "val/01.tar": "validation", "train/02.tar": "train"},
    ],
    ids=lambda expected: " ".join(expected)[:50],
)
def test_names_give_the_splits(tmp_path, expected):
    assert splits_in(tmp_path, expected) == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a-00000-of-00002-0123456789abcdef.parquet", "a-00001-of-00002.parquet: there is no such"),
        ("train-000.tar|train-002.tar|val-000.tar|val-001.tar", "train-001.tar: .* lacks 1 file"),
        ("train/1.tar|train/2.tar|val/0.tar|val/1.tar", "train/0.tar: there is no such"),
        ("small/train.parquet|large/train.parquet", "the split train of two datasets"),
    ],
)
def test_a_folder_must_hold_one_whole_dataset_and_a_pattern_need_not(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        splits_in(tmp_path, names.split("|"))
    assert len(splits_in(tmp_path, names.split("|"), "**/*")) == len(names.split("|"))


@pytest.mark.parametrize(
    "names",
    [
        ("a-00000-of-00001-0123456789abcdef.parquet", "a-00000-of-00001-fedcba9876543210.parquet"),
        ("a-00000-of-00001.parquet", "a-00000-of-00002.parquet", "a-00001-of-00002.parquet"),
        ("train.parquet", "train (1).parquet"),
        ("0.tar", "0.tar.gz"),
    ],
)
def test_a_file_that_is_there_twice_is_refused(tmp_path, names):
    with pytest.raises(DataError, match="second copy"):
        splits_in(tmp_path, names)


def test_timms_list_gives_the_splits_and_must_agree_with_the_folder(tmp_path):
    splits = {"train": {"filenames": "p-{0..1}.tar"}, "val": {"filenames": ["p-2.tar"]}}
    (tmp_path / "_info.json").write_text(json.dumps({"splits": splits}))

    with pytest.raises(DataError, match=r"p-2.tar: there is no such file. By .*_info.json"):
        splits_in(tmp_path, ["p-0.tar", "p-1.tar"])
    assert [*splits_in(tmp_path, ["p-2.tar"]).values()] == ["train", "train", "validation"]
    assert splits_in(tmp_path, ["p-2.tar"], "p-2.tar") == {"p-2.tar": "validation"}
    with pytest.raises(DataError, match=r"p-3.tar: .* puts it in no split"):
        splits_in(tmp_path, ["p-3.tar"])
    (tmp_path / "_info.json").write_text("{")
    with pytest.raises(DataError, match="can't be read"):
        splits_in(tmp_path, ["p-3.tar"])


@pytest.mark.parametrize("split", ["''", "[a, b]", r'"\UFFFFFFFF"'])
def test_a_card_whose_split_has_no_name_is_passed_over(tmp_path, split):
    card = f"---\nconfigs:\n- data_files:\n  - {{split: {split}, path: '*'}}\n---\n"
    (tmp_path / "README.md").write_text(card)

    assert splits_in(tmp_path, ["a.parquet"]) == {"a.parquet": "train"}


def test_a_dataset_card_gives_the_splits(tmp_path):
    (tmp_path / "README.md").write_text(CARD)
    expected = {"a-0.parquet": "train", "b.parquet": "validation"}

    assert splits_in(tmp_path, expected) == expected
