"""Datasets of tags, numbers and columns whose every value follows from the example's number."""

import math

import numpy as np

from tests.support.datasets import write_dataset
from tfrecord_kit.format.features import Column, encode_features

ROWS = 21
TAGS = ("cloud", "road", "water")
COLUMNS = {
    "age": Column(key="age", dtype="float32"),
    "sex": Column(key="sex", dtype="category", categories=("f", "m")),
    "height": Column(key="column_height", dtype="int64"),
    "box": Column(key="box", dtype="float32", shape=(2, 2)),
    "note": Column(key="note", dtype="text"),
}


def stored_label(task, n):
    tags = tuple(tag for tag in range(3) if n >> tag & 1)
    return {"classification": n % 3, "multilabel": tags, "regression": (n / 4, n * 1.5)}[task]


def label_of(task, n):
    """As it is delivered."""
    return [n >> tag & 1 for tag in range(3)] if task == "multilabel" else stored_label(task, n)


def cells_of(n):
    return {
        "age": None if n % 5 == 0 else n - 2.5,
        "sex": [None, "f", "m"][n % 3],
        "height": 1000 * n - 3000,
        "box": (n, 1, 2, -n),
        "note": f"né {n}" if n % 2 else None,
    }


def make_table_dataset(folder, task, *, unlabelled=(), tags=TAGS, columns=COLUMNS, **options):
    missing = (math.nan,) * 2 if task == "regression" else (-1,)
    features = {name: column.feature for name, column in columns.items()}
    names = {"classes": (), "targets": ("x", "y")} if task == "regression" else {"classes": tags}
    return write_dataset(
        folder,
        {"train": [ROWS - 9, 9]},
        label_of=lambda n: missing if n in unlabelled else stored_label(task, n),
        columns_of=lambda n: encode_features(features, cells_of(n)),
        stated={"task": task, "columns": columns, **names},
        **options,
    )


def rows_in(ids):
    return [int(id.split(b"/")[1]) for id in ids]


def check_rows(task, inputs, labels, ids):
    """Of a batch with all of COLUMNS. Gives the examples' numbers."""
    rows = rows_in(ids)
    cells = [*map(cells_of, rows)]
    expected = {
        "age": np.array([c["age"] for c in cells], np.float32),
        "sex": np.array([n % 3 - 1 for n in rows], np.int32),
        "height": np.array([c["height"] for c in cells], np.int64),
        "box": np.array([c["box"] for c in cells], np.float32).reshape(-1, 2, 2),
        "note": np.array([(c["note"] or "").encode() for c in cells], object),
    }
    assert inputs.keys() == {"image", *expected}
    assert inputs["image"].shape == (len(rows), 16, 16, 3)
    for name, values in expected.items():
        np.testing.assert_array_equal(inputs[name], values, strict=True)
    dtype = np.int32 if task == "classification" else np.float32
    wanted = np.array([label_of(task, n) for n in rows], dtype)
    np.testing.assert_array_equal(labels, wanted, strict=True)
    return rows
