"""The feature of kind `category`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfrecord_kit.format.example import BadRecordError, int_entry
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import FixedLength

NO_CATEGORY = -1


@dataclass(frozen=True, kw_only=True)
class Category(FixedLength):
    """One of a list of names, stored as its position, or NO_CATEGORY if it is missing."""

    kind = "category"

    categories: tuple[str, ...] = ()

    @property
    def batch_dtype(self) -> DTypeLike:
        return np.int32

    @property
    def description(self) -> str:
        return f"category {list(self.categories)}"

    @property
    def tfds_names(self) -> tuple[str, ...]:
        return self.categories

    def encode(self, value: str | None) -> bytes:
        return int_entry(self.key, NO_CATEGORY if value is None else self._positions[value])

    def check(self, value: tuple[int, ...]) -> None:
        for position in value:
            if not NO_CATEGORY <= position < len(self.categories):
                raise BadRecordError(f"has {position} in {self.key!r}, which is no category")

    def summarised(self, value: tuple[int, ...]) -> Sequence[Any]:
        return [position for position in value if position != NO_CATEGORY]

    def to_tfds(self) -> dict[str, Any]:
        return {self.key: tfds_json.class_label(len(self.categories))}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.categories)}
