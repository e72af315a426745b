"""Checks or resizes the writer's JPEGs many at a time, with the batch decoder.

It changes only the speed. Whatever it leaves undone, `normalise` does with libjpeg-turbo.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfrecord_kit.images import resizing
from tfrecord_kit.images.decoders.jpeg import JpegFile
from tfrecord_kit.images.formats import sniff_format
from tfrecord_kit.images.geometry import Crop
from tfrecord_kit.images.jpeg import decoder
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.options import ImageOptions
from tfrecord_kit.images.orientation import turned_size
from tfrecord_kit.images.programs import empty_program, no_outputs
from tfrecord_kit.images.rejection import RejectedImage
from tfrecord_kit.images.storing import may_copy

_MAX_PIXEL_BYTES = 12_000_000  # A thread holds these without asking the memory budget.
_ONLY_CHECK = 0, 0, 1  # The shape that asks the decoder for no pixels.


def open_together(files: Sequence[Any], options: ImageOptions) -> list[Any]:
    """The files, with each JPEG among them opened, and as far as possible checked or decoded."""
    opened, room = list(files), _MAX_PIXEL_BYTES
    by_shape: dict[tuple[int, int, int], list[tuple[JpegFile, Crop | None]]] = defaultdict(list)
    for n, file in enumerate(files):
        if not isinstance(file, bytes) or sniff_format(file) != "jpeg":
            continue
        with suppress(RejectedImage):  # `normalise` will say so.
            opened[n] = source = JpegFile(file)
            upright = turned_size((source.height, source.width), source.orientation)
            if not options.resize and resizing.stored_size(upright, options) == upright:
                if may_copy(source, options.encoding or "jpeg", options):
                    by_shape[_ONLY_CHECK].append((source, None))
            elif channels := source.plain_channels:
                crop = resizing.crop_as_stored(source, resizing.stored_crop(upright, options))
                if (room := room - crop.size[0] * crop.size[1] * channels) >= 0:
                    by_shape[*crop.size, channels].append((source, crop))
    for shape, work in by_shape.items():
        _decode(work, np.empty((len(work), *shape), np.uint8))
    return opened


def _decode(work: list[tuple[JpegFile, Crop | None]], images: Any) -> None:
    work.sort(key=lambda item: -len(item[0].data))  # So that the lanes finish together.
    data, spans = decoder.side_by_side([source.data for source, _ in work])
    jobs = decoder.jobs_for(read_headers(data, spans))
    if crops := [crop for _, crop in work if crop]:
        jobs["scale"] = [crop.jpeg_scale for crop in crops]
        jobs["box"] = np.array([crop.box for crop in crops]) / jobs["scale"][:, None]
    decoder.decode(data, jobs, images, empty_program(len(work)), no_outputs(len(work)))
    ends = (jobs["scan_end"] - spans[:, 0]).tolist()
    for (source, crop), image, end in zip(work, images, ends, strict=True):
        if end > 0:
            source.intact_up_to, source.cropped = end, image if crop else None
