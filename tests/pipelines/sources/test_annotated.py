"""Boxes and masks come back where their objects are, from every format."""

import io
import json
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageFilter
from pycocotools import mask as coco

from pipelines import shard_coco, shard_images, shard_masks, shard_voc, shard_yolo
from pipelines.annotations.mask_classes import find_mask_classes
from pipelines.annotations.mask_forms import read_mask, values_in
from pipelines.annotations.outlines import paint, parse_outlines
from pipelines.labels.label_file import LabelFile
from pipelines.labels.table import TableRow
from pipelines.options import ShardOptions
from pipelines.sources.annotated.box_table import BoxColumns
from pipelines.sources.annotated.coco import import_coco
from pipelines.sources.annotated.masks import find_masks
from pipelines.sources.annotated.opening import open_download
from pipelines.sources.annotated.yolo import import_yolo
from tests.support.annotated import (
    BOX,
    coco_files,
    coco_json,
    mask_files,
    photo,
    picture,
    rectangle,
    voc_files,
    voc_xml,
    yolo_files,
)
from tests.support.archives import make_archive
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import Record, features_by_key, one_value
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.format.records import read_records
from tfrecord_kit.images import RejectedImage


def unpacked(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def stored(folder):
    """By id: the label's arrays, the split, and the box around the image's white pixels."""
    manifest, found = find_manifest(str(folder)), {}
    for shard in manifest.shards:
        for payload in read_records(io.BytesIO((folder / shard.name).read_bytes()), shard.name):
            record, label = features_by_key(Record.FromString(payload)), manifest.label
            white = np.array(Image.open(io.BytesIO(manifest.image.read(record))).convert("L")) > 127
            example = label.as_example(label.read(record), white.shape)
            id = one_value(record, label.id_key, "bytes_list").decode()
            found[id] = example | {"split": shard.split, "white": box_around(white)}
    return found


def box_around(pixels):
    ys, xs = pixels.nonzero()
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_roboflows_coco_keeps_splits_ids_crowds_and_copies_together(tmp_path):
    categories, files = ((0, "all"), (1, "fig"), ("7", "date")), {}
    for start, split in ((0, "train"), (20, "test")):
        names = [f"{(start + n) // 4}_jpg.rf.{n}.jpg" for n in range(16)]
        files |= {f"{split}/{name}": photo(start + n) for n, name in enumerate(names)}
        files[f"{split}/_annotations.coco.json"] = coco_json(names, categories, iscrowd=1)
    make_archive(tmp_path / "fruit.zip", files)

    summary = shard_coco(tmp_path / "fruit.zip", tmp_path / "out", folds=2, stratify=True)

    examples, label = stored(tmp_path / "out"), find_manifest(str(tmp_path / "out")).label
    assert (label.classes, label.source_ids, label.max_boxes) == (("fig", "date"), (1, 7), 1)
    assert [split.num_examples for split in summary.splits.values()] == [8, 8, 16]
    assert len({(id.partition(".rf.")[0], e["split"]) for id, e in examples.items()}) == 8
    for example in examples.values():
        assert (example["labels"].tolist(), example["crowd"].tolist()) == ([1], [True])
        assert example["boxes"][0] == pytest.approx(BOX)


def test_cocos_separate_archives_are_painted_and_captioned(tmp_path):
    files = coco_files()
    captions = json.loads(instances := files.pop("annotations/instances_train2017.json"))
    captions |= {"categories": None, "annotations": [{"image_id": 0, "caption": c} for c in "ab"]}
    notes = {"instances_val.json": instances, "captions_val.json": json.dumps(captions).encode()}
    make_archive(src := tmp_path / "images.zip", files)
    make_archive(given := tmp_path / "notes.tar.gz", notes)

    painted = shard_coco(src, tmp_path / "out", annotations=given, task="segmentation")
    texts = shard_coco(
        src, tmp_path / "texts", annotations=unpacked(tmp_path, notes) / "captions_val.json"
    )

    assert painted.classes == ("background", "fig", "date")
    assert painted.columns["caption"].dtype == texts.columns["caption"].dtype == "text"
    assert (texts.classes, texts.splits["validation"].num_examples) == ((), 2)
    assert (stored(tmp_path / "out")["0.jpg"]["mask"] == rectangle(2)).all()


@pytest.mark.parametrize("counts", [[1, 2, 3], "123"])
def test_rle_is_painted_down_the_columns(counts):
    outlines = parse_outlines(json.dumps([[2, 3], ["a"], [{"size": [2, 3], "counts": counts}]]))

    assert paint(outlines, (2, 3), {"a": 5}, 0)[0].tolist() == [[0, 5, 0], [5, 0, 0]]


def test_rle_that_pycocotools_wrote_gives_its_pixels_back():
    pixels = np.random.default_rng(0).random((30, 40)).repeat(7, axis=0) < np.linspace(-1, 2, 40)
    counts = coco.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()
    rle = {"size": pixels.shape, "counts": counts}

    outlines = parse_outlines(json.dumps([pixels.shape, ["a"], [rle]]))

    assert (paint(outlines, pixels.shape, {"a": 1}, 0)[0] == pixels).all()


@pytest.mark.parametrize("counts", ["", "12", "124", "12P", "1 23", "7O", [1, 2]])
def test_rle_that_is_cut_off_or_damaged_is_refused(counts):
    outlines = parse_outlines(json.dumps([[2, 3], ["a"], [{"size": [2, 3], "counts": counts}]]))

    with pytest.raises(ValueError, match="an RLE's"):
        paint(outlines, (2, 3), {"a": 5}, 0)


def imported(importer, folder, files):
    src, options = unpacked(folder / "src", files), ShardOptions(task="detection")
    with open_download(
        str(src), str(folder / "out"), options, images=None, annotations=None, encoding=None
    ) as download:
        importer(download)
    return download


def test_a_coco_image_of_endless_height_is_rejected(tmp_path):
    text = coco_json(["0.jpg"]).replace(b'"height": 40', b'"height": "inf"')

    download = imported(import_coco, tmp_path, {"0.jpg": photo(), "a.json": text})

    assert "height is 'inf'" in download.added["0.jpg"].rejected[1]


@pytest.mark.parametrize("names", ["[[a, b]]", "{a: b}", r'["\U00FFFFFF"]', r'["\UFFFFFFFF"]'])
def test_yolos_names_must_be_text(tmp_path, names):
    files = yolo_files() | {"data.yaml": f"names: {names}".encode()}

    with pytest.raises(DataError, match=r"data\.yaml: (it isn't YAML|`names` must go)"):
        imported(import_yolo, tmp_path, files)


def test_yolos_names_may_be_escaped_as_json_does(tmp_path):
    names = json.dumps(["\N{CAT}", "half \ud83d"])

    download = imported(
        import_yolo, tmp_path, yolo_files() | {"data.yaml": f"names: {names}".encode()}
    )

    assert download.options.classes == ("\N{CAT}", "half \ufffd")


def test_every_box_of_a_voc_tar_is_accounted_for(tmp_path):
    files = voc_files() | {f"JPEGImages/{n}.jpg": photo(n) for n in range(3, 9)}
    files |= {
        "Annotations/3.xml": voc_xml((50, 1, 63, 9), (5, 5, 5, 5)),
        "Annotations/4.xml": voc_xml(),
        "Annotations/5.xml": voc_xml((1, 1, 300, 200)),
        "Annotations/6.xml": voc_xml(BOX, size=(80, 120)),
        "Annotations/7.xml": b"<annotation><obj",
        "Annotations/9.xml": voc_xml(BOX),
        "ImageSets/Main/train.txt": b"0\n3\n4\n5\n6\n7\n",
    }
    make_archive(tmp_path / "cells.tar.gz", {f"VOC/{name}": data for name, data in files.items()})

    summary = shard_voc(tmp_path / "cells.tar.gz", tmp_path / "out")

    examples = stored(tmp_path / "out")
    splits = {id[-5]: example["split"] for id, example in examples.items()}
    assert splits == dict.fromkeys("034", "train") | {"1": "validation", "2": "test"}
    assert examples["JPEGImages/0.jpg"]["boxes"][0] == pytest.approx(BOX)
    assert examples["JPEGImages/3.jpg"]["boxes"][0] == pytest.approx([49, 0, 60, 9])
    assert summary.annotations == {
        "written": 4,
        "clipped": 1,
        "no_area": 1,
        "of_rejected_images": 3,
    }
    assert summary.rejected_by_reason == {"annotation_misfit": 2, "bad_annotation": 1, "missing": 1}
    assert summary.ignored_by_reason["not_annotated"] == 1


def test_yolo_has_boxes_polygons_and_backgrounds_and_stops_at_an_unnamed_class(tmp_path):
    src = unpacked(tmp_path / "src", yolo_files() | {"images/test/9.jpg": photo(9)})

    summary = shard_yolo(src, tmp_path / "out")

    examples = [example for _, example in sorted(stored(tmp_path / "out").items())]
    assert summary.classes == ("no", "stop")
    assert [example["labels"].tolist() for example in examples] == [[1], [0], []]
    assert np.allclose([example["boxes"][0] for example in examples[:2]], BOX, atol=0.01)
    (src / "labels/train/2.txt").write_text("2 .5 .5 .1 .1")
    with pytest.raises(
        DataError, match=r"2\.txt: it has the class 2, and the names go from 0 to 1"
    ):
        shard_yolo(src, tmp_path / "other")


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,xmax,ymin,ymax\n0.jpg,60,40,a,10,30,8,24\n1.jpg,60,40,,,,,",
        "image_id;label;cx;cy;w;h\n0;a;0,33333;0,4;0,33333;0,4\n1;;;;;",
        'image_id,bbox\n0,"[10, 8, 20, 16]"\n1,[]',
    ],
)
def test_a_tables_headings_say_what_its_boxes_are(tmp_path, table):
    src = unpacked(tmp_path / "src", {"0.jpg": photo(), "1.jpg": photo(1), "t.csv": table.encode()})

    shard_images(src, tmp_path / "out", task="detection", labels=src / "t.csv")

    examples = stored(tmp_path / "out")
    assert examples["0.jpg"]["boxes"][0] == pytest.approx(BOX, abs=0.01)
    assert examples["1.jpg"]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"resize": 50},
        {"resize": (48, 44), "fit": "crop"},
        {"resize": 70, "fit": "stretch"},
        {"short_side": 30},
    ],
)
def test_annotations_follow_every_turn_and_fit(tmp_path, options):
    files = {}
    for turn in range(1, 9):
        files[f"images/{turn}.jpg"] = photo(turn * 16 + 1, turn)
        files[f"Annotations/{turn}.xml"] = voc_xml((11, 9, 30, 24))
        files[f"masks/{turn}.png"] = picture(rectangle(1))
    src, options = unpacked(tmp_path / "src", files), options | {"before_exif": True}

    shard_voc(src, tmp_path / "boxes", images="images", **options)
    shard_masks(src, tmp_path / "masks", **options)

    boxes, masks = stored(tmp_path / "boxes"), stored(tmp_path / "masks")
    assert len(boxes) == len(masks) == 8
    for id, example in boxes.items():
        assert example["boxes"][0] == pytest.approx(example["white"], abs=1)
        assert box_around(masks[id]["mask"] == 1) == pytest.approx(example["white"], abs=1)


def test_the_stated_size_shows_whether_boxes_were_drawn_before_the_turn(tmp_path):
    files = {"a.xml": voc_xml((11, 9, 30, 24)), "b.xml": voc_xml((17, 11, 32, 30), size=(60, 40))}
    src = unpacked(tmp_path / "src", files | {"a.jpg": photo(1, 6), "b.jpg": photo(2, 6)})

    shard_voc(src, tmp_path / "out")

    assert np.allclose([e["boxes"][0] for e in stored(tmp_path / "out").values()], [16, 10, 32, 30])


def test_an_update_sees_edited_and_mended_annotations(tmp_path):
    src = unpacked(tmp_path / "src", voc_files() | {"Annotations/3.xml": voc_xml((1, 1, 900, 9))})
    unpacked(src, {"JPEGImages/3.jpg": photo(3), "ImageSets/Main/train.txt": b"0\n3"})
    shard_voc(src, out := tmp_path / "out")
    assert shard_voc(src, out, update=True).unchanged
    unpacked(
        src, {"Annotations/0.xml": voc_xml(BOX, BOX, name="ant"), "Annotations/3.xml": voc_xml(BOX)}
    )

    summary = shard_voc(src, out, update=True)

    manifest = find_manifest(str(out))
    assert (summary.changes.changed, summary.changes.added, summary.shards_reused) == (1, 1, 2)
    assert (manifest.classes, manifest.label.max_boxes) == (("cell", "ant"), 2)
    assert [split.class_totals for split in manifest.splits.values()] == [(1, 2), (1, 0), (1, 0)]


def test_an_update_sees_an_edited_mask_and_a_mask_of_another_size_is_rejected(tmp_path):
    masks = picture(rectangle(3)), picture(rectangle(255)), picture(rectangle(3, size=(30, 30)))
    src = unpacked(tmp_path / "src", mask_files(*masks))
    out = tmp_path / "out"
    assert shard_masks(src, out).rejected_by_reason == {"annotation_misfit": 1}
    unpacked(src, {"masks/0.png": picture(rectangle(2))})

    summary = shard_masks(src, out, update=True)

    assert (summary.classes, summary.changes.changed) == (("0", "3", "2"), 1)
    assert (stored(out)["images/0.jpg"]["mask"] == rectangle(2)).all()
    assert (stored(out)["images/1.jpg"]["mask"] == rectangle(255)).all()


@pytest.mark.parametrize("shard", [shard_masks, partial(shard_voc, task="segmentation")])
def test_vocs_masks_of_objects_are_neither_its_images_nor_its_classes(tmp_path, shard):
    masks = {"Class": picture(rectangle(2)), "Object": picture(rectangle(1))}
    files = voc_files() | {f"Segmentation{kind}/0.png": mask for kind, mask in masks.items()}

    summary = shard(unpacked(tmp_path / "src", files), tmp_path / "out")

    assert (summary.classes, list(stored(tmp_path / "out"))) == (("0", "2"), ["JPEGImages/0.jpg"])


def with_palette(pixels, *colours):
    image = Image.fromarray(pixels)
    image.putpalette([part for colour in colours for part in colour])
    return picture(image)


def blurred(pixels):
    return picture(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(1.5)))


RED, BLUE, BLACK, TWO = (200, 0, 0), (0, 0, 200), (0, 0, 0), ("background", "foreground")
THREE = rectangle(128) + rectangle(255, (36, 8, 56, 24))


def classes_in(masks, lines=()):
    """The classes, and that of each rectangle."""
    codes = [read_mask(mask, "a.jpg") for mask in masks]
    values = [values_in(each, "a.jpg") for each in codes]
    ids, names = find_mask_classes(set(values), lines)
    tables = [dict(zip(v.numbers or v.colours, names[v], strict=True)) for v in values]
    return tuple(ids), [
        table[each.codes[16, 20]] for each, table in zip(codes, tables, strict=True)
    ]


@pytest.mark.parametrize(
    ("masks", "lines", "classes", "inside"),
    [
        (
            [
                picture(rectangle()),
                picture(rectangle() > 0),
                blurred(rectangle()),
                picture(rectangle(), "JPEG"),
            ],
            (),
            TWO,
            [TWO[1]] * 4,
        ),
        ([picture(rectangle())], ("0.0,sky,", "1,road,checked"), ("sky", "road"), ["road"]),
        ([picture(rectangle())], ("a", "b", "c"), ("a", "b", "c"), [None]),
        ([picture(rectangle((9, 9, 9, 255)))], (), ("0", "9"), ["9"]),
        ([picture(rectangle().astype(np.uint16) * 2)], (), ("0", "510"), ["510"]),
        ([picture(THREE)], ("value,name", "0,void", "128,a", "255,a"), ("a",), ["a"]),
        ([with_palette(rectangle(2), BLACK, RED, BLUE)], ("a", "b", "c"), ("a", "b", "c"), ["c"]),
        (
            [with_palette(rectangle(1), BLACK, c) for c in (RED, BLUE)],
            (),
            ("#000000", "#0000c8", "#c80000"),
            ["#c80000", "#0000c8"],
        ),
        (
            [picture(rectangle(RED)), picture(rectangle(BLACK))],
            ("name,r,g,b", "car,200,0,0", "sky:0,0,0::"),
            ("car", "sky"),
            ["car", "sky"],
        ),
    ],
)
def test_each_form_of_mask_gives_its_classes(masks, lines, classes, inside):
    assert classes_in(masks, lines) == (classes, inside)


@pytest.mark.parametrize(
    ("masks", "lines", "cause"),
    [
        ([picture(THREE, "JPEG")], (), "lossy"),
        ([picture(rectangle(2), "JPEG")], (), "lossy"),
        ([picture(rectangle(RED), "JPEG")], (), "lossy"),
        ([blurred(THREE)], (), "blended edges"),
        ([blurred(rectangle(RED) + rectangle(BLUE, (36, 8, 56, 24)))], (), "blended edges"),
        ([picture(rectangle(1)), picture(rectangle(255))], (), "could be the same class"),
        ([picture(rectangle(4))], ("a", "b"), "the value 4, which has no name"),
    ],
)
def test_masks_that_stay_ambiguous_stop_the_job(masks, lines, cause):
    with pytest.raises(DataError, match=f"a.jpg: .*{cause}"):
        classes_in(masks, lines)


def test_a_damaged_mask_is_rejected_whatever_its_decoder_raises():
    header, mark, coded = picture(rectangle(), "AVIF").partition(b"mdat")

    with pytest.raises(RejectedImage, match="can't be decoded"):
        read_mask(header + mark + bytes(len(coded)), "a")


@pytest.mark.parametrize(
    "lines", [("value,name", "0E+00,sky", "1E+00,road"), ("0,", "1,"), ('0,"sky', 'up"', "1,road")]
)
def test_a_table_of_values_is_never_taken_for_bare_names(lines):
    with pytest.raises(DataError, match="isn't a value with its name"):
        classes_in([picture(rectangle(1))], lines)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a.jpg", "a.png"),
        ("seg/a.png", "seg/a_mask.png"),
        ("train_images/a.png", "train_masks/a.png"),
        ("leftImg8bit/val/x/a_leftImg8bit.png", "gtFine/val/x/a_gtFine_labelIds.png"),
    ],
)
def test_names_show_which_images_are_masks(image, mask):
    assert find_masks([image, mask]) == [mask]


@pytest.mark.parametrize(
    ("files", "command"),
    [(coco_files, "coco"), (voc_files, "voc"), (yolo_files, "yolo"), (mask_files, "masks")],
)
def test_shard_images_names_the_command_for_annotations(tmp_path, files, command):
    with pytest.raises(DataError, match=f"Use `tfrk shard {command}`"):
        shard_images(unpacked(tmp_path / "src", files()), tmp_path / "out")


def test_width_and_height_beside_w_and_h_are_the_images():
    header = ["image_id", "width", "height", "label", "x", "y", "w", "h"]
    row = TableRow(2, ["a", "60", "40", "ear", "10", "8", "20", "16"])

    objects = BoxColumns(LabelFile(path="boxes.csv"), header).objects([row])

    assert (objects.corners().tolist(), objects.size) == ([list(BOX)], (40, 60))


@pytest.mark.parametrize(
    ("levels", "classes"),
    [((0, 128, 255), 3), ((0, 85, 170, 255), 4), ((0, 1, 255), 2), ((0, 7, 26, 255), 3)],
)
def test_white_is_a_class_where_it_ends_even_steps(levels, classes):
    stripes = np.tile(np.uint8(levels).repeat(10), (10, 1))

    found = find_mask_classes([values_in(read_mask(picture(stripes), "a"), "a")], ())

    assert [*found.source_ids.values()] == [*levels[:classes]]


def test_shares_where_pixels_belong_reject_their_image(tmp_path):
    files = {"train/0.jpg": photo(0), "train/a.json": coco_json(["0.jpg"])}
    files["train/1.jpg"] = photo(1)
    files["train/b.json"] = coco_json(["1.jpg"], bbox=[0.2, 0.2, 0.3, 0.4])

    shard_coco(unpacked(tmp_path / "src", files), tmp_path / "out", max_rejects=1.0)

    assert [*stored(tmp_path / "out")] == ["train/0.jpg"]
    assert "lie in one pixel" in (tmp_path / "out" / "rejects.jsonl").read_text()


def test_a_missing_training_image_is_not_taken_from_test(tmp_path):
    files = {"train/0.jpg": photo(0), "test/1.jpg": photo(1)}
    files["train/_annotations.coco.json"] = coco_json(["0.jpg", "1.jpg"], ((1, "fig"),))

    summary = shard_coco(unpacked(tmp_path / "fruit", files), tmp_path / "out")

    assert (summary.splits["train"].num_examples, summary.rejected_by_reason) == (1, {"missing": 1})
