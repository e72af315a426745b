"""Datasets as releases stored them. Never rewrite one: add a folder for each new format."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.cli import run_json
from tests.support.reading import ids_in, take
from tests.support.sharding import manifest_of, stored_lists
from tests.support.spatial import NAMES, painted
from tfrecord_kit import Shuffle, open_dataset

FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_3 = Path(__file__).parent / "format-3"


@pytest.fixture(params=["format-2", "format-3"])
def stored(request):
    """The same four datasets, in each later format."""
    return Path(__file__).parent / request.param


def test_format_1_verifies_and_reads_whole():
    data = open_dataset(FORMAT_1)

    ((images, labels, weights, ids),) = take(
        data.eval_batches(data.splits, batch_size=12, with_ids=True)
    )

    assert run_json("verify", FORMAT_1, "--decode")["ok"]
    assert weights.sum() == len(set(ids)) == 12
    names = [data.classes[label] for label in labels]
    assert names == [id_.decode().split("/")[0] for id_ in ids]
    assert names == list(
        np.array(["red", "green", "blue"])[images.mean(axis=(1, 2)).argmax(axis=1)]
    )


@pytest.mark.parametrize(
    ("name", "engine"), [("packed", "graph"), ("packed", "native"), ("special-images", None)]
)
def test_adopted_records_verify_and_read_whole(stored, name, engine):
    """Each image is black, but for a left half in the colour of its class."""
    data = open_dataset(stored / name)

    ((images, labels, _),) = take(data.eval_batches("train", batch_size=3, engine=engine))

    assert run_json("verify", stored / name, "--decode")["ok"]
    assert [data.classes[label] for label in labels] == ["red", "green", "blue"]
    expected = np.zeros((3, 4, 6, 3), np.uint8)
    expected[:, :, :3] = 255 * np.eye(3)[:, None, None]
    np.testing.assert_array_equal(images, expected)


def test_tags_numbers_and_columns_are_kept(stored):
    """Each image has the colours of its tags at full strength, and its numbers say the same."""
    tags, numbers = manifest_of(stored / "tags"), manifest_of(stored / "numbers")
    ids = ["yellow.png", "blue.png", "black.png", "unknown.png"]

    def values(name, key):
        return [stored_lists(stored / name)[id_][key] for id_ in ids]

    assert (tags.task, tags.classes) == ("multilabel", ("blue", "green", "red"))
    assert values("tags", "label") == [[1, 2], [0], [], [-1]]
    assert {name: column.dtype for name, column in tags.columns.items()} == {
        "age": "float32",
        "sex": "category",
        "height": "int64",
        "note": "text",
    }
    assert tags.columns["sex"].categories == ("f", "m")
    np.testing.assert_equal(values("tags", "age"), [[45.5], [np.nan], [3], [70]])
    assert values("tags", "sex") == [[0], [1], [-1], [0]]
    assert values("tags", "column_height") == [[162], [180], [95], [170]]
    assert values("tags", "note") == [["café\nau lait".encode()], [b""], [b"dark"], [b""]]
    assert (numbers.task, numbers.targets) == ("regression", ("red", "blue"))
    np.testing.assert_equal(values("numbers", "label"), [[1, 0], [0, 1], [0, 0], [np.nan] * 2])


@pytest.mark.parametrize("engine", ["graph", "native"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tags", [[0, 1, 1], [1, 0, 0], [0, 0, 0], [-1, -1, -1]]),
        ("numbers", [[1, 0], [0, 1], [0, 0], [np.nan, np.nan]]),
    ],
)
def test_tags_and_numbers_verify_and_read_whole(stored, name, expected, engine):
    data = open_dataset(stored / name)

    ((_, labels, _, ids),) = take(
        data.eval_batches(data.splits, batch_size=4, engine=engine, with_ids=True)
    )

    assert run_json("verify", stored / name, "--decode")["ok"]
    by_id = dict(zip(ids, labels.tolist(), strict=True))
    names = [b"yellow.png", b"blue.png", b"black.png", b"unknown.png"]
    np.testing.assert_equal([by_id[id_] for id_ in names], expected)


def test_a_run_that_was_checkpointed_on_format_1_resumes_at_the_same_examples():
    batches = open_dataset(FORMAT_1).train_batches(
        batch_size=4, seed=7, start_step=5, shuffle=Shuffle(window_bytes=3000), with_ids=True
    )

    assert ids_in(take(batches, 2)) == [
        *("blue/11.png", "red/6.jpeg", "blue/11.png", "blue/5.png"),
        *("red/6.jpeg", "red/0.jpeg", "green/10.jpeg", "red/3.png"),
    ]


@pytest.mark.parametrize("name", ["boxes", "adopted-boxes"])
def test_boxes_verify_and_read_whole(name):
    examples = list(open_dataset(FORMAT_3 / name).examples("train"))

    assert run_json("verify", FORMAT_3 / name, "--decode")["ok"]
    assert sorted(example["labels"].tolist() for example in examples) == [[], [0, 1], [1]]
    for example in examples:
        boxes = example["boxes"].round().astype(int)
        scene = [(NAMES[n], box) for n, box in zip(example["labels"], boxes, strict=True)]
        np.testing.assert_array_equal(example["image"][..., 0], painted(scene) * 100)


def test_masks_verify_and_read_whole():
    examples = list(open_dataset(FORMAT_3 / "masks").examples("train"))

    assert run_json("verify", FORMAT_3 / "masks", "--decode")["ok"]
    assert sorted(example["mask"].sum() for example in examples) == [0, 100, 664]
    for example in examples:
        np.testing.assert_array_equal(example["image"][..., 0], example["mask"] * 100)
