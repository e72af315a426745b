"""What the reader delivers looks like what a photo viewer shows."""

import io
import zlib

import cv2
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageCms, ImageOps

from tests.support import images
from tests.support.images import distance, exif_with, picture, png_chunk, png_file, saved
from tfrecord_kit.images import ImageOptions, decode_pixels, normalise

PIXELS = picture()
P3 = images.rgb_profile(images.DISPLAY_P3, images.srgb_curve())


def upright(orientation):
    file = io.BytesIO(saved(PIXELS, "png", exif=exif_with(orientation)))
    return np.asarray(ImageOps.exif_transpose(Image.open(file)))


def by_little_cms(pixels, profile):
    source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    converted = ImageCms.profileToProfile(Image.fromarray(pixels), source, srgb, outputMode="RGB")
    return np.asarray(converted)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("orientation", range(2, 9))
def test_each_exif_orientation_is_applied(orientation, byte_order, through_tensorflow):
    data = saved(PIXELS, "jpeg", exif=exif_with(orientation, byte_order))

    stored, pixels = through_tensorflow(data)

    assert stored.conversions == ("orientation",)
    assert distance(pixels, upright(orientation)) < 3


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "avif", "heic"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_every_format_is_turned_exactly_once_and_before_it_is_cropped(format, orientation):
    data = saved(PIXELS, format, exif=exif_with(orientation))
    expected = upright(orientation)

    cropped = normalise(data, ImageOptions(resize=(24, 40), encoding="png"))

    assert distance(decode_pixels(data), expected) < 3
    fitted = ImageOps.fit(Image.fromarray(expected), (40, 24))
    assert distance(decode_pixels(cropped.data), fitted) < 4


@pytest.mark.parametrize("exif", [exif_with(0), exif_with(9), exif_with(6)[:20], b"Exif\0\0junk"])
def test_an_orientation_that_makes_no_sense_is_ignored(exif):
    data = saved(PIXELS, "jpeg", exif=exif)

    assert normalise(data, ImageOptions(keep_metadata=True)).data == data


@pytest.mark.parametrize("format", ["png", "webp", "tiff", "avif", "heic"])
def test_alpha_is_blended_over_white(format, through_tensorflow):
    alpha = np.broadcast_to(np.linspace(0, 255, 128).astype(np.uint8)[:, None], (96, 128, 1))

    stored, pixels = through_tensorflow(saved(np.dstack([PIXELS, alpha]), format))

    assert "alpha" in stored.conversions
    assert distance(pixels, 255 - (255 - PIXELS) * (alpha / 255)) < 2.5


@pytest.mark.parametrize("format", ["gif", "png"])
def test_a_transparent_palette_entry_becomes_white(format):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([200, 0, 0, 0, 0, 0])

    pixels = decode_pixels(saved(image, format, transparency=1))

    assert pixels.tolist() == [[[200, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "other"),
    [
        (2, 0, b"\x60", b"\0\1", 170),
        (8, 0, b"\7\x08", b"\0\7", 8),
        (16, 0, b"\7\0\7\1", b"\7\0", 7),
        (16, 2, b"\7\0\7\1\7\2" + b"\7\2\7\1\7\0", b"\7\0\7\1\7\2", 7),
    ],
)
def test_a_transparent_colour_is_matched_at_its_own_depth(depth, colour_type, row, key, other):
    stream, transparency = zlib.compress(b"\0" + row), png_chunk(b"tRNS", key)

    data = png_file(2, 1, stream, transparency, depth=depth, colour_type=colour_type)

    assert decode_pixels(data).tolist() == [[[255] * 3, [other] * 3]]


@pytest.mark.parametrize("extension", [".png", ".tiff", ".pnm"])
@pytest.mark.parametrize("channels", [[0, 0, 0], [0, 1, 2]], ids=["grey", "colour"])
def test_16_bit_values_are_scaled_and_not_clipped(extension, channels, through_tensorflow):
    deep = PIXELS[..., sorted(set(channels))].astype(np.uint16) * 257

    _, pixels = through_tensorflow(cv2.imencode(extension, deep[..., ::-1])[1].tobytes())

    assert np.array_equal(pixels, PIXELS[..., channels])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([[0, 0.2, 0.6, np.nan]], np.float32), [0, 51, 153, 0]),
        (np.array([[-1000, 0, 4000]], np.int32), [0, 51, 255]),
    ],
)
def test_values_with_no_agreed_white_are_stretched(values, expected):
    assert decode_pixels(saved(values, "tiff"))[0, :, 0].tolist() == expected


@pytest.mark.parametrize("format", ["jpeg", "tiff"])
@pytest.mark.parametrize("options", [{}, {"resize": (48, 64)}])
def test_cmyk_becomes_rgb(format, options, through_tensorflow):
    data = saved(Image.fromarray(PIXELS).convert("CMYK"), format)

    stored, pixels = through_tensorflow(data, **options)

    assert "cmyk" in stored.conversions
    assert distance(pixels, picture(stored.height, stored.width)) < 3


def test_ycck_becomes_rgb(through_tensorflow):
    inverted_inks = np.dstack([PIXELS, np.full((96, 128), 255, np.uint8)])
    data = simplejpeg.encode_jpeg(inverted_inks, 95, "CMYK")
    assert simplejpeg.decode_jpeg_header(data)[2] == "YCCK"

    assert distance(through_tensorflow(data)[1], PIXELS) < 3


def test_a_cmyk_profile_decides_what_the_inks_look_like(through_tensorflow):
    cyan = Image.new("CMYK", (16, 16), (255, 0, 0, 0))

    stored, pixels = through_tensorflow(saved(cyan, "jpeg", icc_profile=images.cmyk_profile()))

    assert stored.conversions == ("cmyk", "colour_profile")
    assert np.ptp(pixels) <= 2
    assert pixels.max() < 130


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "avif", "heic"])
def test_display_p3_becomes_srgb(format, through_tensorflow):
    stored, pixels = through_tensorflow(saved(PIXELS, format, icc_profile=P3))

    assert "colour_profile" in stored.conversions
    assert distance(pixels, by_little_cms(PIXELS, P3)) < 2.5 < distance(pixels, PIXELS)


@pytest.mark.parametrize(
    "curves",
    [
        [images.gamma_curve(2.2)],
        [images.gamma_curve(1.8), images.gamma_curve(2), images.gamma_curve(2.4)],
        [images.table_curve(np.linspace(0, 1, 1024) ** 2)],
        [images.table_curve([])],
        [images.parametric_curve(0, 1.8)],
        [images.parametric_curve(1, 2, 1.1, -0.1)],
        [images.srgb_curve()],
        [images.parametric_curve(4, 2.4, 0.948, 0.052, 0.077, 0.04, 0, 0)],
    ],
)
def test_every_kind_of_curve_converts_as_little_cms_does(curves):
    profile = images.rgb_profile(images.ADOBE_RGB, *curves)
    pixels = np.random.default_rng(0).integers(0, 256, (300, 300, 3), dtype=np.uint8)

    converted = decode_pixels(saved(pixels, "tiff", icc_profile=profile))

    assert distance(converted, by_little_cms(pixels, profile)) < 0.2


def test_display_p3_given_as_a_number_becomes_srgb():
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in PIXELS))
    png = png_file(128, 96, rows, png_chunk(b"cICP", bytes([12, 13, 0, 1])))
    avif = saved(PIXELS, "avif").replace(b"nclx\0\x01", b"nclx\0\x0c")

    assert distance(decode_pixels(png), by_little_cms(PIXELS, P3)) < 0.5
    assert distance(decode_pixels(avif), by_little_cms(PIXELS, P3)) < 2


def test_a_grey_profile_far_from_srgb_is_applied():
    linear = images.grey_profile(images.gamma_curve(1))

    pixels = decode_pixels(saved(Image.new("L", (4, 4), 55), "png", icc_profile=linear))

    assert distance(pixels, np.full((4, 4, 3), 128)) <= 1


@pytest.mark.parametrize(
    "profile",
    [
        images.rgb_profile(images.SRGB, images.srgb_curve()),
        images.rgb_profile(images.SRGB, images.gamma_curve(2.2)),
        images.cmyk_profile(),
        P3[:200],
        b"junk",
        images.rgb_profile(np.zeros((3, 3)), images.srgb_curve()),
    ],
    ids=["sRGB", "gamma 2.2", "for other channels", "cut off", "junk", "zeroed"],
)
def test_a_profile_that_changes_nothing_leaves_the_bytes_alone(profile):
    data = saved(PIXELS, "jpeg", icc_profile=profile)

    assert normalise(data, ImageOptions(keep_metadata=True)).data == data


@pytest.mark.parametrize(
    "parts",
    [[b"\1\2" + P3], [b"\0\0" + P3], [b"\2\1" + P3], [b"\1\1" + P3] * 2, [b"\1\1"], [b""]],
    ids=["1 of 2", "0 of 0", "2 of 1", "twice", "empty", "unnumbered"],
)
@pytest.mark.parametrize("progressive", [False, True])
def test_a_misnumbered_profile_is_dropped_and_the_pixels_kept(
    parts, progressive, through_tensorflow
):
    plain = saved(PIXELS, "jpeg", progressive=progressive)
    segments = [b"\xff\xe2" + (14 + len(p)).to_bytes(2) + b"ICC_PROFILE\0" + p for p in parts]

    stored, _ = through_tensorflow(plain[:20] + b"".join(segments) + b"stray" + plain[20:])

    assert (stored.data, stored.conversions) == (plain, ("repaired",))


def test_a_profile_in_several_parts_is_applied():
    stored = normalise(saved(PIXELS, "jpeg", icc_profile=P3 + bytes(150_000)), ImageOptions())

    assert stored.conversions == ("colour_profile",)
