import json
import re
import shutil
from dataclasses import replace

import pytest

from tests.support.checking import (
    damage_record,
    example,
    labelled,
    payloads,
    photo,
    places,
    refusal,
    shards_of,
    spans,
    verdict,
    write_records,
    write_tfds_folder,
)
from tests.support.cli import run, run_json
from tests.support.datasets import write_dataset
from tfrecord_kit.checking import problems
from tfrecord_kit.checking.scan import scanning
from tfrecord_kit.checking.scan.record_check import ScanOptions, expected_schema
from tfrecord_kit.checking.verify import duplicates
from tfrecord_kit.dataset.locating import locate
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.format.example import parse_features
from tfrecord_kit.format.manifest import Split, encode_manifest, find_manifest
from tfrecord_kit.format.records import frame
from tfrecord_kit.images.decoders.jpeg import JpegFile


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "data", {"train": [12, 12]})


def warnings_of(path, *options):
    report = verdict(path, *options)
    assert report["ok"]
    return "\n".join(report["warnings"])


@pytest.mark.parametrize("encoding", ["jpeg", "png", "mixed", "raw"])
def test_a_sound_dataset_has_no_problem_and_no_warning(tmp_path, encoding):
    folder = write_dataset(tmp_path, {"train": [9, 9]}, encoding=encoding)

    result = run("verify", folder, "--decode")

    assert (result.exit_code, result.stdout) == (0, "OK: 18 records in 2 shards.\n")


def test_every_problem_is_listed_by_shard_record_offset_and_id(dataset):
    first, second = shards_of(dataset)
    hit = [(first, 2), (first, 3), (second, 11)]
    expected = [(path.name, n, damage_record(path, n)) for path, n in hit]

    found = verdict(dataset)["problems"]

    assert [(p["shard"], p["record"], p["offset"]) for p in found] == expected
    assert [p["ids"] for p in found] == [["train/2"], ["train/3"], ["train/23"]]
    assert (
        f"{first.name}: record 2 at byte {expected[0][2]} (train/2) fails"
        in run("verify", dataset).stdout
    )


def test_problems_past_the_limit_are_counted_but_not_listed(dataset, monkeypatch):
    monkeypatch.setattr(problems, "MAX_LISTED", 2)
    for shard in shards_of(dataset):
        for number in (1, 4, 7):
            damage_record(shard, number)

    report = verdict(dataset)

    assert (len(report["problems"]), report["num_problems"]) == (2, 6)


@pytest.mark.parametrize("options", [(), ("--quick",)])
def test_a_missing_shard_a_stray_one_and_a_missing_index_are_all_reported(dataset, options):
    first, _ = shards_of(dataset)
    stray = first.rename(dataset / first.name.replace("0123abcd", "ffffffff"))
    (index,) = dataset.glob("*.npy")
    index.unlink()

    found = {p["shard"]: p["reason"] for p in verdict(dataset, *options)["problems"]}

    assert found.keys() == {first.name, stray.name, index.name}
    assert found[first.name] == "is missing, with its 12 records"
    assert "stray" in found[stray.name]


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json", "label.labels.txt"])
def test_a_tfds_file_that_differs_from_the_manifest_is_a_problem(dataset, name):
    data = tfds_side_files(find_manifest(str(dataset)))[name]
    (dataset / name).write_bytes(data.replace(b"\n", b"\r\n"))
    assert verdict(dataset)["ok"]

    (dataset / name).write_bytes(data.replace(b"1", b"7"))

    assert places(verdict(dataset)) == [(name, None)]


def test_the_records_are_checked_though_the_manifest_is_damaged(dataset):
    manifest, shard = dataset / "manifest.json", shards_of(dataset)[1]
    manifest.write_bytes(manifest.read_bytes()[:200])
    damage_record(shard, 3)

    report = verdict(dataset)

    assert places(report) == [("manifest.json", None), (shard.name, 3)]
    assert (report["shards"], report["records"]) == (2, 23)


@pytest.mark.parametrize("text", ['{"files": []}', '{"audio": "1.wav"}\n{"audio": "2.wav"}\n'])
def test_someone_elses_manifest_is_passed_over_but_an_emptied_one_of_ours_is_not(dataset, text):
    theirs = write_records(dataset.parent / "theirs" / "a.tfrecord", labelled(range(3))).parent
    (theirs / "manifest.json").write_text(text)
    (dataset / "manifest.json").write_text("")

    assert run("verify", theirs).stdout.startswith("OK: 3 records in 1 shard.")
    assert places(verdict(dataset)) == [("manifest.json", None)]


def test_the_verdict_says_when_other_peoples_images_were_not_decoded(dataset, tmp_path):
    cut = {"image": photo(1, size=(64, 64))[:-200] + b"\xff\xd9", "label": 0}
    theirs = write_records(tmp_path / "train.tfrecord", [*labelled(range(3)), cut])

    assert "images weren't decoded: --decode" in run("verify", theirs).stdout
    assert verdict(theirs)["images_unchecked"]
    assert not verdict(theirs, "--decode")["images_unchecked"]
    assert not verdict(dataset)["images_unchecked"]


def test_the_batch_decoder_finds_what_libjpeg_does_and_leaves_it_only_the_rest(
    tmp_path, monkeypatch
):
    whole = photo(1, size=(64, 64))
    flawed = [whole[:-200] + b"\xff\xd9", whole[:-200], whole[:-200] + bytes(200), whole[:300]]
    images = [*[whole] * 70, *flawed, whole[:-2], photo(2, "png"), photo(2, "png")[:-30], whole]
    path = write_records(tmp_path / "train.tfrecord", [{"image": i, "label": 0} for i in images])
    damage_record(path, 65)
    one_by_one, decoded, decode = verdict(path, "--decode"), [], JpegFile.decode
    monkeypatch.setattr(scanning, "WORTH_BULK_BYTES", 0)
    monkeypatch.setattr(JpegFile, "decode", lambda *args: decoded.append(1) or decode(*args))

    assert verdict(path, "--decode") == one_by_one
    assert [record for _, record in places(one_by_one)] == [65, 70, 71, 72, 73, 76]
    assert len(decoded) <= len(flawed) + 1


def test_records_of_a_newer_format_are_not_judged(dataset):
    (dataset / "manifest.json").write_text('{"format_version": 99}')
    damage_record(shards_of(dataset)[0], 3)

    report = verdict(dataset)

    assert (places(report), report["records"]) == ([("manifest.json", None)], None)


def test_quick_notices_a_wrong_size_but_not_a_flipped_byte(dataset):
    first, second = shards_of(dataset)
    damage_record(first, 0)
    second.write_bytes(second.read_bytes()[:-5])

    (problem,) = verdict(dataset, "--quick")["problems"]

    assert problem["shard"] == second.name
    assert problem["reason"] == "is 5 bytes shorter than the manifest says"


def test_quick_says_how_little_it_can_check_without_a_manifest(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", labelled(range(3)))

    assert "no manifest" in warnings_of(path, "--quick")
    assert "--decode" in refusal("verify", path, "--quick", "--decode", status=2)


def test_reordered_records_fail_the_shards_checksum(tmp_path):
    (shard,) = shards_of(write_dataset(tmp_path, {"train": [6]}, encoding="raw"))
    write_records(shard, payloads(shard.read_bytes())[::-1])

    assert "another checksum" in verdict(tmp_path)["problems"][0]["reason"]


def test_a_whole_record_that_was_removed_is_placed_within_its_block(dataset):
    shard = shards_of(dataset)[0]
    records = payloads(shard.read_bytes())
    write_records(shard, records[:5] + records[6:])

    (problem,) = verdict(dataset)["problems"]

    count = int(re.search(r"run of (\d+)", problem["reason"])[1])
    assert problem["record"] <= 5 < problem["record"] + count


def test_a_manifest_with_other_class_counts_than_the_records_is_a_problem(dataset):
    splits = {"train": Split(num_examples=24, class_counts=(9, 7, 8))}
    manifest = replace(find_manifest(str(dataset)), splits=splits)
    (dataset / "manifest.json").write_bytes(encode_manifest(manifest))

    assert places(verdict(dataset)) == [("manifest.json", None)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"label": [3]}, "has the label 3, outside the range -1 to 2"),
        ({"label": [-2]}, "has the label -2"),
        ({"label": [1, 2]}, "doesn't have exactly one int64 value in 'label'"),
        ({"label": [b"rose"]}, "doesn't have exactly one int64 value in 'label'"),
        ({"image": None}, "has no feature 'image'"),
        ({"image": [b"<html>"]}, "holds no image"),
        ({"image": [photo(0, "png")]}, "holds a png image, not jpeg"),
        ({"height": [17]}, "impossible size"),
    ],
)
def test_a_record_with_good_checksums_must_also_fit_the_schema(dataset, change, reason):
    shard = shards_of(dataset)[0]
    records = payloads(shard.read_bytes())
    features = parse_features(records[4]) | change
    records[4] = example({key: value for key, value in features.items() if value})
    write_records(shard, records)

    problem = verdict(dataset)["problems"][0]

    assert (problem["record"], problem["ids"]) == (4, ["train/4"])
    assert reason in problem["reason"]


def test_foreign_records_are_held_to_what_most_of_them_look_like(tmp_path):
    rows = [{"age": b"old"}, {"age": 3}, {"age": 4, "extra": 1.5}, b"\xff\xff", {"age": 5}]

    found = verdict(write_records(tmp_path / "a.tfrecord", rows))["problems"]

    assert [(p["record"], p["reason"]) for p in found] == [
        (0, "has bytes in 'age', where others have int64"),
        (3, "is neither an Example nor a SequenceExample"),
    ]


def test_a_split_may_have_no_labels_but_a_labelled_one_may_not_skip_any(tmp_path):
    write_records(tmp_path / "train.tfrec", [*labelled(range(4)), {"image": photo(4)}])
    write_records(tmp_path / "test.tfrec", [{"image": photo(n)} for n in (5, 6)])

    assert places(verdict(tmp_path)) == [("train.tfrec", 4)]


def test_only_decode_finds_an_image_that_was_cut_before_it_was_stored(tmp_path):
    cut = {"image": photo(9, size=(64, 64))[:-200], "label": 0, "id": b"cut.jpg"}
    path = write_records(tmp_path / "a.tfrecord", [*labelled(range(3)), cut])

    assert verdict(path)["ok"]
    (problem,) = verdict(path, "--decode")["problems"]
    assert (problem["record"], problem["ids"]) == (3, ["cut.jpg"])


def test_a_gap_in_a_folders_numbering_is_a_missing_shard_but_a_glob_may_choose(tmp_path):
    for number in (0, 2):
        write_records(tmp_path / f"train-0000{number}-of-00003", labelled([number]))

    assert places(verdict(tmp_path)) == [("train-00001-of-00003", None)]
    assert verdict(tmp_path / "train-*")["ok"]


def test_tfds_metadata_shows_a_cut_between_two_records(tmp_path):
    shard = shards_of(write_tfds_folder(tmp_path))[1]
    shard.write_bytes(shard.read_bytes()[: spans(shard.read_bytes())[3][0]])

    assert places(verdict(tmp_path)) == [(shard.name, 3)]


def test_files_with_no_record_at_all_are_a_problem(tmp_path):
    assert places(verdict(write_records(tmp_path / "a.tfrecord", []))) == [("a.tfrecord", None)]


@pytest.mark.parametrize("rows_in_memory", [2_000_000, 2])
def test_identical_images_are_warned_of_across_splits_and_labels_only(
    tmp_path, monkeypatch, rows_in_memory
):
    monkeypatch.setattr(duplicates, "_ROWS_IN_MEMORY", rows_in_memory)
    relabelled, harmless = labelled([0], label=1, id=b"relabelled"), labelled([1] * 9, id=b"same")
    write_records(tmp_path / "train.tfrec", [*labelled(range(6)), *relabelled, *harmless])
    write_records(tmp_path / "test.tfrec", [*labelled([6, 7]), *labelled([2], id=b"leak")])

    assert verdict(tmp_path)["warnings"] == [
        "One image is under two labels: photo0 (train, 0) and relabelled (train, 1).",
        "One image is in two splits: photo2 (train, 2) and leak (test, 2).",
    ]


def test_the_temporary_files_do_not_multiply_with_the_shards(tmp_path):
    inventory = locate(str(write_dataset(tmp_path, {"train": [2] * 12})))

    with scanning.scan_dataset(inventory, expected_schema(inventory), ScanOptions()) as scan:
        logs = [log for shard in scan.shards for log in shard.logs]
        ids = [log.id_of(row) for log in logs for rows in log.rows() for row in rows]

    assert len({log.path for log in logs}) == 1
    assert ids == [f"train/{n}" for n in range(24)]


def test_shards_sorted_by_class_are_warned_of(tmp_path):
    records = labelled(range(60))
    shuffled = write_records(tmp_path / "a.tfrec", records)
    ordered = write_records(tmp_path / "b.tfrec", sorted(records, key=lambda r: r["label"]))

    assert warnings_of(shuffled) == ""
    assert "sorted by class" in warnings_of(ordered)


@pytest.mark.parametrize("options", [(), ("--quick",)])
def test_a_missing_class_and_tiny_or_uneven_shards_are_warned_of(tmp_path, options):
    folder = write_dataset(tmp_path, {"train": [9, 9, 9, 1], "validation": [2]})

    warnings = warnings_of(folder, *options)

    assert "Split 'validation' is missing 1 class: class2." in warnings
    assert "4 shards of split 'train' are tiny" in warnings
    assert "split 'train' are uneven" in warnings


def test_worker_processes_on_pieces_of_shards_report_what_one_pass_does(dataset, monkeypatch):
    for number in (0, 5, 11):
        damage_record(shards_of(dataset)[1], number)
    serial = verdict(dataset)
    monkeypatch.setattr(scanning, "MIN_TASK_BYTES", 1)
    monkeypatch.setattr(scanning, "WORTH_PROCESSES_BYTES", 0)

    assert verdict(dataset) == serial
    assert len(serial["problems"]) == 3


def test_a_piece_that_starts_inside_a_payload_full_of_records_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MIN_TASK_BYTES", 1)
    archive = frame(example({"blob": b"inner"})) * 20
    path = write_records(tmp_path / "a.tfrecord", [{"blob": archive}] * 3)

    assert (verdict(path)["ok"], verdict(path)["records"]) == (True, 3)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("imagenet-style", {"train": 512, "validation": 128}),
        ("cifar10", {"train": 128, "test": 128}),
        ("penguins", {"train": 234, "validation": 100}),
        ("sequence", {"validation": 4500}),
    ],
)
def test_public_datasets_inspect_and_verify_with_their_known_counts(shared_data, name, counts):
    folder = shared_data / "tfrecords" / name

    splits, report = run_json("inspect", folder)["splits"], verdict(folder, "--decode")

    assert {split: facts["num_examples"] for split, facts in splits.items()} == counts
    assert (report["ok"], report["records"]) == (True, sum(counts.values()))


def test_the_flower_that_is_both_a_rose_and_a_tulip_is_reported(shared_data, tmp_path):
    for photo_path in (shared_data / "flowers").glob("*/159*.jpg"):
        (tmp_path / "in" / photo_path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo_path, tmp_path / "in" / photo_path.parent.name)
    run_json("shard", "images", tmp_path / "in", tmp_path / "out", "--resize", 32, "--workers", 1)

    name = "15922772266_1167a06620.jpg"
    assert f"two labels: roses/{name} (train, roses) and tulips/{name}" in json.dumps(
        verdict(tmp_path / "out")["warnings"]
    )


def test_foreign_records_may_have_several_labels_each(tmp_path):
    records = [*labelled(range(6)), *labelled([6, 7], label=[1, 2])]

    assert verdict(write_records(tmp_path / "a.tfrecord", records))["records"] == 8
