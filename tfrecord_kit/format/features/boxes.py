"""The feature of kind `boxes`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.errors import option
from tfrecord_kit.format.example import BadRecordError, StoredFeatures, feature_entry, values_under
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import RecordBatch
from tfrecord_kit.format.features.label import Label, Spatial
from tfrecord_kit.format.labels import MAX_CLASSES, NO_LABEL, label_bytes, label_text
from tfrecord_kit.images.box_geometry import BoxFormat, areas, in_format, warped_boxes
from tfrecord_kit.images.geometry import Size

CORNER_KEYS = tuple(f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax"))
NAME_KEY = "image/object/class/text"

_LEAST_VISIBLE = 0.1
_LEAST_SIDE = 1 - 1e-3  # A pixel, less the rounding of a stored share.
_OVERHANG = 0.5  # Other people's boxes may stick out. One that does by more is not in shares.

BoxBatch = dict[str, NDArray[Any]]


class Objects(NamedTuple):
    """One image's objects. A box is (x1, y1, x2, y2), in shares of the upright image's sides."""

    boxes: tuple[tuple[float, ...], ...] = ()
    labels: tuple[int, ...] = ()
    crowd: tuple[bool, ...] = ()


NO_OBJECTS_GIVEN = Objects(labels=(NO_LABEL,))


@dataclass(frozen=True, kw_only=True)
class Boxes(Spatial):
    """Any number of boxes for each example, each with a class.

    The defaults describe what `tfrk shard` writes, which is the Object Detection API's layout.
    """

    kind = "boxes"
    task = "detection"
    unit = "object"
    padding = -1

    key: str = "image/object/class/label"
    box_keys: tuple[str, ...] = CORNER_KEYS  # Or TFDS's one key, with y1, x1, y2, x2 for each box.
    crowd_keys: tuple[str, ...] = ("image/object/is_crowd",)  # Any of them marks a crowd.
    first_label: int = 1  # What a record holds for class 0.
    max_boxes: int = 0  # No record has more.

    @property
    def description(self) -> str:
        if (self.box_keys, self.first_label) == (CORNER_KEYS, 1):
            return "boxes"
        return f"boxes in {self.box_keys[0]!r} with classes from {self.first_label}"

    @property
    def tfds_names(self) -> tuple[str, ...]:
        return ("(no object)",) * self.first_label + (self.classes or ())

    @property
    def parsed_arrays(self) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of one example's part of each array that `parse` gives."""
        count = self.max_boxes
        return {
            "boxes": ((count, 4), np.float32),
            "labels": ((count,), np.int32),
            "crowd": ((count,), np.bool_),
            "visible": ((count,), np.float32),  # The share of its area that warps have left.
        }

    @property
    def all_keys(self) -> tuple[str, ...]:
        return self.key, NAME_KEY, *self.box_keys, *self.crowd_keys

    def joined(self, others: Sequence[Label]) -> Label:
        every = [self, *(other for other in others if isinstance(other, Boxes))]
        return replace(
            self,
            max_boxes=max(boxes.max_boxes for boxes in every),
            crowd_keys=tuple(dict.fromkeys(key for boxes in every for key in boxes.crowd_keys)),
        )

    def validate(self) -> None:
        super().validate()
        if len(self.box_keys) not in (1, 4) or self.first_label not in (0, 1):
            raise ValueError("its box_keys or first_label are impossible")
        if not 0 <= self.max_boxes < 2**24:
            raise ValueError("its max_boxes is impossible")

    def encode(self, value: Objects | None) -> bytes:
        boxes, labels, crowd = value or NO_OBJECTS_GIVEN
        names = [label_bytes((self.classes or ())[n]) for n in labels if n >= 0]
        numbers = [int(n) + self.first_label if n >= 0 else NO_LABEL for n in labels]
        sides = zip(self.box_keys, np.reshape(boxes, (-1, 4)).T.tolist(), strict=True)
        return b"".join(
            (
                *(feature_entry(key, "float_list", side) for key, side in sides),
                feature_entry(self.key, "int64_list", numbers),
                feature_entry(NAME_KEY, "bytes_list", names),
                feature_entry(self.crowd_keys[0], "int64_list", [*map(int, crowd)]),
            )
        )

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> Objects:
        labels = values_under(stored, self.key, self.list_kind)
        sides = [values_under(stored, key, "float_list") for key in self.box_keys]
        if labels == [NO_LABEL] and not any(sides):
            return NO_OBJECTS_GIVEN
        flags = {key: values_under(stored, key, "int64_list") for key in self.crowd_keys}
        flags = {key: values for key, values in flags.items() if values}
        count = len(labels)
        for key, values in (*zip(self.box_keys, sides, strict=True), *flags.items()):
            if len(values) != count * (1 if key in flags else self._sides_in_key):
                raise BadRecordError(
                    f"has {len(values)} values in {key!r} for {count} in {self.key!r}"
                )
        crowd = tuple(map(any, zip(*flags.values(), [False] * count, strict=True)))
        boxes = tuple(map(tuple, self._corners(sides).tolist()))
        return Objects(boxes, tuple(map(self._class_of, labels)), crowd)

    def check(self, value: Objects) -> None:
        boxes = np.reshape(value.boxes, (-1, 4))
        for box in boxes[~_are_boxes(boxes)]:
            raise BadRecordError(
                "has the box x1={:g}, y1={:g}, x2={:g}, y2={:g}, which isn't two corners in order, "
                "as shares of the image's sides".format(*box)
            )
        if len(boxes) > self.max_boxes:
            raise BadRecordError(
                f"has {len(boxes)} boxes, and there is room for {self.max_boxes}. No box is "
                f"dropped to fit: raise {option('max_boxes')}"
            )

    def counted(self, value: Objects) -> tuple[int, ...]:
        return tuple(sorted(set(value.labels)))

    def totals(self, value: Objects) -> Mapping[int, int]:
        return Counter(label for label in value.labels if label >= 0)

    def caption(self, value: Objects) -> str:
        return super().caption(value) if value.labels else "no objects"

    def as_example(
        self, value: Objects, size: Size, label_map: Sequence[int] | None = None
    ) -> dict[str, Any]:
        boxes = np.reshape(value.boxes, (-1, 4)).clip(0, 1) * (size[::-1] * 2)
        labels = [label_map[n] if label_map else n for n in value.labels if n >= 0]
        return {
            "boxes": boxes.astype(np.float32),
            "labels": np.array(labels, np.int32),
            "crowd": np.array(value.crowd, np.bool_),
        }

    def parse(self, records: RecordBatch, *, optional: bool = False) -> Any:
        """`parsed_arrays`, with the boxes still in shares."""
        counts, boxes, labels, crowd = self._usual(records) or self._unusual(records)
        is_box = np.arange(self.max_boxes) < counts[:, None]
        batch = {
            "boxes": np.zeros((*is_box.shape, 4), np.float32),
            "labels": np.full(is_box.shape, NO_LABEL, np.int32),
            "crowd": np.zeros_like(is_box),
            "visible": is_box.astype(np.float32),
        }
        batch["boxes"][is_box], batch["crowd"][is_box] = boxes.clip(0, 1), crowd
        batch["labels"][is_box] = records.renumbered(labels, is_box.nonzero()[0])
        return batch

    def memberships(
        self, records: RecordBatch, *, optional: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        labels = self.parse(records)["labels"]
        pairs = np.unique(np.stack([(labels >= 0).nonzero()[0], labels[labels >= 0]]), axis=1)
        return pairs[0], pairs[1]

    def in_pixels(self, values: BoxBatch, sizes: NDArray[Any]) -> BoxBatch:
        """What `parse` gave, in the pixels of upright images whose (height, width) are `sizes`."""
        return values | {"boxes": values["boxes"] * np.tile(sizes[:, None, ::-1], 2)}

    def warp(
        self, values: BoxBatch, matrices: NDArray[np.floating[Any]], size: Size | None = None
    ) -> BoxBatch:
        """Moves boxes that are in pixels, and clips them to `size`. Warps may follow each other."""
        whole, clipped = warped_boxes(values["boxes"], matrices, size)
        left = areas(clipped) / np.maximum(areas(whole), 1e-12)
        return values | {"boxes": clipped, "visible": values["visible"] * left}

    def finished(
        self, values: BoxBatch, size: Size, *, training: bool, box_format: BoxFormat = "xyxy"
    ) -> BoxBatch:
        """A batch's labels. Training leaves out crowds, and boxes of which too little is left."""
        boxes, labels, crowd = values["boxes"], values["labels"], values["crowd"]
        kept = labels >= 0
        if training:
            kept &= ~crowd & (values["visible"] >= _LEAST_VISIBLE)
            kept &= (boxes[..., 2:] - boxes[..., :2]).min(axis=-1) >= _LEAST_SIDE
        front = np.arange(kept.shape[1]) < kept.sum(axis=1)[:, None]
        batch: BoxBatch = {
            "boxes": np.full(boxes.shape, self.padding, np.float32),
            "labels": np.full(labels.shape, self.padding, np.int32),
        }
        batch["boxes"][front] = in_format(boxes[kept], box_format, size)
        batch["labels"][front] = labels[kept]
        return batch if training else batch | {"crowd": crowd & kept}

    def to_tfds(self) -> dict[str, Any]:
        entries = {key: tfds_json.tensor("float32", []) for key in self.box_keys}
        entries[self.key] = tfds_json.class_label(len(self.tfds_names))
        entries[NAME_KEY] = tfds_json.feature("text_feature.Text", text={})
        entries |= dict.fromkeys(self.crowd_keys, tfds_json.tensor("bool", []))
        return {key: tfds_json.sequence(entry) for key, entry in entries.items()}

    @property
    def _sides_in_key(self) -> int:
        return 4 // len(self.box_keys)

    def _corners(self, sides: Sequence[Any]) -> NDArray[Any]:
        if len(sides) == 1:
            return np.reshape(sides[0], (-1, 4))[:, [1, 0, 3, 2]]
        return np.stack(sides, axis=1)

    def _class_of(self, stored: int | bytes) -> int:
        is_text = isinstance(stored, bytes)
        number = self.class_numbers.get(stored, -1) if is_text else stored - self.first_label  # type: ignore[arg-type, operator]
        if not 0 <= number < (MAX_CLASSES if self.classes is None else self.width):
            shown = label_text(stored) if isinstance(stored, bytes) else stored
            raise BadRecordError(f"has a box with the label {shown!r:.80}, which is no known class")
        return number

    def _usual(self, records: RecordBatch) -> tuple[NDArray[Any], ...] | None:
        """Each record's count, then all boxes, classes and crowds. None if anything is amiss."""
        if self.storage != "int64":
            return None
        labels, counts = records.lists(self.key, "int64_list")
        labels, sides, crowd = labels - self.first_label, [], np.zeros(len(labels), np.bool_)
        if counts.min() < -1 or (counts := counts.clip(0)).max() > self.max_boxes:  # -1: absent.
            return None
        for key in self.box_keys:
            values, own = records.lists(key, "float_list")
            if (np.where(own == -1, 0, own) != counts * self._sides_in_key).any():
                return None
            sides.append(values)
        for key in self.crowd_keys:
            values, own = records.lists(key, "int64_list")
            if ((own != counts) & (own != 0) & (own != -1)).any():
                return None
            crowd[np.repeat(own > 0, counts)] |= values != 0
        boxes = self._corners(sides)
        is_usual = _are_boxes(boxes) & (labels >= 0) & (labels < (self.width or MAX_CLASSES))
        return (counts, boxes, labels, crowd) if is_usual.all() else None

    def _unusual(self, records: RecordBatch) -> tuple[NDArray[Any], ...]:
        def checked(stored: StoredFeatures) -> Objects:
            self.check(value := self.read(stored))
            return value if value.boxes else Objects()

        values = records.each(checked)
        return (
            np.array([len(value.boxes) for value in values]),
            np.reshape([box for value in values for box in value.boxes], (-1, 4)),
            np.array([label for value in values for label in value.labels], np.int64),
            np.array([flag for value in values for flag in value.crowd], np.bool_),
        )


def _are_boxes(boxes: NDArray[Any]) -> NDArray[np.bool_]:
    first, last = boxes[:, :2], boxes[:, 2:]
    return np.asarray(((first >= -_OVERHANG) & (first <= last) & (last <= 1 + _OVERHANG)).all(1))
