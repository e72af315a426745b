import numpy as np
import pytest
from PIL import Image

from tests.support.cli import run, run_json
from tests.support.images import exif_with, saved
from tests.support.spatial import (
    SCENES,
    SIZE,
    deeplab,
    folder_of,
    object_detection,
    painted,
    tfds_objects,
)
from tfrecord_kit import open_dataset
from tfrecord_kit.checking.inspect.overlays import colour_of
from tfrecord_kit.errors import DataError, DataWarning
from tfrecord_kit.images import decode_pixels

MASK_KEY = "image/segmentation/class/encoded"


def labels_of(data, batch_size=3):
    return next(iter(data.eval_arrays("train", batch_size=batch_size, image_size=SIZE)))[1]


def names_only(scene):
    return {k: v for k, v in object_detection(scene).items() if not k.endswith("label")}


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("record_of", [object_detection, names_only, tfds_objects])
def test_boxes_are_read_with_x_first_and_classes_from_0(tmp_path, record_of, adopted):
    folder_of(tmp_path, map(record_of, SCENES))
    if adopted:
        run_json("adopt", tmp_path)
    data = open_dataset(tmp_path)

    labels = labels_of(data)

    assert data.task == "detection"
    assert [*data.classes] == (["0", "1"] if record_of is tfds_objects else ["cat", "dog"])
    assert labels["labels"].tolist() == [[0, 1], [-1, -1], [1, -1]]
    assert labels["crowd"].tolist() == [[True, False], [False, False], [False, False]]
    np.testing.assert_allclose(labels["boxes"][0], [box for _, box in SCENES[0]], atol=1e-4)


@pytest.mark.parametrize("mode", ["P", "L", "RGB"])
def test_masks_are_read_as_class_numbers(tmp_path, mode):
    data = open_dataset(folder_of(tmp_path, [deeplab(scene, mode) for scene in SCENES]))

    np.testing.assert_array_equal(labels_of(data), [*map(painted, SCENES)])


def test_masks_of_black_and_white_are_two_classes(tmp_path):
    white = (painted(SCENES[0]) > 0).astype(np.uint8)
    folder_of(tmp_path, [deeplab(SCENES[0]) | {MASK_KEY: saved(white * 255, "png")}])

    with pytest.warns(DataWarning, match="255 is read as class 1"):
        np.testing.assert_array_equal(labels_of(open_dataset(tmp_path), 1), [white])


def test_a_class_comes_before_boxes_unless_their_key_is_named(tmp_path):
    folder_of(tmp_path, [object_detection(s) | {"label": 1} for s in (*SCENES, [], [], [])])

    assert open_dataset(tmp_path).task == "classification"
    assert open_dataset(tmp_path, label_key="image/object/class/label").task == "detection"


def turned_photos(folder, record_of, orientation, other_format):
    pixels = np.dstack([painted(SCENES[2]) * 100] * 3)
    files = saved(pixels, "jpeg", exif=exif_with(orientation)), saved(pixels, other_format)
    return folder_of(folder, [record_of(SCENES[2]) | {"image/encoded": file} for file in files])


def assert_as_stored(images):
    assert len(images) == 2
    for image in images:
        np.testing.assert_array_equal(image[..., 0] > 100, painted(SCENES[2]) > 0)


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("other_format", ["png", "bmp"])
@pytest.mark.parametrize(("record_of", "orientation"), [(object_detection, 3), (deeplab, 6)])
def test_a_photo_is_not_turned_away_from_its_annotations(
    tmp_path, record_of, orientation, other_format, adopted
):
    turned_photos(tmp_path, record_of, orientation, other_format)
    if adopted:
        run_json("adopt", tmp_path)
    data = open_dataset(tmp_path)

    assert_as_stored([example["image"] for example in data.examples("train")])
    assert_as_stored(next(iter(data.eval_arrays("train", batch_size=2, image_size=SIZE)))[0])


def test_an_exported_photo_does_not_say_to_turn_it_away_from_its_boxes(tmp_path):
    folder = turned_photos(tmp_path / "records", object_detection, 3, "png")

    run_json("export", folder, tmp_path / "out")

    files = [file for file in (tmp_path / "out").rglob("*") if file.suffix in (".jpg", ".png")]
    assert_as_stored([decode_pixels(file.read_bytes()) for file in files])


def test_datasets_join_by_class_name_with_room_for_the_most_boxes(tmp_path):
    dog = object_detection(SCENES[2]) | {"image/object/class/label": 1}
    for name, records in {"dogs": [dog], "both": [*map(object_detection, SCENES[:2])]}.items():
        run_json("adopt", folder_of(tmp_path / name, records))
    data = open_dataset([tmp_path / "dogs", tmp_path / "both"])

    assert [*data.classes] == ["dog", "cat"]
    assert sorted(labels_of(data)["labels"].tolist()) == [[-1, -1], [0, -1], [1, 0]]


def test_masks_join_by_class_name(tmp_path):
    for n, names in enumerate(["none\ncat\ndog", "none\ndog\ncat"]):
        (tmp_path / "names.txt").write_text(names)
        folder = folder_of(tmp_path / f"set{n}", [deeplab(SCENES[2 * n])])
        run_json("adopt", folder, "--classes", tmp_path / "names.txt")

    masks = labels_of(open_dataset([tmp_path / "set0", tmp_path / "set1"]), 2)

    np.testing.assert_array_equal(masks, [painted(SCENES[0]), painted(SCENES[2]) // 2])


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize(
    ("record_of", "totals", "title"),
    [(object_detection, [1, 2], "train objects"), (deeplab, [1986, 64, 350], "train pixels")],
)
def test_inspect_counts_objects_and_pixels(tmp_path, record_of, totals, title, adopted):
    folder_of(tmp_path, map(record_of, SCENES))
    if adopted:
        run_json("adopt", tmp_path)

    assert run_json("inspect", tmp_path)["splits"]["train"]["class_totals"] == totals
    assert title in run("inspect", tmp_path).stdout
    assert run_json("verify", tmp_path)["ok"]


@pytest.mark.parametrize("augment", [(), ("--augment", "none", "--image-size", "150x300")])
@pytest.mark.parametrize(("record_of", "number"), [(object_detection, 1), (deeplab, 2)])
def test_the_grid_outlines_an_object_where_it_is(tmp_path, record_of, number, augment):
    folder = folder_of(tmp_path / "records", [record_of(SCENES[2])] * 32)

    run_json("inspect", folder, "--grid", tmp_path / "grid.png", *augment)

    tile = np.array(Image.open(tmp_path / "grid.png"))[6 + 75 : 6 + 225, 6:306]
    ys, xs = (tile == colour_of(number)).all(axis=2).nonzero()
    np.testing.assert_allclose([xs.max(), ys.max()], [75, 37.5], atol=2)


@pytest.mark.parametrize(
    ("record_of", "change", "cause"),
    [
        (object_detection, {"image/object/bbox/xmax": 10.0}, "as shares of the image's sides"),
        (object_detection, {"image/object/bbox/ymin": [0.0] * 2}, "2 values in 'image/object/bbox"),
        (object_detection, {"image/object/class/label": -3}, "label -3, which is no known class"),
        (deeplab, {MASK_KEY: saved(np.ones((3, 3), np.uint8), "png")}, "mask of 3x3 pixels"),
    ],
)
def test_a_bad_annotation_is_named_and_repair_leaves_it_out(tmp_path, record_of, change, cause):
    folder = folder_of(tmp_path / "bad", [*map(record_of, SCENES), record_of(SCENES[2]) | change])

    with pytest.raises(DataError, match=f"record 3 .*{cause}"):
        labels_of(open_dataset(folder), 4)
    assert cause in run("verify", folder).stdout
    assert run_json("repair", folder, tmp_path / "good", "--drop-misfits")["kept"] == 3
    assert run_json("verify", tmp_path / "good")["ok"]


def test_a_class_list_must_agree_with_the_names_of_the_boxes(tmp_path):
    folder = folder_of(tmp_path / "records", map(object_detection, SCENES))
    names = tmp_path / "names.txt"

    names.write_text("dog\ncat\n")
    assert "label 1 is 'cat'" in run("adopt", folder, "--classes", names).stderr
    names.write_text("cat\ndog\nfish\n")
    assert "count from 1" in run("adopt", folder, "--classes", names, "--first-label", 0).stderr
    run_json("adopt", folder, "--classes", names)
    assert [*open_dataset(folder).classes] == ["cat", "dog", "fish"]
