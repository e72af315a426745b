"""The encoder, against libjpeg-turbo. test_decoder.py also runs it compiled for other CPUs."""

import io
import random

import numpy as np
import pytest
from PIL import Image

from tests.support.images import distance, picture
from tests.support.jpegs import compare_encoding
from tfrecord_kit.images.image_file import JpegSettings
from tfrecord_kit.images.jpeg import encoder


def test_its_bytes_are_those_of_libjpeg_with_the_accurate_dct():
    for seed in range(100, 700):
        compare_encoding(random.Random(seed))


@pytest.mark.parametrize(("sampling", "factors"), [("440", (1, 2)), ("411", (4, 1))])
def test_a_rare_sampling_is_kept(sampling, factors):
    image = Image.open(io.BytesIO(encoder.encode(picture(), JpegSettings(95, sampling))))

    assert image.layer[0][1:3] == factors
    assert distance(np.asarray(image), picture()) < 3


def test_pixels_may_lie_in_memory_in_any_way():
    pixels, settings = picture()[::-1, 3::2], JpegSettings(90, "420")

    assert encoder.encode(pixels, settings) == encoder.encode(pixels.copy(), settings)
