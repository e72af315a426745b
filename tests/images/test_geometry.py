"""Resizing and cropping give what Pillow and torchvision give."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tfrecord_kit.images.geometry import Crop, centre_boxes, centre_crop
from tfrecord_kit.images.resampling import resample
from tfrecord_kit.images.resizing import render
from tfrecord_kit.images.storing import open_image

FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


def detailed(height, width):
    noise = np.random.default_rng(0).integers(0, 256, (height // 9, width // 9, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.BICUBIC)


def saved(image, kind="jpeg", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def as_torchvision(image, short_side, side, resample=Image.BILINEAR):
    width, height = (int(short_side * length / min(image.size)) for length in image.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    resized = image.resize((width, height), resample)
    return np.asarray(resized.crop((left, top, left + side, top + side)), int)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_box_at_any_size_is_within_a_level_of_pillows(interpolation, channels):
    random = np.random.default_rng(channels)
    for height, width, *size in random.integers(1, 90, (60, 4)).tolist():
        # Pillow clips between its passes, which it makes in the other order.
        pixels = random.integers(60, 196, (height, width, channels), np.uint8)
        (top, bottom), (left, right) = np.sort(random.uniform(0, [[height], [width]], (2, 2)))
        image = np.empty((*size, channels), np.uint8)

        resample(pixels, (top, left, bottom - top, right - left), image, interpolation)

        for channel in range(channels):
            plane = Image.fromarray(pixels[..., channel])
            expected = plane.resize(size[::-1], FILTERS[interpolation], (left, top, right, bottom))
            assert np.abs(image[..., channel].astype(int) - expected).max() <= 1


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("size", [(333, 500), (500, 375), (200, 301), (1301, 1733), (2601, 2700)])
def test_evaluation_is_within_a_level_of_torchvisions(size, interpolation):
    jpeg = saved(detailed(*size), quality=92)
    (box,) = centre_boxes(np, [size], (224, 224), 0.875)

    pixels = render(open_image(jpeg), Crop(tuple(box), (224, 224), interpolation))

    expected = as_torchvision(Image.open(io.BytesIO(jpeg)), 256, 224, FILTERS[interpolation])
    assert np.abs(pixels - expected).mean() < (1 if max(size) < 1000 else 2)  # Harsher than photos.


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_image_is_cropped_as_its_upright_picture_is(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    png = saved(detailed(90, 131), "png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(png)))

    pixels = render(open_image(png), centre_crop(upright.size[::-1], (31, 31)))

    assert np.abs(pixels - as_torchvision(upright, 31, 31)).max() <= 1
