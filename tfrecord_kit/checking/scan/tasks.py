"""One worker's task: check every record that starts within a range of one shard's bytes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.scan.decoding import decoding_faults
from tfrecord_kit.checking.scan.record_check import (
    CheckedRecord,
    ScanOptions,
    check_record,
    holds_files,
    id_text,
    ids_in,
    misfit,
)
from tfrecord_kit.checking.scan.record_log import LogWriter, RecordLog
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.checking.slicing import keeps
from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.manifest import Compression
from tfrecord_kit.format.records import FRAMING_BYTES
from tfrecord_kit.format.salvage.files import NOT_AN_EXAMPLE, FileScanner, parse_record
from tfrecord_kit.format.salvage.scanner import NO_END, Damage
from tfrecord_kit.images import sniff_format

_BATCH_RECORDS, _BATCH_BYTES = 64, 4_000_000  # Enough to keep the batch decoder's lanes full.

_Found = tuple[int, bytes, CheckedRecord | str | None]
"""A record's offset, its payload or what is left of it, and its contents or what is wrong.

The last is None for an intact record outside a slice.
"""


@dataclass(frozen=True, kw_only=True)
class ScanTask:
    file: StoredShard
    schema: RecordSchema
    options: ScanOptions
    log_folder: str
    in_bulk: bool  # There is enough to repay loading the batch decoder.
    start: int = 0
    stop: int = NO_END
    starts_at_record: bool = True

    @property
    def stored_bytes(self) -> int:
        return max(0, min(self.stop, self.file.num_bytes) - self.start)


@dataclass(kw_only=True)
class ScanResult:
    begin: int  # The offset of its first record.
    end: int = 0  # The offset of the record after its last.
    crc32c: int = 0  # Of the stored bytes from the task's start to its stop.
    compression: Compression | None = None
    records: int = 0  # Good and bad.
    lost: int = 0  # A damaged range counts once for each id in it.
    is_torn: bool = False  # Whether any damage is to the framing.
    log: RecordLog = field(init=False)
    stats: RecordStats = field(default_factory=RecordStats)
    problems: Problems = field(default_factory=Problems)
    first_special: dict[str, Problem] = field(default_factory=dict)  # Where each kind first is.


def run_task(task: ScanTask) -> ScanResult:
    file = task.file
    with (
        FileScanner(file.path, file.num_bytes, task.start, task.stop) as scan,
        closing((task.options.log_writer or LogWriter)(task.log_folder)) as log,
    ):
        if not task.starts_at_record:
            scan.scanner.skip_to_a_record()
        result = ScanResult(begin=scan.scanner.offset, compression=scan.compression)
        found = (_check(task, result, number, *each) for number, each in enumerate(scan.scanner))
        decodes = task.options.decode and holds_files(task.schema)
        for offset, payload, checked in _decoded(task, found) if decodes else found:
            if isinstance(checked, str):
                ids = ids_in(payload, task.schema.keys)
                result.lost += max(1, len(ids))
                result.problems.add(Problem(file.name, checked, result.records, offset, ids))
            elif checked:
                result.stats.count(checked)
                log.add(result.records, offset, len(payload) + FRAMING_BYTES, checked)
                if kind := checked.header and checked.header.special:
                    ids = (id_text(checked.id),) if checked.id else ()
                    place = Problem(file.name, "", result.records, offset, ids)
                    result.first_special.setdefault(kind, place)
            result.records += 1
        result.end, result.crc32c = scan.scanner.offset, scan.crc32c
        result.log = log.written()
        return result


def _check(
    task: ScanTask, result: ScanResult, number: int, offset: int, payload: bytes | Damage
) -> _Found:
    if isinstance(payload, Damage):
        result.is_torn = True
        return offset, payload.remains, payload.reason
    if not keeps(task.file, number):
        return offset, payload, None
    record, schema, options = parse_record(payload), task.schema, task.options
    if record is None:
        return offset, payload, NOT_AN_EXAMPLE
    if options.features:
        result.stats.count_features(record)
    try:
        return offset, payload, check_record(record, schema, task.file.split, options)
    except BadRecordError as error:
        return offset, payload, misfit(record, schema) if options.keep_misfits else str(error)


def _decoded(task: ScanTask, found: Iterator[_Found]) -> Iterator[_Found]:
    """The same records, with those whose images won't decode marked as bad."""

    def file_in(checked: CheckedRecord | str | None) -> bytes | None:
        image = checked.image if isinstance(checked, CheckedRecord) else None
        return image if task.options.decode in ("all", sniff_format(image or b"")) else None

    for batch in _batches(found):
        faults = decoding_faults([file_in(checked) for *_, checked in batch], in_bulk=task.in_bulk)
        for (offset, payload, checked), fault in zip(batch, faults, strict=True):
            yield offset, payload, fault or checked


def _batches(found: Iterator[_Found]) -> Iterator[list[_Found]]:
    batch, size = [], 0
    for each in found:
        batch.append(each)
        size += len(each[1])
        if len(batch) == _BATCH_RECORDS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
