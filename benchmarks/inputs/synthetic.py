"""Inputs of sizes that the real data doesn't have."""

import itertools
import json
import os
import random
import shutil
from pathlib import Path

from PIL import Image, ImageDraw

from tfrecord_kit.format import features, naming
from tfrecord_kit.format.features import ClassLabel, features_of
from tfrecord_kit.format.index import block_bytes_for, encode_index
from tfrecord_kit.format.manifest import Counts, Manifest, Shard, Split, StoredFile, encode_manifest
from tfrecord_kit.format.records import crc32c

_CAMERA_SIZE = (4000, 3000)
_TILE_SIZE = (400, 300)
_RECORDS_PER_SHARD = _RECORD_BYTES = 10_000
_CLASSES = 1000


def write_mosaics(source: str, folder: str) -> None:
    """A 12-megapixel JPEG per class, tiled from its photos.

    One enlarged photo would be far smoother than a camera's, and so far cheaper to decode.
    """
    corners = [range(0, side, step) for side, step in zip(_CAMERA_SIZE, _TILE_SIZE, strict=True)]
    for class_folder in filter(Path.is_dir, Path(source).iterdir()):
        mosaic, tiles = Image.new("RGB", _CAMERA_SIZE), sorted(class_folder.glob("*.jpg"))
        for corner, tile in zip(itertools.product(*corners), itertools.cycle(tiles)):
            with Image.open(tile) as photo:
                mosaic.paste(photo.resize(_TILE_SIZE), corner)
        Path(folder, class_folder.name).mkdir()
        mosaic.save(Path(folder, class_folder.name, "mosaic.jpg"), quality=90)


def write_subsampled(source: str, folder: str) -> None:
    for file in Path(source).glob("*/*.jpg"):
        Path(folder, file.parent.name).mkdir(exist_ok=True)
        with Image.open(file) as photo:
            photo.save(Path(folder, file.parent.name, file.name), quality=90, subsampling="4:2:0")


def write_annotated(source: str, folder: str) -> None:
    """Gives each photo as many objects as COCO's have, 7 on average: ellipses of 20 classes."""
    images, objects = [], []
    for name in "images", "masks":
        Path(folder, name).mkdir()
    for number, file in enumerate(sorted(Path(source).glob("*/*.jpg"))):
        with Image.open(shutil.copyfile(file, Path(folder, "images", file.name))) as photo:
            width, height = photo.size
        images.append({"id": number, "file_name": file.name, "width": width, "height": height})
        mask, draws = Image.new("L", (width, height)), random.Random(file.stat().st_size)
        for _ in range(draws.randint(1, 13)):
            (x1, x2), (y1, y2) = (sorted(draws.sample(range(side), 2)) for side in mask.size)
            box, label = [x1, y1, x2 - x1, y2 - y1], draws.randint(1, 20)
            objects.append(
                {"id": len(objects), "image_id": number, "category_id": label, "bbox": box}
            )
            ImageDraw.Draw(mask).ellipse((x1, y1, x2, y2), label)
        mask.save(Path(folder, "masks", f"{file.stem}.png"))
    classes = [{"id": label, "name": f"class{label}"} for label in range(1, 21)]
    coco = {"images": images, "annotations": objects, "categories": classes}
    Path(folder, "annotations.json").write_text(json.dumps(coco))


def write_tiny_images(folder: str) -> None:
    for label in range(_CLASSES):
        Path(folder, str(label)).mkdir()
        Image.new("RGB", (8, 8), label * 16_001).save(Path(folder, str(label), "tiny.jpg"))


def write_hollow_dataset(folder: str, num_shards: str) -> None:
    """A true manifest and index, over 100 MB shards that are sparse files with no records."""
    count, build = int(num_shards), "00000000"
    shard_bytes, examples = _RECORDS_PER_SHARD * _RECORD_BYTES, count * _RECORDS_PER_SHARD
    per_block = block_bytes_for(count * shard_bytes, count) // _RECORD_BYTES
    blocks = [
        (first * _RECORD_BYTES, min(per_block, _RECORDS_PER_SHARD - first))
        for first in range(0, _RECORDS_PER_SHARD, per_block)
    ]
    index = encode_index([blocks] * count)
    Path(folder, naming.index_name(build)).write_bytes(index)
    names = [naming.shard_name("hollow", "train", number, count, build) for number in range(count)]
    for name in names:
        Path(folder, name).touch()
        os.truncate(Path(folder, name), shard_bytes)
    class_counts = (examples // _CLASSES,) * _CLASSES
    manifest = Manifest(
        name="hollow",
        build=build,
        features=features_of(
            features.Image(encoding="jpeg", size=(192, 192)),
            ClassLabel(classes=tuple(map(str, range(_CLASSES)))),
        ),
        counts=Counts(found=examples, written=examples),
        splits={"train": Split(num_examples=examples, class_counts=class_counts)},
        index=StoredFile(name=naming.index_name(build), num_bytes=len(index), crc32c=crc32c(index)),
        shards=tuple(
            Shard(
                name=name,
                num_bytes=shard_bytes,
                crc32c=0,
                split="train",
                num_records=_RECORDS_PER_SHARD,
            )
            for name in names
        ),
    )
    Path(folder, naming.MANIFEST).write_bytes(encode_manifest(manifest))
