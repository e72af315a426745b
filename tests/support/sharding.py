"""Folders of small images to shard, and plain ways to read back what was written."""

import io
import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tfrecord_kit.format.example import parse_features
from tfrecord_kit.format.index import load_index
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.format.records import crc32c, read_records


def photo(seed, size=(24, 24), kind="jpeg"):
    """Noise, so that files differ and their sizes follow their areas."""
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8)
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return stream.getvalue()


def with_comment(jpeg, text):
    return jpeg[:2] + b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text + jpeg[2:]


def make_files(root, files):
    """`files` lists paths, which each get a photo of their own, or maps paths to contents."""
    for name in files:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        contents = files[name] if isinstance(files, dict) else None
        path.write_bytes(photo(zlib.crc32(ascii(name).encode())) if contents is None else contents)
    return Path(root)


def make_classes(root, **counts):
    return make_files(root, [f"{name}/{n}.jpg" for name in counts for n in range(counts[name])])


def manifest_of(dest):
    return find_manifest(str(dest))


def stored_records(dest):
    """(split, features) of each record, having checked every file against the manifest."""
    manifest = manifest_of(dest)
    load_index(str(dest), manifest)
    records = []
    for shard in manifest.shards:
        data = Path(dest, shard.name).read_bytes()
        assert (len(data), crc32c(data)) == (shard.num_bytes, shard.crc32c)
        payloads = list(read_records(io.BytesIO(data), shard.name))
        assert len(payloads) == shard.num_records
        for payload in payloads:
            features = {key: value for key, (value,) in parse_features(payload).items()}
            records.append((shard.split, features))
    return records


def stored(dest):
    """Maps each id to its split and its class's name, or None for the label -1."""
    names = {-1: None, **dict(enumerate(manifest_of(dest).classes))}
    records = stored_records(dest)
    places = {record["id"].decode(): (split, names[record["label"]]) for split, record in records}
    assert len(places) == len(records), "an image was written twice"
    return places


def reject_reasons(dest, name="rejects.jsonl"):
    rows = map(json.loads, Path(dest, name).read_text().splitlines())
    return {row["id"]: row["reason"] for row in rows}


def pretend_release(monkeypatch, writer):
    """Jobs then name their builds as another release would."""
    monkeypatch.setattr("pipelines.transforms.writer_fingerprint", lambda: writer)


def contents_of(folder):
    """Everything under `folder`, to compare with another folder or another moment."""
    paths = Path(folder).rglob("*")
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}


def stored_lists(dest):
    """Maps each id to its record's features as lists, and its "split"."""
    records = {}
    for shard in manifest_of(dest).shards:
        with open(Path(dest, shard.name), "rb") as stream:
            for features in map(parse_features, read_records(stream, shard.name)):
                records[features["id"][0].decode()] = features | {"split": shard.split}
    return records


def shard_table(folder, table, *, labels=None, **options):
    """Shards an image for each row of the CSV text `table`, whose first column is the path."""
    from pipelines import LabelFile, shard_images

    rows = table.splitlines()[1:]
    src = make_files(folder / "photos", [row.split(",")[0] for row in rows])
    (folder / "labels.csv").write_text(table, encoding="utf-8")
    label_file = LabelFile(folder / "labels.csv", **(labels or {}))
    return shard_images(src, folder / "out", labels=label_file, **options)
