"""The table of an export: a row for each image, which `tfrk shard images` reads back exactly."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tfrecord_kit.common.csv_text import csv_line, from_text
from tfrecord_kit.common.text import printable
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.export_notes import ExportNotes
from tfrecord_kit.format.text_file import trimmed

_NO_LABEL = "NA"  # An empty cell of tags would say that the image has none.


class ExportTable:
    def __init__(self, schema: RecordSchema, *, has_labels: bool) -> None:
        self._schema, self._has_labels = schema, has_labels
        taken = set(schema.columns)
        self._labels = [_unused(name, taken) for name in schema.targets or ["label"] * has_labels]
        self._path, self._id, self._split = (
            _unused(n, taken) for n in ("file_name", "id", "split")
        )

    def described(self, notes: ExportNotes) -> ExportNotes:
        return replace(
            notes,
            path_column=self._path,
            split_column=self._split,
            label_columns=tuple(self._labels),
            columns=tuple(replace(c, key=name) for name, c in self._schema.columns.items()),
        )

    def header(self) -> bytes:
        """It starts with the mark by which Excel knows UTF-8."""
        headings = self._path, self._id, self._split, *self._labels, *self._schema.columns
        return "\ufeff".encode() + csv_line(headings)

    def row(
        self, path: str, id: str, split: str, label: Any, names: list[str], columns: dict[str, Any]
    ) -> bytes:
        """`names` are those of the label's classes."""
        labels = self._label_cells(label, names) if self._has_labels else ()
        cells = (self._cell(name, value) for name, value in columns.items())
        return csv_line((path, printable(id), split, *labels, *cells))

    def _label_cells(self, label: Any, names: list[str]) -> Iterable[str]:
        if self._schema.targets:
            return [""] * len(self._labels) if label is None else map(_numbers, label)
        if self._schema.label and self._schema.label.is_single_class:
            return names or [""]
        return [_NO_LABEL if label is None else _listed(names)]

    def _cell(self, name: str, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, list):
            return _listed(value)
        if not isinstance(value, str):
            return _numbers(value)
        # A list keeps what the reader of a cell would trim, or take for something else.
        is_bare = value == trimmed(value) == from_text(value) and not value.startswith(("[", '="'))
        is_category = self._schema.columns[name].dtype == "category"
        is_bare = is_bare and "\0" not in value and "\ufeff" not in value
        return value if is_category or is_bare else _listed([value])


def _unused(heading: str, taken: set[str]) -> str:
    while heading in taken:
        heading = f"_{heading}"
    taken.add(heading)
    return heading


def _listed(texts: list[str]) -> str:
    return json.dumps(texts, ensure_ascii=False)


def _numbers(value: Any) -> str:
    """A number or an array, with the fewest digits that give the same float32."""
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = array.astype(np.float32).astype(str).astype(float)
    return json.dumps(array.tolist())
