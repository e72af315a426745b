"""Counts that describe some records. Those of several stretches add up to those of the whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tfrecord_kit.checking.scan.record_check import CheckedRecord
from tfrecord_kit.checking.scan.value_stats import ValueStats
from tfrecord_kit.format.example import KIND_NAMES
from tfrecord_kit.images.scale import Extent, merged

_MAX_FEATURES = 10_000  # Some people make up a key for each record.
_MAX_EXTENTS = 10_000

FeatureKey = tuple[str, bool, str]  # Its name, whether it is a sequence, and its type.


@dataclass
class RecordStats:
    records: int = 0
    labels: Counter[int] = field(default_factory=Counter)
    label_changes: int = 0  # Between neighbours: few of them mean that shards are sorted.
    headers: Counter[str] = field(default_factory=Counter)
    class_names: dict[int, bytes | None] = field(default_factory=dict)  # None: they disagree.
    features: Counter[FeatureKey] = field(default_factory=Counter)
    # [least, most] of "height", "width", and each feature's (key, "length") and (key, "steps").
    ranges: dict[Hashable, list[int]] = field(default_factory=dict)
    columns: dict[str, ValueStats] = field(default_factory=lambda: defaultdict(ValueStats))
    targets: dict[int, ValueStats] = field(default_factory=lambda: defaultdict(ValueStats))
    extents: list[Extent] = field(default_factory=list)  # Of the image files of over 8 bits.
    _last_label: int | None = None

    def count(self, checked: CheckedRecord) -> None:
        label, is_class = checked.label_number, not isinstance(checked.label, tuple)
        self.records += 1
        for counted in checked.counted_labels:
            self.labels[counted] += 1
        self.label_changes += not is_class or self._last_label not in (None, label)
        for name, values in checked.values:
            self.columns[name].count(values)
        for position, target in enumerate(
            checked.label if isinstance(checked.label, tuple) else ()
        ):
            if isinstance(target, float):
                self.targets[position].count([target])
        self._last_label = label
        if checked.header:
            image_format, height, width, _ = checked.header
            self.headers[image_format] += 1
            self._widen("height", height, height)
            self._widen("width", width, width)
        if checked.extent:
            self._add_extents([checked.extent])
        if checked.class_name:
            self._name_class(label, checked.class_name)

    def count_features(self, record: Any) -> None:
        for entry in record.features.feature:
            kind, length = _kind_and_length(entry.value)
            if self._count_feature(key := (entry.key, False, kind), 1):
                self._widen((key, "length"), length, length)
        for entry in record.feature_lists.feature_list:
            steps = [_kind_and_length(feature) for feature in entry.value.feature]
            kind = next((kind for kind, _ in steps if kind != "empty"), "empty")
            lengths = [length for _, length in steps] or [0]
            if self._count_feature(key := (entry.key, True, kind), 1):
                self._widen((key, "length"), min(lengths), max(lengths))
                self._widen((key, "steps"), len(steps), len(steps))

    def add(self, other: "RecordStats") -> None:
        self.records += other.records
        self.labels.update(other.labels)
        self.label_changes += other.label_changes
        self.headers.update(other.headers)
        self._add_extents(other.extents)
        for column, values in other.columns.items():
            self.columns[column].add(values)
        for position, values in other.targets.items():
            self.targets[position].add(values)
        for label, name in other.class_names.items():
            self._name_class(label, name)
        for key, records in other.features.items():
            self._count_feature(key, records)
        for what, (least, most) in other.ranges.items():
            if not isinstance(what, tuple) or what[0] in self.features:
                self._widen(what, least, most)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width, if all images share them."""
        heights, widths = (set(self.ranges.get(side, ())) for side in ("height", "width"))
        return (heights.pop(), widths.pop()) if len(heights) == len(widths) == 1 else None

    def _add_extents(self, extents: list[Extent]) -> None:
        self.extents += extents
        if len(self.extents) > _MAX_EXTENTS:
            self.extents = merged(self.extents)

    def _widen(self, what: Hashable, least: int, most: int) -> None:
        ends = self.ranges.setdefault(what, [least, most])
        if least < ends[0] or most > ends[1]:
            ends[:] = min(least, ends[0]), max(most, ends[1])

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
