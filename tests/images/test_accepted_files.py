import pickle
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.support.images import distance, picture, png_chunk, png_file, saved
from tfrecord_kit.images import (
    SNIFF_BYTES,
    RejectedImage,
    decode_pixels,
    has_image_extension,
    probe,
    sniff_format,
)

PIXELS = picture()
IMAGE = Image.fromarray(PIXELS)
JPEG = saved(PIXELS, "jpeg")
GREY = np.asarray(IMAGE.convert("L").convert("RGB"))


def with_second_frame(format, **options):
    second = Image.fromarray(picture(seed=1))
    return saved(PIXELS, format, save_all=True, append_images=[second], **options)


def without_huffman_tables(data):
    return data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :]


def sampled(factor):
    settings = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    return cv2.imencode(".jpg", PIXELS[..., ::-1], settings)[1].tobytes()


COPIED = {
    "baseline": JPEG,
    "progressive": saved(PIXELS, "jpeg", progressive=True),
    "4:4:4": saved(PIXELS, "jpeg", subsampling=0),
    "4:1:1": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "4:4:0": sampled(cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "rgb": saved(PIXELS, "jpeg", keep_rgb=True),
    "restarts": saved(PIXELS, "jpeg", restart_marker_blocks=3),
    "trailing data": JPEG + b"\xff\xd8 a video follows",
    "multi-picture": with_second_frame("mpo"),
    "a webcam's frame": without_huffman_tables(JPEG),
    "fill bytes": JPEG.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1),
    "a thumbnail inside": saved(PIXELS, "jpeg", comment=saved(picture(8, 8), "jpeg")),
    "png": saved(PIXELS, "png"),
}


@pytest.mark.parametrize("kind", COPIED)
def test_a_file_that_tensorflow_reads_correctly_is_stored_byte_for_byte(kind, through_tensorflow):
    stored, pixels = through_tensorflow(COPIED[kind], keep_metadata=True)

    assert (stored.data, stored.conversions) == (COPIED[kind], ())
    assert distance(pixels, PIXELS) < 3


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_a_grey_file_is_copied_and_read_as_three_channels(format, through_tensorflow):
    data = saved(IMAGE.convert("L"), format)

    stored, pixels = through_tensorflow(data)

    assert stored.data == data
    assert distance(pixels, GREY) < 1


MENDED = {
    "stray bytes after the start": JPEG[:2] + b"junk" + JPEG[2:],
    "stray bytes between tables": JPEG.replace(b"\xff\xc4", b"\0\xff\0\xff\xc4", 1),
    "an unknown JFIF version": JPEG.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
    "zeros in the scan header": JPEG.replace(b"\x03\x11\0\x3f\0", b"\x03\x11\0\0\0"),
    "no end marker": JPEG[:-2],
}


@pytest.mark.parametrize("kind", MENDED)
def test_a_jpeg_that_tensorflow_would_complain_of_is_mended_without_loss(kind, through_tensorflow):
    stored, _ = through_tensorflow(MENDED[kind])

    assert (stored.data, stored.conversions) == (JPEG, ("repaired",))


def before_last(data, marker, stray):
    return data[: data.rindex(marker)] + stray + data[data.rindex(marker) :]


@pytest.mark.parametrize("options", [{}, {"resize": (48, 64)}])
@pytest.mark.parametrize(
    ("kind", "marker"),
    [("baseline", b"\xff\xd9"), ("restarts", b"\xff\xd3"), ("progressive", b"\xff\xc4")],
)
def test_stray_bytes_after_coded_data_are_dropped(kind, marker, options, through_tensorflow):
    data = before_last(COPIED[kind], marker, bytes(30))

    stored, pixels = through_tensorflow(data, **options)

    assert "stray_bytes" in stored.conversions
    assert distance(pixels, picture(stored.height, stored.width)) < 3


@pytest.mark.parametrize(
    ("format", "options", "encoding", "tolerance"),
    [
        ("bmp", {}, "png", 0),
        ("ppm", {}, "png", 0),
        ("tiff", {}, "png", 0),
        ("tiff", {"compression": "tiff_lzw"}, "png", 0),
        ("tiff", {"big_tiff": True}, "png", 0),
        ("tiff", {"compression": "jpeg"}, "jpeg", 3),
        ("webp", {"lossless": True}, "png", 0),
        ("webp", {}, "jpeg", 3),
        ("gif", {}, "png", 5),
        ("avif", {}, "jpeg", 3),
        ("heic", {}, "jpeg", 3),
        ("jpeg2000", {}, "jpeg", 3),
    ],
)
def test_other_formats_become_png_if_lossless_and_else_jpeg(
    format, options, encoding, tolerance, through_tensorflow
):
    data = saved(PIXELS, format, **options)
    name = format.replace("ppm", "pnm")

    stored, pixels = through_tensorflow(data)

    assert (stored.encoding, stored.conversions) == (encoding, (f"{name}_to_{encoding}",))
    assert distance(pixels, PIXELS) <= tolerance
    assert sniff_format(data[:SNIFF_BYTES]) == name
    assert probe(data) == (name, 96, 128)


@pytest.mark.parametrize(
    ("format", "options", "encoding"),
    [
        ("gif", {}, "png"),
        ("png", {}, "png"),
        ("tiff", {}, "png"),
        ("webp", {"lossless": True}, "png"),
        ("webp", {}, "jpeg"),
        ("avif", {}, "jpeg"),
    ],
)
def test_an_animation_gives_its_first_frame(format, options, encoding, through_tensorflow):
    stored, pixels = through_tensorflow(with_second_frame(format, **options))

    assert stored.encoding == encoding
    assert "first_frame" in stored.conversions
    assert distance(pixels, PIXELS) < 5


ROWS = b"".join(b"\0" + row.tobytes() for row in PIXELS)
PNG_ODDITIES = {
    "a damaged profile": png_file(128, 96, zlib.compress(ROWS), png_chunk(b"iCCP", b"x\0\0junk")),
    "a note with a wrong checksum": png_file(
        128, 96, zlib.compress(ROWS), png_chunk(b"tEXt", b"a\0b")[:-4] + b"oops"
    ),
    "a huge note": png_file(
        128, 96, zlib.compress(ROWS), png_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(9**7)))
    ),
    "too many rows": png_file(128, 96, zlib.compress(ROWS + ROWS[:385])),
    "bytes after the stream": png_file(128, 96, zlib.compress(ROWS) + b"more"),
    "no end marker": png_file(128, 96, zlib.compress(ROWS))[:-12],
    "trailing data": png_file(128, 96, zlib.compress(ROWS)) + b"more",
}


@pytest.mark.parametrize("kind", PNG_ODDITIES)
def test_a_png_that_libpng_would_warn_about_is_cleaned(kind, through_tensorflow):
    stored, pixels = through_tensorflow(PNG_ODDITIES[kind])

    assert np.array_equal(pixels, PIXELS)
    assert stored.data.endswith(png_chunk(b"IEND", b""))
    inflater = zlib.decompressobj()
    assert stored.data[37:41] == b"IDAT"
    assert len(inflater.decompress(stored.data[41:-16])) == len(ROWS)
    assert not inflater.unused_data


def test_a_bmp_with_unusual_bit_fields_is_read():
    red, green, blue = (PIXELS[::-1, :, n].astype("<u4") for n in range(3))
    masks = struct.pack("<3I", 0xFF000000, 0xFF0, 0xFF0000)
    header = struct.pack("<2sI4xIIiiHHI20x", b"BM", 0, 66, 40, 128, 96, 1, 32, 3)
    data = header + masks + (red << 24 | green << 4 | blue << 16).tobytes()

    assert np.array_equal(decode_pixels(data), PIXELS)


def test_a_bmp_with_a_run_of_odd_length_is_read():
    header = struct.pack("<2sI4xIIiiHHI12xI4x", b"BM", 0, 62, 40, 5, 1, 1, 4, 2, 2)
    palette, runs = b"\0\0\0\0\xff\xff\xff\0", b"\0\x03\x10\x10" + b"\x02\x01" + b"\0\0\0\x01"

    assert decode_pixels(header + palette + runs)[0, :, 0].tolist() == [255, 0, 255, 0, 255]


def test_the_header_alone_is_enough_to_probe():
    progressive = COPIED["progressive"]

    assert probe(progressive[: progressive.index(b"\xff\xda") + 20]) == ("jpeg", 96, 128)
    assert probe(COPIED["png"][:40]) == ("png", 96, 128)
    assert probe(b"") is probe(b"words") is probe(JPEG[:30]) is None


@pytest.mark.parametrize("start", [b"BMW sales by year, 2019\n", b"P1 is done\n", b"GIF87 notes"])
def test_text_that_starts_like_an_image_is_not_taken_for_one(start):
    assert sniff_format(start) is None


def test_extensions_count_in_any_letter_case():
    assert all(map(has_image_extension, ["a.JPG", "b.Heic", "c/d.tiff"]))
    assert not any(map(has_image_extension, ["jpg", "a.jpg.txt", "Thumbs.db"]))


def test_a_rejection_survives_the_trip_between_processes():
    error = pickle.loads(pickle.dumps(RejectedImage("empty", "Nothing.")))

    assert (error.reason, error.detail, str(error)) == ("empty", "Nothing.", "Nothing.")


def test_copying_imports_no_other_codec():
    script = """
import sys
from tfrecord_kit.images import ImageOptions, normalise
normalise(sys.stdin.buffer.read(), ImageOptions())
print(sorted({"PIL", "cv2", "pillow_heif"} & set(sys.modules)))"""

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    data = saved(PIXELS, "jpeg", icc_profile=profile)

    output = subprocess.check_output([sys.executable, "-c", script], input=data)

    assert output == b"[]\n"
