import random
import struct
import zlib

import numpy as np
import pytest
from PIL import AvifImagePlugin, Image, WebPImagePlugin

from tests.support import images
from tests.support.images import distance, picture, png_file, saved
from tfrecord_kit.images import (
    MAX_FILE_BYTES,
    ImageOptions,
    RejectedImage,
    check_file_size,
    decode_as_stored,
    decode_pixels,
    normalise,
)

NOISY = picture() + np.random.default_rng(0).integers(0, 25, (96, 128, 3), dtype=np.uint8)
JPEG = saved(NOISY, "jpeg")
PROGRESSIVE = saved(NOISY, "jpeg", progressive=True)
RESTARTS = saved(NOISY, "jpeg", restart_marker_blocks=3)
PNG = saved(NOISY, "png")
END = b"\xff\xd9"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


def rejection(data):
    """The same for a copy and for a resize, which decode differently."""
    found = []
    for options in (ImageOptions(), ImageOptions(resize=(16, 16))):
        with pytest.raises(RejectedImage) as caught:
            normalise(data, options)
        found.append(caught.value)
    assert found[0].reason == found[1].reason
    return found[0]


def with_frame_header(offset, replacement):
    start = JPEG.index(b"\xff\xc0") + offset
    return JPEG[:start] + replacement + JPEG[start + len(replacement) :]


def tiff_that_claims(compression):
    entry = struct.pack("<HHI", 259, 3, 1)
    lzw = saved(NOISY, "tiff", compression="tiff_lzw")
    return lzw.replace(entry + b"\5\0", entry + struct.pack("<H", compression))


@pytest.mark.parametrize(
    ("data", "reason", "detail"),
    [
        (b"", "empty", "empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "web_page", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied', "web_page", "error message"),
        (b"version https://git-lfs.github.com/spec/v1\noid", "git_lfs_pointer", "git lfs pull"),
        (b"%PDF-1.7\n", "not_an_image", "PDF"),
        (b"\0\0\0\x18ftypmp42", "not_an_image", "video"),
        (b'{"error": "not found"}', "not_an_image", "text"),
        (bytes(5000), "not_an_image", "zeros"),
        (b"\x01\x02\x03", "not_an_image", "01 02 03"),
        (b'<?xml version="1.0"?>\n<svg xmlns="">', "unsupported", "SVG"),
        (b"\xff\x0a\xfa\x7f", "unsupported", "JPEG XL"),
        (with_frame_header(4, b"\x0c"), "unsupported", "12 bits"),
        (with_frame_header(1, b"\xc5"), "unsupported", "hierarchical"),
        (with_frame_header(11, b"\x31\0\x02\x21"), "unsupported", "fractional"),
        (saved(NOISY, "tiff", tiffinfo={254: 1}), "unsupported", "raw file"),
        (with_frame_header(1, b"\xf7"), "unsupported", "JPEG-LS"),
        (with_frame_header(1, b"\xcb"), "unsupported", "arithmetic"),
        (PNG[:8] + images.png_chunk(b"CgBI", bytes(4)) + PNG[8:], "unsupported", "iOS"),
        (bytes(128) + b"DICM", "unsupported", "DICOM"),
        (b"\0\0\0\x18ftypcrx ", "unsupported", "raw file"),
        (tiff_that_claims(34712), "unsupported", "compression 34712"),
        (saved(NOISY, "heic").replace(b"hvc1", b"vvc1"), "unsupported", "vvc1"),
        (saved(NOISY, "avif").replace(b"avif", b"heic"), "unsupported", "av01"),
        (tiff_that_claims(34925), "corrupt", "TIFF data is damaged"),
        (with_frame_header(7, b"\0\0"), "corrupt", "frame header"),
        (JPEG.replace(b"\xff\xdb", b"\xff\xfe"), "corrupt", "Quantization table"),
        (PNG.replace(b"\r\n", b"\n"), "corrupt", "text mode"),
        (PNG[:500] + b"oops" + PNG[504:], "corrupt", "checksum"),
        (png_file(1, 1, zlib.compress(b"\x09rgb")), "corrupt", "PNG data is damaged"),
        (png_file(1, 1, zlib.compress(b"\0\0"), colour_type=3), "corrupt", "palette"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_true_reason(data, reason, detail):
    error = rejection(data)

    assert error.reason == reason
    assert detail in error.detail


@pytest.mark.parametrize("format", ["avif", "webp", "jpeg2000", "tiff"])
def test_a_codec_that_pillow_was_built_without_is_no_damage(format, monkeypatch):
    data = saved(NOISY, format, compression="tiff_lzw")
    monkeypatch.setattr(AvifImagePlugin, "SUPPORTED", False)
    monkeypatch.delattr(WebPImagePlugin, "_webp")
    monkeypatch.delattr(Image.core, "jpeg2k_decoder")
    monkeypatch.delattr(Image.core, "libtiff_decoder")

    assert rejection(data).reason == "unsupported"


def test_a_codec_that_libtiff_was_built_without_is_no_damage_and_is_never_tried(monkeypatch):
    data = tiff_that_claims(50001)
    monkeypatch.delattr(Image.Image, "save")  # Encoding with a missing codec can crash Pillow.

    error = rejection(data)

    assert error.reason == "unsupported"
    assert "compression webp" in error.detail


@pytest.mark.parametrize(
    ("format", "options", "end_marker"),
    [
        ("jpeg", {}, END),
        ("jpeg", {"progressive": True}, END),
        ("jpeg", {"restart_marker_blocks": 3}, END),
        ("png", {}, PNG[-12:]),
        ("gif", {}, b"\0;"),
        ("tiff", {"compression": "tiff_lzw"}, b""),
        *[(format, {}, b"") for format in ("bmp", "tiff", "webp", "avif", "heic", "ppm")],
        ("jpeg2000", {}, b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_was_cut_off_is_rejected_even_with_its_end_marker(format, options, end_marker):
    data = saved(NOISY, format, **options)

    for length in (100, len(data) // 3, len(data) // 2, len(data) * 9 // 10):
        assert rejection(data[:length]).reason == "truncated"
        assert rejection(data[:length] + end_marker).reason == "truncated"


@pytest.mark.parametrize(
    "data",
    [
        PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")] + END,
        JPEG[:3000] + bytes(50_000),
        JPEG[:3000] + bytes(50_000) + END,
        JPEG[:2] + b"junk" + JPEG[2:3000] + END,
        JPEG.replace(b"\x03\x11\0\x3f\0", b"\x03\x11\0\0\0")[:3000] + END,
        RESTARTS.replace(b"\xff\xd0", b"stray" * 5 + b"\xff\xd0", 1)[:3000] + END,
        png_file(4, 4, zlib.compress(bytes(13 * 3))),
    ],
    ids=[
        "between two scans",
        "padded with zeros",
        "padded and ended",
        "after stray bytes in the header",
        "after an odd scan header",
        "after stray bytes in the data",
        "a whole stream of too few rows",
    ],
)
def test_a_cut_that_decoders_overlook_is_found(data):
    assert rejection(data).reason == "truncated"


@pytest.mark.parametrize(
    "data",
    [
        with_frame_header(5, struct.pack(">HH", 13_500, 13_500)),
        png_file(2**31 - 1, 2**31 - 1, b"x"),
        b"GIF89a\xff\xff\xff\xff" + saved(NOISY, "gif")[10:],
        saved(NOISY, "bmp")[:18] + struct.pack("<ii", 14_000, 14_000) + saved(NOISY, "bmp")[26:],
    ],
    ids=["jpeg", "png", "gif", "bmp"],
)
def test_over_180_megapixels_is_rejected_from_the_header_alone(data):
    error = rejection(data)

    assert error.reason == "too_large"
    assert "180 megapixels" in error.detail
    with pytest.raises(RejectedImage, match="180 megapixels"):  # In a record, too.
        decode_as_stored(data, 3)


def test_over_512_mb_is_rejected_from_the_size_alone():
    check_file_size(MAX_FILE_BYTES)
    with pytest.raises(RejectedImage, match="over the limit of 512 MB"):
        check_file_size(MAX_FILE_BYTES + 1)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (with_frame_header(5, struct.pack(">HH", 13_400, 13_400)), {}),
        (png_file(1_000_001, 1, b"x"), {}),
        (png_file(70_000, 1, b"x"), {"encoding": "jpeg"}),
    ],
    ids=["2**29 bytes", "libpng's width", "libjpeg's width"],
)
def test_a_size_within_our_limit_but_past_tensorflows_is_not_stored(data, options):
    with pytest.raises(RejectedImage, match="resize=") as caught:
        normalise(data, ImageOptions(**options))

    assert caught.value.reason == "too_large"


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.choice((rng.randrange(len(data)), rng.randrange(min(len(data), 700)), -3))
        marker = bytes([0xFF, rng.choice((0, 1, 0xD0, 0xD9, 0xDC, 0xE1, 0xFE, 0xFF))])
        new = rng.choice((b"", b"\0", b"\xff", marker, rng.randbytes(1), rng.randbytes(9)))
        data[at : at + rng.choice((0, 1, 1, len(new)))] = new
    return bytes(data)


def test_whatever_is_kept_of_a_damaged_jpeg_decodes_alike_in_tensorflow(through_tensorflow):
    small, rng, copied = Image.fromarray(NOISY[:40, :56]), random.Random(0), 0
    originals = [
        saved(small, "jpeg"),
        saved(small, "jpeg", progressive=True),
        saved(small, "jpeg", restart_marker_blocks=2, subsampling=1),
        saved(small.convert("L"), "jpeg", optimize=True),
        saved(small.convert("CMYK"), "jpeg"),
    ]
    for data in (mutated(rng.choice(originals), rng) for _ in range(1500)):
        try:
            stored, pixels = through_tensorflow(data)
        except RejectedImage:
            continue
        assert distance(pixels, decode_pixels(stored.data)) < 1
        copied += stored.data == data
    assert copied > 100


@pytest.mark.parametrize(
    "format", ["png", "gif", "bmp", "tiff", "webp", "avif", "heic", "ppm", "jpeg"]
)
def test_damage_to_any_format_never_ends_in_another_error(format, through_tensorflow):
    profile = images.rgb_profile(images.DISPLAY_P3, images.srgb_curve())
    original, rng = saved(NOISY[:16, :16], format, icc_profile=profile), random.Random(0)
    reasons = set()

    for data in (mutated(original, rng) for _ in range(100)):
        try:
            through_tensorflow(data, short_side=12)
        except RejectedImage as error:
            reasons.add(error.reason)

    assert reasons & {"corrupt", "truncated"}
