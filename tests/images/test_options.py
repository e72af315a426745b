import io

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, JpegImagePlugin

from tests.support import images
from tests.support.images import distance, exif_with, picture, saved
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


def settings_of(data):
    image = Image.open(io.BytesIO(data))
    return image.quantization, JpegImagePlugin.get_sampling(image)


@pytest.mark.parametrize("quality", [30, 75, 98, 100])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize(
    "cause",
    [
        {"exif": exif_with(3)},
        {"icc_profile": images.rgb_profile(images.DISPLAY_P3, images.srgb_curve())},
    ],
    ids=["turned", "converted"],
)
def test_a_jpeg_that_is_only_turned_or_converted_keeps_its_settings(quality, subsampling, cause):
    data = saved(PIXELS, "jpeg", quality=quality, subsampling=subsampling, **cause)

    stored = normalise(data, ImageOptions(short_side=500))

    assert stored.data != data
    assert settings_of(stored.data) == settings_of(data)


def test_a_quarter_turn_turns_the_chroma_sampling_too(through_tensorflow):
    data = saved(PIXELS, "jpeg", subsampling="4:2:2", exif=exif_with(6))

    stored, pixels = through_tensorflow(data)

    assert simplejpeg.decode_jpeg_header(stored.data)[3] == "440"
    assert distance(pixels, np.rot90(PIXELS, -1)) < 2


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("step", [2, 12, 300])
def test_a_cameras_own_tables_give_steps_that_are_as_fine(mode, step):
    image = Image.fromarray(PIXELS).convert(mode)
    data = saved(image, "jpeg", quality=-1, qtables=[[step] * 64], exif=exif_with(3))

    steps = settings_of(normalise(data, ImageOptions()).data)[0][0]

    assert 0.6 * step < np.exp(np.log(steps).mean()) <= step


@pytest.mark.parametrize(
    ("options", "quality"), [({"quality": 60}, 60), ({"short_side": 48}, 90), ({"resize": 96}, 90)]
)
def test_a_quality_or_a_new_size_overrides_a_jpegs_own_settings(options, quality):
    data = saved(PIXELS, "jpeg", quality=98, subsampling="4:4:4", exif=exif_with(3))

    stored = normalise(data, ImageOptions(**options))

    assert settings_of(stored.data) == settings_of(saved(PIXELS, "jpeg", quality=quality))


def test_jpeg_output_has_quality_90_and_halved_chroma_unless_a_quality_is_given():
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
        ({"short_side": 0}, "short_side="),
        ({"quality": 101}, "1 to 100"),
        ({"quality": 0.9}, "1 to 100"),
        ({"quality": 90, "encoding": "png"}, "is for JPEG"),
        ({"encoding": "webp"}, "one of jpeg, png, raw"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        ImageOptions(**options)
