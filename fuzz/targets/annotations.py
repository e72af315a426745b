"""COCO's JSON and outlines, VOC's XML, YOLO's text, tables of boxes, and masks with a legend."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fuzz.targets import Checks, overwrite
from pipelines.annotations.mask_classes import find_mask_classes, parse_legend
from pipelines.annotations.mask_forms import read_mask, values_in
from pipelines.annotations.outlines import paint, parse_outlines
from pipelines.labels.label_file import LabelFile
from pipelines.options import ShardOptions
from pipelines.sources.annotated.box_table import import_box_tables
from pipelines.sources.annotated.coco import import_coco
from pipelines.sources.annotated.download import Download
from pipelines.sources.annotated.opening import open_download
from pipelines.sources.annotated.voc import import_voc
from pipelines.sources.annotated.yolo import import_yolo
from tfrecord_kit.images.mask_files import encode_mask

WORDS = [b"null", b"nan", b"1e999", b"-1", b"[]", b"{}", b'"7"', b"\xff\xfe", b"<part>", b"names:"]
_IMPORTERS: dict[str, Callable[[Download], None]] = {
    "a.json": import_coco,
    "a.xml": import_voc,
    "a.txt": import_yolo,
    "data.yaml": import_yolo,
    "a.csv": lambda found: import_box_tables(found, [LabelFile(found.whole.path_of("a.csv"))]),
}


def _annotation_file(data: bytes, folder: Path) -> None:
    """The first byte chooses the format."""
    number = int.from_bytes(data[:1]) % len(_IMPORTERS)
    name, importer = list(_IMPORTERS.items())[number]
    (src := folder / f"download{number}").mkdir(exist_ok=True)
    for file, contents in {"a.jpg": b"?", "a.txt": b"0 .5 .5 1 1", name: data[1:]}.items():
        overwrite(src / file, contents)
    options = ShardOptions(task="detection")
    with open_download(
        str(src), str(folder / "out"), options, images=None, annotations=None, encoding=None
    ) as download:
        importer(download)
        download.opened("a")


def _outlines(data: bytes, _folder: Path) -> None:
    with suppress(ValueError):
        outlines = parse_outlines(data)
        assert paint(outlines, (4, 6), dict.fromkeys(outlines.classes, 1), 0)[0].max() <= 1


def _source_mask(data: bytes, _folder: Path) -> None:
    values = values_in(read_mask(data, "a"), "a")
    assert len(find_mask_classes([values], ()).names[values]) == len(
        values.numbers or values.colours
    )


def _legend(data: bytes, _folder: Path) -> None:
    parse_legend(data.decode(errors="replace").splitlines())


CHECKS: Checks = {
    _annotation_file: [
        b'\0{"images": [{"id": 1, "file_name": "a.jpg", "width": 6}], "categories": [{"id": 1, '
        b'"name": "b"}], "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}]}',
        b"\1<annotation><size><width>6</width></size><object><name>b</name><bndbox><xmin>1</xmin>"
        b"<ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></object></annotation>",
        b"\x020 .5 .5 .1 .1\n1 0 0 1 0 1 1\n",
        b"\3names: {0: a, 1: b}\nval: [images]\n",
        b"\4image,label,x,y,w,h,split\na.jpg,b,1,1,2,2,0\n",
    ],
    _outlines: [
        b'[[4, 6], ["a", "b"], [[[1, 1, 4, 1, 4, 3]], {"size": [4, 6], "counts": [4, 20]}]]',
        b'[[4, 6], ["a"], [{"size": [4, 6], "counts": "4d0"}]]',
    ],
    _source_mask: [encode_mask(np.eye(5, dtype=kind) * 200) for kind in (np.uint8, np.uint16)],
    _legend: [b"value,name\n0,void\n1,road\n", b"sky:0,0,9::\n1 2 3 car\nbus #00ff00"],
}
