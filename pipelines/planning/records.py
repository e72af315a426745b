"""Turns a row and its image into a record, one feature after another."""

from collections.abc import Mapping
from typing import Any

from pipelines.planning.column_types import flat_values
from pipelines.planning.rows import Row
from tfrecord_kit.format.example import TRANSFORM_KEY, feature_entry
from tfrecord_kit.format.features import TASKS, Column, Image, Label, Text, encode_features
from tfrecord_kit.format.origins import labels_hash
from tfrecord_kit.format.records import frame_parts
from tfrecord_kit.images import StoredImage
from tfrecord_kit.images.geometry import Matrices


class RecordEncoder:
    """The features of a job's records. A row needs its `stored_label` first."""

    def __init__(self, label: Label, columns: Mapping[str, Column]) -> None:
        # Each shard gets a copy, without the class names, of which there may be millions.
        self.label = label if label.is_spatial else TASKS[label.task].named(label.targets)
        self.image = Image(key=label.image_key, size_keys=label.size_keys)
        self._id = Text(key=label.id_key)
        self._columns = {name: column.feature for name, column in columns.items()}

    def encode(
        self, row: Row, image: StoredImage, label: Any, matrix: Matrices | None = None
    ) -> tuple[tuple[bytes, ...], int]:
        """The parts of the framed record, and the row's `labels_hash`."""
        columns = self._column_entries(row)
        entries = self.label.encode(label) + self._id.encode(row.id) + columns
        if matrix is not None:
            entries += feature_entry(TRANSFORM_KEY, "float_list", matrix.ravel().tolist())
        parts = self.image.record_parts(image.data, (image.height, image.width), entries)
        return frame_parts(*parts), labels_hash(row.stored_label, columns + row.fingerprint)

    def labels_hash(self, row: Row) -> int:
        """What tells an update that a record's label and columns are still right."""
        return labels_hash(row.stored_label, self._column_entries(row) + row.fingerprint)

    def _column_entries(self, row: Row) -> bytes:
        return encode_features(self._columns, flat_values(row.columns)) if self._columns else b""
