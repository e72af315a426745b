"""Stored images to uint8 pixels of one size, written where the batch wants them."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import simplejpeg

from tfrecord_kit.augment.draws import Array
from tfrecord_kit.common.threads import ByteBudget
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import TfrecordKitError
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.packing import unpack
from tfrecord_kit.images import RejectedImage, decode_as_stored, decode_as_viewed, probe
from tfrecord_kit.images.appearance import appearance_of
from tfrecord_kit.images.geometry import JPEG_SCALES
from tfrecord_kit.images.rejection import MAX_PIXELS
from tfrecord_kit.images.resampling import resample
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.faults import features_in, wrong_raw_length
from tfrecord_kit.reading.native.kernels.parsing import (
    HEIGHT,
    JPEG,
    KIND,
    OTHER,
    PNG,
    PROGRESSIVE_JPEG,
    RAW,
    SPECIAL_JPEG,
    read_headers,
    rows_with_metadata,
)
from tfrecord_kit.reading.native.kernels.pixels import gather_rows

Fault = Callable[[Any, str], TfrecordKitError]
"""Makes the error for the nth image, given what is wrong with its record."""

# For whole images on their way to a smaller size, shared by every reader in the process.
_DECODING = ByteBudget(1_200_000_000)
os.register_at_fork(after_in_child=_DECODING.reset)
_PEAK_BYTES_PER_PIXEL = np.zeros(6, np.int64)
_PEAK_BYTES_PER_PIXEL[[JPEG, PROGRESSIVE_JPEG, PNG, OTHER, SPECIAL_JPEG]] = 3, 9, 6, 20, 20


class NativeDecoder:
    def __init__(self, schema: RecordSchema, cropping: Cropping, stop: threading.Event) -> None:
        self._schema, self._channels = schema, schema.channels
        self._decode_any = decode_as_stored if schema.all_plain else decode_as_viewed
        self._cropping, self._stop = cropping, stop
        self._colourspace = "RGB" if schema.channels == 3 else "GRAY"

    def decode(
        self,
        data: Array,
        spans: Array,
        images: Array,
        *,
        slots: Array,
        fault: Fault,
        resize: bool = True,
    ) -> None:
        """`spans` are where the images lie in `data`, or their records if they are packed.

        `resize` is for the profiler.
        """
        data, headers = self._opened(data, spans, fault)
        may_be_turned = not self._schema.all_plain
        if self._cropping.resizes or (
            may_be_turned and (headers[:, HEIGHT:] != self._cropping.size).any()
        ):
            self._decode_boxes(data, headers, images, slots, fault, resize)
        elif self._schema.is_raw:
            gather_rows(data, headers[:, 0].copy(), images.reshape(len(images), -1))
        else:
            view, is_stopped = data.data, self._stop.is_set
            for n, header in enumerate(headers.tolist()):
                if not is_stopped():
                    self._decode_one(view, header, 1, images[n], n, fault)

    def decode_whole(self, data: Array, spans: Array, *, fault: Fault) -> Array:
        """The one image of `spans` at its stored size, in memory of its own."""
        data, headers = self._opened(data, spans, fault)
        (header,) = headers.tolist()
        image = np.empty((*header[HEIGHT:], self._channels), np.uint8)
        self._decode_one(data.data, header, 1, image, 0, fault)
        return image

    def _decode_boxes(
        self,
        data: Array,
        headers: Array,
        images: Array,
        slots: Array,
        fault: Fault,
        resize: bool,
    ) -> None:
        kinds, sizes = headers[:, KIND], headers[:, HEIGHT:]
        crops = self._cropping.crops(np, sizes.astype(np.int32), slots)
        is_jpeg = (kinds == JPEG) | (kinds == PROGRESSIVE_JPEG) | (kinds == SPECIAL_JPEG)
        ratios: Array = np.where(is_jpeg, np.take(JPEG_SCALES, crops.scales), 1)
        boxes = (crops.boxes / ratios[:, None]).tolist()
        whole = [0, 0, *self._cropping.size]
        shrunk = np.where(kinds == JPEG, ratios * ratios, 1)
        peak = sizes[:, 0] * sizes[:, 1] * _PEAK_BYTES_PER_PIXEL[kinds] // shrunk
        with _DECODING.holding(int(peak.max())):
            for n, (header, ratio) in enumerate(
                zip(headers.tolist(), ratios.tolist(), strict=True)
            ):
                if self._stop.is_set():
                    return
                if boxes[n] == whole and header[HEIGHT:] == whole[2:]:
                    self._decode_one(data.data, header, 1, images[n], n, fault)
                    continue
                pixels = self._decode_one(data.data, header, ratio, None, n, fault)
                if resize:
                    resample(pixels, boxes[n], images[n], self._cropping.interpolation)
                del pixels  # The budget is for one at a time.

    def _opened(self, data: Array, spans: Array, fault: Fault) -> tuple[Array, Array]:
        """The bytes that hold the images, and their headers."""
        size: Array = self._cropping.stored_size or (0, 0)
        if self._schema.packing:
            data, spans, size = self._unpacked(data, spans, fault)
        if not self._schema.is_raw:
            return data, self._headers(data, spans, fault)
        headers = np.zeros((len(spans), 6), np.int64)
        headers[:, :2], headers[:, KIND], headers[:, HEIGHT:] = spans, RAW, size
        if promised := self._cropping.stored_size:
            lengths, expected = spans[:, 1] - spans[:, 0], math.prod(promised) * self._channels
            for n in np.flatnonzero(lengths != expected):
                raise fault(n, wrong_raw_length(lengths[n], expected))
        return data, headers

    def _unpacked(self, data: Array, records: Array, fault: Fault) -> tuple[Array, Array, Array]:
        """The images side by side in new memory, their spans, and the sizes of raw ones."""
        key, packing = self._schema.keys.image, self._schema.packing
        assert packing
        images, sizes = [], []
        for n, (begin, end) in enumerate(records.tolist()):
            try:
                image = unpack(features_in(bytes(data[begin:end])), key, packing)
            except BadRecordError as error:
                raise fault(n, str(error)) from None
            images.append(image if isinstance(image, bytes) else image.tobytes())
            sizes.append((0, 0) if isinstance(image, bytes) else image.shape[:2])
        bounds = np.cumsum([0, *map(len, images)])
        joined = np.frombuffer(bytearray().join(images), np.uint8)
        return joined, np.stack([bounds[:-1], bounds[1:]], axis=1), np.array(sizes)

    def _headers(self, data: Array, spans: Array, fault: Fault) -> Array:
        promised, all_plain = self._cropping.stored_size, self._schema.all_plain
        headers, all_usual = read_headers(data, spans, *(promised or self._cropping.size))
        if not all_plain:
            for n in rows_with_metadata(data, headers):
                _correct_header(headers[n], bytes(data[slice(*spans[n])]))
        if all_usual:
            return headers
        sizes = headers[:, HEIGHT:]
        for n in np.flatnonzero(headers[:, KIND] == OTHER) if all_plain else ():
            sizes[n] = (probe(bytes(data[slice(*spans[n])])) or ("", 0, 0))[1:]
        for n in np.flatnonzero(sizes.min(axis=1) <= 0):
            raise fault(n, _undecodable("it has no known header"))
        for n in np.flatnonzero(sizes.prod(axis=1, dtype=float) > MAX_PIXELS):
            raise fault(n, f"holds an image of over {MAX_PIXELS:,} pixels, which is the limit")
        if promised and all_plain:
            for n in np.flatnonzero((sizes != promised).any(axis=1)):
                raise fault(n, f"holds an image of size {tuple(sizes[n].tolist())}, not {promised}")
        return headers

    def _decode_one(
        self, data: memoryview, header: list[int], ratio: int, into: Array, n: int, fault: Fault
    ) -> Array:
        """The pixels, `ratio` times smaller than stored. They go `into` an image, if given one."""
        begin, end, padded_end, kind, height, width = header
        shape = -(-height // ratio), -(-width // ratio), self._channels
        pixels: Array = None
        if kind == RAW:
            pixels = np.frombuffer(data[begin:end], np.uint8).reshape(shape)
        elif kind == PNG:
            pixels = self._by_opencv(data[begin:end])
        elif kind in (JPEG, PROGRESSIVE_JPEG):
            pixels = self._by_simplejpeg(data[begin:padded_end], shape, ratio, into)
            into = into if pixels is None else None
        if pixels is None:
            pixels = self._decode_slowly(bytes(data[begin:end]), kind, ratio, n, fault)
            if ratio > 1 and pixels.shape != shape:  # Another decoder may choose another scale.
                pixels = np.atleast_3d(
                    cv2.resize(pixels, shape[1::-1], interpolation=cv2.INTER_AREA)
                )
        if pixels.shape != shape:  # The kernels that follow check no bounds.
            raise fault(n, _undecodable("its pixels don't have the size in its header"))
        if into is not None:
            into[:] = pixels
        return np.ascontiguousarray(pixels)

    def _by_simplejpeg(
        self, jpeg: Any, shape: tuple[int, ...], ratio: int, into: Array
    ) -> Array | None:
        height, width = shape[:2] if ratio > 1 else (0, 0)
        try:
            return simplejpeg.decode_jpeg(
                jpeg, self._colourspace, min_height=height, min_width=width, buffer=into
            )
        except ValueError:
            return None  # Any warning ends up here. The writer's decoders tell which are harmless.

    def _decode_slowly(self, image: bytes, kind: int, ratio: int, n: int, fault: Fault) -> Array:
        try:
            return self._decode_any(image, self._channels, shrink=ratio)
        except RejectedImage as rejection:
            raise fault(n, _undecodable(rejection.detail.rstrip("."))) from None

    def _by_opencv(self, image: bytes | memoryview) -> Array | None:
        flags = cv2.IMREAD_COLOR_RGB if self._channels == 3 else cv2.IMREAD_GRAYSCALE
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
        with suppress(cv2.error):
            pixels = cv2.imdecode(np.frombuffer(image, np.uint8), flags)
            return None if pixels is None else np.atleast_3d(pixels)
        return None


def _undecodable(cause: str) -> str:
    return f"holds an image that we can't decode: {cause}"


def _correct_header(header: Array, image: bytes) -> None:
    """Gives it the upright size, and keeps a special image from the fast decoders."""
    if appearance := appearance_of(image, decode=False):
        header[HEIGHT:] = appearance.height, appearance.width
        if appearance.special and header[KIND] != OTHER:
            header[KIND] = OTHER if header[KIND] == PNG else SPECIAL_JPEG
