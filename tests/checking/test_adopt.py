import os

import pytest

from tests.support.checking import (
    contents,
    damage_record,
    labelled,
    photo,
    places,
    refusal,
    verdict,
    write_records,
    write_tfds_folder,
)
from tests.support.cli import run, run_json
from tests.support.datasets import write_dataset
from tfrecord_kit.format.features import FeatureKeys
from tfrecord_kit.format.manifest import find_manifest


@pytest.fixture
def folder(tmp_path):
    write_records(tmp_path / "pets/train/a.tfrec", labelled(range(6)))
    write_records(tmp_path / "pets/val/a.tfrec", labelled(range(6, 9)))
    return tmp_path / "pets"


def adopted(folder, *options):
    run_json("adopt", folder, *options)
    assert verdict(folder, "--decode")["ok"]
    return find_manifest(str(folder))


def test_adopt_adds_a_manifest_and_an_index_and_changes_nothing(folder):
    before = contents(folder)

    summary = run_json("adopt", folder)

    manifest = find_manifest(str(folder))
    assert summary == run_json("inspect", folder) | {"warnings": []}
    assert summary["splits"]["validation"]["num_examples"] == 3
    assert [(shard.folder, shard.name) for shard in manifest.shards] == [
        ("train", "a.tfrec"),
        ("val", "a.tfrec"),
    ]
    assert (manifest.image.encoding, manifest.image.size, manifest.shard_root) == (
        "jpeg",
        (8, 8),
        None,
    )
    assert contents(folder).items() > before.items()
    assert {path.name for path in contents(folder).keys() - before} == {
        "manifest.json",
        manifest.index.name,
    }


def test_a_guessed_encoding_of_the_class_list_gets_a_warning_until_it_is_named(folder, tmp_path):
    (tmp_path / "names.txt").write_bytes("cat\nkůň\nowl\n".encode("cp1250"))
    command = "adopt", folder, "--classes", tmp_path / "names.txt"

    guessed, named = run_json(*command), run_json(*command, "--text-encoding", "cp1250")

    assert "'kùò'. If that is wrong, name its encoding with --text-enc" in guessed["warnings"][0]
    assert (named["classes"], named["warnings"]) == (["cat", "kůň", "owl"], [])


def test_out_leaves_the_records_folder_untouched(folder, tmp_path):
    before = contents(folder)

    run_json("adopt", folder, "--out", tmp_path / "index")

    assert contents(folder) == before
    assert find_manifest(str(tmp_path / "index")).shard_root == str(folder)
    assert verdict(tmp_path / "index")["records"] == 9


def test_a_read_only_folder_is_told_to_use_out(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions don't stop root.

    assert "read-only. Give --out" in refusal("adopt", folder)


def test_one_odd_image_far_past_the_start_makes_the_encoding_mixed_and_the_size_unknown(tmp_path):
    odd = {"image": photo(0, "png", (8, 9)), "label": 0}
    write_records(tmp_path / "a.tfrec", [*labelled([0, 1, 2]) * 20, odd])

    manifest = adopted(tmp_path)

    assert (manifest.image.encoding, manifest.image.size) == ("mixed", None)


def test_raw_pixels_are_recognised_by_their_height_and_width(tmp_path):
    digits = [{"image_raw": bytes([n]) * 6, "height": 2, "width": 3, "label": n} for n in range(3)]
    write_records(tmp_path / "a.tfrec", digits)

    manifest = adopted(tmp_path)

    assert (manifest.image.encoding, manifest.image.size, manifest.image.channels) == (
        "raw",
        (2, 3),
        1,
    )


def test_the_codelabs_layout_gives_its_keys_and_class_names(tmp_path):
    names = [b"daisy", b"roses"]
    records = [{"image": photo(n), "class": n % 2, "label": names[n % 2]} for n in range(4)]
    write_records(tmp_path / "flowers00-4.tfrec", records)

    manifest = adopted(tmp_path)

    assert manifest.keys == FeatureKeys(image="image", label="class", id=None)
    assert manifest.classes == ("daisy", "roses")


def test_unusual_keys_are_listed_and_can_be_named(tmp_path):
    write_records(tmp_path / "a.tfrec", [{"pic": photo(n), "kind": n} for n in range(3)])

    assert "'kind' (int64), 'pic' (bytes)" in refusal("adopt", tmp_path)
    assert "no feature 'sort'" in refusal(
        "adopt", tmp_path, "--image-key", "pic", "--label-key", "sort"
    )
    assert "give --label-key" in run("adopt", tmp_path, "--image-key", "pic").stderr
    assert adopted(tmp_path, "--image-key", "pic", "--label-key", "kind").classes == ("0", "1", "2")
    assert len(list(tmp_path.glob("*.npy"))) == 1


def test_a_class_list_names_the_labels_and_must_cover_them(folder, tmp_path):
    (tmp_path / "short.txt").write_text("cat\ndog\n")
    (tmp_path / "all.txt").write_text("cat\ndog\nfish\nnewt\n")

    assert "has the label 2" in refusal("adopt", folder, "--classes", tmp_path / "short.txt")
    assert adopted(folder, "--classes", tmp_path / "all.txt").classes[2:] == ("fish", "newt")


def test_sorted_shards_are_marked_in_the_manifest(tmp_path):
    for label in range(3):
        write_records(tmp_path / f"{label}.tfrec", labelled([label]) * 20)

    assert adopted(tmp_path).sorted_by_class


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_shards_get_counts_and_are_said_only_to_stream(tmp_path, compression):
    write_records(tmp_path / "a.tfrec", labelled(range(4)), compression)

    assert "can only stream" in run("adopt", tmp_path).stderr
    manifest = adopted(tmp_path)
    assert (manifest.compression, manifest.index, manifest.counts.written) == (compression, None, 4)


def test_a_tfds_folder_gives_its_classes_and_keeps_its_files(tmp_path):
    folder = write_tfds_folder(tmp_path / "pets" / "1.0.0")
    before = contents(folder)

    manifest = adopted(folder)

    assert (manifest.name, manifest.classes) == ("pets", ("cat", "dog", "fish"))
    assert contents(folder).items() > before.items()


def test_a_file_added_later_is_a_stray_unless_a_selection_was_adopted(folder, tmp_path):
    run_json("adopt", folder / "train" / "*.tfrec", "--out", tmp_path / "selection")
    run_json("adopt", folder)
    write_records(folder / "train" / "late.tfrec", labelled([20]))

    assert places(verdict(folder)) == [("train/late.tfrec", None)]
    assert verdict(tmp_path / "selection")["ok"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: damage_record(f / "train/a.tfrec", 4), "train/a.tfrec: record 4"),
        (lambda f: write_records(f / "b.tfrec", labelled([1]), "gzip"), "compressed alike"),
        (lambda f: write_records(f / "z.tfrec", labelled([1], image=b"<html>")), "holds no image"),
        (lambda f: (f / "manifest.json").write_text('{"files": []}'), "won't be overwritten"),
        (write_dataset, "a dataset already"),
    ],
)
def test_what_cannot_be_adopted_is_refused_with_nothing_written(folder, spoil, message):
    spoil(folder)
    before = contents(folder)

    assert message in refusal("adopt", folder)
    assert contents(folder) == before


def test_the_files_beside_an_adopted_one_are_not_passed_over_in_silence(tmp_path):
    first = write_records(tmp_path / "in/train.tfrec", labelled(range(3)))
    second = write_records(tmp_path / "in/test.tfrec", labelled(range(3, 6)))
    run_json("adopt", first)

    assert "such as test.tfrec" in verdict(first.parent)["warnings"][0]
    assert "such as test.tfrec" in run_json("repair", first.parent, tmp_path / "new")["warnings"][0]
    assert "other records, such as train.tfrec" in refusal("adopt", second)
    assert list(run_json("adopt", first.parent)["splits"]) == ["train", "test"]
