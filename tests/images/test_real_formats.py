"""Public test suites of image formats, from `tfrk shard images` to the reader's batches."""

import json

import cv2
import numpy as np
import pytest

from tests.support.cli import run_json
from tests.support.images import distance
from tests.support.sources import stored_examples
from tfrecord_kit import open_dataset
from tfrecord_kit.images import ImageOptions, RejectedImage, normalise


def by_another_decoder(path):
    """OpenCV: libpng, and a BMP decoder and EXIF handling of its own."""
    if path.suffix != ".png":
        # It ignores bit fields, and we use it for RLE4. The suite has both pictures stored plainly.
        plain = str(path).replace("rgb32bf", "rgb24").replace("pal4rle", "pal4")
        return cv2.imread(plain)[..., ::-1]
    data, samples = path.read_bytes(), np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    values = samples / np.iinfo(samples.dtype).max
    if values.shape[2] > 1:
        alpha = values[..., 3:] if values.shape[2] == 4 else 1
        return 255 * (1 - (1 - values[..., 2::-1]) * alpha)
    if b"tRNS" in data:  # It also ignores a transparent grey.
        key = int.from_bytes(data[data.index(b"tRNS") + 4 :][:2])
        values[np.rint(values * (2 ** data[24] - 1)) == key] = 1
    return 255 * values.repeat(3, axis=2)


def test_every_file_is_read_back_with_the_right_pixels_or_rejected(tmp_path, shared_data, tf):
    source = shared_data / "formats"

    summary = run_json("shard", "images", source, tmp_path)

    rejects = [json.loads(line) for line in (tmp_path / "rejects.jsonl").read_text().splitlines()]
    assert [(r["id"], r["reason"]) for r in rejects] == [
        ("libjpeg-turbo/monkey12.jpg", "unsupported")
    ]
    expected = {
        f"{path.parent.name}/{path.name}": by_another_decoder(path)
        for path in source.glob("*/*")
        if not path.name.startswith(("LICENSE", "monkey12"))
    }
    _, stored = stored_examples(tmp_path)
    assert summary["written"] == len(expected)
    for id, pixels in expected.items():
        check(id, tf.io.decode_image(stored[id][0], 3).numpy(), pixels)
    # A batch has one size, and this is the one that most of the files have.
    data = open_dataset(tmp_path)
    ((images, _, _, ids),) = data.eval_batches(
        "train", batch_size=len(expected), image_size=32, with_ids=True, engine="graph"
    )
    delivered = {id.decode(): image for id, image in zip(ids.numpy(), images.numpy(), strict=True)}
    assert delivered.keys() == expected.keys()
    for id in (id for id, pixels in expected.items() if pixels.shape[:2] == (32, 32)):
        check(id, delivered[id], expected[id])


def check(id, pixels, expected):
    if id.endswith(".jpg"):
        assert distance(pixels, expected) < 2.5, id
    else:  # OpenCV widens 5 bits to 8 by shifting, where scaling is right.
        assert np.abs(pixels - expected.astype(float)).max() <= (7 if "rgb16" in id else 1.5), id


def test_a_cut_arithmetic_jpeg_is_found_although_libjpeg_says_nothing(shared_data):
    data = (shared_data / "formats/libjpeg-turbo/testimgari.jpg").read_bytes()

    assert normalise(data, ImageOptions()).data == data
    with pytest.raises(RejectedImage, match="ends before the picture"):
        normalise(data[:3000] + b"\xff\xd9", ImageOptions())
