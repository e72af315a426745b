"""Tags, numbers and columns, through both engines."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.support.checking import photo, write_records
from tests.support.tables import COLUMNS, ROWS, TAGS, check_rows, make_table_dataset, rows_in
from tfrecord_kit import frameworks, open_dataset
from tfrecord_kit.errors import DataError, DataWarning, OptionError
from tfrecord_kit.reading.image_dataset import ImageDataset, stored_of

WAYS = ["arrays", "native", "graph"]
TASKS = ["classification", "multilabel", "regression"]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return {task: make_table_dataset(tmp_path_factory.mktemp(task), task) for task in TASKS}


def batches(data, way, purpose, **options):
    if way == "arrays":
        return iter(getattr(data, f"{purpose}_arrays")("train", **options))
    pytest.importorskip("tensorflow")
    options |= {"pad": True} if purpose == "eval" else {}
    dataset = getattr(data, f"{purpose}_batches")("train", engine=way, **options)
    return dataset.as_numpy_iterator()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("task", "cache"),
    [*zip(TASKS, [None, "decoded", "encoded"], strict=True), ("multilabel", None)],
)
def test_labels_and_columns_come_back_intact(datasets, task, cache, way):
    data = open_dataset(datasets[task])
    options = {"batch_size": 8, "columns": list(COLUMNS), "cache": cache, "with_ids": True}
    train = batches(data, way, "train", **options)
    seen = [row for _ in range(3) for row in check_rows(task, *next(train))]
    assert sorted(seen[:ROWS]) == list(range(ROWS))

    *whole, (inputs, labels, weights, ids) = batches(data, way, "eval", **options)
    for some_inputs, some_labels, _, some_ids in whole:
        check_rows(task, some_inputs, some_labels, some_ids)
    real = ROWS % 8
    check_rows(task, {name: v[:real] for name, v in inputs.items()}, labels[:real], ids[:real])
    assert weights.tolist() == [1] * real + [0] * (8 - real)
    assert not labels[real:].any()
    assert not inputs["age"][real:].any()
    assert set(inputs["note"][real:]) == {b""}


def test_the_dataset_names_its_task_and_columns(datasets):
    tags, numbers = open_dataset(datasets["multilabel"]), open_dataset(datasets["regression"])
    assert (tags.task, tags.classes, tags.targets) == ("multilabel", list(TAGS), [])
    assert (numbers.task, numbers.classes, numbers.targets) == ("regression", [], ["x", "y"])
    assert tags.columns == COLUMNS
    with pytest.raises(OptionError, match=r"no column 'agee'\. Name some of: 'age', 'sex'"):
        tags.eval_arrays("train", batch_size=2, columns=["agee"])


@pytest.mark.parametrize("way", ["arrays", "graph"])
@pytest.mark.parametrize(("task", "step"), [("multilabel", "mixup"), ("regression", "cutmix")])
def test_mixing_blends_labels_and_keeps_the_first_examples_columns(datasets, task, step, way):
    data = open_dataset(datasets[task])
    options = {"batch_size": 16, "columns": ["age", "sex"], "with_ids": True}
    inputs, labels, ids = next(batches(data, way, "train", **options))
    mixed_inputs, mixed, mixed_ids = next(batches(data, way, "train", augment=step, **options))
    assert rows_in(ids) == rows_in(mixed_ids)
    for name in ("age", "sex"):
        np.testing.assert_array_equal(mixed_inputs[name], inputs[name])
    towards = np.roll(labels, 1, axis=0) - labels
    shares = ((mixed - labels) * towards).sum(1) / np.maximum((towards**2).sum(1), 1e-9)
    np.testing.assert_allclose(mixed, labels + shares[:, None] * towards, atol=1e-4)
    assert shares.min() >= -1e-6
    assert 0.05 < shares.max() <= 1 + 1e-6


@pytest.mark.parametrize("way", ["arrays", "graph"])
@pytest.mark.parametrize(("task", "missing"), [("multilabel", -1), ("regression", np.nan)])
def test_an_example_with_no_label_is_marked(tmp_path, task, missing, way):
    data = open_dataset(make_table_dataset(tmp_path, task, unlabelled={1}))
    _, labels, *_ = next(batches(data, way, "eval", batch_size=4, with_ids=True))
    np.testing.assert_array_equal(labels[1], np.full(labels.shape[1], missing))
    assert (labels[[0, 2, 3]] >= 0).all()


def test_single_examples_have_the_same_labels_and_their_columns(datasets):
    example = open_dataset(datasets["multilabel"]).examples()[6]
    assert (example["label"].tolist(), example["age"]) == ([0, 1, 1], 3.5)
    assert example["box"].tolist() == [[6, 1], [2, -6]]


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_frameworks_get_the_same_dict(datasets, framework):
    pytest.importorskip(framework)
    data = open_dataset(datasets["regression"])
    arrays = data.train_arrays(batch_size=8, columns=data.columns, with_ids=True)
    inputs, labels, ids = next(iter(getattr(frameworks, f"to_{framework}")(arrays)))
    assert not isinstance(inputs["age"], np.ndarray)
    found = {name: np.asarray(values) for name, values in inputs.items()}
    found |= {"sex": found["sex"].astype("int32"), "height": found["height"].astype("int64")}
    if framework == "torch":
        found["image"] = found["image"].transpose(0, 2, 3, 1)
    check_rows("regression", found, np.asarray(labels), ids)


@pytest.mark.parametrize("way", ["arrays", "graph"])
def test_joined_tags_are_matched_by_name(tmp_path, way):
    other = {**COLUMNS, "sex": replace(COLUMNS["sex"], categories=("m", "f"))}
    first = make_table_dataset(tmp_path / "a", "multilabel")
    second = make_table_dataset(
        tmp_path / "b", "multilabel", tags=("water", "x", "cloud"), columns=other
    )
    data = open_dataset([first, second])
    inputs, labels, _ = next(batches(data, way, "eval", batch_size=2 * ROWS, columns="age"))
    assert data.classes == [*TAGS, "x"]
    assert labels[[3, ROWS + 3]].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    assert inputs["age"][ROWS + 3] == 0.5
    with pytest.raises(OptionError, match=r"'sex' can't be joined.*\['m', 'f'\]"):
        data.eval_arrays("train", batch_size=2, columns=["sex"])


def test_different_tasks_are_not_joined(datasets):
    with pytest.raises(DataError, match=r"labels are tags, and .* the numbers \['x', 'y'\]"):
        open_dataset([datasets["multilabel"], datasets["regression"]])


@pytest.mark.parametrize("way", ["arrays", "graph"])
@pytest.mark.parametrize(
    ("stored", "task", "delivered"),
    [
        ([0.5, 2.0, 7.25], "regression", [[0.5], [2], [7.25]]),
        ([[1, 1, 0], [0, 0, 0], [0, 1, 0]], "multilabel", [[1, 1, 0], [0, 0, 0], [0, 1, 0]]),
        ([[2, 0], [1], [1, 2]], "multilabel", [[1, 0, 1], [0, 1, 0], [0, 1, 1]]),
        ([[b"b", b"a"], [b"a"], [b"c", b"a"]], "multilabel", [[1, 1, 0], [1, 0, 0], [1, 0, 1]]),
    ],
)
def test_other_peoples_scores_tags_and_columns(tmp_path, stored, task, delivered, way):
    rest = {"ETT - Abnormal": 1, "box": [1, 2, 300, 4]}
    records = [{"image": photo(n), "target": label, **rest} for n, label in enumerate(stored)]
    write_records(tmp_path / "train.tfrec", records)
    with pytest.warns(DataWarning, match="'target' is read as"):
        data = open_dataset(tmp_path)
    inputs, labels, _ = next(batches(data, way, "eval", batch_size=3, columns=list(rest)))
    assert (data.task, labels.tolist()) == (task, delivered)
    assert {name: inputs[name][2].tolist() for name in rest} == rest


@pytest.mark.parametrize("way", ["arrays", "graph"])
def test_a_bad_tag_or_column_names_its_record(tmp_path, way):
    data = open_dataset(make_table_dataset(tmp_path, "multilabel"))
    schema = stored_of(data).schema
    longer = {"age": replace(COLUMNS["age"], shape=(2,))}
    for change, columns, cause in [
        (schema.with_classes(TAGS[:2]), None, "record 4 .* has the tag 2, which is no known class"),
        (schema.with_columns(longer), "age", "record 0 .* has 1 value in 'age', not 2"),
    ]:
        wrong = ImageDataset(replace(stored_of(data), schema=change))
        with pytest.raises(Exception) as raised:  # noqa: PT011  Each engine has its own.
            next(batches(wrong, way, "eval", batch_size=8, columns=columns))
        assert re.search(cause, str(wrong.explain(raised.value)))
