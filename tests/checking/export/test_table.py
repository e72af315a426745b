"""The cells of an export's table."""

import csv
import io
import json

from tfrecord_kit.checking.export.table import ExportTable
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.features import Column, Image, features_of


def test_a_caption_keeps_the_mark_that_reading_drops_at_a_lines_start():
    caption, columns = "one\n\ufefftwo", {"c": Column(key="c", dtype="text")}
    schema = RecordSchema(features=features_of(Image(), None, columns=columns))

    row = ExportTable(schema, has_labels=False).row("a.png", "a", "train", None, [], {"c": caption})

    (cells,) = csv.reader(io.StringIO(row.decode()))
    assert "\n" not in cells[-1]
    assert json.loads(cells[-1]) == [caption]
