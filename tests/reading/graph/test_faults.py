import dataclasses
import re

import pytest
import tensorflow as tf

from tests.support.datasets import write_dataset
from tests.support.reading import take
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.format.example import encode_example, parse_features
from tfrecord_kit.format.manifest import Split, encode_manifest, find_manifest
from tfrecord_kit.format.records import frame, read_records


@pytest.fixture
def shard(tmp_path):
    write_dataset(tmp_path, {"train": [20, 20, 20]})
    return next(tmp_path.glob("*-00001-of-*"))


def offset_of(shard, record):
    with shard.open("rb") as stream:
        return sum(len(frame(payload)) for payload in list(read_records(stream, ""))[:record])


def error_from(batches):
    with pytest.raises(tf.errors.OpError) as caught:
        take(batches, 30)
    return caught.value


def test_a_missing_shard_is_named_at_open(shard):
    shard.unlink()

    with pytest.raises(TfrecordKitError, match=f"{shard.name}: the shard is missing"):
        open_dataset(shard.parent)


def test_a_shard_of_the_wrong_size_is_named_at_open(shard):
    shard.write_bytes(shard.read_bytes()[:100])

    with pytest.raises(TfrecordKitError, match=f"{shard.name}: the shard has 100 bytes"):
        open_dataset(shard.parent)


def test_an_unfinished_dataset_says_to_run_the_command_again(shard):
    (shard.parent / "manifest.json").unlink()
    (shard.parent / "_work").mkdir()
    (shard.parent / "_work" / "claim").touch()

    with pytest.raises(TfrecordKitError, match="unfinished; run the same command again"):
        open_dataset(shard.parent)


@pytest.mark.parametrize("kept", [18, 19])
@pytest.mark.parametrize("method", ["train_batches", "eval_batches"])
def test_a_shard_cut_between_two_records_after_opening_fails_by_name(shard, kept, method):
    data = open_dataset(shard.parent)
    shard.write_bytes(shard.read_bytes()[: offset_of(shard, kept)])

    error = error_from(getattr(data, method)("train", batch_size=4, engine="graph"))

    assert shard.name in error.message
    assert f"{shard.name}: record {kept} at byte" in str(data.explain(error))


@pytest.mark.parametrize("within", [3, 200], ids=["length", "payload"])
@pytest.mark.parametrize("indexed", [True, False])
def test_a_damaged_record_stops_reading_and_explain_finds_it(shard, within, indexed):
    data = open_dataset(shard.parent if indexed else f"{shard.parent}/*.tfrecord-*")
    offset, contents = offset_of(shard, 13), bytearray(shard.read_bytes())
    contents[offset + within] ^= 1
    shard.write_bytes(contents)

    error = error_from(data.train_batches(batch_size=4, engine="graph"))

    assert f"{shard.name}: record 13 at byte {offset} " in str(data.explain(error))


@pytest.mark.parametrize(
    ("payload", "fault"),
    [
        (
            encode_example(image=b"\xff\xd8\xff junk", label=0, id="", height=1, width=1),
            "can't decode",
        ),
        (encode_example(image=b"<html>", label=0, id="", height=1, width=1), "can't decode"),
        (b"", "has no feature 'image'"),
    ],
    ids=["broken jpeg", "no image", "no features"],
)
def test_explain_finds_a_whole_record_with_bad_contents(shard, payload, fault):
    data = open_dataset(f"{shard.parent}/*.tfrecord-*")
    shard.write_bytes(shard.read_bytes() + frame(payload))

    error = error_from(data.train_batches(batch_size=4, engine="graph"))

    assert re.search(f"{shard.name}: record 20 .*{fault}", str(data.explain(error)))


@pytest.mark.parametrize(("lost_bytes", "fault"), [(2, "might misread"), (30, "can't decode")])
def test_a_jpeg_that_was_cut_off_stops_reading_and_is_not_filled_in(shard, lost_bytes, fault):
    data = open_dataset(shard.parent)
    with shard.open("rb") as stream:
        first, *others = read_records(stream, "")
    whole = parse_features(first)["image"][0]
    cut = encode_example(image=whole[:-lost_bytes], label=0, id="", height=16, width=16)
    # A longer id keeps the record's size, so that the index still holds.
    cut = encode_example(
        image=whole[:-lost_bytes], label=0, id="x" * (len(first) - len(cut)), height=16, width=16
    )
    assert len(cut) == len(first)
    shard.write_bytes(b"".join(map(frame, [cut, *others])))

    error = error_from(data.train_batches(batch_size=4, engine="graph"))

    assert re.search(f"{shard.name}: record 0 .*{fault}", str(data.explain(error)))


def test_explain_says_so_when_the_data_is_not_at_fault(shard):
    explained = open_dataset(shard.parent).explain(RuntimeError("out of memory"))

    assert "no damaged record explains" in str(explained)
    assert "out of memory" in str(explained)


def test_a_split_with_no_labels_is_read_by_id_but_does_not_train(shard):
    manifest = find_manifest(str(shard.parent))
    unlabelled = {"train": Split(num_examples=60, class_counts=(0, 0, 0), num_unlabelled=60)}
    contents = encode_manifest(dataclasses.replace(manifest, splits=unlabelled))
    (shard.parent / "manifest.json").write_bytes(contents)
    data = open_dataset(shard.parent)

    assert len(take(data.eval_batches("train", batch_size=30, with_ids=True, engine="graph"))) == 2
    with pytest.raises(TfrecordKitError, match="60 examples with no label"):
        data.train_batches(batch_size=4, engine="graph")
