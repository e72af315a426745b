"""The manifest, the index, TFDS's metadata, the side file of origins and an export's notes."""

import gzip
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fuzz.targets import Checks, overwrite
from pipelines.labels.label_file import LabelFile
from pipelines.options import ShardOptions
from pipelines.sources.exported import finished_export, with_export_defaults
from tfrecord_kit.checking.recovery import remembered_classes
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.export_notes import NOTES_FILE
from tfrecord_kit.format.features import Boxes, ClassLabel, Column, Image, Mask, Tags, features_of
from tfrecord_kit.format.index import block_sizes, encode_index, load_index
from tfrecord_kit.format.manifest import (
    Changes,
    Counts,
    Manifest,
    Shard,
    Split,
    StoredFile,
    Update,
    decode_manifest,
    encode_manifest,
)
from tfrecord_kit.format.origins import decode_line, encode_line
from tfrecord_kit.format.packing import Packing
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.format.tfds_folder import (
    tfds_channels,
    tfds_classes,
    tfds_shard_lengths,
    tfds_supervised_keys,
)

WORDS = [
    *(b"null", b"true", b"-1", b"1e999", b"NaN", b"9223372036854775807", b"[]", b"{}", b'""'),
    *(b'"checksum":1,', b'"raw"', b'"gzip"', b"..", b"/", b"\\u0000", b"\\ud800", b"\xff" * 8),
    *(b'"regression"', b'"file"', b"0.0", b"1e-320", b"[" * 60),
]

_MANIFEST = Manifest(
    name="a",
    build="b",
    features=features_of(Image(encoding="jpeg", size=(1, 1)), ClassLabel(classes=("x", "y"))),
    counts=Counts(found=3, written=3),
    splits={"t": Split(num_examples=3, class_counts=(2, 1))},
    index=StoredFile(name="i", num_bytes=0, crc32c=0),
    shards=(
        Shard(name="s", num_bytes=90, crc32c=1, split="t", num_records=2),
        Shard(name="u", num_bytes=50, crc32c=2, split="t", num_records=1, folder="f"),
    ),
)
_PACKED = replace(
    _MANIFEST,
    features=features_of(
        Image(encoding="raw", packing=Packing(container="list", dtype="float32", size=(1, 1))),
        Tags(classes=("x", "y")),
        columns={"c": Column(key="c", dtype="category", shape=(2,), categories=("a",))},
    ),
    updates=(Update(base="a", build="b", changes=Changes(added=1, new_classes=("y",))),),
)


_FORMAT_1 = {
    "format_version": 1,
    "classes": ["x", "y"],
    "channels": 1,
    "encoding": "jpeg",
    "image_size": [1, 1],
    "options": {"adopted": True},
    "keys": {"image": "i", "label": "l", "id": None},
}
_FORMAT_2 = {
    "format_version": 2,
    "classes": ["x", "y"],
    "task": "multilabel",
    "channels": 3,
    "encoding": "raw",
    "image_size": None,
    "packing": {"container": "list", "dtype": "int32"},
}


def _manifest(data: bytes, folder: Path) -> None:
    """An input is JSON, a zero byte, then the index."""
    text, _, index = data.partition(b"\0")
    manifest = _MANIFEST
    try:
        manifest = decode_manifest(text, "fuzz")
    except DataError:
        _read_as_remains(text, folder)
    else:
        again = encode_manifest(manifest)
        assert encode_manifest(decode_manifest(again, "fuzz")) == again
        RecordSchema.stated_by(manifest)
        for shard in manifest.shards:
            inside = replace(manifest, shard_root=None).shard_path("/d", shard).split("/")
            assert inside[:2] == ["", "d"]
            assert ".." not in inside
    if index:
        _read_index(index, manifest, folder)


def _read_as_remains(text: bytes, folder: Path) -> None:
    overwrite(folder / naming.MANIFEST, text)
    for name in (naming.TFDS_INFO, naming.TFDS_FEATURES):
        if not (folder / name).exists():
            (folder / name).symlink_to(naming.MANIFEST)
    tfds_shard_lengths(str(folder))
    tfds_channels(str(folder), "image")
    tfds_classes(str(folder), "label")
    tfds_supervised_keys(str(folder))
    assert len(remembered_classes(str(folder), 2)) >= 2


def _read_index(data: bytes, manifest: Manifest, folder: Path) -> None:
    overwrite(folder / "index", data)
    stored = StoredFile(name="index", num_bytes=len(data), crc32c=crc32c(data))
    with suppress(DataError):
        index = load_index(str(folder), replace(manifest, index=stored))
        assert (block_sizes(index, [shard.num_bytes for shard in manifest.shards]) > 0).all()


def _origins(data: bytes, _folder: Path) -> None:
    shard = _MANIFEST.shards[1]
    try:
        line = decode_line(data, shard)
    except ValueError:
        return
    again = encode_line(line)
    assert encode_line(decode_line(gzip.decompress(again), shard)) == again


def _export_notes(data: bytes, folder: Path) -> None:
    overwrite(folder / NOTES_FILE, data)
    notes = finished_export(str(folder))
    assert notes
    with_export_defaults(str(folder), notes, [LabelFile(None)], ShardOptions())


def _unchecked(manifest: Manifest, **changes: object) -> bytes:
    """With no checksum, edits get past the parser."""
    keys = json.loads(encode_manifest(manifest)) | changes
    del keys["checksum"]
    if changes:
        del keys["features"]
    return json.dumps(keys, separators=(",", ":")).encode()


_INDEX, _TFDS = b"\0" + encode_index([[(0, 1), (40, 1)], [(0, 1)]]), tfds_side_files(_MANIFEST)
CHECKS: Checks = {
    _manifest: [
        _unchecked(_MANIFEST) + _INDEX,
        _unchecked(_PACKED),
        _unchecked(_MANIFEST, **_FORMAT_2),
        _unchecked(_MANIFEST, **_FORMAT_1),
        *(
            _unchecked(replace(_MANIFEST, features=features_of(Image(), label)))
            for label in (Boxes(classes=("x", "y"), max_boxes=2), Mask(classes=("x", "y")))
        ),
        _INDEX,
        *(b"".join(_TFDS[name].split()) for name in (naming.TFDS_INFO, naming.TFDS_FEATURES)),
    ],
    _export_notes: [
        b'{"build":"a","is_complete":true,"classes":["a"],"empty_classes":["a"],"channels":1}',
        b'{"build":"a","is_complete":true,"task":"multilabel","path_column":"p","classes":["a"],'
        b'"label_columns":["l"],"columns":[{"key":"c","dtype":"float32","shape":[2]}]}',
    ],
    _origins: [
        b'{"crc32c":2,"loader":"","examples":[["a","train",null,1,2,"v",3,4,50,"jpeg",1,1,false]],'
        b'"rejects":[["b",1,"v","empty","No."]],"former":[["c","train","g",5]]}'
    ],
}
