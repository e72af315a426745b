"""What a finished shard leaves under `_work/`: all that the commit or a rerun needs of it."""

import base64
import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

import msgspec

from pipelines.job.destination import Destination
from pipelines.planning.shard_task import ShardTask
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import OriginsLine, decode_line


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """The proof that a shard is finished, and the sums of its records."""

    shard: Shard
    cut: str
    blocks: tuple[tuple[int, int], ...]  # (byte offset, records)
    label_counts: tuple[tuple[int, int], ...]  # (label, records)
    label_totals: tuple[tuple[int, int], ...]  # (label, objects or pixels)
    most: int  # Of those, in one record.
    annotations: dict[str, int]  # By what became of them.
    encodings: tuple[str, ...]
    image_sizes: tuple[tuple[int, int], ...]  # Two at most: enough to tell if all are alike.
    conversions: dict[str, int]
    changes: dict[str, int]  # In an update, the records that are added and changed.
    rejects: dict[str, int]
    reject_lines: str  # This shard's part of rejects.jsonl.
    marks: str  # In base64, each record's `mark_of`.
    origins: str  # In base64, its line of the side file. Only the stored receipt has it.
    reused: bool = False

    def origins_line(self) -> OriginsLine:
        return decode_line(gzip.decompress(base64.b64decode(self.origins)), self.shard)


class ReceiptTotals:
    """Sums the receipts as they stream by: with many classes, together they are large."""

    def __init__(self) -> None:
        self.receipts: list[Receipt] = []
        self.labels: dict[str, Counter[int]] = defaultdict(Counter)
        self.label_totals: dict[str, Counter[int]] = defaultdict(Counter)
        self.annotations: Counter[str] = Counter()
        self.rejects: Counter[str] = Counter()
        self.conversions: Counter[str] = Counter()
        self.changes: Counter[str] = Counter()

    def add(self, receipt: Receipt) -> None:
        self.labels[receipt.shard.split].update(dict(receipt.label_counts))
        self.label_totals[receipt.shard.split].update(dict(receipt.label_totals))
        self.annotations.update(receipt.annotations)
        self.rejects.update(receipt.rejects)
        self.conversions.update(receipt.conversions)
        self.changes.update(receipt.changes)
        self.receipts.append(replace(receipt, label_counts=(), label_totals=(), marks=""))

    def sort(self, splits: Iterable[str]) -> None:
        rank = {split: position for position, split in enumerate(splits)}
        self.receipts.sort(key=lambda r: (rank[r.shard.split], len(r.shard.name), r.shard.name))

    def reject_lines(self) -> bytes:
        return b"".join(receipt.reject_lines.encode() for receipt in self.receipts)


def encode_receipt(receipt: Receipt) -> bytes:
    return json.dumps(asdict(receipt)).encode()


def stored_receipt(destination: Destination, build: str, shard_name: str) -> Receipt | None:
    """None if the receipt is missing or damaged, so that its shard is written again."""
    try:
        data = destination.storage.read(destination.receipt_file(build, shard_name))
        return msgspec.convert(json.loads(data), Receipt)
    except (FileNotFoundError, ValueError):
        return None


def finished_receipt(destination: Destination, task: ShardTask) -> Receipt | None:
    """The receipt of a shard that is written already, and still whole."""
    receipt = stored_receipt(destination, task.shard.build, task.shard.name)
    stored = destination.storage.stat(destination.file(task.shard.name)) if receipt else None
    if receipt and stored and (receipt.cut, receipt.shard.num_bytes) == (task.cut, stored.size):
        return replace(receipt, origins="", reused=True)
    return None


def lost_shard_error(path: str) -> DataError:
    return DataError(
        f"{path}: a shard went missing or changed before the dataset was published. Run the same "
        "command again."
    )
