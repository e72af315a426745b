"""Public test suites of image formats, from `tfrk shard images` to the reader's batches."""

import json

import cv2
import numpy as np
import pytest

from tests.support.cli import run_json
from tests.support.images import distance
from tfrecord_kit import open_dataset
from tfrecord_kit.images import ImageOptions, RejectedImage, normalise


def by_another_decoder(path, tf):
    """libpng through TensorFlow, and OpenCV's own BMP decoder and EXIF handling."""
    if path.suffix == ".png":
        deep = path.read_bytes()[24] == 16
        rgba = tf.io.decode_png(path.read_bytes(), 4, "uint16" if deep else "uint8").numpy()
        rgba = rgba / (65535 if deep else 255)
        return 255 * (1 - (1 - rgba[..., :3]) * rgba[..., 3:])
    # OpenCV ignores bit fields. The suite has the same picture without them.
    return cv2.imread(str(path).replace("rgb32bf", "rgb24"))[..., ::-1]


def test_every_file_is_read_back_with_the_right_pixels_or_rejected(tmp_path, shared_data, tf):
    source = shared_data / "formats"

    summary = run_json("shard", "images", source, tmp_path)

    rejects = [json.loads(line) for line in (tmp_path / "rejects.jsonl").read_text().splitlines()]
    assert [(r["id"], r["reason"]) for r in rejects] == [
        ("libjpeg-turbo/monkey12.jpg", "unsupported")
    ]
    expected = {
        f"{path.parent.name}/{path.name}": by_another_decoder(path, tf)
        for path in source.glob("*/*")
        if not path.name.startswith(("LICENSE", "monkey12"))
    }
    assert summary["written"] == len(expected)
    data = open_dataset(tmp_path)
    for size in {pixels.shape[:2] for pixels in expected.values()}:
        batches = data.eval_batches("train", batch_size=1, image_size=size, with_ids=True)
        for images, _, _, (id,) in batches.as_numpy_iterator():
            if id.decode() in expected and expected[id.decode()].shape[:2] == size:
                check(id.decode(), images[0], expected.pop(id.decode()))
    assert not expected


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
