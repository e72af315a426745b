import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, JpegImagePlugin

from tests.support.images import distance, picture, saved
from tfrecord_kit.errors import OptionError
from tfrecord_kit.images import (
    ImageOptions,
    RejectedImage,
    decode_pixels,
    normalise,
    normalise_pixels,
)

PIXELS = picture()
JPEG, PNG = saved(PIXELS, "jpeg"), saved(PIXELS, "png")


@pytest.mark.parametrize("source", [(96, 128), (601, 403), (1700, 2300), (20, 30)])
@pytest.mark.parametrize("size", [(64, 64), (30, 90)])
def test_resizing_fills_the_size_and_crops_the_centre(source, size, through_tensorflow):
    pixels = picture(*source)

    _, resized = through_tensorflow(saved(pixels, "jpeg"), resize=size, encoding="raw")

    assert distance(resized, ImageOps.fit(Image.fromarray(pixels), size[::-1])) < 3


@pytest.mark.parametrize("format", ["jpeg", "png"])
@pytest.mark.parametrize("side", [200, 350, 1000])
def test_shrinking_averages_fine_detail_rather_than_sampling_it(format, side):
    stripes = np.tile(np.array([0, 255], np.uint8), (side, side // 2))

    stored = normalise(saved(stripes, format), ImageOptions(resize=(64, 64), encoding="png"))

    assert np.abs(decode_pixels(stored.data) - 127.5).max() < 64


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from(["jpeg", "png"]),
    st.sampled_from(["jpeg", "png"]),
    st.sampled_from(["L", "RGB"]),
)
def test_any_size_can_be_made_from_any_other(source, size, format, encoding, mode):
    data = saved(Image.new(mode, source, "grey"), format)

    stored = normalise(data, ImageOptions(resize=size, encoding=encoding))

    assert (stored.height, stored.width) == size
    assert distance(decode_pixels(stored.data), np.full((*size, 3), 128)) <= 1


def test_short_side_shrinks_and_keeps_the_shape(through_tensorflow):
    stored, pixels = through_tensorflow(PNG, short_side=30)

    assert (stored.encoding, stored.conversions) == ("jpeg", ("resized", "png_to_jpeg"))
    assert distance(pixels, picture(30, 40)) < 4


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (JPEG, {"short_side": 96}),
        (PNG, {"short_side": 500}),
        (JPEG, {"encoding": "jpeg"}),
        (PNG, {"encoding": "png"}),
        (PNG, {"quality": 50}),
    ],
    ids=range(5),
)
def test_a_file_that_already_fits_the_options_is_copied(data, options):
    assert normalise(data, ImageOptions(**options)).data == data


def test_jpeg_output_has_quality_90_and_halved_chroma_unless_a_quality_is_given():
    def settings_of(data):
        image = Image.open(io.BytesIO(data))
        return image.quantization, JpegImagePlugin.get_sampling(image)

    default = normalise(PNG, ImageOptions(encoding="jpeg"))
    asked = normalise(JPEG, ImageOptions(quality=40))

    assert settings_of(default.data) == settings_of(saved(PIXELS, "jpeg", quality=90))
    assert settings_of(asked.data) == settings_of(saved(PIXELS, "jpeg", quality=40))
    assert asked.conversions == ("re_encoded",)


def test_raw_pixels_of_a_grey_file_have_three_channels():
    stored = normalise(saved(PIXELS[..., 0], "png"), ImageOptions(encoding="raw"))

    assert stored.data == PIXELS[..., [0, 0, 0]].tobytes()


def test_pixels_with_one_channel_keep_it():
    grey = PIXELS[..., :1]

    png = Image.open(io.BytesIO(normalise_pixels(grey, ImageOptions()).data))
    jpeg = Image.open(io.BytesIO(normalise_pixels(grey, ImageOptions(resize=(9, 9))).data))

    assert normalise_pixels(grey, ImageOptions(encoding="raw")).data == grey.tobytes()
    assert np.array_equal(png, grey[..., 0])
    assert (jpeg.format, jpeg.mode, jpeg.size) == ("JPEG", "L", (9, 9))


@pytest.mark.parametrize("pixels", [PIXELS / 255, PIXELS[..., :2], PIXELS[..., 0], PIXELS[:0]])
def test_pixels_of_another_type_or_shape_are_rejected(pixels):
    with pytest.raises(RejectedImage, match="not uint8"):
        normalise_pixels(pixels, ImageOptions())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resize": (8, 8), "short_side": 8}, "only one"),
        ({"resize": (0, 8)}, "not an image size"),
        ({"resize": (20_000, 20_000)}, "too large"),
        ({"resize": (1, 70_000)}, "65,500"),
        ({"short_side": 0}, "--short-side"),
        ({"quality": 101}, "1 to 100"),
        ({"quality": 0.9}, "1 to 100"),
        ({"quality": 90, "encoding": "png"}, "is for JPEG"),
        ({"encoding": "webp"}, "jpeg, png or raw"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        ImageOptions(**options)
