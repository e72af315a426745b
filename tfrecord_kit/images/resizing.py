"""The size that an image is stored at, and getting it there."""

import numpy as np

from tfrecord_kit.images import colour
from tfrecord_kit.images.geometry import JPEG_SCALES, Crop, Size, box_as_stored, fitted_crop, whole
from tfrecord_kit.images.image_file import ImageFile, Pixels
from tfrecord_kit.images.options import ImageOptions
from tfrecord_kit.images.orientation import turn_upright, turned_size


def stored_size(size: tuple[int, int], options: ImageOptions) -> tuple[int, int]:
    if options.resize:
        return options.resize
    if not options.short_side or min(size) <= options.short_side:
        return size
    scale = options.short_side / min(size)
    return round(size[0] * scale), round(size[1] * scale)


def stored_crop(size: Size, options: ImageOptions) -> Crop:
    if options.resize:
        return fitted_crop(size, options.resize, options.fit)
    return whole(size, stored_size(size, options))


def crop_as_stored(source: ImageFile, crop: Crop) -> Crop:
    """The same crop, for the pixels before they are turned upright."""
    turn = source.orientation
    if turn == 1:
        return crop
    box = box_as_stored(crop.box, turned_size((source.height, source.width), turn), turn)
    return Crop(box, turned_size(crop.size, turn), crop.interpolation)


def render(source: ImageFile, crop: Crop | None = None) -> Pixels:
    """Upright sRGB pixels. Resizing comes first, so that the other steps have few to work on."""
    if (pixels := source.cropped) is None:
        crop = crop_as_stored(source, crop) if crop else whole((source.height, source.width))
        pixels = source.decode(crop.jpeg_scale)
        # Only a JPEG comes smaller, and not every kind of JPEG.
        scale = next(n for n in JPEG_SCALES if -(-source.height // n) <= len(pixels))
        top, left, height, width = (edge / scale for edge in crop.box)
        pixels = cropped(pixels, crop._replace(box=(top, left, height, width)))
    return colour.to_srgb(turn_upright(pixels, source.orientation), source)


def cropped(pixels: Pixels, crop: Crop) -> Pixels:
    if crop[:2] == whole(pixels.shape[:2])[:2]:
        return pixels
    from tfrecord_kit.images.resampling import resample  # Late, since it loads Numba.

    image = np.empty((*crop.size, pixels.shape[2]), np.uint8)
    resample(pixels, crop.box, image, crop.interpolation)
    return image
