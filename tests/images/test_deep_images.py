"""Images of over 8 bits: scaled by one range for them all, or each stretched by itself."""

import cv2
import numpy as np
import pytest

from tests.support.images import picture, saved
from tfrecord_kit.images import ImageOptions, RejectedImage, decode_pixels, deep_extent, normalise
from tfrecord_kit.images.scale import NoScaleError, extent_of, find_range

LEVELS = picture().copy()
LEVELS[0, 0], LEVELS[0, 1] = 0, 255


def deep_file(values, extension):
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if extension == ".jp2" else []
    return cv2.imencode(extension, values.astype(np.uint16)[..., ::-1], lossless)[1].tobytes()


def stored_pixels(data, **options):
    stored = normalise(data, ImageOptions(encoding="png", **options))
    return stored, decode_pixels(stored.data)


@pytest.mark.parametrize("extension", [".png", ".tiff", ".pnm", ".jp2"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("step", "least"), [(16, 0), (1, 30_000)], ids=["12 bits", "thermal"])
def test_a_range_or_stretching_restores_every_level(extension, channels, step, least):
    levels = LEVELS[..., :channels]
    data = deep_file(levels.astype(int) * step + least, extension)

    scaled, shared = stored_pixels(data, value_range=(least, least + 255 * step))
    stretched, pixels = stored_pixels(data, stretch=True)

    assert deep_extent(data)[:2] == (least, least + 255 * step)
    assert (scaled.conversions[0], stretched.conversions[0]) == ("16_bit", "stretched")
    assert np.array_equal(shared[..., :channels], levels)
    assert np.array_equal(pixels, shared)


@pytest.mark.parametrize(("kind", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_values_are_the_files_own_where_its_header_states_a_depth(kind, channels):
    values = LEVELS[..., :channels].astype(int) * 4095 // 255
    data = kind + b" 128 96 4095 " + values.astype(">u2").tobytes()

    assert deep_extent(data)[:2] == (0, 4095)
    assert np.array_equal(decode_pixels(data)[..., :channels], LEVELS[..., :channels])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int16", "int32"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_tiff_of_any_usual_type_of_number_is_read(dtype, channels):
    levels = LEVELS[..., :channels]
    data = cv2.imencode(".tiff", (levels[..., ::-1] - 128.0).astype(dtype))[1].tobytes()

    assert deep_extent(data)[:2] == (-128, 127)
    assert np.array_equal(stored_pixels(data, value_range=(-128, 127))[1][..., :channels], levels)
    with pytest.raises(RejectedImage):
        stored_pixels(data[: len(data) // 2])


def test_a_picture_in_bits_that_no_decoder_gives_is_rejected(monkeypatch):
    monkeypatch.setattr(cv2, "imdecode", lambda *_: None)

    assert stored_pixels(deep_file(LEVELS * 257.0, ".tiff"), value_range=(0, 65535))[1].max() == 255
    with pytest.raises(RejectedImage, match="the low bits"):
        stored_pixels(deep_file(LEVELS * 16.0, ".tiff"), value_range=(0, 4095))


def test_a_float_that_stands_for_no_data_is_black_and_sets_no_scale():
    values = np.array([[np.nan, -3.4e38, -9999, np.inf, 10, 20, 60]], np.float32)
    data = saved(values, "tiff", tiffinfo={42113: "-9999"})

    assert deep_extent(data)[:2] == (10, 60)
    assert decode_pixels(data, value_range=(10, 60))[0, :, 0].tolist() == [0] * 5 + [51, 255]


def ramp(least, greatest, dtype="uint16"):
    return extent_of(np.linspace(least, greatest, 5000).astype(dtype))


@pytest.mark.parametrize(
    ("extents", "expected"),
    [
        ([ramp(0, 4095), ramp(0, 100)], (0, 4095)),
        ([ramp(90, 700)], (0, 1023)),
        ([ramp(0, 60_000)], (0, 65535)),
        ([ramp(30_012, 30_200), ramp(30_100, 30_255)], (30_010, 30_260)),
        ([ramp(-1024, 3071, "int32")], (-1100, 3100)),
        ([ramp(0.1, 0.8, "float32")], (0, 1)),
        ([ramp(-0.9, 0.8, "float32")], (-1, 1)),
        ([ramp(0, 0.0123, "float32")], (0, 0.013)),
        ([ramp(3, 250, "float32")], (0, 255)),
        ([ramp(0, 0)], (0, 1)),
        ([ramp(-5, -5, "int32")], (-5, -4.9)),
        ([ramp(0, 65535), ramp(0, 1, "float32")], None),
    ],
)
def test_the_range_holds_every_value_and_is_a_usual_one_where_that_fits(extents, expected):
    assert find_range(extents) == expected


@pytest.mark.parametrize(
    "extents",
    [
        [ramp(0, 4095), ramp(0, 4000), ramp(0, 65535)],
        [ramp(0, 4095), ramp(0, 4000), ramp(0, 1, "float32")],
        [extent_of(np.append(np.arange(4096), 65535))],
    ],
    ids=["two depths", "two types", "a hot pixel"],
)
def test_no_range_is_chosen_that_would_leave_the_images_flat(extents):
    with pytest.raises(NoScaleError, match="of 256 levels"):
        find_range(extents)


def test_stretching_comes_before_transparency_and_turning():
    opaque_but_one_row = np.full((96, 128, 1), 65535, np.uint16)
    opaque_but_one_row[-1] = 0
    bgra = np.dstack([LEVELS[..., ::-1].astype(np.uint16) * 16, opaque_but_one_row])
    turned = saved(LEVELS[..., 0].astype(np.uint16) * 16, "tiff", tiffinfo={274: 6})

    _, blended = stored_pixels(cv2.imencode(".png", bgra)[1].tobytes(), stretch=True)

    assert np.array_equal(blended[:-1], LEVELS[:-1])
    assert (blended[-1] == 255).all()
    upright = stored_pixels(turned, stretch=True)[1]
    assert np.array_equal(upright[..., 0], np.rot90(LEVELS[..., 0], -1))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_flat_image_keeps_its_level(channels):
    data = deep_file(np.full((4, 4, channels), 200 * 257), ".png")

    assert (stored_pixels(data, stretch=True)[1] == 200).all()


@pytest.mark.parametrize("format", ["jpeg", "png", "bmp", "ppm", "tiff", "jpeg2000"])
def test_a_dim_image_of_8_bits_is_left_alone(format):
    data = saved(LEVELS // 16, format)

    plain = normalise(data, ImageOptions())

    assert deep_extent(data) is None
    assert normalise(data, ImageOptions(value_range=(0, 15))) == plain
    assert normalise(data, ImageOptions(stretch=True)) == plain
