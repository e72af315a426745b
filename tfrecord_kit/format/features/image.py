"""The feature of kind `image`."""

import json
import math
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike

from tfrecord_kit.format.example import (
    SIZE_KEYS,
    StoredFeatures,
    bytes_entry_head,
    field_head,
    int_entry,
    one_value,
)
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import Feature
from tfrecord_kit.format.packing import Packing, Values, unpack

Encoding = Literal["jpeg", "png", "mixed", "raw"]

STORED_FORMATS = ("jpeg", "png")


def encoding_of(formats: Collection[str]) -> Encoding:
    """The encoding of a dataset whose images have these formats."""
    is_one = len(formats) == 1 and set(formats) <= {*STORED_FORMATS, "raw"}
    return cast(Encoding, next(iter(formats))) if is_one else "mixed"


@dataclass(frozen=True, kw_only=True)
class Image(Feature):
    """An image file or raw pixels. The engines decode and warp it, as that is most of their work.

    The defaults describe what `tfrk shard` writes.
    """

    kind = "image"

    key: str = "image"
    encoding: Encoding = "mixed"
    channels: Literal[1, 3] = 3
    size: tuple[int, int] | None = None  # (height, width), if every image is known to have it.
    size_keys: tuple[str, str] | None = SIZE_KEYS  # Where a record has its height and width.
    packing: Packing | None = None  # None for a file's bytes, or raw pixels as we store them.
    all_plain: bool = True  # Every image file is known to look right as TensorFlow decodes it.
    all_whole: bool = True  # No JPEG lacks part of its picture, which TensorFlow wouldn't tell.
    special_images: tuple[str, ...] = ()  # The kinds that were seen, and aren't plain.
    value_range: tuple[float, float] | None = None  # Black and white, in files of over 8 bits.

    @property
    def is_raw(self) -> bool:
        return self.encoding == "raw"

    @property
    def formats(self) -> tuple[str, ...]:
        """The formats that its images may have, or "any"."""
        if not (self.all_plain or self.is_raw):
            return ("any",)
        return STORED_FORMATS if self.encoding == "mixed" else (self.encoding,)

    @property
    def batch_dtype(self) -> DTypeLike:
        return np.uint8

    @property
    def description(self) -> str:
        # Image files of any size or format go together. Raw pixels go only with their like.
        if self.packing:
            return f"packed as {json.dumps(asdict(self.packing))}"
        if self.is_raw and self.size:
            return "raw pixels of {}x{}x{}".format(*self.size, self.channels)
        return "JPEG or PNG files"

    def validate(self) -> None:
        packing, is_raw = self.packing, self.is_raw
        sides = (*(self.size or ()), *((packing and packing.size) or ()))
        if not all(0 < side < 2**31 for side in sides) or (is_raw and not (self.size or packing)):
            raise ValueError("its size is missing or impossible")
        for black, white in filter(
            None, (self.value_range, packing.value_range if packing else None)
        ):
            if not 0 < white - black < math.inf:
                raise ValueError("a value_range is impossible")
        if packing and (
            is_raw == (packing.dtype == "file")
            or (is_raw and min(packing.depth, 3) != self.channels)
        ):
            raise ValueError("the packing doesn't fit the encoding or the channels")

    def record_parts(
        self, data: bytes, size: tuple[int, int], entries: bytes
    ) -> tuple[bytes, bytes, bytes]:
        """A serialised Example of the image and other features' entries, in three parts.

        The second is the image itself, which protobuf would copy three times.
        """
        head = bytes_entry_head(self.key, len(data))
        tail = b"".join((*map(int_entry, self.size_keys or (), size), entries))
        return field_head(1, len(head) + len(data) + len(tail)) + head, data, tail

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> bytes | Values:
        """The stored bytes, or what they unpack to."""
        if self.packing:
            return unpack(stored, self.key, self.packing)
        return cast(bytes, one_value(stored, self.key, "bytes_list"))

    def to_tfds(self) -> dict[str, Any]:
        shape = [*(self.size or (-1, -1)), self.channels]
        sides = {key: tfds_json.tensor("int64", []) for key in self.size_keys or ()}
        if self.is_raw:
            return {self.key: tfds_json.tensor("uint8", shape, encoding="bytes"), **sides}
        image: dict[str, Any] = {"dtype": "uint8", "shape": tfds_json.shape(shape)}
        if self.encoding != "mixed":
            image["encodingFormat"] = self.encoding
        return {self.key: tfds_json.feature("image_feature.Image", image=image), **sides}
