"""Tiny stand-ins for the files that the manual expects its reader to have."""

import io
import json
import shutil
import struct
from itertools import islice

import pyarrow.parquet

from tests.support import annotated
from tests.support.archives import tar_bytes, zip_bytes
from tests.support.checking import labelled, write_records
from tfrecord_kit.images.shapes import draw_shapes

_PIPELINE = """
import tensorflow as tf

def make_dataset(batch_size):
    return tf.data.Dataset.from_tensor_slices(tf.zeros([256, 4, 4, 3])).batch(batch_size)

def build(shape, outputs):
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.GlobalAveragePooling2D(), layers.Dense(outputs)])
"""


def write_inputs(folder):
    # Enough for one batch of 32 beside a validation split.
    shapes = list(islice(draw_shapes(), 0, None, 12))
    files = {f"flowers/{name}": jpeg for name, jpeg in shapes}
    for few in ("photos", "flower_photos", "more-photos"):
        files |= {f"{few}/{name}": jpeg for name, jpeg in shapes[::4]}
    files |= {f"sketches/{name}": jpeg for name, jpeg in islice(draw_shapes(), 1, None, 48)}
    for split in ("train", "t10k"):
        stem = f"downloads/fashion/{split}"
        files[f"{stem}-images-idx3-ubyte"] = struct.pack(">4I", 0x803, 2, 4, 4) + bytes(32)
        files[f"{stem}-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, 2) + bytes([0, 1])
    visits = ["file,tags,sick,patient,age,weight,sex,kfold"] + [
        f"{name},round {'red' * (n % 2)},{n % 2},{n // 2},{20 + n},60.5,{'fm'[n % 2]},{n % 3}"
        for n, (name, _) in enumerate(shapes[::4])
    ]
    files |= {
        "visits.csv": "\n".join(visits).encode(),
        "captions.csv": f"file,caption\n{shapes[0][0]},A shape\n".encode(),
        "photo.jpg": shapes[0][1],
        "fashion-classes.txt": b"shirt\nshoe\n",
        "names.txt": b"cat\ndog\nfish\n",
        "train.py": _PIPELINE.encode(),
    }
    files |= _competition([jpeg for _, jpeg in shapes])
    files |= _packed_sources(dict(shapes[::4]))
    files |= _annotated_sources()
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    write_records(folder / "records" / "train.tfrecord", labelled(range(32)))


def _competition(photos):
    """Any two of three folds hold a batch of 32."""
    train = {f"IMG_{n}": photos[n % len(photos)] + bytes([n]) for n in range(54)}
    rows = [f"{name},P{n // 2},40,{int(n % 3 == 0)}" for n, name in enumerate(train)]
    return {f"contest/train/{name}.jpg": jpeg for name, jpeg in train.items()} | {
        "contest/test/IMG_54.jpg": photos[0],
        "contest/train.csv": "\n".join(["image_name,patient_id,age,target", *rows]).encode(),
    }


def _annotated_sources():
    folders = {
        "fruit": annotated.coco_files(32),
        "signs": annotated.yolo_files(),
        "roads": annotated.mask_files(),
    }
    return {
        **{
            f"downloads/{top}/{name}": data
            for top, files in folders.items()
            for name, data in files.items()
        },
        "downloads/cells.zip": zip_bytes(annotated.voc_files()),
        "boxes.csv": b"image,label,xmin,ymin,xmax,ymax\n0.jpg,stop,10,8,30,24\n",
    }


def _packed_sources(photos):
    numbered = list(enumerate(photos.values()))
    contest = {f"images/{n}.jpg": jpeg for n, jpeg in numbered}
    contest["train.csv"] = "".join(f"{n}.jpg,{'ab'[n % 2]}\n" for n, _ in numbered).encode()
    birds = {}
    for n, jpeg in numbered:
        fields = json.dumps({"label": n % 2, "age": n / 2, "ring": n // 2})
        birds |= {f"{n}.jpg": jpeg, f"{n}.json": fields.encode()}
    beans = io.BytesIO()
    rows = [{"image": {"bytes": jpeg}, "label": n % 2} for n, jpeg in numbered]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), beans)
    return {
        "downloads/photos.zip": zip_bytes(photos),
        "downloads/contest.tar.gz": tar_bytes(contest, "gz"),
        "downloads/birds/train-000.tar": tar_bytes(birds),
        "downloads/birds/train-001.tar": tar_bytes(birds),
        "downloads/beans/train.parquet": beans.getvalue(),
    }


def copy_the_readmes_dataset(folder):
    """To where a page expects a prepared TFDS dataset, which ours is too."""
    shutil.copytree(folder / "out/flowers", folder / "home/tensorflow_datasets/my_birds/1.0.0")
