import gzip
import json

import pytest

from tests.support.checking import (
    contents,
    damage_record,
    labelled,
    payloads,
    photo,
    refusal,
    shards_of,
    spans,
    verdict,
    write_records,
    write_tfds_folder,
)
from tests.support.cli import run, run_json
from tests.support.datasets import write_dataset
from tfrecord_kit.checking.repair import destination, repairing
from tfrecord_kit.checking.scan import scanning
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.errors import StorageError
from tfrecord_kit.format.manifest import find_manifest


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "data", {"train": [8, 8], "validation": [4]})


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "repaired"


def test_what_was_lost_is_listed_by_id_and_stays_accounted_for(dataset, dest):
    (dataset / "rejects.jsonl").write_text('{"id": "old.jpg"}\n')
    first, second, _ = shards_of(dataset)
    damage_record(first, 3)
    second.unlink()

    result = run("repair", dataset, dest)

    assert "(train/3) fails its checksum" in result.stdout
    assert f"{second.name} is missing, with its 8 records" in result.stdout
    assert f"Kept 11 records in {dest}, and lost 9." in result.stdout
    ids = [json.loads(line)["id"] for line in (dest / "rejects.jsonl").read_text().splitlines()]
    assert ids == ["old.jpg", "train/3", *[None] * 8]
    manifest = find_manifest(str(dest))
    assert (manifest.counts.found, manifest.splits["train"].class_counts) == (20, (2, 3, 2))
    assert manifest.build != "0123abcd"
    assert verdict(dest)["ok"]


def test_ids_are_read_from_every_record_whose_header_was_destroyed(dataset, dest):
    shard = shards_of(dataset)[0]
    data = bytearray(shard.read_bytes())
    for start, _ in spans(data)[2:4]:
        data[start : start + 30] = bytes(30)
    shard.write_bytes(data)

    outcome = run_json("repair", dataset, dest)

    assert [loss["ids"] for loss in outcome["losses"]] == [["train/2", "train/3"]]
    assert (outcome["lost"], outcome["lost_is_exact"]) == (2, True)


def test_a_split_that_is_wholly_lost_leaves_the_dataset(dataset, dest):
    shards_of(dataset)[2].write_bytes(b"")

    assert run_json("repair", dataset, dest)["lost"] == 4
    assert list(run_json("inspect", dest)["splits"]) == ["train"]


@pytest.mark.parametrize("encoding", ["jpeg", "mixed", "raw"])
@pytest.mark.parametrize("remains", ["half a manifest", "TFDS's files"])
def test_a_lost_manifest_is_rebuilt_from_what_remains(tmp_path, dest, encoding, remains):
    folder = write_dataset(tmp_path / "data", encoding=encoding, channels=1)
    old, path = find_manifest(str(folder)), folder / "manifest.json"
    if remains == "half a manifest":
        path.write_bytes(path.read_bytes().partition(b'"counts"')[0])
    else:
        path.unlink()
        for name, data in tfds_side_files(old).items():
            (folder / name).write_bytes(data)

    assert run_json("repair", folder, dest)["kept"] == 51

    new = find_manifest(str(dest))
    for key in ("name", "classes", "image", "splits", "counts"):
        assert getattr(new, key) == getattr(old, key)


def test_shards_of_an_older_build_are_left_out_when_the_manifest_is_damaged(dataset, dest):
    shard = shards_of(dataset)[0]
    older = dataset / shard.name.replace("0123abcd", "ffffffff")
    older.write_bytes(shard.read_bytes())
    (dataset / "manifest.json").write_text('{"format_version": 1, "build": "0123abcd"')

    outcome = run_json("repair", dataset, dest)

    assert outcome["kept"] == 20
    assert older.name in outcome["warnings"][-1]


def test_foreign_files_keep_their_names_folders_and_compression(tmp_path, dest):
    rows = [{"age": n} for n in range(5)]
    write_records(tmp_path / "in/eval/part.tfrecord.gz", rows, "gzip")
    damage_record(write_records(tmp_path / "in/train/part.tfrecord", rows), 1)

    outcome = run_json("repair", tmp_path / "in", dest)

    assert (outcome["kept"], outcome["lost"], outcome["lost_is_exact"]) == (9, 1, False)
    assert len(payloads(gzip.decompress((dest / "eval/part.tfrecord.gz").read_bytes()))) == 5
    assert len(payloads((dest / "train/part.tfrecord").read_bytes())) == 4
    assert len(contents(dest)) == 2


def test_a_tfds_folder_is_renumbered_and_its_metadata_follows(tmp_path, dest):
    first, second = shards_of(write_tfds_folder(tmp_path / "in"))
    first.unlink()
    damage_record(second, 0)

    assert run_json("repair", tmp_path / "in", dest)["lost"] == 7

    assert [shard.name for shard in shards_of(dest)] == ["pets-train.tfrecord-00000-of-00001"]
    assert json.loads((dest / "dataset_info.json").read_text())["splits"][0]["shardLengths"] == [
        "3"
    ]
    assert run_json("inspect", dest)["classes"] == ["cat", "dog", "fish"]
    assert verdict(dest)["ok"]


def test_renumbering_never_puts_two_files_under_one_name(tmp_path, dest):
    for total in (2, 3):
        write_records(tmp_path / f"in/a-00000-of-0000{total}", labelled([total]))

    run_json("repair", tmp_path / "in" / "a-*", dest)

    assert len(contents(dest)) == 2


def test_an_adopted_dataset_is_repaired_into_one_that_stands_alone(tmp_path, dest):
    path = write_records(tmp_path / "in/train/a.tfrec", labelled(range(5)))
    write_records(tmp_path / "in/test/a.tfrec", labelled([7]))
    run_json("adopt", tmp_path / "in", "--out", tmp_path / "adopted")
    damage_record(path, 2)

    run_json("repair", tmp_path / "adopted", dest)
    path.unlink()

    assert (verdict(dest)["ok"], verdict(dest)["records"]) == (True, 5)


def test_decode_also_leaves_out_images_that_do_not_decode(tmp_path, dest):
    cut = {"image": photo(9, size=(64, 64))[:-200], "label": 0}
    path = write_records(tmp_path / "a.tfrecord", [*labelled(range(3)), cut])

    assert run_json("repair", path, dest, "--decode")["kept"] == 3
    assert verdict(dest, "--decode")["ok"]


def test_worker_processes_make_the_same_copy(dataset, tmp_path, monkeypatch):
    damage_record(shards_of(dataset)[0], 3)
    run_json("repair", dataset, tmp_path / "one")
    monkeypatch.setattr(scanning, "MIN_TASK_BYTES", 1)
    monkeypatch.setattr("tfrecord_kit.checking.repair.copying.WORTH_PROCESSES_BYTES", 0)

    run_json("repair", dataset, tmp_path / "many")

    assert find_manifest(str(tmp_path / "many")) == find_manifest(str(tmp_path / "one"))


@pytest.mark.parametrize("place", ["data", "data/inside", "link/inside", "taken", "taken/note"])
def test_dest_may_be_neither_in_the_input_nor_in_use(dataset, tmp_path, place):
    (tmp_path / "link").symlink_to(dataset)
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "note").write_text("mine")
    before = contents(tmp_path)

    assert "Name a new" in refusal("repair", dataset, tmp_path / place)
    assert contents(tmp_path) == before


def test_an_interrupted_repair_is_no_dataset_until_it_is_run_again(dataset, dest, monkeypatch):
    def fail(*_):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(repairing, "publish", fail)
        refusal("repair", dataset, dest)

    assert "unfinished" in refusal("inspect", dest)
    assert "other records" in refusal("repair", write_dataset(dest.with_name("other")), dest)
    assert run_json("repair", dataset, dest)["kept"] == 20
    assert verdict(dest)["ok"]


def test_a_file_that_changes_between_the_two_readings_stops_the_repair(dataset, dest, monkeypatch):
    monkeypatch.setattr(destination, "claim", lambda *_: damage_record(shards_of(dataset)[0], 1))

    assert "changed while it was read" in refusal("repair", dataset, dest)
    assert not (dest / "manifest.json").exists()


@pytest.mark.parametrize("oddity", [{"label": -100}, {"label": [1, 2]}, {"id": 7}, {"image": b"?"}])
def test_an_intact_foreign_record_is_kept_though_it_is_unlike_the_rest(tmp_path, dest, oddity):
    path = write_records(tmp_path / "a.tfrecord", [*labelled(range(5)), *labelled([5], **oddity)])

    outcome = run_json("repair", path, dest)

    assert (dest / path.name).read_bytes() == path.read_bytes()
    assert (outcome["kept"], outcome["lost"]) == (6, 0)
    assert "Kept 1 intact record with other features" in outcome["warnings"][0]
    kept = run_json("repair", path, tmp_path / "decoded", "--decode")["kept"]
    assert kept == (5 if "image" in oddity else 6)
    assert run_json("repair", path, tmp_path / "alike", "--drop-misfits")["kept"] == 5


def test_a_jpeg_that_lacks_part_of_its_picture_is_damage_even_with_its_end_marker(tmp_path, dest):
    whole = photo(9, size=(64, 64))
    half = whole[:-200] + b"\xff\xd9"
    cut = [{"image": half, "label": 0}, {"image": half, "label": [0, 1]}]
    folder = write_records(tmp_path / "in/a.tfrec", [*labelled(range(40)), *cut]).parent

    assert "record 40 at byte" in refusal("adopt", folder)
    assert [p["record"] for p in verdict(folder, "--decode")["problems"]] == [40, 41]
    assert not open_stored(folder).schema.image.all_whole
    assert run_json("repair", folder, dest, "--decode")["kept"] == 40
    run_json("adopt", dest)
    assert open_stored(dest).schema.image.all_whole


@pytest.mark.parametrize(
    ("task", "usual", "rare"), [("multilabel", (1,), (0, 2)), ("regression", (1.0,), (0.5,))]
)
def test_shards_that_lost_their_manifest_keep_labels_that_only_looked_like_classes(
    tmp_path, dest, task, usual, rare
):
    stated = {"task": task} | ({"targets": ("x",), "classes": ()} if task == "regression" else {})
    folder = write_dataset(
        tmp_path / "in",
        {"train": [40]},
        label_of=lambda n: usual if n < 39 else rare,
        stated=stated,
    )
    (folder / "manifest.json").unlink()

    assert run_json("repair", folder, dest)["kept"] == 40
    assert (verdict(dest)["ok"], open_stored(dest).schema.task) == (True, task)
