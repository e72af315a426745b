"""The native engine's own steps and operations, against Pillow's."""

import math

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tests.support.datasets import pixels_of
from tfrecord_kit import TfrecordKitError, augment
from tfrecord_kit.augment.draws import draws_at
from tfrecord_kit.augment.native.canvas import Canvas

HEIGHT, WIDTH = 44, 66


def warped(image, *inverse):
    return image.transform(image.size, Image.AFFINE, inverse, Image.BILINEAR)


def enhanced(kind):
    return lambda image, s, top: kind(image).enhance(1 + s * top["enhance"])


# In the order in which a draw picks them, by a strength s from -1 to 1.
OPERATIONS = {
    "identity": lambda image, s, top: image,
    "shear x": lambda image, s, top: warped(image, 1, -s * top["shear"], 0, 0, 1, 0),
    "shear y": lambda image, s, top: warped(image, 1, 0, 0, -s * top["shear"], 1, 0),
    "shift x": lambda image, s, top: warped(image, 1, 0, -int(s * top["right"]), 0, 1, 0),
    "shift y": lambda image, s, top: warped(image, 1, 0, 0, 0, 1, -int(s * top["down"])),
    "rotate": lambda image, s, top: image.rotate(s * top["degrees"], Image.BILINEAR),
    "brightness": enhanced(ImageEnhance.Brightness),
    "colour": enhanced(ImageEnhance.Color),
    "contrast": enhanced(ImageEnhance.Contrast),
    "sharpness": enhanced(ImageEnhance.Sharpness),
    "posterize": lambda image, s, top: ImageOps.posterize(image, 8 - round(abs(s) * top["bits"])),
    "solarize": lambda image, s, top: ImageOps.solarize(image, 255 * (1 - abs(s))),
    "autocontrast": lambda image, s, top: ImageOps.autocontrast(image),
    "equalize": lambda image, s, top: ImageOps.equalize(image),
}
RAND = {"shear": 0.3, "degrees": 30, "enhance": 0.9, "bits": 4}
RAND |= {"right": WIDTH * 150 / 331, "down": HEIGHT * 150 / 331}
WIDE = {"shear": 0.99, "degrees": 135, "enhance": 0.99, "bits": 6, "right": 32, "down": 32}


def photos(count, channels=3):
    smooth = np.stack([pixels_of(n, n, (HEIGHT, WIDTH), channels) for n in range(count)])
    return smooth // 8 * 7 + np.random.default_rng(0).integers(4, 24, smooth.shape, np.uint8)


def run(step, images, draws=None):
    if draws is None:
        draws = draws_at(np, 1, np.arange(len(images)), step.num_draws)
    canvas = Canvas(images.shape)
    step.on_canvas(canvas, np.array(draws, np.float32))
    canvas.finish(images := images.copy())
    return images


def assert_like(result, expected, tolerance=2):
    """But for the rim of a warped picture, which only we blend with the black."""
    expected = np.atleast_3d(expected)
    black = (expected == 0).all(axis=-1).astype(np.uint8)
    rim = cv2.morphologyEx(np.pad(black, 1, constant_values=1), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    assert np.abs(result.astype(int) - expected)[rim[1:-1, 1:-1] == 0].max() <= tolerance


def pick(name):
    return (list(OPERATIONS).index(name) + 0.5) / len(OPERATIONS)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("channels", [1, 3])
def test_each_operation_matches_pillow_in_both_directions(name, channels):
    images = photos(2, channels)
    draws = [[pick(name), 0.2, 17.5 / 31], [pick(name), 0.7, 17.5 / 31]]

    for step, top in (
        (augment.RandAugment(ops=1, magnitude=17), RAND),
        (augment.TrivialAugment(), WIDE),
    ):
        for result, image, sign in zip(run(step, images, draws), images, (-1, 1), strict=True):
            expected = OPERATIONS[name](Image.fromarray(image.squeeze()), sign * 17 / 30, top)
            assert_like(result, expected)


def test_a_plain_image_has_no_contrast_to_stretch():
    plain = np.full((2, HEIGHT, WIDTH, 3), 77, np.uint8)

    results = run(
        augment.RandAugment(ops=1), plain, [[pick("autocontrast"), 0], [pick("equalize"), 0]]
    )

    np.testing.assert_array_equal(results, plain)


def test_a_colour_operation_sees_the_warp_before_it():
    (result,) = run(augment.RandAugment(), photos(1), [[pick("shift x"), 1, pick("contrast"), 0]])

    shifted = OPERATIONS["shift x"](Image.fromarray(photos(1)[0]), 1 / 3, RAND)
    assert_like(result, OPERATIONS["contrast"](shifted, -1 / 3, RAND))


@pytest.mark.parametrize("axis", [0, 1])
def test_warps_and_flips_in_a_row_resample_once(axis):
    canvas = Canvas((images := photos(1)).shape)

    canvas.warp(canvas.every_row, degrees=25)
    canvas.mirror(canvas.every_row, axis)
    canvas.warp(canvas.every_row, degrees=25)  # In a mirror, this turns it back.
    canvas.finish(images)

    np.testing.assert_array_equal(images, np.flip(photos(1), 1 + axis))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("channels", [1, 3])
def test_only_the_rows_that_are_named_are_mirrored(axis, channels):
    images, original = photos(2, channels), photos(2, channels)

    canvas = Canvas(images.shape)
    canvas.mirror(np.array([1]), axis)
    canvas.finish(images)

    np.testing.assert_array_equal(images, [original[0], np.flip(original[1], axis)])


def test_affine_shears_turns_zooms_and_shifts_about_the_centre():
    step = augment.Affine(rotation=40, shear=20, zoom=(1, 2), shift=0.2)

    (result,) = run(step, photos(1), [[0.75, 1, 0.3, 0, 1]])

    cos, sin, centre = (
        math.cos(math.radians(20)),
        math.sin(math.radians(20)),
        [WIDTH / 2, HEIGHT / 2],
    )
    forward = 1.3 * np.array([[cos, sin], [-sin, cos]]) @ [[1, sin / cos], [0, 1]]
    inverse = np.linalg.inv(forward)
    offset = centre - inverse @ np.add(centre, [0.2 * WIDTH, -0.2 * HEIGHT])
    assert_like(result, warped(Image.fromarray(photos(1)[0]), *np.c_[inverse, offset].ravel()))


def test_erase_paints_a_box_of_its_own_in_some_of_the_examples():
    images = np.full((400, HEIGHT, WIDTH, 3), 9, np.uint8)

    holes = (run(augment.Erase(probability=0.25, fill=200), images) == 200).all(axis=-1)

    holes = holes[holes.any(axis=(1, 2))]
    heights, widths = holes.any(axis=2).sum(axis=1), holes.any(axis=1).sum(axis=1)
    np.testing.assert_array_equal(holes.sum(axis=(1, 2)), heights * widths)
    assert 80 < len(holes) == len(np.unique(holes, axis=0)) < 120
    assert 0.015 < holes.mean(axis=(1, 2)).min() < 0.05 < 0.3 < holes.mean(axis=(1, 2)).max() < 0.35
    assert 0.25 < (widths / heights).min() < 0.5 < 2.5 < (widths / heights).max() < 3.7


@pytest.mark.parametrize("step", [augment.MixUp(alpha=1), augment.CutMix()], ids=str)
def test_mixing_weighs_the_labels_as_it_mixes_the_pixels(step):
    levels = np.arange(32, dtype=np.uint8) * 8
    images = np.tile(levels[:, None, None, None], (1, HEIGHT, WIDTH, 3))
    labels = np.eye(32, dtype=np.float32)

    step.on_arrays(images, labels, np.array([1, 2]))

    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), labels @ levels, atol=0.51)
    assert len(np.unique(np.diag(labels))) > 16


def test_draws_are_even_and_unrelated_to_their_neighbours():
    draws, other_key = (draws_at(np, key, np.arange(20_000), 3) for key in (5, 6))

    assert 0 <= draws.min() < draws.max() < 1
    assert np.abs(np.histogram(draws, 20, (0, 1))[0] / 3000 - 1).max() < 0.07
    together = np.corrcoef(np.c_[draws[1:], draws[:-1], other_key[1:]].T)
    assert np.abs(together - np.eye(9)).max() < 0.03


@pytest.mark.parametrize(
    "make",
    [
        lambda: augment.Affine(zoom=0.1),
        lambda: augment.Affine(shear=90),
        lambda: augment.Erase(probability=50),
        lambda: augment.RandAugment(magnitude=31),
        lambda: augment.RandAugment(ops=0),
        lambda: augment.NumpyStep("flip"),
    ],
)
def test_a_setting_out_of_range_is_refused(make):
    with pytest.raises(TfrecordKitError, match="give"):
        make()
