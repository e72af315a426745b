"""The feature of kind `mask`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.format.example import BadRecordError, StoredFeatures, bytes_entry_head, one_value
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import RecordBatch
from tfrecord_kit.format.features.label import Spatial
from tfrecord_kit.format.labels import NO_LABEL, has_label
from tfrecord_kit.images.geometry import Size
from tfrecord_kit.images.mask_files import decode_mask, encode_mask

IGNORED = 255

_FORMAT_KEY = "image/segmentation/class/format"
_NOT_GIVEN = encode_mask(np.full((1, 1), IGNORED, np.uint8))  # TFDS needs a file in each record.


@dataclass(frozen=True)
class MaskFile:
    """One image's mask as it is stored. It is decoded once, if at all."""

    data: bytes = _NOT_GIVEN

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> "MaskFile":
        """From class numbers [H, W], in uint8 or uint16."""
        mask = cls(encode_mask(pixels))
        vars(mask)["pixels"] = pixels
        return mask

    @property
    def is_given(self) -> bool:
        return self.data not in (b"", _NOT_GIVEN)

    @cached_property
    def pixels(self) -> NDArray[Any]:
        """The stored numbers [H, W]. Raises BadRecordError."""
        try:
            return decode_mask(self.data or _NOT_GIVEN)
        except ValueError as error:
            raise BadRecordError(f"has a mask that {error}") from None

    @cached_property
    def histogram(self) -> dict[int, int]:
        """How many pixels have each stored number."""
        flat = self.pixels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)  # Runs are few.
        counts = np.bincount(flat[starts], np.diff(starts, append=len(flat)))
        return {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}


@dataclass(frozen=True, kw_only=True)
class Mask(Spatial):
    """A class for each pixel, or IGNORED. Among more classes than that, none has its number.

    The defaults describe what `tfrk shard` writes, which is DeepLab's layout: a grey PNG.
    """

    kind = "mask"
    task = "segmentation"
    unit = "pixel"
    padding = IGNORED

    key: str = "image/segmentation/class/encoded"
    white_is_class: bool = False  # Other people's masks of two classes may hold 0 and 255.

    @property
    def batch_dtype(self) -> DTypeLike:
        return np.uint8 if self.width <= IGNORED else np.int32

    @property
    def description(self) -> str:
        return "masks of 0 and 255" if self.white_is_class else "masks"

    @property
    def tfds_names(self) -> None:  # type: ignore[override]
        return None

    @property
    def all_keys(self) -> tuple[str, ...]:
        return self.key, _FORMAT_KEY

    def encode(self, value: MaskFile | None) -> bytes:
        entries = (self.key, (value or MaskFile()).data), (_FORMAT_KEY, b"png")
        return b"".join(bytes_entry_head(key, len(data)) + data for key, data in entries)

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> MaskFile:
        if optional and not has_label(stored, self.key):
            return MaskFile()
        return MaskFile(one_value(stored, self.key, "bytes_list"))

    def check(self, value: MaskFile) -> None:
        self._check_numbers(value.pixels, self.width)

    def check_size(self, value: MaskFile, size: Size) -> None:
        if value.is_given and value.pixels.shape != tuple(size):
            raise BadRecordError(
                "has a mask of {1}x{0} pixels for an image of {3}x{2}".format(
                    *value.pixels.shape, *size
                )
            )

    def counted(self, value: MaskFile) -> tuple[int, ...]:
        return tuple(self.totals(value)) if value.is_given else (NO_LABEL,)

    def totals(self, value: MaskFile) -> Mapping[int, int]:
        counts = dict(value.histogram) if value.is_given else {}
        if (white := counts.pop(IGNORED, 0)) and self.white_is_class:
            counts[1] = white
        return counts

    def caption(self, value: MaskFile) -> str:
        return super().caption(value) if self.counted(value) else "all ignored"

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        """Each record's file, for `decode`."""
        if optional:
            return np.array(records.each(lambda s: self.read(s, optional=True).data), object)
        return records.strings(self.key)

    def memberships(
        self, records: RecordBatch, *, optional: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        lists = records.each(lambda stored: self.counted(self.read(stored, optional=optional)))
        owners = np.repeat(np.arange(len(lists)), [*map(len, lists)])
        classes = np.array([number for numbers in lists for number in numbers], np.int64)
        return owners, records.renumbered(classes, owners)

    def decode(
        self, data: bytes, size: Size, label_map: Sequence[int] | None = None
    ) -> NDArray[Any]:
        """The classes [H, W] of an upright image of that size. Raises BadRecordError."""
        if not (value := MaskFile(data)).is_given:
            return np.full(size, IGNORED, self.batch_dtype)
        self.check_size(value, size)
        pixels = value.pixels
        self._check_numbers(pixels, len(label_map) if label_map else self.width)
        if self.white_is_class:
            pixels = pixels & 1
        if label_map:
            if IGNORED in label_map[:IGNORED]:
                raise BadRecordError(
                    f"has a class that the join numbers {IGNORED}, which stands for ignored "
                    "pixels. List the dataset with the most classes first, or read them apart"
                )
            table = np.full(max(len(label_map), IGNORED + 1), IGNORED, self.batch_dtype)
            table[: len(label_map)], table[IGNORED] = label_map, IGNORED
            return table.take(pixels)
        return pixels.astype(self.batch_dtype, copy=False)

    def as_example(
        self, value: MaskFile, size: Size, label_map: Sequence[int] | None = None
    ) -> dict[str, Any]:
        return {"mask": self.decode(value.data, size, label_map)}

    def to_tfds(self) -> dict[str, Any]:
        dtype = "uint8" if self.width <= IGNORED else "uint16"
        image = {"dtype": dtype, "shape": tfds_json.shape([-1, -1, 1]), "encodingFormat": "png"}
        return {self.key: tfds_json.feature("image_feature.Image", image=image)}

    def _check_numbers(self, pixels: NDArray[Any], count: int) -> None:
        count = 1 if self.white_is_class else count or IGNORED
        if pixels.max() >= count and (wrong := (pixels >= count) & (pixels != IGNORED)).any():
            raise BadRecordError(
                f"has the value {pixels[wrong][0]} in its mask, which is no known class"
            )
