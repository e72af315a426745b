"""A box that is cut out of a JPEG has exactly the pixels that it has in the whole."""

import io
import threading
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image

from tfrecord_kit import TfrecordKitError
from tfrecord_kit.augment import RandomResizedCrop
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.images.decoders.jpeg_scan import cut_jpeg
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.native import decoding

NOISE = np.random.default_rng(0).integers(0, 256, (731, 853, 3), np.uint8)
PIXELS = NOISE // 4 + cv2.resize(NOISE[:9, :9], (853, 731)) // 4 * 3


def by_pillow(pixels=PIXELS, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "jpeg", **options)
    return stream.getvalue()


def by_opencv(sampling):
    return cv2.imencode(".jpg", PIXELS, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling])[1].tobytes()


JPEGS = {
    "4:2:0": by_pillow,
    "4:2:2": lambda: by_pillow(subsampling=1, quality=5, optimize=True),
    "4:4:4": lambda: by_pillow(subsampling=0, quality=100),
    "4:4:0": lambda: by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "4:1:1": lambda: by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "grey": lambda: by_pillow(PIXELS[..., 0], subsampling=2),
    "rgb": lambda: by_pillow(keep_rgb=True),
    "restarts": lambda: by_pillow(restart_marker_blocks=7),
    "restart rows": lambda: by_pillow(restart_marker_rows=1, optimize=True),
}


def crops_of(jpeg, side, channels=3, count=4):
    crop = RandomResizedCrop(area=(0.05, 0.4))
    cropping = Cropping(stored_size=None, size=(side, side), random_crop=crop)
    decoder = decoding.NativeDecoder(RecordSchema(channels=channels), cropping, threading.Event())
    images = np.empty((count, side, side, channels), np.uint8)
    decoder.decode(
        np.frombuffer(bytearray(jpeg), np.uint8),
        np.tile([0, len(jpeg)], (count, 1)),
        images,
        slots=np.arange(count),
        fault=lambda _, reason: TfrecordKitError(reason),
    )
    return images


def crops_of_the_whole(*arguments):
    with mock.patch.object(decoding, "cut_jpeg", return_value=(b"", (0, 0, 0, 0))):
        return crops_of(*arguments)


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize(("side", "channels"), [(400, 3), (100, 3), (25, 3), (60, 1)])
def test_crops_are_those_of_the_whole_image_which_is_never_decoded(kind, side, channels):
    jpeg = JPEGS[kind]()

    with mock.patch.object(decoding.NativeDecoder, "_decode_one", side_effect=AssertionError):
        crops = crops_of(jpeg, side, channels)

    assert np.array_equal(crops, crops_of_the_whole(jpeg, side, channels))


def test_other_kinds_of_jpeg_are_left_whole():
    cmyk = io.BytesIO()
    Image.fromarray(PIXELS).convert("CMYK").save(cmyk, "jpeg")

    for jpeg in by_pillow(progressive=True), cmyk.getvalue():
        assert not len(cut_jpeg(np.frombuffer(bytearray(jpeg), np.uint8), 0, 0, 99, 99)[0])


def test_a_jpeg_that_is_cut_off_below_the_crop_is_still_refused():
    with pytest.raises(TfrecordKitError, match="can't decode"):
        crops_of(by_pillow()[:-100], 100, count=1)


@pytest.mark.parametrize("restarts", [0, 5])
def test_a_damaged_scan_gives_the_crops_that_the_whole_image_has(restarts):
    jpeg, random = (
        by_pillow(PIXELS[:160, :320], restart_marker_blocks=restarts),
        np.random.default_rng(0),
    )

    for at in random.integers(700, len(jpeg) - 50, 60):
        damaged = jpeg[:at] + random.bytes(3) + jpeg[at + random.integers(9) :]
        assert np.array_equal(crops_of(damaged, 90), crops_of_the_whole(damaged, 90))
