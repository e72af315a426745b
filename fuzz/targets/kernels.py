"""The native engine's parsers of Examples, headers and masks, against protobuf, `probe` and zlib.

They run compiled, with their bounds checked. Atheris can't see into that, so the same source also
runs as Python, only to tell it which inputs are new.
"""

import random
import zlib
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import atheris
import numpy as np
from google.protobuf.message import DecodeError
from PIL import Image

from fuzz.targets import Checks
from tests.support.images import exif_with, saved
from tfrecord_kit.format.example import Record, encode_example, feature_entry, features_by_key
from tfrecord_kit.images import probe
from tfrecord_kit.images.jpeg.decoder import side_by_side
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.mask_files import encode_mask
from tfrecord_kit.reading.native.kernels import parsing
from tfrecord_kit.reading.native.kernels.masks import fill_masks
from tfrecord_kit.reading.native.kernels.png import find_pngs

WORDS = [b"\n\x05label\x12", b"\x80" * 9, b"\xff\xc2", b"\xff\xe1", b"\xff\xda", b"\xff\xd9"]
_KEY = "label"
_LISTS = {
    parsing.BYTES_LIST: "bytes_list",
    parsing.FLOAT_LIST: "float_list",
    parsing.INT64_LIST: "int64_list",
}

_traced = dict(vars(parsing))
for _name, _kernel in vars(parsing).items():
    if hasattr(_kernel, "py_func"):
        _traced[_name] = atheris.instrument_func(FunctionType(_kernel.py_func.__code__, _traced))


def _call(name: str, data: bytes, *arguments: Any) -> Any:
    array = np.frombuffer(bytearray(data), np.uint8)
    with suppress(OverflowError):  # Python's integers don't wrap around.
        _traced[name](array.astype(np.int64), *arguments)
    return getattr(parsing, name)(array, *arguments)


def _example(data: bytes, _folder: Path) -> None:
    whole, key = np.array([[0, len(data)]]), np.frombuffer(_KEY.encode(), np.uint8)
    found: dict[int, list[Any] | None] = {}
    for kind in (parsing.FLOAT_LIST, parsing.INT64_LIST):
        numbers, (count,) = _call("find_numbers", data, whole, key, kind)
        found[kind] = numbers.tolist() if count >= 0 else None
    ((begin, end),), _ = _call("find_values", data, whole, key, parsing.BYTES_LIST)
    assert begin < 0 or begin <= end <= len(data)
    found[parsing.BYTES_LIST] = [data[begin:end]] if begin >= 0 else None
    spans, _ = _call("find_values", data, whole, key, parsing.INT64_LIST)
    (integer,) = _call("integers_at", data, spans)
    try:
        record = Record.FromString(data)
    except DecodeError:  # The kernels look only at what they need.
        return
    # Protobuf merges a message that comes in pieces, and skips unknown fields. No writer makes any.
    record.DiscardUnknownFields()
    if record.SerializeToString() != data:
        return
    feature = features_by_key(record).get(_KEY)
    for kind, name in _LISTS.items():
        values = list(getattr(feature, name).value) if feature and feature.HasField(name) else None
        if kind == parsing.BYTES_LIST and len(values or ()) != 1:
            values = None
        if kind == parsing.FLOAT_LIST and values and found[kind]:
            floats = np.array(found[kind], np.uint32).view(np.float32)
            assert np.array_equal(floats, values, equal_nan=True)
        else:
            assert found[kind] == values
    if len(integers := found[parsing.INT64_LIST] or []) == 1:
        assert integer == np.array(integers).astype(np.int32)[0]
    else:
        assert spans[0, 0] < 0


def _image_header(data: bytes, _folder: Path) -> None:
    array, spans = side_by_side([data])
    headers = read_headers(array, spans)
    if (headers["frame"][0] or find_pngs(array, headers)[0]) and (probed := probe(data)):
        assert probed[1:] == (headers["height"][0], headers["width"][0])


def _mask(data: bytes, _folder: Path) -> None:
    """The input is a deflate stream. Atheris can't see this kernel, so it also harms new ones."""
    _check_inflating(data)
    rng = random.Random(data)
    rows = np.pad(np.roll(_MASK, rng.randrange(99)) % rng.randint(1, 9), ((0, 0), (1, 0)))
    deflater = zlib.compressobj(rng.randint(1, 9), wbits=-15, strategy=rng.randrange(5))
    stream = bytearray(deflater.compress(rows.tobytes()) + deflater.flush())
    for _ in range(rng.randrange(4)):
        stream[rng.randrange(len(stream))] ^= 1 << rng.randrange(8)
    _check_inflating(bytes(stream))


def _check_inflating(data: bytes) -> None:
    """The kernel may take a stream only if it agrees with zlib."""
    stream = b"\x78\x9c" + data + bytes(4)
    file = _MASK_FILE[:33] + len(stream).to_bytes(4) + b"IDAT" + stream + _MASK_FILE[-16:]
    sizes, found = np.array([_MASK.shape]), np.empty_like(_MASK)
    if not fill_masks(*side_by_side([file]), sizes, np.eye(3)[None, None], 200, found[None])[0]:
        with suppress(zlib.error):  # It also refuses a set of codes with gaps.
            rows = np.frombuffer(zlib.decompressobj(-15).decompress(data + bytes(4)), np.uint8)
            assert (rows.reshape(len(found), -1)[:, 1:] == found).all()


def _example_of(kind: str, values: list[Any]) -> bytes:
    features = feature_entry("id", "bytes_list", [b"a"]) + feature_entry(_KEY, kind, values)
    return bytes([10, len(features)]) + features


_PICTURE = Image.new("RGB", (3, 2))
_MASK = np.random.default_rng(0).integers(0, 9, (12, 20), np.uint8).repeat(3, 0).repeat(2, 1)
_MASK_FILE = encode_mask(_MASK)
CHECKS: Checks = {
    _mask: [_MASK_FILE[43:-20], encode_mask(_MASK * 0)[43:-20]],
    _example: [
        encode_example(image=b"rgb", label=1, id="a.jpg", height=1, width=1),
        _example_of("int64_list", [-1, 300]),
        _example_of("float_list", [0.5, 2.0]),
        _example_of("bytes_list", [b"cat"]),
    ],
    _image_header: [
        saved(_PICTURE, "jpeg", optimize=True, exif=exif_with(6)),
        saved(_PICTURE.convert("L"), "jpeg", progressive=True),
        saved(_PICTURE, "png"),
    ],
}
