import io

import numpy as np
import pytest
from PIL import Image

from tests.dataset.foreign.support import PIXELS, SIZE, folder_of
from tests.support.checking import refusal
from tests.support.cli import run_json
from tfrecord_kit import TfrecordKitError, open_dataset

RAMP = np.linspace(0, 255, PIXELS[..., 0].size).round().reshape(PIXELS.shape[:2])


def deep(black, white, kind="png"):
    values = np.rint(black + RAMP * (white - black) / 255).astype("uint16")
    if kind == "raw":
        return {"image": values.tobytes(), **SIZE}
    Image.fromarray(values).save(stream := io.BytesIO(), kind)
    return {"image": stream.getvalue()}


def greys(folder):
    images, *_ = next(iter(open_dataset(folder).eval_arrays("train", batch_size=41)))
    return images[..., 0]


@pytest.mark.parametrize("kind", ["png", "tiff", "raw"])
@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_images_share_the_scale_of_the_bits_that_they_use(tmp_path, kind, white):
    folder_of(tmp_path, [deep(0, white, kind), deep(0, white / 2, kind)])

    before = greys(tmp_path)[:2]
    run_json("adopt", tmp_path)

    np.testing.assert_allclose(before, [RAMP, RAMP / 2], atol=1)
    np.testing.assert_array_equal(greys(tmp_path)[:2], before)


@pytest.mark.parametrize("usual", [deep(0, 1023), deep(0, 1023, "tiff")], ids=["png", "tiff"])
def test_a_late_image_off_the_samples_scale_stops_the_reader_until_adopt_has_seen_all(
    tmp_path, usual
):
    folder_of(tmp_path, [usual] * 40 + [deep(0, 4095)])

    with pytest.raises(TfrecordKitError, match=r"record 40 .* 0 to 4095.*`tfrk adopt`"):
        greys(tmp_path)
    run_json("adopt", tmp_path)

    np.testing.assert_allclose(greys(tmp_path)[[0, 40]], [RAMP / 4, RAMP], atol=1)


@pytest.mark.parametrize("kind", ["png", "raw"])
def test_values_in_no_usual_range_are_refused_and_their_range_can_be_given(tmp_path, kind):
    folder_of(tmp_path, [deep(29_000, 30_000, kind)])

    with pytest.raises(TfrecordKitError, match=r"29000 to 30000.*`tfrk adopt"):
        open_dataset(tmp_path)
    run_json("adopt", tmp_path, "--pixel-range", "29000,31000")

    np.testing.assert_allclose(greys(tmp_path)[0], RAMP / 2, atol=1)


def test_images_that_no_one_scale_suits_are_not_adopted_without_one(tmp_path):
    folder_of(tmp_path, [deep(0, 200)] * 3 + [deep(0, 60_000)])

    assert "--pixel-range" in refusal("adopt", tmp_path)
