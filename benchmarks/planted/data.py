"""Made-up images, stored in the ways that the cases need. Each is written on first use."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tfrecord_kit.format.example import encode_example
from tfrecord_kit.format.records import frame
from tfrecord_kit.images import ImageOptions, normalise_pixels

_FOLDER = tempfile.TemporaryDirectory(prefix="tfrk-planted-")
_DISTINCT = 16


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_FOLDER.name))


def pixels(number: int, side: int) -> np.ndarray:
    """Smooth colours with some grain, which compress about as a photo does."""
    random = np.random.default_rng(number)
    coarse = Image.fromarray(random.integers(20, 235, (12, 12, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((side, side), Image.BILINEAR))
    return smooth + random.integers(0, 20, (side, side, 1), dtype=np.uint8)


@functools.cache
def jpegs(side: int) -> list[bytes]:
    options = ImageOptions(encoding="jpeg")
    return [normalise_pixels(pixels(number, side), options).data for number in range(_DISTINCT)]


@functools.cache
def record_files(side: int, *, files: int, records_each: int) -> list[str]:
    records = [
        frame(encode_example(image=image, label=n % 4, id=str(n), height=side, width=side))
        for n, image in enumerate(jpegs(side))
    ]
    folder = new_folder()
    paths = [folder / f"train-{number:05d}.tfrecord" for number in range(files)]
    for number, path in enumerate(paths):
        first = number * records_each
        path.write_bytes(
            b"".join(records[n % _DISTINCT] for n in range(first, first + records_each))
        )
    return [str(path) for path in paths]


@functools.cache
def image_folder(side: int, count: int) -> Path:
    folder = new_folder()
    for number in range(count):
        path = folder / f"class{number % 4}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(jpegs(side)[number % _DISTINCT])
    return folder
