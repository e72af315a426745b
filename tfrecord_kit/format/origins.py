"""The side file that says where each example came from. docs/format.md describes it."""

import gzip
import json
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, structs
from xxhash import xxh3_64_intdigest

from tfrecord_kit.format.example import StoredLabel
from tfrecord_kit.format.manifest import Shard

_VERSION = 2  # The lines of version 1 don't say so, and lack `content_hash`.
_FORMER_FIELDS, _EXAMPLE_FIELDS = 5, 13
CURRENT_LINE_END = b',"version":%d}\n' % _VERSION
"""How `encode_line` ends a line, which tells its version at no cost."""


class Origin(Struct, frozen=True, gc=False):
    """An example, or with only the first five fields one that the dataset no longer holds."""

    id: str
    drawn: str | None  # The split that it was drawn into, if it ever was.
    group: str | None
    source_hash: int
    content_hash: int  # Of the source without its metadata.
    size: int = 0
    version: str = ""
    image_hash: int = 0
    labels_hash: int = 0
    record_bytes: int = 0
    encoding: str = ""
    height: int = 0
    width: int = 0
    # Its line, and its place in the line, give the rest.
    split: str = ""
    shard: str = ""  # Empty too if the shard is lost.
    offset: int = 0


class KnownReject(NamedTuple):
    id: str
    size: int
    version: str
    reason: str
    detail: str
    copy_of: int = 0  # For a duplicate, the `content_hash` of the image that was kept.


class OriginsLine(NamedTuple):
    crc32c: int  # Of the shard.
    loader: str | None
    examples: list[Origin]
    rejects: list[KnownReject]
    former: list[Origin]
    version: int = _VERSION

    @property
    def knows_contents(self) -> bool:
        """Whether it has content hashes. If not, each `source_hash` stands in for one."""
        return self.version > 1


def source_hash(loaded: Any) -> int:
    """The hash of what a loader gave: a file's bytes, or pixels."""
    return xxh3_64_intdigest(loaded if isinstance(loaded, bytes) else loaded.tobytes())


def labels_hash(label: StoredLabel, columns: bytes) -> int:
    values = label if isinstance(label, tuple) else (label,)
    return xxh3_64_intdigest(struct.pack(f"<{len(values)}f", *values) + columns)


def encode_line(line: OriginsLine) -> bytes:
    """A gzip member. Those of all shards, end to end, are the file."""
    keys = line._asdict() | {
        "examples": [structs.astuple(origin)[:_EXAMPLE_FIELDS] for origin in line.examples],
        "former": [structs.astuple(origin)[:_FORMER_FIELDS] for origin in line.former],
    }
    text = json.dumps(keys, separators=(",", ":"), check_circular=False) + "\n"
    return gzip.compress(text.encode(), compresslevel=1, mtime=0)


def decode_line(text: bytes, shard: Shard) -> OriginsLine:
    """A shard's line. Raises ValueError if it is damaged, or another shard's."""
    try:
        keys = json.loads(text)
        if "version" not in keys:
            for values in (*keys["examples"], *keys["former"]):
                values.insert(4, values[3])
        line = OriginsLine(
            crc32c=keys["crc32c"],
            loader=keys["loader"],
            examples=placed_in(shard, keys["examples"]),
            rejects=[KnownReject(*values) for values in keys["rejects"]],
            former=[Origin(*values) for values in keys["former"]],
            version=keys.get("version", 1),
        )
    except (AttributeError, KeyError, TypeError, IndexError, RecursionError) as error:
        raise ValueError(f"the line for {shard.name} lacks a value") from error
    if (line.crc32c, len(line.examples)) != (shard.crc32c, shard.num_records):
        raise ValueError(f"it doesn't describe {shard.name}")
    return line


def placed_in(shard: Shard, examples: Iterable[Sequence[Any]]) -> list[Origin]:
    """A shard's origins with their offsets, from the fields of each in order."""
    origins, offset = [], 0
    for values in examples:
        if len(values) < _EXAMPLE_FIELDS:
            raise IndexError(values)
        fields: tuple[Any, ...] = (*values[:_EXAMPLE_FIELDS], shard.split, shard.name, offset)
        origin = Origin(*fields)
        origins.append(origin)
        offset += origin.record_bytes
    return origins
