"""What is drawn on a transparent ground can be seen in the stored image."""

import numpy as np
import pytest
from PIL import Image

from tests.support.images import picture, saved
from tfrecord_kit.images import ImageOptions, decode_pixels, normalise

STROKE = np.eye(16, dtype=np.uint8)


def drawing(level, alpha):
    return np.dstack([np.broadcast_to(level, (16, 16))] * 3 + [alpha]).astype(np.uint8)


@pytest.mark.parametrize(
    "data",
    [
        saved(drawing(255, STROKE * 255), "png"),
        saved(drawing(255, STROKE * 255)[..., 2:], "png"),
        saved(drawing(255, STROKE * 255), "webp", lossless=True),
        saved(Image.fromarray(STROKE * 255).convert("P"), "gif", transparency=0, optimize=False),
        saved(STROKE * 255, "png", transparency=0),
    ],
    ids=["rgba", "grey", "webp", "palette", "colour key"],
)
def test_a_white_drawing_gets_a_black_ground(data):
    stored = normalise(data, ImageOptions())

    assert stored.conversions[:2] == ("alpha", "dark_ground")
    assert np.array_equal(decode_pixels(stored.data)[..., 0], STROKE * 255)


@pytest.mark.parametrize(
    ("pixels", "levels"),
    [
        (drawing(0, STROKE * 255), [0, 255]),
        (drawing(250, STROKE * 102), [0, 100]),
        (drawing(255, 255 - STROKE * 255), [0, 255]),
        (drawing((np.arange(16) > 3) * 255, STROKE * 255), [0, 128, 255]),
        (drawing(255 - STROKE[::-1] * 155, 255 - STROKE * 255), [100, 255]),
        (drawing(7, STROKE * 0), [255]),
    ],
    ids=["black", "faint", "stencil", "white and black", "nearly opaque", "empty"],
)
def test_the_ground_is_white_unless_the_picture_would_vanish_on_it(pixels, levels):
    assert np.unique(decode_pixels(saved(pixels, "png"))).tolist() == levels


def test_a_picture_whose_alpha_was_left_at_zero_is_kept():
    data = saved(np.dstack([picture(16, 16), STROKE * 0]), "png")

    assert np.array_equal(decode_pixels(data), picture(16, 16))
