"""The feature of kind `numbers`."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tfrecord_kit.format.example import BadRecordError, StoredFeatures, feature_entry
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import FixedLength
from tfrecord_kit.format.features.label import Label
from tfrecord_kit.format.labels import NO_LABEL, has_label


@dataclass(frozen=True, kw_only=True)
class Numbers(FixedLength, Label):
    """A number or an array of them, with NaN for a missing float. As a label, they have names."""

    kind = "numbers"
    task = "regression"

    dtype: Literal["int64", "float32"] = "float32"
    targets: tuple[str, ...] = ()

    @classmethod
    def named(cls, names: tuple[str, ...], key: str = "label") -> "Numbers":
        return cls(key=key, shape=(len(names),), targets=names)

    @property
    def list_kind(self) -> str:
        return "float_list" if self.dtype == "float32" else "int64_list"

    @property
    def batch_dtype(self) -> DTypeLike:
        return np.float32 if self.dtype == "float32" else np.int64

    @property
    def description(self) -> str:
        if self.targets:
            return f"the numbers {list(self.targets)}"
        return f"{self.dtype} {list(self.shape)}" if self.shape else self.dtype

    def validate(self) -> None:
        super().validate()
        if self.targets and self != self.named(self.targets, self.key):
            raise ValueError("its targets don't fit its shape or type")

    def encode(self, value: Any) -> bytes:
        """Its entry, for a number, a flat tuple of an array's numbers, or None."""
        if value is None:
            return feature_entry(self.key, self.list_kind, self._missing())
        return feature_entry(self.key, self.list_kind, value if self.shape else [value])

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> tuple[Any, ...]:
        is_absent = optional and not has_label(stored, self.key)
        return self._missing() if is_absent else super().read(stored)

    def check(self, value: tuple[float, ...]) -> None:
        if self.targets and not (all(map(math.isfinite, value)) or all(map(math.isnan, value))):
            raise BadRecordError(f"has the targets {list(value)}, some of which aren't finite")

    def counted(self, value: tuple[float, ...]) -> tuple[int, ...]:
        return (NO_LABEL,) if any(map(math.isnan, value)) else ()

    def caption(self, value: tuple[float, ...]) -> str:
        return " ".join(f"{number:g}" for number in value)

    def are_given(self, labels: Any) -> Any:
        return labels[:, 0] == labels[:, 0]  # NaN differs from itself.

    def are_usable(self, labels: Any) -> Any:
        return abs(labels) < math.inf

    def to_tfds(self) -> dict[str, Any]:
        return {self.key: tfds_json.tensor(self.dtype, self.shape)}

    def _missing(self) -> tuple[float, ...]:
        return (math.nan,) * math.prod(self.shape)
