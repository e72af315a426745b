import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import write_dataset
from tfrecord_kit import TfrecordKitError
from tfrecord_kit.format import index, naming
from tfrecord_kit.format.example import Record, encode_example, parse_features
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.format.records import DamagedRecordError, frame, read_records


def test_framing_is_byte_for_byte_tensorflows(tmp_path):
    payloads = [b"", b"a", bytes(range(256)) * 9]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for payload in payloads:
            writer.write(payload)
    theirs = (tmp_path / "theirs").read_bytes()

    assert b"".join(map(frame, payloads)) == theirs
    assert list(read_records(io.BytesIO(theirs), "theirs")) == payloads


@given(place=st.integers(1, 20), cut=st.booleans())
def test_any_damage_is_reported_at_its_record(place, cut):
    data = bytearray(frame(b"first") + frame(b"other"))
    data[21 + place] ^= 0x10

    with pytest.raises(DamagedRecordError, match="file: record 1 at byte 21 "):
        list(read_records(io.BytesIO(data[: 21 + place] if cut else data), "file"))


@given(image=st.binary(), label=st.integers(-1, 2**31), id_=st.text())
def test_an_example_is_a_tf_train_example(image, label, id_):
    payload = encode_example(image=image, label=label, id=id_, height=3, width=4)

    theirs = tf.train.Example.FromString(payload)

    assert theirs.features.feature["image"].bytes_list.value == [image]
    assert theirs.features.feature["label"].int64_list.value == [label]
    assert parse_features(theirs.SerializeToString()) == {
        "image": [image],
        "label": [label],
        "id": [id_.encode()],
        "height": [3],
        "width": [4],
    }


@pytest.mark.parametrize("limit", [1 << 7, 1 << 14, 1 << 21])
def test_an_example_has_protobufs_own_bytes_where_a_length_needs_another_byte(limit):
    for size in range(limit - 128, limit + 1, 1 if limit < 1 << 21 else 4):
        payload = encode_example(
            image=bytes(size), label=0, id="é" * (size % 80), height=1, width=1
        )

        assert Record.FromString(payload).SerializeToString() == payload
        assert parse_features(payload)["image"] == [bytes(size)]


def test_the_index_is_a_numpy_file_whose_blocks_start_at_records(tmp_path):
    manifest = find_manifest(str(write_dataset(tmp_path)))

    rows = index.load_index(str(tmp_path), manifest)

    np.testing.assert_array_equal(rows, np.load(tmp_path / manifest.index.name))
    sizes = index.block_sizes(rows, [shard.num_bytes for shard in manifest.shards])
    for (shard, offset, count), size in zip(rows, sizes, strict=True):
        block = (tmp_path / manifest.shards[shard].name).read_bytes()[offset : offset + size]
        assert len(list(read_records(io.BytesIO(block), ""))) == count


def test_a_changed_index_is_refused(tmp_path):
    manifest = find_manifest(str(write_dataset(tmp_path)))
    path = tmp_path / manifest.index.name
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")

    with pytest.raises(TfrecordKitError, match=f"{path.name}: the index differs"):
        index.load_index(str(tmp_path), manifest)


def test_blocks_grow_to_keep_the_index_under_a_million_rows():
    assert index.block_bytes_for(140 * 10**9, 1400) == 1_000_000
    assert 11e12 / (index.block_bytes_for(11 * 10**12, 110_000) / 2) + 110_000 <= 1_000_000


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("flowers", "flowers"),
        ("Blüten 2024!", "Bluten_2024"),
        ("2024", "images_2024"),
        ("花", "images"),
    ],
)
def test_any_folder_name_becomes_one_that_tfds_takes(text, name):
    assert naming.dataset_name(text) == name
