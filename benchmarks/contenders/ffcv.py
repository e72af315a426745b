"""FFCV in its JPEG mode. Runs in an environment of its own.

As a program it writes the file that it reads: SRC DEST, where SRC has a folder for each label.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.fields.rgb_image import IMAGE_MODES
from ffcv.loader import Loader, OrderOption
from ffcv.reader import Reader
from ffcv.writer import DatasetWriter
from PIL import Image

_EPOCHS_IN_A_PASS = 100  # So that its threads don't pause after each short epoch.
_FIELDS = {"image": RGBImageField}


def batches(beton: str, *, batch_size: int, augment: str, threads: int) -> Iterator[Any]:
    if augment == "crop and flip":
        steps = [decoders.RandomResizedCropRGBImageDecoder((224, 224))]
    elif augment == "centre":
        steps = [decoders.CenterCropRGBImageDecoder((224, 224), ratio=0.875)]
    else:
        steps = [decoders.SimpleRGBImageDecoder()]
    if "flip" in augment:
        steps.append(transforms.RandomHorizontalFlip())
    if augment == "flip and saturation":
        steps.append(transforms.RandomSaturation(magnitude=1, p=1))
    count = int(Reader(beton, _FIELDS).num_samples)
    loader = Loader(
        beton,
        batch_size,
        num_workers=threads,
        order=OrderOption.RANDOM,
        indices=np.tile(np.arange(count), _EPOCHS_IN_A_PASS),
        pipelines={"image": steps, "label": [decoders.IntDecoder()]},
        custom_fields=_FIELDS,
    )
    while True:
        yield from loader


class _UntouchedJpeg(RGBImageField):
    """FFCV's own field encodes each image again, which would change the work."""

    def encode(self, destination: Any, file: Path, malloc: Any) -> None:
        jpeg = np.fromfile(file, np.uint8)
        with Image.open(file) as image:
            destination["width"], destination["height"] = image.size
        destination["mode"] = IMAGE_MODES["jpg"]
        destination["data_ptr"], storage = malloc(jpeg.nbytes)
        storage[:] = jpeg


def write(source: Path, dest: str) -> None:
    writer = DatasetWriter(dest, {"image": _UntouchedJpeg(), "label": IntField()})
    writer.from_indexed_dataset([(file, int(file.parent.name)) for file in source.glob("*/*")])


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
