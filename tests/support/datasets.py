"""Small datasets in our format, written without Beam so that tests of readers start quickly."""

import io
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from tfrecord_kit.format import features, naming
from tfrecord_kit.format.example import encode_example
from tfrecord_kit.format.features import features_of, label_for
from tfrecord_kit.format.index import BlockCutter, encode_index
from tfrecord_kit.format.manifest import (
    Counts,
    Manifest,
    Shard,
    Split,
    StoredFile,
    encode_manifest,
    find_manifest,
)
from tfrecord_kit.format.records import crc32c, frame

BUILD = "0123abcd"


def pixels_of(number, label, size=(16, 16), channels=3):
    """A smooth picture that differs by example, and whose brightest channel is its class."""
    coarse = np.random.default_rng(number).integers(0, 120, (4, 4, 3), dtype=np.uint8)
    coarse[..., label % 3] += 130
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.BICUBIC))[..., :channels]


def encoded(pixels, encoding):
    if encoding == "raw":
        return pixels.tobytes()
    stream = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(stream, encoding, quality=90)
    return stream.getvalue()


def write_dataset(
    folder,
    splits=None,
    *,
    classes=3,
    size=(16, 16),
    encoding="jpeg",
    channels=3,
    block_bytes=2000,
    label_of=None,
    columns_of=lambda n: b"",
    stated=None,
    picture_of=lambda split, n: n,
):
    """`splits` maps a name to its shards' record counts. Example n of a split has the id
    `{split}/{n}` and the label n % classes. `size` may be a function of n, and `stated` has
    the task, classes, targets or columns, and further keys of the manifest."""
    label_of, stated = label_of or (lambda n: n % classes), dict(stated or {})
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shards, blocks, split_info = [], [], {}
    for split, counts in (splits or {"train": [20, 20], "validation": [11]}).items():
        first = 0
        for position, count in enumerate(counts):
            cutter, data = BlockCutter(block_bytes), bytearray()
            for n in range(first, first + count):
                height, width = size(n) if callable(size) else size
                kind = ("jpeg", "png")[n % 2] if encoding == "mixed" else encoding
                pixels = pixels_of(picture_of(split, n), n % classes, (height, width), channels)
                image = encoded(pixels, kind)
                example = encode_example(
                    image=image,
                    label=label_of(n),
                    id=f"{split}/{n}",
                    height=height,
                    width=width,
                    columns=columns_of(n),
                )
                data += frame(example)
                cutter.add(len(data) - cutter.num_bytes)
            first += count
            name = naming.shard_name("tiny", split, position, len(counts), BUILD)
            shards.append(Shard(**_store(folder, name, data), split=split, num_records=count))
            blocks.append(cutter.blocks)
        split_info[split] = _counted([*map(label_of, range(first))], classes, stated.get("task"))
    written = sum(shard.num_records for shard in shards)
    names = stated.pop("classes", tuple(f"class{label}" for label in range(classes)))
    label = label_for(stated.pop("task", "classification"), stated.pop("targets", names))
    stored = features.Image(
        encoding="mixed" if encoding == "bmp" else encoding,
        channels=channels,
        size=None if callable(size) else size,
    )
    manifest = Manifest(
        name="tiny",
        build=BUILD,
        features=features_of(stored, label, columns=stated.pop("columns", None)),
        counts=Counts(found=written, written=written),
        splits=split_info,
        index=StoredFile(**_store(folder, naming.index_name(BUILD), encode_index(blocks))),
        shards=tuple(shards),
    )
    (folder / naming.MANIFEST).write_bytes(encode_manifest(replace(manifest, **stated)))
    return folder


def _counted(labels, classes, task):
    if task == "regression":
        missing = Counter(-1 for values in labels if np.isnan(values[0]))
        return Split.counting(missing, 0, num_examples=len(labels))
    if task == "multilabel":
        tags = Counter(tag for tags in labels for tag in tags)
        return Split.counting(tags, classes, num_examples=len(labels))
    return Split.counting(Counter(labels), classes)


def named(folder, classes, splits=None, **options):
    splits = splits or {"train": [5, 4], "validation": [3]}
    write_dataset(folder, splits, classes=len(classes), **options)
    manifest = find_manifest(str(folder)).with_classes(tuple(classes))
    (folder / "manifest.json").write_bytes(encode_manifest(manifest))
    return folder


def _store(folder, name, data):
    (folder / name).write_bytes(data)
    return {"name": name, "num_bytes": len(data), "crc32c": crc32c(bytes(data))}
