"""Opens, checks and decodes the writer's JPEGs many at a time, in compiled code.

It changes only the speed. Whatever it leaves undone, `normalise` does with libjpeg-turbo.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.images import resizing
from tfrecord_kit.images.decoders.jpeg import JpegFile
from tfrecord_kit.images.decoders.jpeg_metadata import BARE_START
from tfrecord_kit.images.formats import may_be_jpeg
from tfrecord_kit.images.geometry import Crop
from tfrecord_kit.images.image_file import ImageFile, JpegSettings, Pixels
from tfrecord_kit.images.jpeg import decoder
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.jpeg.markers import END_OF_IMAGE
from tfrecord_kit.images.options import ImageOptions
from tfrecord_kit.images.orientation import exif_orientation, xmp_orientation
from tfrecord_kit.images.programs import empty_program, no_outputs
from tfrecord_kit.images.rejection import RejectedImage, check_file_size, check_pixel_count
from tfrecord_kit.images.storing import crop_to_store

_MAX_PIXEL_BYTES = 12_000_000  # Of a batch. A thread holds these without asking the budget.
_SIZES = "height", "width", "components"
_PLACES = "tables", "exif", "exif_end", "xmp", "xmp_end", "profile", "profile_end"


class _BatchJpeg(ImageFile):
    """A JPEG whose header the batch decoder has read. It is handed on only once it is whole."""

    format, lossless, bytes_per_pixel = "jpeg", False, 10

    def __init__(self, data: bytes, sizes: list[int], places: list[int]) -> None:
        self.data, self.conversions = data, []
        self.height, self.width, self.plain_channels = sizes
        self.scan_end = 0
        self._tables, exif, exif_end, xmp, xmp_end, profile, profile_end = places
        if exif_end > exif:
            self.exif_orientation = exif_orientation(data[exif:exif_end])
        if xmp_end > xmp:
            self.text_orientation = xmp_orientation(data[xmp:xmp_end])
        if profile_end > profile:
            self.profile = data[profile:profile_end]
        if self._tables <= 0:  # Its metadata is in an unusual order, or in parts.
            self.exif_orientation, self.profile = self._file.orientation, self._file.profile
        check_file_size(len(data))
        check_pixel_count(self.height, self.width)

    @cached_property
    def _file(self) -> JpegFile:
        return JpegFile(self.data)

    def jpeg_settings(self) -> JpegSettings | None:
        return self._file.jpeg_settings()

    def memory_to_check(self) -> int:
        return len(self.data)

    def memory_to_decode(self, shrink: float) -> int:
        return 0

    def is_intact(self) -> bool:
        return True

    def copy(self, *, keep_metadata: bool) -> bytes:
        if keep_metadata or self._tables <= 0:
            return self._file.copy(keep_metadata=keep_metadata)
        return BARE_START + memoryview(self.data)[self._tables : self.scan_end + len(END_OF_IMAGE)]

    def decode(self, shrink: float) -> Pixels:
        return self._file.decode(shrink)


class _Work(NamedTuple):
    place: int  # Among the files.
    source: _BatchJpeg
    crop: Crop | None  # None if it is only to be checked.


class _Batch:
    """JPEGs to decode together, each into the top left of a frame that would hold any of them."""

    def __init__(self, channels: int) -> None:
        self.work: list[_Work] = []
        self.frame = 0, 0, channels  # With no rows, it asks only for the check.

    def add(self, work: _Work) -> bool:
        """False if there is no room."""
        if work.crop:
            (height, width), frame = work.crop.size, self.frame
            frame = max(height, frame[0]), max(width, frame[1]), frame[2]
            if (len(self.work) + 1) * frame[0] * frame[1] * frame[2] > _MAX_PIXEL_BYTES:
                return False
            self.frame = frame
        self.work.append(work)
        return True

    def run(self, data: Bytes, headers: NDArray[Any]) -> None:
        self.work.sort(key=lambda work: -len(work.source.data))  # So the lanes finish together.
        jobs, count = decoder.jobs_for(headers[[work.place for work in self.work]]), len(self.work)
        if crops := [work.crop for work in self.work if work.crop]:
            jobs["scale"] = [crop.jpeg_scale for crop in crops]
            jobs["box"] = np.array([crop.box for crop in crops]) / jobs["scale"][:, None]
            jobs["margins"] = np.subtract(self.frame[:2], [crop.size for crop in crops])
        images = np.empty((count, *self.frame), np.uint8)
        decoder.decode(data, jobs, images, empty_program(count), no_outputs(count))
        ends = (jobs["scan_end"] - jobs["header"]["begin"]).tolist()
        for n, (_, source, crop) in enumerate(self.work):
            source.scan_end = ends[n]
            if crop:
                source.cropped = images[n, : crop.size[0], : crop.size[1]]


def open_together(files: Sequence[Any], options: ImageOptions | None) -> Iterator[Any]:
    """The files, with each flawless JPEG among them opened, and checked or decoded.

    With no options they are only checked. Pixels stay until the next file is asked for.
    """
    data, spans = decoder.side_by_side([file if may_be_jpeg(file) else b"" for file in files])
    headers = read_headers(data, spans)
    work = {work.place: work for work in _work_on(files, headers, options)}
    filling: dict[int, _Batch] = {}  # By the channels that are wanted.
    starting: dict[int, _Batch] = {}  # By the place of its first file.
    for place, source, crop in work.values():
        channels = (crop and source.plain_channels) or 0
        if channels not in filling or not filling[channels].add(work[place]):
            batch = _Batch(channels or 1)
            if batch.add(work[place]):
                filling[channels] = starting[place] = batch
    for place, file in enumerate(files):
        if place in starting:
            starting.pop(place).run(data, headers)
        if place not in work:
            yield file
            continue
        source = work[place].source
        yield source if source.scan_end > 0 else file
        source.cropped = None


def _work_on(
    files: Sequence[Any], headers: NDArray[Any], options: ImageOptions | None
) -> Iterator[_Work]:
    sizes = np.stack([headers[name] for name in _SIZES], axis=1).tolist()
    places = np.stack([headers[name] - headers["begin"] for name in _PLACES], axis=1).tolist()
    for n in np.flatnonzero(headers["is_taken"]).tolist():
        with suppress(RejectedImage):  # `normalise` will say so.
            source = _BatchJpeg(files[n], sizes[n], places[n])
            crop = crop_to_store(source, options) if options else None
            yield _Work(n, source, crop and resizing.crop_as_stored(source, crop))
