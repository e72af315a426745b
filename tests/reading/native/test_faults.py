"""The native engine's errors name the shard and the record themselves."""

import gzip

import pytest

from tests.support.datasets import encoded, pixels_of, write_dataset
from tests.support.images import picture, saved
from tests.support.reading import first
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.format.example import Record, encode_example
from tfrecord_kit.format.records import frame, read_records

JPEG, PNG = (encoded(pixels_of(0, 0, (64, 64)), kind) for kind in ("jpeg", "png"))


@pytest.fixture
def shard(tmp_path):
    write_dataset(tmp_path, {"train": [20, 20, 20]})
    return next(tmp_path.glob("*-00001-of-*"))


def payloads_of(shard):
    with shard.open("rb") as stream:
        return list(read_records(stream, ""))


def offset_of(shard, record):
    return sum(len(frame(payload)) for payload in payloads_of(shard)[:record])


def assert_both_fail(data, message, **options):
    for arrays in data.train_arrays, data.eval_arrays:
        with pytest.raises(TfrecordKitError, match=message):
            first(arrays("train", batch_size=4, **options), 40)


def example_of(image):
    return encode_example(image=image, label=0, id="", height=1, width=1)


@pytest.mark.parametrize(("within", "fault"), [(3, "has a damaged length"), (200, "fails its")])
@pytest.mark.parametrize("indexed", [True, False])
def test_a_damaged_record_is_named(shard, within, fault, indexed):
    data = open_dataset(shard.parent if indexed else f"{shard.parent}/*.tfrecord-*")
    offset, contents = offset_of(shard, 13), bytearray(shard.read_bytes())
    contents[offset + within] ^= 1
    shard.write_bytes(contents)

    assert_both_fail(data, f"{shard.name}: record 13 at byte {offset} {fault}")


@pytest.mark.parametrize(("more", "fault"), [(0, "is missing"), (5, "is cut off"), (99, "is cut")])
@pytest.mark.parametrize("cache", [None, "decoded"])
def test_a_shard_that_was_cut_after_opening_is_named(shard, more, fault, cache):
    data, offset = open_dataset(shard.parent), offset_of(shard, 18)
    shard.write_bytes(shard.read_bytes()[: offset + more])

    assert_both_fail(data, f"{shard.name}: record 18 at byte {offset} {fault}", cache=cache)


def test_a_shard_that_is_gone_is_named(shard):
    data = open_dataset(shard.parent)
    shard.unlink()

    assert_both_fail(data, f"{shard.name}: the shard is gone")


def test_a_compressed_shard_that_is_cut_off_is_named(shard, tmp_path):
    path = tmp_path / "train.tfrec.gz"
    path.write_bytes(gzip.compress(shard.read_bytes()))
    data = open_dataset(path)
    path.write_bytes(path.read_bytes()[:-200])

    assert_both_fail(data, "train.tfrec.gz: the gzip stream is cut off")


@pytest.mark.parametrize(
    ("payload", "fault"),
    [
        (example_of(b"\xff\xd8\xff junk"), "can't decode"),
        (example_of(b"<html>"), "can't decode"),
        (example_of(b""), "can't decode"),
        (example_of(JPEG[:-150]), "can't decode.*ends before"),
        (example_of(b"<html>"), "verify --decode"),
        (example_of(PNG[:-150]), "can't decode"),
        (example_of(PNG[:16] + b"\x7f\xff\xff\xff" * 2 + PNG[24:]), "pixels, which is the limit"),
        (b"", "no single bytes value under 'image'"),
        (example_of(JPEG)[:-9], "is no tf.train.Example"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_whole_record_with_bad_contents_is_named(shard, payload, fault):
    data, size = open_dataset(f"{shard.parent}/*.tfrecord-*"), shard.stat().st_size
    shard.write_bytes(shard.read_bytes() + frame(payload) + frame(example_of(JPEG)))

    assert_both_fail(data, f"{shard.name}: record 20 at byte {size} .*{fault}")


@pytest.mark.parametrize("size", [64, 16])
def test_a_jpeg_that_lacks_part_of_its_picture_is_named(shard, size):
    data = open_dataset(f"{shard.parent}/*-00001-of-*")
    shard.write_bytes(frame(example_of(JPEG)) + frame(example_of(JPEG[:-150] + b"\xff\xd9")))

    with pytest.raises(TfrecordKitError, match=r"record 1 .* ends before the picture does"):
        list(data.eval_arrays("train", batch_size=2, image_size=size))


@pytest.mark.parametrize("size", [512, 100])
def test_a_frame_header_that_the_decoder_skips_does_not_give_the_size(shard, size):
    # If the restart marker had a length, it would lead to the frame header inside the comment.
    false_frame = b"\xff\xc0\x00\x11\x08\x02\x00\x02\x00"
    comment = b"\xff\xfe\xff\xff" + bytes(0xFFFA) + false_frame[:3]
    tricky = JPEG[:2] + b"\xff\xd0" + comment + false_frame[3:] + JPEG[2:]
    data = open_dataset(f"{shard.parent}/*-00001-of-*")
    shard.write_bytes(frame(example_of(JPEG)) + frame(example_of(tricky)))

    ((images, _, _),) = data.eval_arrays("train", batch_size=2, image_size=size)

    assert abs(images[0].astype(int) - images[1]).mean() < 2


def test_a_png_chunk_that_claims_gigabytes_never_reaches_opencv(shard, monkeypatch):
    png = encoded(pixels_of(0, 0), "png")
    length = png.index(b"IDAT") - 4
    data = open_dataset(f"{shard.parent}/*-00001-of-*")
    shard.write_bytes(frame(example_of(png[:length] + b"\xff" + png[length + 1 :])))
    monkeypatch.setattr("cv2.imdecode", lambda *_: pytest.fail("It would take that much memory."))

    with pytest.raises(TfrecordKitError, match="can't decode"):
        list(data.eval_arrays("train", batch_size=1, image_size=16))


def test_a_jpeg_with_harmless_stray_bytes_is_read(shard):
    data = open_dataset(f"{shard.parent}/*-00001-of-*")
    stray = JPEG.replace(b"\xff\xda", b"stray\xff\xda", 1)
    shard.write_bytes(frame(example_of(JPEG)) + frame(example_of(stray)))

    ((images, _, _),) = data.eval_arrays("train", batch_size=2, image_size=16)

    assert images[0].any()
    assert abs(images[0].astype(int) - images[1]).max() <= 1


@pytest.mark.parametrize(("encoding", "fault"), [("png", r"size \(8, 16\)"), ("raw", "384 bytes")])
def test_an_image_of_another_size_than_the_manifests_is_named(tmp_path, encoding, fault):
    data = open_dataset(write_dataset(tmp_path, {"train": [1]}, encoding=encoding))
    (shard,) = tmp_path.glob("*.tfrecord-*")
    shard.write_bytes(frame(example_of(encoded(pixels_of(0, 0, (8, 16)), encoding))))

    assert_both_fail(data, f"record 0 at byte 0 .*{fault}")


def test_a_record_with_no_label_is_read_but_never_trains_in_silence(shard):
    data = open_dataset(f"{shard.parent}/*-00001-of-*")
    record = Record()
    record.features.feature.add(key="image").value.bytes_list.value.append(JPEG)
    shard.write_bytes(frame(record.SerializeToString()))

    assert first(data.eval_arrays("train", batch_size=1, features=["label"]), 1)[0]["label"] == [-1]
    with pytest.raises(TfrecordKitError, match="record 0 at byte 0 has no single int value"):
        first(data.train_arrays(batch_size=1), 1)


def test_a_jpeg_that_lacks_whole_scans_is_named(tmp_path):
    jpeg = saved(picture(32, 32), "jpeg", progressive=True)
    first_scan = jpeg[: jpeg.index(b"\xff\xc4", jpeg.index(b"\xff\xda"))] + b"\xff\xd9"
    records = [
        encode_example(image=image, label=0, id="", height=32, width=32)
        for image in (jpeg, first_scan)
    ]
    (tmp_path / "train.tfrecord").write_bytes(b"".join(map(frame, records)))

    with pytest.raises(TfrecordKitError, match=r"record 1 .* ends before the picture does"):
        list(open_dataset(tmp_path).eval_arrays("train", batch_size=2, image_size=8))
