"""A copied file loses what says where and by whom it was taken, and none of its pixels."""

import io
import struct

import numpy as np
import pytest
import simplejpeg
from PIL import Image, PngImagePlugin

from tests.support.images import SRGB, exif_with, picture, rgb_profile, saved, srgb_curve
from tfrecord_kit.images import ImageOptions, normalise, without_metadata

SECRET = b"51.5N 0.1W"
NOISE = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def adobe(transform):
    return segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([transform]) + SECRET)


def with_header(jpeg, header):
    return jpeg[:2] + header + jpeg[jpeg.index(b"\xff\xdb") :]


def before_last_scan(jpeg, extra):
    at = jpeg.rindex(b"\xff\xda")
    return jpeg[:at] + extra + jpeg[at:]


JPEGS = {
    "baseline": saved(picture(), "jpeg"),
    "grey": saved(picture()[..., 0], "jpeg"),
    "progressive": saved(picture(), "jpeg", progressive=True),
    "restarts": saved(picture(), "jpeg", restart_marker_blocks=2),
    "large": saved(NOISE, "jpeg"),
}
THUMBNAIL = saved(picture(8, 8), "jpeg", comment=SECRET)
EDITS = {
    "exif": lambda jpeg: with_header(jpeg, segment(0xE1, exif_with(1) + SECRET + THUMBNAIL)),
    "xmp": lambda jpeg: with_header(jpeg, segment(0xE1, b"http://ns.adobe.com/xap/1.0/" + SECRET)),
    "iptc": lambda jpeg: with_header(jpeg, segment(0xED, b"Photoshop 3.0\0" + SECRET) + adobe(1)),
    "jfif": lambda jpeg: with_header(jpeg, segment(0xE0, b"JFIF\0\1\2\1\0H\0H\0\0" + SECRET)),
    "profile": lambda jpeg: with_header(
        jpeg, segment(0xE2, b"ICC_PROFILE\0\1\1" + rgb_profile(SRGB, srgb_curve()) + SECRET)
    ),
    "comment between scans": lambda jpeg: before_last_scan(jpeg, segment(0xFE, SECRET)),
    "comment at the end": lambda jpeg: jpeg[:-2] + segment(0xFE, SECRET) + jpeg[-2:],
    "second picture": lambda jpeg: jpeg + THUMBNAIL,
    "video": lambda jpeg: jpeg + b"\0\0\0\x18ftypmp42" + SECRET,
}


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("edit", EDITS)
def test_a_jpeg_is_stored_as_it_was_before_it_had_metadata(kind, edit):
    data = EDITS[edit](JPEGS[kind])

    stored = normalise(data, ImageOptions())

    assert (stored.data, stored.conversions) == (JPEGS[kind], ())
    assert without_metadata(data) == JPEGS[kind]
    assert normalise(data, ImageOptions(keep_metadata=True)).data == data


@pytest.mark.parametrize("keep_rgb", [False, True])
@pytest.mark.parametrize("jfif", [b"", JPEGS["baseline"][2:20]])
@pytest.mark.parametrize("transform", [b"", adobe(0), adobe(1)])
def test_the_segments_that_name_a_colour_space_keep_their_meaning(keep_rgb, jfif, transform):
    data = with_header(saved(picture(), "jpeg", keep_rgb=keep_rgb), jfif + transform)

    bare = without_metadata(data)

    assert SECRET not in bare
    assert np.array_equal(simplejpeg.decode_jpeg(bare), simplejpeg.decode_jpeg(data))


def test_a_png_keeps_its_text_and_exif_only_when_asked():
    text = PngImagePlugin.PngInfo()
    text.add_text("Place", SECRET.decode())
    data = saved(picture(), "png", pnginfo=text, exif=exif_with(1)) + SECRET

    kept = Image.open(io.BytesIO(normalise(data, ImageOptions(keep_metadata=True)).data))

    assert normalise(data, ImageOptions()).data == without_metadata(data) == saved(picture(), "png")
    assert (kept.text, kept.getexif()[0x010F]) == ({"Place": SECRET.decode()}, "A maker")


def test_a_palette_is_no_metadata():
    data = saved(Image.fromarray(picture()).quantize(16), "png", transparency=3)

    assert without_metadata(data) == data


@pytest.mark.parametrize("data", [b"", b"text", JPEGS["baseline"][:30], saved(picture(), "bmp")])
def test_any_other_file_is_left_as_it_is(data):
    assert without_metadata(data) is data
