"""Records with boxes or masks, as we write them and as other tools do."""

import io

import numpy as np
from PIL import Image

from tests.support.checking import write_records
from tests.support.images import saved

SIZE = 20, 40
# Of each image: its objects' names and their boxes, in pixels.
SCENES = [[("cat", (4, 2, 12, 10)), ("dog", (20, 5, 40, 20))], [], [("dog", (0, 0, 10, 5))]]
NAMES = "cat", "dog"


def painted(scene):
    """0 for the background, 1 for cats and 2 for dogs."""
    mask = np.zeros(SIZE, np.uint8)
    for name, (x1, y1, x2, y2) in scene:
        mask[y1:y2, x1:x2] = NAMES.index(name) + 1
    return mask


def picture(scene, **options):
    return saved(Image.fromarray(painted(scene) * 100).convert("RGB"), "png", **options)


def shares(scene):
    return np.reshape([box for _, box in scene], (-1, 4)) / (SIZE[::-1] * 2)


def object_detection(scene):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), shares(scene).T.tolist(), strict=True)
    objects = {f"image/object/bbox/{name}": side for name, side in sides} | {
        "image/object/class/label": [NAMES.index(name) + 1 for name, _ in scene],
        "image/object/class/text": [name.encode() for name, _ in scene],
        "image/object/difficult": [int(name == "cat") for name, _ in scene],
    }
    return {"image/encoded": picture(scene), **(objects if scene else {})}


def tfds_objects(scene):
    objects = {
        "objects/bbox": shares(scene)[:, [1, 0, 3, 2]].ravel().tolist(),
        "objects/label": [NAMES.index(name) for name, _ in scene],
        "objects/is_crowd": [int(name == "cat") for name, _ in scene],
    }
    return {"image": picture(scene), **(objects if scene else {})}


def deeplab(scene, mode="P"):
    mask, stream = Image.fromarray(painted(scene)), io.BytesIO()
    if mode == "P":
        mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.convert(mode).save(stream, "png")
    return {"image/encoded": picture(scene), "image/segmentation/class/encoded": stream.getvalue()}


def folder_of(folder, records):
    write_records(folder / "train.tfrecord", records)
    return folder
