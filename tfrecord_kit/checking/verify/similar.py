"""Finds a dataset's near copies, for `verify --similar` and `shard records --drop-similar`."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfrecord_kit.checking.scan.record_check import CheckedRecord, ScanOptions
from tfrecord_kit.checking.scan.record_log import LogWriter, RecordLog
from tfrecord_kit.checking.scan.scanning import DatasetScan, scan_dataset
from tfrecord_kit.checking.verify.fingerprints import FINGERPRINT, Fingerprints, fingerprints_of
from tfrecord_kit.checking.verify.grouping import first_of_group, is_plain
from tfrecord_kit.dataset.foreign.inference import image_keys_error
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.split_names import split_rank
from tfrecord_kit.images.image_file import Pixels

_SUFFIX = ".prints"
_BATCH_IMAGES, _BATCH_BYTES = 128, 4_000_000


class Copy(NamedTuple):
    """One example in a group of near copies."""

    shard: StoredShard
    record: int  # Its number in the shard.
    offset: int
    id: str  # Empty if the records have none.
    pixels: int

    @property
    def name(self) -> str:
        return self.id or f"{self.shard.name}:{self.record}"


class NearCopies(NamedTuple):
    groups: list[list[Copy]]
    plain: int  # These images weren't compared,
    undecodable: int  # nor were these.


def similar_groups(
    inventory: Inventory, schema: RecordSchema, *, progress: bool = False
) -> list[list[Copy]]:
    """Groups of two or more near copies. In each, the most held-out and then largest is first."""
    options = with_fingerprints(ScanOptions(keep_misfits=True), inventory, schema)
    with scan_dataset(inventory, schema, options, progress=progress) as scan:
        return near_copies(scan).groups


def with_fingerprints(
    options: ScanOptions, inventory: Inventory, schema: RecordSchema
) -> ScanOptions:
    """The options of a scan that `near_copies` can use."""
    if not (schema.has_image_key and schema.inferred.holds_images):
        raise image_keys_error(inventory)
    if refusal := schema.inferred.refusal:
        raise DataError(f"{inventory.root}: the images can't be compared: {refusal}")
    return replace(options, log_writer=partial(_FingerprintWriter, schema=schema))


def near_copies(scan: DatasetScan) -> NearCopies:
    logs = [(shard.file, log) for shard in scan.shards for log in shard.logs]
    prints = _gathered([log for _, log in logs])
    firsts, pixels = first_of_group(prints), prints["pixels"].copy()
    is_grouped = np.bincount(firsts)[firsts] > 1
    groups: dict[int, list[Copy]] = defaultdict(list)
    start = 0
    for file, log in logs:
        for rows in log.rows():
            for n in np.flatnonzero(is_grouped[start : start + len(rows)]):
                row, size = rows[n], int(pixels[start + n])
                place = log.first_record + int(row["record"]), int(row["offset"])
                groups[firsts[start + n]].append(Copy(file, *place, log.id_of(row), size))
            start += len(rows)
    ranks = {split: split_rank(split) for split in scan.inventory.splits}
    for group in groups.values():
        group.sort(key=lambda copy: (-ranks[copy.shard.split], -copy.pixels))
    undecodable = int((pixels == 0).sum())
    return NearCopies(list(groups.values()), int(is_plain(prints).sum()) - undecodable, undecodable)


def _gathered(logs: list[RecordLog]) -> Fingerprints:
    """The tasks' fingerprints as one array, which stays on disk."""
    if not any(log.span for log in logs):
        return np.zeros(0, FINGERPRINT)
    with open(logs[0].path + ".gathered", "wb") as stream:
        for log in logs:
            if log.span:
                stream.write(
                    np.memmap(log.path + _SUFFIX, FINGERPRINT, "r")[
                        log.span.start : log.span.stop
                    ].data
                )
    return np.asarray(np.memmap(stream.name, FINGERPRINT))


class _FingerprintWriter(LogWriter):
    """Writes a fingerprint for each row of the log, in a file beside it."""

    def __init__(self, folder: str, schema: RecordSchema) -> None:
        super().__init__(folder)
        self._prints, self._feature = open(self.path + _SUFFIX, "ab"), schema.image  # noqa: SIM115
        self._batch: list[bytes | Pixels] = []
        self._batch_bytes = 0

    def add(self, record: int, offset: int, size: int, checked: CheckedRecord) -> None:
        super().add(record, offset, size, checked)
        image, header = checked.image or b"", checked.header
        if header and header.format == "raw":
            self._batch.append(np.frombuffer(image, np.uint8).reshape(*header[1:3], -1))
        else:
            self._batch.append(image)
        self._batch_bytes += len(image)
        if len(self._batch) == _BATCH_IMAGES or self._batch_bytes > _BATCH_BYTES:
            self._flush()

    def close(self) -> None:
        with self._prints:
            super().close()
            self._flush()

    def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        self._prints.write(fingerprints_of(batch, self._feature.value_range).tobytes())
