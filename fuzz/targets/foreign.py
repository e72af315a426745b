"""Other people's records: the inference of their schema, packed pixels, labels and columns.

Chance seldom keeps protobuf's lengths right, so an input is a recipe. Records lie between `||`,
and their features between `&&`. A feature is a key, `=`, a letter of `_KINDS`, and its contents.
"""

import base64
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fuzz.targets import Checks, overwrite
from fuzz.targets.images import image_file, is_large
from tests.support.images import exif_with, saved
from tfrecord_kit.checking.scan.record_check import check_record
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.dataset.foreign import labels as foreign_labels
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.format.example import BadRecordError, Record, Tensor, features_by_key
from tfrecord_kit.format.features import IGNORED, Mask
from tfrecord_kit.format.records import frame
from tfrecord_kit.images.mask_files import encode_mask
from tfrecord_kit.reading.image_dataset import ImageDataset

WORDS = [
    *(b"||", b"&&", b"image=", b"label=", b"labels=", b"class=", b"shape=i", b"depth=i", b"id=b"),
    *(b"height=i", b"width=i", b"nan ", b"inf ", b"-1 ", b"1e38 ", b"4294967296 ", b"data:,"),
]
_MAX_RECORDS, _MAX_PIXELS = 4, 10_000
foreign_labels.MAX_CLASSES = 1000  # Naming a million classes would take most of the time.


def _integers(text: bytes) -> list[int]:
    return [int(digits) for digits in re.findall(rb"-?\d{1,18}", text)]


def _floats(text: bytes) -> list[float]:
    return [float(number) for number in re.findall(rb"nan|-?inf|-?\d+\.?\d*(?:e-?\d+)?", text)]


def _tensor(text: bytes) -> bytes:
    """The number of its type and its shape, a colon, and its bytes."""
    head, _, content = text.partition(b":")
    dtype, *shape = _integers(head) or [0]
    tensor = Tensor(dtype=dtype, content=content, strings=[content])
    for size in shape:
        tensor.shape.dimensions.add(size=size)
    return bytes(tensor.SerializeToString())


_KINDS: dict[bytes, tuple[str, Callable[[bytes], list[Any]]]] = {
    b"b": ("bytes_list", lambda text: [text]),
    b"w": ("bytes_list", bytes.split),
    b"z": ("bytes_list", lambda text: [zlib.compress(text)]),
    b"6": ("bytes_list", lambda text: [base64.b64encode(text)]),
    b"t": ("bytes_list", lambda text: [_tensor(text)]),
    b"i": ("int64_list", _integers),
    b"f": ("float_list", _floats),
}


def _record(recipe: bytes) -> Any:
    record = Record()
    for part in recipe.split(b"&&"):
        key, _, rest = part.partition(b"=")
        feature = record.features.feature.add(key=key.decode(errors="replace")).value
        if rest[:1] in _KINDS:
            kind, values_in = _KINDS[rest[:1]]
            getattr(feature, kind).SetInParent()
            getattr(feature, kind).value.extend(values_in(rest[1:]))
    return record


def _foreign_records(data: bytes, folder: Path) -> None:
    records = [_record(recipe) for recipe in data.split(b"||")[:_MAX_RECORDS]]
    shard = b"".join(frame(record.SerializeToString()) for record in records)
    stored = open_stored(overwrite(folder / "train.tfrecord", shard))
    schema, stats, checked = stored.schema, RecordStats(), []
    for record in records:
        with suppress(BadRecordError):
            checked.append(check_record(record, schema, "train"))
            stats.count(checked[-1])
    sizes = [one.header.height * one.header.width for one in checked if one.header]
    if max(sizes, default=0) > _MAX_PIXELS:
        return
    if schema.label and schema.label.is_spatial:
        list(ImageDataset(stored).eval_arrays("train", batch_size=4, image_size=2, parallelism=1))
        return
    ((inputs, labels, *_),) = ImageDataset(stored).eval_arrays(
        "train", batch_size=len(records), image_size=2, columns=list(schema.columns), parallelism=1
    )
    if len(checked) < len(records):
        return
    for row, (record, one) in enumerate(zip(records, checked, strict=True)):
        if schema.task == "multilabel" and one.label != (-1,):
            assert tuple(np.flatnonzero(labels[row])) == one.label
        elif schema.task != "multilabel":
            np.testing.assert_array_equal(labels[row], one.label)
        for name, column in schema.columns.items():
            values = column.feature.read(features_by_key(record))
            delivered = np.ravel(inputs[name][row : row + 1])
            np.testing.assert_array_equal(delivered, np.array(values, delivered.dtype))


def _mask_files(data: bytes, folder: Path) -> None:
    if not is_large(file := image_file(data)):
        with suppress(BadRecordError):
            classes = Mask(classes=("a", "b", "c")).decode(file, (2, 3), (2, 1, 0))
            assert classes.shape == (2, 3)
            assert {*classes.ravel().tolist()} <= {0, 1, 2, IGNORED}


def _recipe(image: bytes, *labels: bytes) -> bytes:
    return b"||".join(b"image=%s&&label=%s" % (image, label) for label in labels)


_PICTURE, _SIDES = Image.new("L", (3, 2)), b"&&height=i1&&width=i2"
_PNG = saved(_PICTURE, "png")
_MASK = encode_mask(np.uint8([[0, 1, 1], [2, 0, 255]]))
CHECKS: Checks = {
    _foreign_records: [
        _recipe(b"b" + saved(_PICTURE, "jpeg", optimize=True, exif=exif_with(6)), b"i1&&id=ba"),
        # Only an upright JPEG compiles the decoder, which would later be taken for a hang.
        _recipe(b"b" + saved(_PICTURE, "jpeg", optimize=True), b"i0"),
        _recipe(b"6" + _PNG, b"bcat", b"bdog"),
        _recipe(b"t7:" + _PNG, b"f1"),
        _recipe(b"babcdef" + _SIDES, b"i0 1&&age=f2.5", b"i1 0&&age=f3"),
        _recipe(b"zabcdefgh&&depth=i4" + _SIDES, b"f0.5 2&&box=i1 2", b"f1 7&&box=i3 4"),
        _recipe(b"b" + np.float32([0.5, 1]).tobytes() + _SIDES, b"i1 2", b"i3", b"i0 2 4"),
        _recipe(b"f0 0.5 1 -1 0 1&&shape=i3 1 2", b"wred round", b"wred tall"),
        _recipe(b"i0 300" + _SIDES, b"i1 1 0", b"i0 1 1"),
        _recipe(b"t4 1 2 3:abcdef", b"f0 1", b"f1 0"),
        b"image=b%s&&objects/label=i0 1&&objects/bbox=f0 0 1 1 0 0.5 0.5 1" % _PNG,
        b"image=b%s&&mask=b%s" % (_PNG, _MASK),
    ],
    _mask_files: [
        _MASK,
        _PNG,
        *(saved(_PICTURE.convert("P"), each) for each in ("png", "gif", "bmp")),
        b"IHDR%s||IDATZIP\0\0\1\2\0\xff\1\0" % _MASK[16:29],
    ],
}
