"""Other people's records, ways to damage files, and an independent look at what a file holds."""

import gzip
import json
import struct
import zlib
from pathlib import Path

from tests.support.cli import run
from tests.support.datasets import encoded, pixels_of
from tfrecord_kit.format.example import Record
from tfrecord_kit.format.records import HEADER, frame, masked_crc

COMPRESS = {None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}
_LISTS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}


def example(features):
    record = Record()
    for key, value in features.items():
        values = value if isinstance(value, list) else [value]
        feature = record.features.feature.add(key=key).value
        getattr(feature, _LISTS[type(values[0])]).value.extend(values)
    return record.SerializeToString()


def photo(n, encoding="jpeg", size=(8, 8)):
    return encoded(pixels_of(n, n, size), encoding)


def labelled(numbers, **more):
    return [{"image": photo(n), "label": n % 3, "id": b"photo%d" % n, **more} for n in numbers]


def write_records(path, records, compression=None):
    """Each record is a payload, or a dict of features."""
    payloads = [example(record) if isinstance(record, dict) else record for record in records]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(COMPRESS[compression](b"".join(map(frame, payloads))))
    return path


def write_tfds_folder(folder):
    write_records(folder / "pets-train.tfrecord-00000-of-00002", labelled(range(6)))
    write_records(folder / "pets-train.tfrecord-00001-of-00002", labelled(range(6, 10)))
    info = {"name": "pets", "splits": [{"name": "train", "shardLengths": ["6", "4"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "label.labels.txt").write_text("cat\ndog\nfish\n")
    return folder


def header_claiming(length):
    return HEADER.pack(length, masked_crc(length.to_bytes(8, "little")))


def spans(data):
    """(start, end) of each record in an undamaged file."""
    found, at = [], 0
    while at < len(data):
        found.append((at, at := at + 16 + struct.unpack_from("<Q", data, at)[0]))
    return found


def payloads(data):
    return [data[start + 12 : end - 4] for start, end in spans(data)]


def flipped(data, at, bits=0xFF):
    return data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]


def damage_record(path, number):
    data = path.read_bytes()
    start, end = spans(data)[number]
    path.write_bytes(flipped(data, (start + end) // 2))
    return start


def shards_of(folder):
    return sorted(Path(folder).glob("*.tfrecord-*"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def verdict(path, *options):
    result = run("verify", path, *options, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["ok"]) == bool(report["problems"])
    return report


def places(report):
    return [(problem["shard"], problem["record"]) for problem in report["problems"]]


def refusal(*args, status=1):
    result = run(*args)
    assert result.exit_code == status, result.output
    return result.stderr
