"""What a finished shard leaves under `_work/`: all that the commit or a rerun needs of it."""

import json
from dataclasses import asdict, dataclass

from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.typed_json import from_json


@dataclass(frozen=True, kw_only=True)
class Receipt:
    shard: Shard
    cut: str
    blocks: tuple[tuple[int, int], ...]  # (byte offset, records)
    label_counts: tuple[tuple[int, int], ...]  # (label, records)
    encodings: tuple[str, ...]
    image_sizes: tuple[tuple[int, int], ...]  # Two at most: enough to tell if all are alike.
    conversions: dict[str, int]
    rejects: dict[str, int]
    reject_lines: str  # This shard's part of rejects.jsonl.
    reused: bool = False


def encode_receipt(receipt: Receipt) -> bytes:
    return json.dumps(asdict(receipt)).encode()


def decode_receipt(data: bytes) -> Receipt | None:
    """None if the receipt is damaged, so that its shard is written again."""
    try:
        return from_json(Receipt, json.loads(data))
    except ValueError:
        return None
