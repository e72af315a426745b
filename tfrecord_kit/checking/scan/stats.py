"""Counts and ranges that describe some records. Those of the parts add up to the whole's."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfrecord_kit.checking.scan.record_check import CheckedRecord
from tfrecord_kit.format.example import KIND_NAMES
from tfrecord_kit.images.scale import Extent, merged

_MAX_FEATURES = 10_000  # Some people make up a key for each record.
_MAX_EXTENTS = 10_000

FeatureKey = tuple[str, bool, str]  # Its name, whether it is a sequence, and its type.


@dataclass
class Range:
    """The least and the greatest of some values, and how many records lacked any."""

    least: float = math.inf
    most: float = -math.inf
    missing: int = 0

    def widen(self, least: float, most: float) -> None:
        if least < self.least or most > self.most:
            self.least, self.most = min(self.least, least), max(self.most, most)

    def count(self, values: Sequence[Any]) -> None:
        known = [v for v in values if (v if isinstance(v, bytes) else math.isfinite(v))]
        self.missing += len(known) < max(len(values), 1)
        if known and not isinstance(known[0], bytes):
            self.widen(min(known), max(known))

    @property
    def ends(self) -> list[float] | None:
        return [self.least, self.most] if self.least <= self.most else None


@dataclass
class RecordStats:
    records: int = 0
    misfits: int = 0  # Intact records that don't fit the schema, and were kept.
    labels: Counter[int] = field(default_factory=Counter)
    totals: Counter[int] = field(default_factory=Counter)  # Objects or pixels, by class.
    label_changes: int = 0  # Between neighbours: few of them mean that shards are sorted.
    formats: Counter[str] = field(default_factory=Counter)
    special_images: Counter[str] = field(default_factory=Counter)
    class_names: dict[int, bytes | None] = field(default_factory=dict)  # None: they disagree.
    features: Counter[FeatureKey] = field(default_factory=Counter)
    # Of "height", "width", the keys of `CheckedRecord.values`, and each feature's (key, "length")
    # and (key, "steps").
    ranges: dict[Hashable, Range] = field(default_factory=lambda: defaultdict(Range))
    extents: list[Extent] = field(default_factory=list)  # Of the image files of over 8 bits.
    _last_label: int | None = None

    def count(self, checked: CheckedRecord) -> None:
        label = checked.label_number
        self.records += 1
        self.misfits += checked.is_misfit
        for counted in checked.classes:
            self.labels[counted] += 1
        if checked.totals:
            self.totals.update(checked.totals)
        self.label_changes += self._last_label not in (None, label)
        self._last_label = label
        for key, values in checked.values:
            self.ranges[key].count(values)
        if checked.header:
            image_format, height, width, special = checked.header
            self.formats[image_format] += 1
            self.ranges["height"].widen(height, height)
            self.ranges["width"].widen(width, width)
            if special:
                self.special_images[special] += 1
        if checked.extent:
            self._add_extents([checked.extent])
        if checked.class_name:
            self._name_class(label, checked.class_name)

    def count_features(self, record: Any) -> None:
        for entry in record.features.feature:
            kind, length = _kind_and_length(entry.value)
            if self._count_feature(key := (entry.key, False, kind), 1):
                self.ranges[key, "length"].widen(length, length)
        for entry in record.feature_lists.feature_list:
            steps = [_kind_and_length(feature) for feature in entry.value.feature]
            kind = next((kind for kind, _ in steps if kind != "empty"), "empty")
            if self._count_feature(key := (entry.key, True, kind), 1):
                self.ranges[key, "length"].count([length for _, length in steps] or [0])
                self.ranges[key, "steps"].count([len(steps)])

    def add(self, other: "RecordStats") -> None:
        self.records += other.records
        self.misfits += other.misfits
        self.labels.update(other.labels)
        self.totals.update(other.totals)
        self.label_changes += other.label_changes
        self.formats += other.formats
        self.special_images += other.special_images
        self._add_extents(other.extents)
        for label, name in other.class_names.items():
            self._name_class(label, name)
        dropped = {key for key, n in other.features.items() if not self._count_feature(key, n)}
        for what, found in other.ranges.items():
            if not (isinstance(what, tuple) and what[0] in dropped):
                self.ranges[what].widen(found.least, found.most)
                self.ranges[what].missing += found.missing

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width, if all images share them."""
        heights, widths = (set(self.ranges[side].ends or ()) for side in ("height", "width"))
        is_one = len(heights) == len(widths) == 1
        return (int(heights.pop()), int(widths.pop())) if is_one else None

    def _add_extents(self, extents: list[Extent]) -> None:
        self.extents += extents
        if len(self.extents) > _MAX_EXTENTS:
            self.extents = merged(self.extents)

    def _name_class(self, label: int, name: bytes | None) -> None:
        if self.class_names.setdefault(label, name) != name:
            self.class_names[label] = None

    def _count_feature(self, key: FeatureKey, records: int) -> bool:
        if fits := key in self.features or len(self.features) < _MAX_FEATURES:
            self.features[key] += records
        return fits


def _kind_and_length(feature: Any) -> tuple[str, int]:
    kind = feature.WhichOneof("kind")
    return (KIND_NAMES[kind], len(getattr(feature, kind).value)) if kind else ("empty", 0)
