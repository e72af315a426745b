"""The records of a slice, in the form in which a scan of whole files gives them."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from tfrecord_kit.dataset.model import Inventory, StoredDataset, StoredShard
from tfrecord_kit.format.example import Record
from tfrecord_kit.format.records import FRAMING_BYTES, DamagedRecordError
from tfrecord_kit.format.salvage.files import ScannedRecord
from tfrecord_kit.reading.faults import NO_EXAMPLE
from tfrecord_kit.reading.order.blocks import records_in


def sliced_records(
    stored: Inventory, split: str
) -> Iterator[tuple[StoredShard, int, ScannedRecord]]:
    """Each record with its shard and its number there. Only an opened dataset can be sliced."""
    assert isinstance(stored, StoredDataset)
    for shard, number, offset, payload in records_in(stored, split):
        try:
            record = Record.FromString(payload)
        except DecodeError:
            raise DamagedRecordError(shard.path, number, offset, NO_EXAMPLE) from None
        yield shard, number, ScannedRecord(offset, len(payload) + FRAMING_BYTES, record)
