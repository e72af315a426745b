"""COCO's JSON and outlines, VOC's XML, YOLO's text, tables of boxes, and masks with a legend."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from pycocotools import mask as coco

from fuzz.targets import Checks, overwrite
from fuzz.targets.images import image_file, is_large, png_recipes
from pipelines.annotations.mask_classes import find_mask_classes, parse_legend
from pipelines.annotations.mask_forms import MaskValues, read_mask, values_in
from pipelines.annotations.outlines import paint, parse_outlines
from pipelines.labels.label_file import LabelFile
from pipelines.options import ShardOptions
from pipelines.planning.column_types import values_of
from pipelines.source_image import SourceBoxes
from pipelines.sources.annotated.box_table import import_box_tables
from pipelines.sources.annotated.coco import import_coco
from pipelines.sources.annotated.download import Download
from pipelines.sources.annotated.opening import open_download
from pipelines.sources.annotated.voc import import_voc
from pipelines.sources.annotated.yolo import import_yolo
from pipelines.writing import placing
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.features import Objects
from tfrecord_kit.images import ImageOptions, RejectedImage
from tfrecord_kit.images.mask_files import encode_mask

WORDS = [
    *(b"null", b"nan", b"inf", b"1e999", b"-1", b"[]", b"{}", b'"7"', b"\xff\xfe", b"9" * 20),
    *(b"<part>", b"<difficult>", b"<!ENTITY ", b"names:", b"kpt_shape:", b"train:", b"&a ", b"*a"),
    *(b'"caption":', b'"iscrowd":', b'"height":', b"xmin,ymin,xmax,ymax", b"cx,cy", b"bbox"),
    "²".encode(),
    b"\\ud800",
]
_SIZE = 4, 6
_IMPORTERS: dict[str, Callable[[Download], None]] = {
    "a.json": import_coco,
    "a.xml": import_voc,
    "a.txt": import_yolo,
    "data.yaml": import_yolo,
    "a.csv": lambda found: import_box_tables(found, [LabelFile(found.whole.path_of("a.csv"))]),
}


def _annotation_file(data: bytes, folder: Path) -> None:
    """Every input is tried as each format, and its boxes are placed on an image."""
    for name, importer in _IMPORTERS.items():
        listed = _download_with(name, folder)
        overwrite(Path(listed.whole.path_of(name)), data)
        download = replace(listed, warnings=[], added={}, reasons={})
        with suppress(DataError, OptionError):
            importer(download)
            for image in download.added.values():
                values_of(image)
                if isinstance(image.label, SourceBoxes):
                    _check_boxes(image.label)
            download.opened("a")


@cache
def _download_with(name: str, folder: Path) -> Download:
    """Listed once, since listing would take most of the time."""
    (src := folder / name.replace(".", "_")).mkdir(exist_ok=True)
    for file, contents in {"a.jpg": b"?", "a.txt": b"0 .5 .5 1 1", name: b"?"}.items():
        overwrite(src / file, contents)
    options = ShardOptions(task="detection")
    with open_download(
        str(src), str(folder / "out"), options, images=None, annotations=None, encoding=None
    ) as download:
        return download


def _check_boxes(source: SourceBoxes) -> None:
    """Boxes are either rejected, or stored as the reader will accept them."""
    encoder: Any = SimpleNamespace(before_exif=True, options=ImageOptions())
    with suppress(RejectedImage):
        numbers, frame = dict.fromkeys(source.names, 0), placing._Frame(_SIZE, 6)
        objects = placing._place_boxes(source, numbers, frame, None, encoder).value
        assert isinstance(objects, Objects)
        assert all(0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 for x1, y1, x2, y2 in objects.boxes)


def _outlines(data: bytes, _folder: Path) -> None:
    try:
        outlines = parse_outlines(data)
        mask, _ = paint(outlines, _SIZE, dict.fromkeys(outlines.classes, 1), 0)
    except ValueError:
        return
    assert mask.max() <= 1
    if outlines.shapes and isinstance(counts := getattr(outlines.shapes[-1], "counts", None), str):
        assert mask[coco.decode({"size": list(_SIZE), "counts": counts}) > 0].all()


def _source_mask(data: bytes, _folder: Path) -> None:
    if is_large(file := image_file(data)):
        return
    values = values_in(read_mask(file, "a"), "a")
    assert len(find_mask_classes([values], ()).names[values]) == len(
        values.numbers or values.colours
    )


def _legend(data: bytes, _folder: Path) -> None:
    lines = data.decode(errors="replace").splitlines()
    parse_legend(lines)
    for mask in MaskValues((0, 1)), MaskValues((0, 255)), MaskValues((), (0, 9)):
        with suppress(DataError):
            classes = find_mask_classes([mask], lines)
            assert {*classes.names[mask]} <= {None, *classes.source_ids}


CHECKS: Checks = {
    _annotation_file: [
        b'{"images": [{"id": 1, "file_name": "a.jpg", "width": 6}], "categories": [{"id": 1, '
        b'"name": "b"}], "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}]}',
        b'{"images":[{"id":1,"file_name":"a.jpg","height":4}],"categories":[{"id":0,"name":1}],'
        b'"annotations":[{"image_id":1,"category_id":0,"segmentation":[[1,1,3,1,3,3]]}]}',
        b'{"images":[{"id":1,"file_name":"a.jpg"}],"annotations":[{"image_id":1,"caption":"b"}]}',
        b"<annotation><size><width>6</width></size><object><name>b</name><bndbox><xmin>1</xmin>"
        b"<ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></object></annotation>",
        b"0 .5 .5 .1 .1\n1 0 0 1 0 1 1\n",
        b"names: {0: a, 1: b}\nval: [images]\n",
        b"id;bbox;width;height;iscrowd\na;[.1, .1, .5, .5];6;4;1\n",
        b"image,label,x,y,w,h,split\na.jpg,b,1,1,2,2,0\n",
    ],
    _outlines: [
        b'[[4, 6], ["a", "b"], [[[1, 1, 4, 1, 4, 3]], {"size": [4, 6], "counts": [4, 20]}]]',
        b'[[4, 6], ["a"], [{"size": [4, 6], "counts": "4d0"}]]',
    ],
    _source_mask: [
        *(encode_mask(np.eye(5, dtype=kind) * 200) for kind in (np.uint8, np.uint16)),
        *png_recipes(),
    ],
    _legend: [b"value,name\n0,void\n1,road\n", b"sky:0,0,9::\n1 2 3 car\nbus #00ff00"],
}
