"""What the features that are labels share with those who count or infer them."""

from collections import Counter
from typing import Any

from tfrecord_kit.format.example import (
    StoredFeatures,
)

NO_LABEL = -1
MAX_CLASSES = 1_000_000


def has_label(features: StoredFeatures, key: str) -> bool:
    """Whether the feature is there. One of no type is absent, as in TensorFlow."""
    return key in features and features[key].WhichOneof("kind") is not None


def looks_sorted(labels: Counter[Any], changes: int) -> bool:
    """Whether neighbours' labels differ less than half as often as they would after a shuffle."""
    records = labels.total()
    expected = records - sum(count * count for count in labels.values()) / max(1, records)
    return expected >= 20 and changes < expected / 2


def label_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def label_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
