"""Where annotations could be read in two ways, an importer goes by the data, or stops."""

import json
from functools import partial

import pytest

from pipelines import shard_coco
from pipelines.labels.label_file import LabelFile
from pipelines.options import ShardOptions
from pipelines.sources.annotated.box_table import import_box_tables
from pipelines.sources.annotated.coco import import_coco
from pipelines.sources.annotated.opening import open_download
from pipelines.sources.annotated.voc import import_voc
from pipelines.sources.annotated.yolo import import_yolo
from tests.support.annotated import coco_files, coco_json, photo, voc_files, voc_xml
from tests.support.sharding import make_files
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import find_manifest


def imported(folder, importer, files, **options):
    """The download once it is ready to be written."""
    settings = ShardOptions(task="detection", **options)
    paths = str(make_files(folder, files)), f"{folder}-out"
    with open_download(*paths, settings, images=None, annotations=None, encoding=None) as download:
        importer(download)
        download.opened("a")
    return download


def first_box(folder, headings, *boxes):
    """Each box is in an image of its own, of 60x40."""
    rows = [f"image,{headings}", *(f"{n}.jpg,{box}" for n, box in enumerate(boxes))]
    files = {f"{n}.jpg": photo(n) for n in range(len(boxes))} | {"t.csv": "\n".join(rows).encode()}
    importer = partial(import_box_tables, tables=[LabelFile(str(folder / "t.csv"))])
    return imported(folder, importer, files).added["0.jpg"].label.corners()[0].tolist()


@pytest.mark.parametrize(
    ("headings", "boxes", "corners"),
    [
        ("x,y,w,h", ["50,20,20,10"] * 3, [40, 15, 60, 25]),
        ("x,y,w,h", ["20,20,10,10", "2,20,20,10"], [20, 20, 30, 30]),
        ("x,y,width,height", ["0.75,0.5,0.5,0.5"] * 3, [0.5, 0.25, 1, 0.75]),
        ("x,y,w,h,width,height", ["50,20,20,10,60,40"] * 3, [40, 15, 60, 25]),
        ("x,y,w,h", ["50,20,20,10"] + ["2,2,20,10"] * 3, [50, 20, 70, 30]),
        ("xmin,ymin,w,h", ["50,20,20,10"] * 3, [50, 20, 70, 30]),
        ("bbox", ['"[20, 20, 10, 10]"'], [20, 20, 30, 30]),
        ("bbox", ['"[10, 20, 58, 30]"'] * 3, [10, 20, 58, 30]),
        ("bbox", ['"[50, 20, 20, 10]"'] * 3, [40, 15, 60, 25]),
    ],
)
def test_the_boxes_show_what_plain_headings_mean(tmp_path, headings, boxes, corners):
    assert first_box(tmp_path, headings, *boxes) == corners


@pytest.mark.parametrize("other", ["22,20,10,10", "55,20,10,10"])
def test_boxes_that_fit_as_corners_and_as_centres_stop_the_job(tmp_path, other):
    with pytest.raises(DataError, match=r"t\.csv: X and Y could be .* to xmin and ymin"):
        first_box(tmp_path, "X,Y,W,H", "20,20,10,10", "20,20,10,10", other)


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_cocos_test_files_without_annotations_are_unlabelled(tmp_path, task):
    files = coco_files() | {"test2017/8.jpg": photo(8), "test2017/9.jpg": photo(9)}
    empty, info = (json.loads(coco_json(names)) for names in (["8.jpg"], ["8.jpg", "9.jpg"]))
    del info["annotations"]
    files["annotations/instances_test.json"] = json.dumps(empty | {"annotations": []}).encode()
    files["annotations/image_info_test2017.json"] = json.dumps(info).encode()

    shard_coco(make_files(tmp_path / "src", files), tmp_path / "out", task=task)

    splits = find_manifest(str(tmp_path / "out")).splits
    assert [(s.num_examples, s.unlabelled) for s in splits.values()] == [(2, 0), (2, 2)]


def test_only_a_held_out_split_with_no_box_at_all_is_unlabelled(tmp_path):
    files = voc_files() | {"Annotations/0.xml": voc_xml(), "Annotations/2.xml": voc_xml()}

    images = imported(tmp_path, import_voc, files).added.values()

    assert [image.split for image in images if image.label is None] == ["test"]


def roboflow(**photos_by_split):
    files = {}
    for split, photos in photos_by_split.items():
        names = [f"{name}_jpg.rf.{split}{n}.jpg" for n, name in enumerate(photos)]
        files |= {f"{split}/{name}": photo() for name in names}
        files[f"{split}/_annotations.coco.json"] = coco_json(names)
    return files


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "test/a train/c valid/b"),
        ({"folds": 2}, "test/a train/b train/c valid/b"),
        ({"keep_duplicates": True}, "test/a train/a train/a train/b train/c valid/a valid/b"),
    ],
)
def test_roboflows_copies_of_a_photo_stay_in_the_held_out_split(tmp_path, options, kept):
    files = roboflow(train="aabc", valid="ab", test="a")

    download = imported(tmp_path, import_coco, files, **options)

    assert sorted(id.partition("_")[0] for id in download.added) == kept.split()
    assert [*download.reasons.values()].count("copy_of_held_out") == 7 - len(download.added)


def test_names_that_would_cost_much_of_a_dataset_stop_the_job(tmp_path):
    files = roboflow(train="abcdef" * 2, test="abcdef")

    with pytest.raises(DataError, match=r"12 of its 18 images .* give .*keep.duplicates"):
        imported(tmp_path, import_coco, files)


def yolo_names(folder, classes, *numbers):
    lines = "".join(f"{number} .5 .5 .2 .2\n" for number in numbers).encode()
    files = {"classes.txt": classes, "0.jpg": photo(), "0.txt": lines}
    return imported(folder, import_yolo, files).added["0.jpg"].label.names


@pytest.mark.parametrize(
    ("classes", "numbers"),
    [
        (b"a\n\nb\n\n", (0, 1)),
        (b"a\r\r\nb\r\r\n", (0, 1)),
        (b"a\n \nb", (0, 2)),
        (b"\na\nb", (1, 2)),
        (b"\na\nb", (0, 1)),
    ],
)
def test_yolos_labels_show_whether_a_blank_line_has_a_number(tmp_path, classes, numbers):
    assert yolo_names(tmp_path, classes, *numbers) == ("a", "b")


@pytest.mark.parametrize("numbers", [(0, 2), (1, 3)])
def test_a_blank_line_that_could_shift_yolos_classes_is_named(tmp_path, numbers):
    with pytest.raises(DataError, match=r"classes\.txt: line 2 is blank"):
        yolo_names(tmp_path, b"a\n\nb\nc", *numbers)


@pytest.mark.parametrize(
    ("importer", "name", "data"),
    [
        (import_yolo, "data.yaml", b"names: [a, '']"),
        (import_coco, "a.json", coco_json(["0.jpg"], ((1, " "),))),
    ],
)
def test_a_blank_class_name_is_refused_with_its_file(tmp_path, importer, name, data):
    with pytest.raises(DataError, match=f"{name}: the class name .* is blank"):
        imported(tmp_path, importer, {"0.jpg": photo(), "0.txt": b"", name: data})
