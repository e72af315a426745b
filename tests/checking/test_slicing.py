"""`verify` and `export` take the splits and slices that the reader does."""

import csv

from tests.support.checking import damage_record, places, refusal, shards_of, verdict
from tests.support.cli import run_json
from tests.support.datasets import write_dataset

SPLITS = {"train": [6, 6, 6], "test": [3]}


def test_verify_counts_a_slices_records_and_reads_only_its_shards(tmp_path):
    write_dataset(tmp_path, SPLITS)
    _, first, _, last = shards_of(tmp_path)
    damage_record(last, 2)

    sound = verdict(tmp_path, "--split", "train[4:8]+test", "--decode")

    assert (sound["ok"], sound["records"], sound["shards"]) == (True, 7, 3)
    assert places(verdict(tmp_path, "--split", "train[-5:]")) == [(last.name, 2)]
    first.unlink()
    assert verdict(tmp_path, "--split", "test")["ok"]
    assert places(verdict(tmp_path, "--split", "train", "--quick")) == [(first.name, None)]


def test_export_writes_a_slice(tmp_path):
    write_dataset(src := tmp_path / "src", SPLITS)

    report = run_json("export", src, tmp_path / "out", "--split", "train[4:8]")

    rows = csv.DictReader((tmp_path / "out" / report["table"]).read_text().splitlines())
    assert [row["id"] for row in rows] == [f"train/{n}" for n in range(4, 8)]
    assert (report["splits"], len([*tmp_path.glob("out/*/*/*.jpg")])) == ({"train": 4}, 4)
    assert "no examples" in refusal("export", src, tmp_path / "o", "--split", "test[:0]", status=2)
