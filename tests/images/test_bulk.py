"""Checking and resizing JPEGs together may change nothing but the speed."""

import random

import numpy as np
import pytest

from tests.support.bulk import WIDE_GAMUT, assert_same_either_way, outcomes, with_any_metadata
from tests.support.images import exif_with, picture, saved
from tests.support.jpegs import mutated
from tfrecord_kit.images import ImageOptions, StoredImage, bulk
from tfrecord_kit.images.decoders import jpeg

GRAIN = np.random.default_rng(0).integers(0, 60, (45, 70, 3), dtype=np.uint8)
NOISY = picture(45, 70) + GRAIN
PLAIN = {
    "420": saved(NOISY, "jpeg"),
    "422 with its own tables": saved(NOISY, "jpeg", subsampling=1, optimize=True),
    "full blocks and long codes": saved(NOISY, "jpeg", quality=100, subsampling=0),
    "nearly empty blocks": saved(NOISY, "jpeg", quality=5, optimize=True),
    "restarts": saved(NOISY, "jpeg", quality=95, subsampling=0, restart_marker_blocks=4),
    "grey": saved(NOISY[..., 0], "jpeg", quality=98, optimize=True),
}


def test_flawless_files_are_copied_or_resized_without_libjpeg(monkeypatch):
    monkeypatch.delattr(jpeg.JpegFile, "_turbo_decode")
    files = list(PLAIN.values())

    copies = outcomes([file + file for file in files], ImageOptions(), in_bulk=True)
    resized = outcomes(files, ImageOptions(resize=(9, 9)), in_bulk=True)

    assert [copy.data for copy in copies] == files
    assert {(image.height, image.width) for image in resized} == {(9, 9)}


@pytest.mark.parametrize(
    "options",
    [
        *({}, {"keep_metadata": True}, {"quality": 70}, {"encoding": "png"}, {"short_side": 20}),
        *({"resize": (8, 13)}, {"resize": (60, 50)}, {"resize": (30, 30), "fit": "pad"}),
    ],
)
@pytest.mark.parametrize("room", [12_000_000, 20_000, 100])
def test_files_have_the_same_bytes_either_way(options, room, monkeypatch):
    monkeypatch.setattr(bulk, "_MAX_PIXEL_BYTES", room)
    files = [*PLAIN.values(), *(saved(NOISY, "jpeg", exif=exif_with(n)) for n in range(1, 9))]
    files += [saved(NOISY, "png"), saved(NOISY, "jpeg", progressive=True), b"no image"]
    files += [saved(NOISY[:n, : 70 - n], "jpeg", icc_profile=WIDE_GAMUT) for n in (9, 33, 45)]

    assert_same_either_way(files, ImageOptions(**options))


def test_metadata_in_any_order_is_read_and_stripped_as_it_is_file_by_file():
    rng = random.Random(0)
    files = [with_any_metadata(rng.choice(list(PLAIN.values())), rng) for _ in range(300)]

    stored = assert_same_either_way(files, ImageOptions())

    conversions = {word for image in stored for word in getattr(image, "conversions", ())}
    assert conversions >= {"orientation", "colour_profile"}
    assert sum(getattr(image, "is_bare_copy", False) for image in stored) > 50


@pytest.mark.parametrize("name", [*PLAIN, "progressive"])
def test_a_damaged_file_fares_as_it_does_with_libjpeg(name):
    original, rng = PLAIN.get(name) or saved(NOISY, "jpeg", progressive=True), random.Random(name)
    files = [mutated(original, rng) for _ in range(300)]

    for options in ImageOptions(), ImageOptions(resize=(40, 16)):
        expected = assert_same_either_way(files, options)
        assert {isinstance(outcome, StoredImage) for outcome in expected} == {True, False}
