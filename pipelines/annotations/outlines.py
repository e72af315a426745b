"""Paints COCO's polygons and RLE into a mask of classes."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.images.geometry import Size

# pycocotools decodes through an __array__ that NumPy 2 warns of.
warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "pycocotools")

_RLE_NUMBER = re.compile("[P-o]{0,6}[0-O]")


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


class Outlines(msgspec.Struct, array_like=True):
    """One image's objects, as an importer leaves them in scratch."""

    size: Size  # As the source states it, or (0, 0).
    classes: list[str]
    shapes: list[_Rle | list[list[float] | float]]


def parse_outlines(data: bytes) -> Outlines:
    """Raises ValueError."""
    return msgspec.json.decode(data, type=Outlines, strict=False)


def paint(
    outlines: Outlines, size: Size, numbers: Mapping[str, int], background: int
) -> tuple[NDArray[np.uint16], Counter[str]]:
    """Later objects cover earlier ones. Also counts the objects. Raises ValueError."""
    mask, counts = np.full(size, background, np.uint16, order="F"), Counter[str]()
    for name, shape in zip(outlines.classes, outlines.shapes, strict=True):
        covered = _from_rle(shape, size) if isinstance(shape, _Rle) else _filled(shape, size)
        mask[covered] = numbers[name]
        counts["written" if covered.any() else "no_area"] += 1
    return np.ascontiguousarray(mask), counts


def _filled(shape: list[Any], size: Size) -> NDArray[np.bool_]:
    from pycocotools import mask as coco

    nested = shape if all(isinstance(part, list) for part in shape) else [shape]
    polygons = [np.array(part, float).reshape(-1, 2) for part in nested if len(part) >= 6]
    if not polygons:
        return np.zeros(size, np.bool_)
    if not all((abs(points / size[::-1] - 0.5) < 1.5).all() for points in polygons):
        raise ValueError("a polygon lies far outside the image")
    parts = coco.frPyObjects([points.ravel().tolist() for points in polygons], *size)
    return np.asarray(coco.decode(coco.merge(parts)) > 0)


def _from_rle(rle: _Rle, size: Size) -> NDArray[np.bool_]:
    """Where runs fall short, pycocotools would leave in the mask whatever its memory held."""
    if rle.size != size:
        raise ValueError(f"an RLE is for {rle.size[1]}x{rle.size[0]} pixels")
    runs = rle.counts if isinstance(rle.counts, list) else _runs_in(rle.counts)
    if min(runs, default=-1) < 0 or sum(runs) != size[0] * size[1]:
        raise ValueError("an RLE's runs don't add up to its size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size, order="F")


def _runs_in(text: str) -> list[int]:
    """Each number is signed, with five bits to a character and the lowest first.

    From the fourth on, it is the difference from the run before last.
    """
    numbers = _RLE_NUMBER.findall(text)
    if sum(map(len, numbers)) != len(text):
        raise ValueError("an RLE's text is damaged")
    runs: list[int] = []
    for number in numbers:
        run = ((ord(number[-1]) - ord("0")) ^ 16) - 16  # The last character has the sign.
        for character in reversed(number[:-1]):
            run = run * 32 + ord(character) - ord("P")
        runs.append(run + runs[-2] if len(runs) > 2 else run)
    return runs
