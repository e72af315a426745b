"""Downloads of boxes and masks, as dicts of files, in which each object is a white rectangle."""

import io
import json

import numpy as np
from PIL import Image

SIZE = 40, 60
BOX = 10, 8, 30, 24


def picture(pixels, kind="PNG", **options):
    stream = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        stream, kind, **options
    )
    return stream.getvalue()


def rectangle(value=255, box=BOX, size=SIZE):
    pixels = np.zeros((*size, *np.shape(value)), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = value
    return pixels


def photo(number=0, orientation=1):
    """No two numbers give the same pixels."""
    pixels, exif = rectangle(), Image.Exif()
    pixels[-1, :8] = np.unpackbits(np.uint8(number)) * 60
    exif[0x0112] = orientation
    return picture(pixels, "JPEG", quality=98, exif=exif)


def coco_json(names, categories=((1, "fig"), (7, "date")), **changes):
    x1, y1, x2, y2 = BOX
    images = [
        {"id": n, "file_name": name, "height": 40, "width": 60} for n, name in enumerate(names)
    ]
    shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]]}
    objects = [
        {"image_id": n, "category_id": categories[-1][0], **shape, **changes}
        for n in range(len(names))
    ]
    listed = [
        {"id": id, "name": name, "supercategory": "all" if id else "none"}
        for id, name in categories
    ]
    return json.dumps({"images": images, "annotations": objects, "categories": listed}).encode()


def voc_xml(*boxes, size=SIZE, name="cell"):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
        f"<ymax>{y2}</ymax></bndbox></object>"
        for x1, y1, x2, y2 in boxes
    )
    sides = f"<size><height>{size[0]}</height><width>{size[1]}</width></size>"
    return f"<annotation>{sides}{objects}</annotation>".encode()


def coco_files(count=2):
    names = [f"{n}.jpg" for n in range(count)]
    photos = {f"train2017/{name}": photo(n) for n, name in enumerate(names)}
    return photos | {"annotations/instances_train2017.json": coco_json(names)}


def voc_files():
    files = {f"JPEGImages/{n}.jpg": photo(n) for n in range(3)}
    files |= {f"Annotations/{n}.xml": voc_xml((11, 9, 30, 24)) for n in range(3)}
    lists = {"trainval": b"0\n1\n", "val": b"1\n", "test": b"2\n", "cell_val": b"0 1\n"}
    return files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}


def yolo_files():
    return {
        "data.yaml": b"train: ../elsewhere/images\nnames:\n  0: no\n  1: stop\n",
        **{f"images/train/{n}.jpg": photo(n) for n in range(3)},
        "labels/train/0.txt": b"1 0.333333 0.4 0.333333 0.4\r\n",
        "labels/train/1.txt": b"0 0.166667 0.2 0.5 0.2 0.5 0.6\n",
    }


def mask_files(*masks):
    masks = masks or [picture(rectangle())] * 2
    files = {f"images/{n}.jpg": photo(n) for n in range(len(masks))}
    return files | {f"masks/{n}.png": mask for n, mask in enumerate(masks)}
