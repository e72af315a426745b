"""A stream of records: decompression, framing, finding the next record, and Example.

Chance never passes a checksum, so an input is a recipe. Its first three bytes choose the
compression, the chunk size and a byte to flip. The rest is parts between `|`: one that starts with
F becomes a valid record, one with H a valid header alone, and any other stays as it is.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np

from fuzz.targets import Checks
from tfrecord_kit.checking.inspect.head import readable_record
from tfrecord_kit.checking.scan.record_check import check_record, ids_in
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.dataset.foreign.keys import guess_keys
from tfrecord_kit.dataset.schema import Inference, RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.compression import inflate, new_compressor
from tfrecord_kit.format.example import BadRecordError, Record, encode_example, values_by_key
from tfrecord_kit.format.features import ClassLabel, FeatureKeys, Image, LabelStorage, features_of
from tfrecord_kit.format.packing import Container, Packing
from tfrecord_kit.format.records import HEADER, frame, masked_crc, read_records
from tfrecord_kit.format.salvage.files import compression_of, parse_record
from tfrecord_kit.format.salvage.scanner import Damage, Scanner
from tfrecord_kit.reading.native.kernels.framing import find_records

WORDS = [b"|F", b"|H", b"|", b"\n\x02id\x12", b"image", b"label", b"height", b"\x1f\x8b\x08"]

_RAW = Image(encoding="raw", size_keys=None)
_SCHEMAS = (
    RecordSchema(
        features={}, inferred=Inference(kinds={"label": "int64_list", "id": "bytes_list"})
    ),
    RecordSchema(
        features=features_of(Image(all_plain=False, size_keys=None), ClassLabel()),
        inferred=Inference(name_key="id"),
    ),
    RecordSchema(features=features_of(Image(encoding="raw"), ClassLabel(classes=("a", "b")))),
    *(
        RecordSchema(features=features_of(_RAW, ClassLabel(storage=storage))).with_image(
            packing=Packing(container=container, dtype="uint8", size_keys=("height", "width"))
        )
        for container, storage in zip(get_args(Container), get_args(LabelStorage), strict=True)
    ),
)


def _seeds() -> Iterator[bytes]:
    example = encode_example(image=b"rgb", label=1, id="a.jpg", height=1, width=1)
    sequence = Record()
    steps = sequence.feature_lists.feature_list.add(key="steps").value
    steps.feature.add().float_list.value.extend([0.5, float("nan")])
    bodies = [
        b"F%s|F%s" % (example, sequence.SerializeToString()),
        b"F%s|junk|H\x20|F%s|F" % (example, example),
        b"|F" * 70,
        b"H\xff\xff\xff\xff\xff|F" + frame(example),
    ]
    return (
        bytes([mode, 40, flip]) + body for mode in range(3) for flip in (0, 30) for body in bodies
    )


def _stream(data: bytes, _folder: Path) -> None:
    if len(data) < 3:
        return
    stored, step = _stored(data), 1 + data[1] * 4
    compression = compression_of(stored)
    chunks = [stored[at : at + step] for at in range(0, len(stored), step)]
    plain = bytearray(b"" if compression else stored)
    if compression:
        with suppress(DataError):
            for chunk in inflate([stored], compression, "fuzz"):
                plain += chunk
        scanner = Scanner(inflate(chunks, compression, "fuzz"))
    else:
        scanner = Scanner(iter(chunks), stored_size=len(stored))
    found = list(scanner)
    _check_framing(found, bytes(plain))
    for _, item in found[:20]:
        if isinstance(item, Damage):
            ids_in(item.remains, FeatureKeys())
        else:
            _check_example(item)


def _stored(data: bytes) -> bytes:
    stored = b"".join(map(_part, data[3:].split(b"|")))
    if data[0] % 3:
        compressor = new_compressor("gzip" if data[0] % 3 == 1 else "zlib")
        stored = compressor.compress(stored) + compressor.flush()
    if data[2] and stored:
        at = data[2] * len(stored) // 256
        stored = stored[:at] + bytes([stored[at] ^ 0x55]) + stored[at + 1 :]
    return stored


def _part(part: bytes) -> bytes:
    if part.startswith(b"H"):
        length = part[1:9].ljust(8, b"\0")
        return HEADER.pack(int.from_bytes(length, "little"), masked_crc(length))
    return frame(part[1:]) if part.startswith(b"F") else part


def _check_framing(found: list[tuple[int, bytes | Damage]], plain: bytes) -> None:
    offsets = [offset for offset, _ in found]
    assert offsets == sorted(set(offsets))
    assert all(plain.startswith(frame(p), at) for at, p in found if isinstance(p, bytes))
    # The strict reader is the oracle up to the first damage.
    strict: list[bytes] = []
    try:
        strict.extend(read_records(io.BytesIO(plain), "fuzz"))
    except DataError:
        assert isinstance(found[len(strict)][1], Damage)
    assert [item for _, item in found[: len(strict)]] == strict
    bounds, needed = find_records(np.frombuffer(plain, np.uint8))
    assert bounds.tolist() == np.cumsum([0, *(len(frame(p)) for p in strict)]).tolist()
    assert needed < 0 or bounds[-1] + needed > len(plain)


def _check_example(payload: bytes) -> None:
    record, stats = parse_record(payload), RecordStats()
    if record is None:
        return
    stats.count_features(record)
    readable_record(record)
    with suppress(DataError):
        guess_keys(values_by_key(record), "fuzz")
    for schema in _SCHEMAS:
        with suppress(BadRecordError):
            stats.count(check_record(record, schema, "train"))


CHECKS: Checks = {_stream: list(_seeds())}
