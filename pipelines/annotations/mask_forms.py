"""Reads a mask in any of its forms: class numbers, palette indices, black and white, or colours."""

import io
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.errors import DataError
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.orientation import turn_upright
from tfrecord_kit.images.storing import open_image

WHITE = 255
GREY = 0x010101  # Times a level, it gives that grey's colour.
_MAX_COLOURS = 4096
_JPEG_NOISE = 40  # How far from black and white compression takes most pixels.
_FEW_BLENDS = 8


@dataclass(frozen=True)
class MaskValues:
    """The distinct values in a mask. What they mean shows only among all masks."""

    numbers: tuple[int, ...]  # Grey levels or palette indices. Empty for a mask of colours.
    colours: tuple[int, ...] = ()  # As 0xRRGGBB. A palette has one for each number.
    is_soft: bool = False  # Whatever isn't black or white lies along edges.
    is_blended: bool = False  # Most values fill no area, as after smooth resizing.
    is_lossy: bool = False  # It has been thresholded.
    example: str = field(default="", compare=False, repr=False)  # The image that has it.


class MaskCodes(NamedTuple):
    """A mask's pixels, as numbers or else as colours."""

    codes: NDArray[Any]
    palette: list[int] | None = None
    is_lossy: bool = False


def read_mask(file: Any, id: str) -> MaskCodes:
    """From a file's bytes or a loader's pixels. Raises RejectedImage."""
    if not isinstance(file, bytes):
        return MaskCodes(_codes(np.atleast_3d(file)))
    from PIL import Image

    header = open_image(file)
    try:
        with Image.open(io.BytesIO(file)) as image:
            palette = image.getpalette() if image.mode == "P" else None
            is_plain = image.mode in ("P", "L", "LA", "RGB", "RGBA", "F") or image.mode[0] == "I"
            pixels = np.atleast_3d(np.asarray(image if is_plain else image.convert("RGB")))
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has its own kinds.
        raise RejectedImage("corrupt", f"It can't be decoded: {error}.") from None
    if not header.lossless:
        return MaskCodes(turned_mask(_thresholded(pixels, id), header.orientation), is_lossy=True)
    colours = None if palette is None else _packed(np.resize(palette, (256, 3))).tolist()
    return MaskCodes(turned_mask(_codes(pixels), header.orientation), colours)


def values_in(mask: MaskCodes, id: str) -> MaskValues:
    codes, values = mask.codes, distinct(mask.codes)
    if len(values) > _MAX_COLOURS:
        raise DataError(
            f"{id}: its mask has {len(values):,} values, as a photo would. Check which files are "
            "the masks, or export them again with one value for each class."
        )
    is_coloured, found = codes.dtype == np.uint32, tuple(values.tolist())
    is_soft = is_blended = False
    if np.any((values >= _JPEG_NOISE) & (values != WHITE)):
        inside = codes[1:-1, 1:-1][_is_flat(codes)]
        unfilled = len(values) - len(distinct(inside))
        is_blended = unfilled > max(_FEW_BLENDS, len(values) / 2)
        greys = _greys_in(codes, 1)  # A blur's tails are flat in places, and its middle never.
        is_thin = _greys_in(inside, 1) <= greys / 5 and _greys_in(inside, 16) <= greys / 100
        is_soft = bool(codes.dtype == np.uint8 and is_thin and (is_blended or WHITE in inside))
    if is_coloured:
        return MaskValues((), found, is_blended=is_blended, example=id)
    colours = tuple(mask.palette[n] for n in found) if mask.palette else ()
    return MaskValues(found, colours, is_soft, is_blended, mask.is_lossy, id)


def distinct(codes: NDArray[Any]) -> NDArray[Any]:
    flat = codes.ravel()
    return np.unique(np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]]))  # Runs are few.


def turned_mask(codes: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A mask of any integer type, turned as its image is."""
    planes = np.ascontiguousarray(codes)[..., None].view(np.uint8)
    return np.ascontiguousarray(turn_upright(planes, orientation)).view(codes.dtype)[..., 0]


def _codes(pixels: NDArray[Any]) -> NDArray[Any]:
    """uint8 or uint16 for numbers, and uint32 for colours."""
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < alpha.max():  # The shape may be in it alone.
            is_plain = not pixels.any() or (pixels == pixels[0, 0]).all()
            pixels = alpha if is_plain else pixels * (alpha > 0)
    if pixels.shape[2] > 1 and (pixels[..., 1:] != pixels[..., :1]).any():
        return _packed(pixels)
    grey = pixels[..., 0]
    if grey.dtype == np.uint8:
        return grey
    if not ((grey >= 0) & (grey < 2**16) & (grey == np.round(grey))).all():
        raise RejectedImage("unsupported", "Its values aren't whole numbers from 0 to 65,535.")
    numbers = np.where(grey == 2**16 - 1, WHITE, grey)
    return numbers.astype(np.uint8 if numbers.max() <= WHITE else np.uint16)


def _packed(colours: NDArray[Any]) -> NDArray[np.uint32]:
    red, green, blue = np.moveaxis(colours.astype(np.uint32), -1, 0)
    return np.asarray(red << 16 | green << 8 | blue)


def _thresholded(pixels: NDArray[Any], id: str) -> NDArray[np.uint8]:
    """Compression blurs a mask's values, so only black and white can be told apart."""
    import cv2

    grey, darkest = pixels[..., :3].max(axis=2), pixels[..., :3].min(axis=2)
    is_even = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) < 12
    is_other = (grey > _JPEG_NOISE) & (darkest < WHITE - _JPEG_NOISE)
    is_dim = 0 < grey.max() < 128 and grey.mean() > 0.02
    is_coloured = (grey - darkest > 2 * _JPEG_NOISE).sum() > 20
    if is_dim or is_coloured or (is_even & is_other).sum() > max(is_other.sum() / 5, 20):
        raise DataError(
            f"{id}: its mask is lossy, like a JPEG, and has more than black and white, so its "
            "classes can't be told apart. Export the masks again as PNG."
        )
    return np.where(grey >= 128, np.uint8(WHITE), np.uint8(0))


def _is_flat(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each inner pixel equals its four neighbours."""
    middle = codes[1:-1, 1:-1]
    around = codes[:-2, 1:-1], codes[2:, 1:-1], codes[1:-1, :-2], codes[1:-1, 2:]
    return np.asarray(np.logical_and.reduce([middle == other for other in around]))


def _greys_in(codes: NDArray[Any], margin: int) -> int:
    return int(np.count_nonzero((codes >= margin) & (codes <= WHITE - margin)))
