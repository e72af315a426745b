"""Checking and resizing JPEGs together may change nothing but the speed."""

import random

import numpy as np
import pytest

from tests.support.images import exif_with, picture, saved
from tests.support.jpegs import mutated
from tfrecord_kit.images import ImageOptions, RejectedImage, StoredImage, normalise
from tfrecord_kit.images.bulk import open_together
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


def outcomes(files, options, *, in_bulk):
    results = []
    for file in open_together(files, options) if in_bulk else files:
        try:
            results.append(normalise(file, options))
        except RejectedImage as error:
            results.append((error.reason, error.detail))
    return results


def test_flawless_files_are_copied_or_resized_without_libjpeg(monkeypatch):
    monkeypatch.delattr(jpeg.JpegFile, "_turbo_decode")
    files = list(PLAIN.values())

    copies = outcomes([file + file for file in files], ImageOptions(), in_bulk=True)
    resized = outcomes(files, ImageOptions(resize=(9, 9)), in_bulk=True)

    assert [copy.data for copy in copies] == files
    assert {(image.height, image.width) for image in resized} == {(9, 9)}


@pytest.mark.parametrize("options", [{"resize": (8, 13)}, {"resize": (60, 50)}, {"short_side": 20}])
def test_resized_files_have_the_same_bytes_either_way(options):
    files = [*PLAIN.values(), *(saved(NOISY, "jpeg", exif=exif_with(n)) for n in range(1, 9))]
    files += [saved(NOISY, "png"), saved(NOISY, "jpeg", progressive=True), b"no image"]

    expected = outcomes(files, ImageOptions(**options), in_bulk=False)

    assert outcomes(files, ImageOptions(**options), in_bulk=True) == expected


@pytest.mark.parametrize("name", [*PLAIN, "progressive"])
def test_a_damaged_file_fares_as_it_does_with_libjpeg(name):
    original, rng = PLAIN.get(name) or saved(NOISY, "jpeg", progressive=True), random.Random(name)
    files = [mutated(original, rng) for _ in range(300)]

    for options in ImageOptions(), ImageOptions(resize=(40, 16)):
        expected = outcomes(files, options, in_bulk=False)
        assert outcomes(files, options, in_bulk=True) == expected
        assert {isinstance(outcome, StoredImage) for outcome in expected} == {True, False}
