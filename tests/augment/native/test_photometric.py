"""Blur, grayscale, solarize, colour jitter and RandomApply, against Pillow and the formulas."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tfrecord_kit.augment import (
    Affine,
    Blur,
    ColorJitter,
    Grayscale,
    Hue,
    NumpyStep,
    RandomApply,
    Solarize,
)
from tfrecord_kit.augment.native.canvas import Canvas
from tfrecord_kit.errors import OptionError

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (6, 20, 27, 3), np.uint8)


def applied(step, images, draws=0.5):
    images, canvas = images.copy(), Canvas(images.shape)
    step.on_canvas(canvas, np.broadcast_to(np.float32(draws), (len(images), step.num_draws)))
    canvas.finish(images)
    return images.astype(int)


@pytest.mark.parametrize("shape", [(20, 27, 3), (33, 40, 1), (3, 2, 3), (1, 1, 1)])
@pytest.mark.parametrize(("sigma", "size"), [(0.1, 23), (0.7, 23), (2, 9), (2, 23), (9, 51)])
def test_blur_is_a_gaussian_with_mirrored_edges(shape, sigma, size):
    expected = image = RANDOM.integers(0, 256, shape, np.uint8)
    bell = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)

    def along(line):
        return np.convolve(np.pad(line, size // 2, "reflect"), bell / bell.sum(), "valid")

    for axis in 0, 1:
        expected = np.apply_along_axis(along, axis, expected.astype(float))

    blurred = applied(Blur(sigma=(sigma / 2, sigma * 1.5), kernel_size=size), image[None])[0]
    np.testing.assert_allclose(blurred, expected, atol=0.7)


def test_grayscale_and_solarize_are_pillows():
    picture = Image.fromarray(IMAGES[0])

    np.testing.assert_allclose(
        applied(Grayscale(), IMAGES)[0], picture.convert("L").convert("RGB"), atol=1
    )
    np.testing.assert_equal(
        applied(Solarize(threshold=90), IMAGES)[0], np.asarray(ImageOps.solarize(picture, 90))
    )


def test_colour_jitter_makes_its_changes_in_the_order_drawn():
    picture = ImageEnhance.Color(Image.fromarray(IMAGES[0])).enhance(0.8)
    picture = ImageEnhance.Contrast(ImageEnhance.Brightness(picture).enhance(1.4)).enhance(0.7)
    expected = applied(Hue(max_delta=0.1), np.asarray(picture)[None], 0.75)

    step = ColorJitter(brightness=0.8, contrast=0.6, saturation=0.4, hue=0.1)
    jittered = applied(step, IMAGES[:1], [0.75, 0.25, 0.25, 0.75, 0.2, 0.3, 0.1, 0.4])

    np.testing.assert_allclose(jittered, expected, atol=5)  # Pillow rounds down, three times.


def test_random_apply_gives_each_image_all_of_its_steps_or_none():
    step = RandomApply([Affine(), "flip", RandomApply("solarize", 1), "blur"], 0.3)
    draws = RANDOM.random((6, step.num_draws))
    draws[:, 0], draws[:, 6] = [0.1, 0.9, 0.31, 0.29, 0.5, 0], 1  # A flip would join the warp.
    expected = applied(Affine(), IMAGES, draws[:, 1:6]).astype(np.uint8)
    expected = applied(Blur(), applied(Solarize(), expected).astype(np.uint8), draws[:, -1:])

    result = applied(step, IMAGES, draws)

    np.testing.assert_equal(result[[0, 3, 5]], expected[[0, 3, 5]])
    np.testing.assert_equal(result[[1, 2, 4]], IMAGES[[1, 2, 4]])


@pytest.mark.parametrize(
    "step", ["erase", "rand_augment", "pad_and_crop", "cutout", "affine", "color_jitter"]
)
def test_random_apply_may_choose_no_image(step):
    np.testing.assert_equal(applied(RandomApply(step, 0), IMAGES), IMAGES)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Blur(sigma=0),
        lambda: Blur(kernel_size=8),
        lambda: Solarize(threshold=0.5),
        lambda: ColorJitter(hue=0.6),
        lambda: ColorJitter(brightness=(0.5, 1.5)),
        lambda: RandomApply("blur", 20),
        lambda: RandomApply("random_resized_crop"),
        lambda: RandomApply("mixup"),
        lambda: RandomApply(NumpyStep(len)),
    ],
)
def test_settings_that_make_no_sense_are_refused(make):
    with pytest.raises(OptionError):
        make()
