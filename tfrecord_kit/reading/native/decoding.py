"""Stored images to uint8 pixels of one size, written where the batch wants them.

Most JPEGs go through the batch decoder. Any other image is decoded on its own by a library.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.threads import ByteBudget
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import TfrecordKitError
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.packing import unpack
from tfrecord_kit.images import RejectedImage, probe
from tfrecord_kit.images.appearance import appearance_of
from tfrecord_kit.images.geometry import (
    JPEG_SCALES,
    Crop,
    Matrices,
    Size,
    crop_matrices,
    padded,
    whole,
)
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.jpeg import decoder
from tfrecord_kit.images.jpeg.headers import HEADER, read_headers
from tfrecord_kit.images.programs import Program, empty_program, no_outputs, run
from tfrecord_kit.images.rejection import MAX_PIXELS
from tfrecord_kit.images.resampling import resample
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.faults import features_in, wrong_raw_length
from tfrecord_kit.reading.native.kernels.pixels import gather_rows
from tfrecord_kit.reading.native.kernels.png import find_pngs

Fault = Callable[[Any, str], TfrecordKitError]
"""Makes the error for the nth image, given what is wrong with its record."""

# What an image is decoded as. A JPEG is one that the batch decoder takes, and OTHER goes to the
# writer's decoders: it is rare, or changed by its metadata, or may lack some of its scans.
OTHER, JPEG, OTHER_JPEG, PNG, RAW = range(5)
_PEAK_BYTES_PER_PIXEL = 20, 3, 9, 6, 0
# For whole images on their way to a smaller size, shared by every reader in the process.
_DECODING = ByteBudget(1_200_000_000)
os.register_at_fork(after_in_child=_DECODING.reset)


class StoredImages(NamedTuple):
    """Images whose headers have been read, and whose boxes are chosen."""

    data: Bytes
    kinds: NDArray[np.int64]
    jobs: NDArray[Any]  # The batch decoder's, which also say what to do with any other image.
    fault: Fault
    has_batch_jpegs: bool

    @property
    def sizes(self) -> Integers:
        """[B, 2]: the height and width of each, upright."""
        return np.stack([self.jobs["header"]["height"], self.jobs["header"]["width"]], axis=1)

    def matrices(self, size: Size) -> Matrices:
        """From each upright image to its decoded pixels, in a frame of that size."""
        jobs = self.jobs
        return crop_matrices(jobs["box"] * jobs["scale"][:, None], size - jobs["margins"])


class NativeDecoder:
    """Decodes a dataset's images. With `in_bulk`, they repay loading the batch decoder."""

    def __init__(self, schema: RecordSchema, cropping: Cropping, *, in_bulk: bool = False) -> None:
        self._schema, self._image, self._cropping = schema, schema.image, cropping
        self._in_bulk = in_bulk or decoder.is_loaded()

    def open(
        self, data: Bytes, spans: Integers, *, indices: Integers, fault: Fault, resize: bool = True
    ) -> StoredImages:
        """Reads the headers of the images at `spans`, or of packed records there, and picks boxes.

        `resize` is for the profiler.
        """
        data, headers, kinds = self._headers(data, spans, fault)
        jobs, cropping = decoder.jobs_for(headers), self._cropping
        if cropping.resizes or not self._image.all_plain:  # Then one may be turned.
            sizes = np.stack([headers["height"], headers["width"]], axis=1).astype(np.int32)
            boxes, scales, filled = cropping.crops(np, sizes, indices)
            is_jpeg = (kinds == JPEG) | (kinds == OTHER_JPEG)
            jobs["scale"] = scales = np.where(is_jpeg, np.take(JPEG_SCALES, scales), 1)
            jobs["box"] = boxes / scales[:, None]
            if filled is not None:
                jobs["margins"] = cropping.size - filled
        jobs["bicubic"], jobs["resamples"] = cropping.interpolation == "bicubic", resize
        jobs["checks_all"] = not self._image.all_whole
        has_batch_jpegs = self._in_bulk and bool(headers["is_taken"].any())
        return StoredImages(data, kinds, jobs, fault, has_batch_jpegs)

    def decode(
        self,
        stored: StoredImages,
        first: int,
        images: Pixels,
        program: Program | None = None,
        outputs: NDArray[np.uint8] | None = None,
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        """Fills `images` from the stored ones from `first` on, and runs the program on each."""
        jobs = stored.jobs[first : first + len(images)]
        program = program or empty_program(len(images))
        outputs = no_outputs(len(images)) if outputs is None else outputs
        if self._image.is_raw and not self._cropping.resizes:
            begins = jobs["header"]["begin"].copy()
            gather_rows(stored.data, begins, images, program, outputs)
            return
        if stored.has_batch_jpegs:
            declined = decoder.decode(stored.data, jobs, images, program, outputs)
            if not declined:
                return
        for n in np.flatnonzero(jobs["scan_end"] == decoder.DECLINED).tolist():
            if not is_stopped():
                self._decode_one(stored, first + n, images[n])
                run(program.cut(n, n + 1), images[n : n + 1], outputs[n : n + 1])

    def decode_whole(self, data: Bytes, spans: Integers, *, fault: Fault) -> Iterator[Pixels]:
        """Each image of `spans` at its stored size, in memory of its own."""
        data, headers, kinds = self._headers(data, spans, fault)
        stored = StoredImages(data, kinds, decoder.jobs_for(headers), fault, False)
        for n, (height, width) in enumerate(headers[["height", "width"]].tolist()):
            image = np.empty((height, width, self._image.channels), np.uint8)
            self._decode_one(stored, n, image)
            yield image

    def _headers(
        self, data: Bytes, spans: Integers, fault: Fault
    ) -> tuple[Bytes, NDArray[Any], Any]:
        """The bytes that hold the images, a HEADER for each with its upright size, and its kind."""
        size: Any = self._cropping.stored_size or (0, 0)
        if self._image.packing:
            data, spans, size = self._unpacked(data, spans, fault)
        if not self._image.is_raw:
            return data, *self._file_headers(data, spans, fault)
        headers = np.zeros(len(spans), HEADER)
        headers["begin"], headers["end"] = spans.T
        headers["height"], headers["width"] = np.transpose(size)
        if promised := self._cropping.stored_size:
            lengths, expected = (
                spans[:, 1] - spans[:, 0],
                math.prod(promised) * self._image.channels,
            )
            for n in np.flatnonzero(lengths != expected):
                raise fault(n, wrong_raw_length(lengths[n], expected))
        return data, headers, np.full(len(spans), RAW)

    def _unpacked(self, data: Bytes, records: Integers, fault: Fault) -> tuple[Bytes, Any, Any]:
        """The images side by side in new memory, their spans, and the sizes of raw ones."""
        key, packing = self._image.key, self._image.packing
        assert packing
        images, sizes = [], []
        for n, (begin, end) in enumerate(records.tolist()):
            try:
                image = unpack(features_in(bytes(data[begin:end])), key, packing)
            except BadRecordError as error:
                raise fault(n, str(error)) from None
            images.append(image if isinstance(image, bytes) else image.tobytes())
            sizes.append((0, 0) if isinstance(image, bytes) else image.shape[:2])
        return *decoder.side_by_side(images), np.array(sizes)

    def _file_headers(self, data: Bytes, spans: Integers, fault: Fault) -> tuple[NDArray[Any], Any]:
        headers, all_plain = read_headers(data, spans), self._image.all_plain
        frames, heights, widths = headers["frame"], headers["height"], headers["width"]
        kinds = np.where(frames, OTHER_JPEG if self._image.all_whole else OTHER, OTHER)
        kinds[headers["is_taken"] > 0] = JPEG
        if not frames.all():
            kinds[find_pngs(data, headers)] = PNG
        may_be_special = (headers["has_metadata"] > 0) & (not all_plain)
        for n in np.flatnonzero((kinds == OTHER) | may_be_special):
            image = bytes(data[slice(*spans[n])])
            if all_plain:
                heights[n], widths[n] = (probe(image) or ("", 0, 0))[1:]
            elif appearance := appearance_of(image, decode=False, turn=self._schema.turns_images):
                heights[n], widths[n] = appearance.height, appearance.width
                if appearance.special:
                    kinds[n], headers["is_taken"][n] = OTHER, False
        for n in np.flatnonzero(np.minimum(heights, widths) <= 0):
            raise fault(n, _undecodable("it has no known header"))
        for n in np.flatnonzero(heights * widths.astype(float) > MAX_PIXELS):
            raise fault(n, f"holds an image of over {MAX_PIXELS:,} pixels, which is the limit")
        if (promised := self._cropping.stored_size) and all_plain:
            for n in np.flatnonzero((heights != promised[0]) | (widths != promised[1])):
                size = int(heights[n]), int(widths[n])
                raise fault(n, f"holds an image of size {size}, not {promised}")
        return headers, kinds

    def _decode_one(self, stored: StoredImages, n: int, image: Pixels) -> None:
        height, width, channels = image.shape
        below, beside = stored.jobs["margins"][n].tolist()
        if not (below or beside):
            self._decode_box(stored, n, image)
            return
        filled = np.empty((height - below, width - beside, channels), np.uint8)
        self._decode_box(stored, n, filled)
        image[:] = padded(filled, (height, width))

    def _decode_box(self, stored: StoredImages, n: int, image: Pixels) -> None:
        job, kind = stored.jobs[n], stored.kinds[n]
        height, width, scale = (
            int(job["header"]["height"]),
            int(job["header"]["width"]),
            int(job["scale"]),
        )
        file = stored.data.data[job["header"]["begin"] : job["header"]["end"]]
        shape = -(-height // scale), -(-width // scale), self._image.channels
        crop = Crop(tuple(job["box"].tolist()), image.shape[:2], self._cropping.interpolation)
        is_whole = crop[:2] == whole(shape[:2])[:2]
        peak = height * width * _PEAK_BYTES_PER_PIXEL[kind] // (scale**2 if kind == JPEG else 1)
        with _DECODING.holding(peak):
            pixels = self._decode_plain(file, kind, shape, scale, image if is_whole else None)
            if pixels is None or pixels.shape != shape:
                try:
                    crop = crop._replace(box=tuple((job["box"] * scale).tolist()))
                    image[:] = self._schema.decode(bytes(file), crop=crop)
                except RejectedImage as rejection:
                    raise stored.fault(n, _undecodable(rejection.detail.rstrip("."))) from None
            elif not is_whole and job["resamples"]:
                resample(pixels, crop.box, image, crop.interpolation)
            elif is_whole and not np.may_share_memory(pixels, image):
                image[:] = pixels

    def _decode_plain(
        self,
        file: memoryview,
        kind: int,
        shape: tuple[int, int, int],
        scale: int,
        into: Pixels | None,
    ) -> Pixels | None:
        """The pixels, or None if in any doubt. The writer's decoders then tell if it matters."""
        if kind == RAW:
            return np.frombuffer(file, np.uint8).reshape(shape)
        if kind == PNG:
            import cv2

            flags = cv2.IMREAD_COLOR_RGB if self._image.channels == 3 else cv2.IMREAD_GRAYSCALE
            with suppress(cv2.error):
                pixels = cv2.imdecode(
                    np.frombuffer(file, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
                )
                return None if pixels is None else np.atleast_3d(pixels)
        elif kind != OTHER:
            colourspace = "RGB" if self._image.channels == 3 else "GRAY"
            height, width = shape[:2] if scale > 1 else (0, 0)
            with suppress(ValueError):  # Any warning.
                decoded: Pixels = simplejpeg.decode_jpeg(
                    file, colourspace, min_height=height, min_width=width, buffer=into
                )
                return decoded
        return None


def _undecodable(cause: str) -> str:
    return f"holds an image that we can't decode: {cause}"
