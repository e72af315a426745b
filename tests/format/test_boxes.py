from typing import get_args

import numpy as np
import pytest
from PIL import Image

from tests.support.images import saved
from tfrecord_kit.format.example import BadRecordError, Record, features_by_key, field_head
from tfrecord_kit.format.features import Boxes, Mask, MaskFile, Objects
from tfrecord_kit.images.box_geometry import BoxFormat, in_format, warped_boxes

BOXES = Boxes(classes=("cat", "dog"), max_boxes=4)


def stored(feature, value):
    entries = feature.encode(value)
    return features_by_key(Record.FromString(field_head(1, len(entries)) + entries))


def test_boxes_are_stored_as_the_object_detection_api_stores_them():
    objects = Objects(((0, 0.25, 0.5, 1),), (1,), (True,))

    record = stored(BOXES, objects)

    assert BOXES.read(record) == objects
    assert record["image/object/bbox/ymin"].float_list.value == [0.25]
    assert record["image/object/class/label"].int64_list.value == [2]
    assert record["image/object/class/text"].bytes_list.value == [b"dog"]


def test_no_objects_differ_from_no_label():
    empty, unknown = (BOXES.read(stored(BOXES, value)) for value in (Objects(), None))

    assert (BOXES.counted(empty), BOXES.counted(unknown)) == ((), (-1,))


def test_training_drops_crowds_slivers_and_specks_and_evaluation_drops_none():
    values = {
        "boxes": np.float32([[[2, 2, 6, 6], [0, 0, 0.5, 9], [9, 0, 29, 9], [1, 2, 3, 14]]]),
        "labels": np.int32([[0, 0, 0, 1]]),
        "crowd": np.array([[True, False, False, False]]),
        "visible": np.ones((1, 4), np.float32),
    }
    flipped = BOXES.warp(values, np.array([[[-1.0, 0, 10], [0, 1, 0], [0, 0, 1]]]), (10, 10))

    trained, scored = (BOXES.finished(flipped, (10, 10), training=t) for t in (True, False))

    assert trained.keys() == {"boxes", "labels"}
    assert trained["boxes"].tolist() == [[[7, 2, 9, 10], *[[-1] * 4] * 3]]
    assert trained["labels"].tolist() == [[1, -1, -1, -1]]
    assert scored["boxes"][0, 2].tolist() == [0, 0, 1, 9]
    assert scored["crowd"].tolist() == [[True, False, False, False]]


def test_a_turned_box_is_the_box_around_what_the_frame_shows_of_it():
    random, size = np.random.default_rng(0), (30, 40)
    points = np.stack([*np.mgrid[0:40:401j, 0:30:301j].reshape(2, -1), np.ones(401 * 301)])
    for _ in range(60):
        corner, angle = random.uniform(-20, 20, 2), random.uniform(0, 7)
        box = np.append(corner, corner + random.uniform(4, 60, 2))
        cos, sin = np.cos(angle), np.sin(angle)
        matrix = np.array([[cos, -sin, 20], [sin, cos, 15], [0, 0, 1]])
        sources = (np.linalg.inv(matrix) @ points)[:2].T
        shown = points[:2].T[((sources >= box[:2]) & (sources <= box[2:])).all(axis=1)]

        found = warped_boxes(box[None, None], matrix[None], size)[1][0, 0]

        if len(shown) > 100:
            np.testing.assert_allclose(found, [*shown.min(axis=0), *shown.max(axis=0)], atol=1)
        elif not len(shown):
            assert np.prod(found[2:] - found[:2]) < 0.1


@pytest.mark.parametrize("box_format", get_args(BoxFormat))
def test_box_formats_are_those_of_keras(box_format):
    keras = pytest.importorskip("keras")
    boxes = np.float32([[[1, 2, 7, 16]]])

    expected = keras.utils.bounding_boxes.convert_format(boxes, "xyxy", box_format, 20, 50)

    np.testing.assert_allclose(in_format(boxes, box_format, (20, 50)), expected, atol=1e-6)


@pytest.mark.parametrize(("count", "dtype"), [(3, np.uint8), (700, np.uint16)])
def test_a_mask_comes_back_exactly(count, dtype):
    mask = Mask(classes=tuple(map(str, range(count))))
    pixels = np.array([[0, 255, count - 1], [1, 1, 0]], dtype)

    value = mask.read(stored(mask, MaskFile.of(pixels)))

    np.testing.assert_array_equal(mask.decode(value.data, (2, 3)), pixels)
    assert mask.totals(value) == {0: 2, 1: 2, count - 1: 1}


def test_an_absent_mask_is_all_ignored():
    mask = Mask(classes=("a",))

    value = mask.read(stored(mask, None))

    assert (mask.counted(value), mask.decode(value.data, (1, 2)).tolist()) == ((-1,), [[255] * 2])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (MaskFile.of(np.uint8([[0, 2]])).data, "the value 2 in its mask"),
        (MaskFile.of(np.uint8([[0], [1]])).data, "mask of 1x2 pixels for an image of 2x1"),
        (MaskFile.of(np.uint8([[0, 1]])).data[:43], "no whole PNG"),
        (saved(Image.new("RGB", (2, 1), "red"), "png"), "holds colours"),
    ],
    ids=["value", "size", "cut", "colours"],
)
def test_a_mask_that_does_not_fit_is_refused_with_its_cause(data, cause):
    with pytest.raises(BadRecordError, match=cause):
        Mask(classes=("a", "b")).decode(data, (1, 2))
