"""One worker's task: check every record that starts within a stretch of one shard."""

from collections import Counter
from dataclasses import dataclass, field

from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.scan.ledger import LedgerWriter
from tfrecord_kit.checking.scan.record_check import (
    CheckedRecord,
    check_record,
    decoding_fault,
    id_text,
    ids_in,
)
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.manifest import Compression
from tfrecord_kit.format.records import FRAMING_BYTES
from tfrecord_kit.format.salvage.files import NOT_AN_EXAMPLE, FileScanner, parse_record
from tfrecord_kit.format.salvage.scanner import NO_END, Damage


@dataclass(frozen=True, kw_only=True)
class ScanDepth:
    """What to look at, beyond checksums and schema."""

    headers: bool = False
    special_images: bool = False  # With the headers. Decoding finds them too.
    whole_jpegs: bool = False  # With the headers. Decoding checks that too.
    features: bool = False
    decode: bool = False
    keep_misfits: bool = False  # Intact records that don't fit the schema count as good.


@dataclass(frozen=True, kw_only=True)
class ScanTask:
    file: StoredShard
    schema: RecordSchema
    depth: ScanDepth
    ledger_path: str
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
    lost: int = 0  # A stretch of damage counts once for each id in it.
    misfits: int = 0  # Those that were kept.
    is_torn: bool = False  # Whether any damage is to the framing.
    stats: RecordStats = field(default_factory=RecordStats)
    problems: Problems = field(default_factory=Problems)
    special_images: Counter[str] = field(default_factory=Counter)
    first_special: dict[str, Problem] = field(default_factory=dict)  # Where each kind first is.


def run_task(task: ScanTask) -> ScanResult:
    with FileScanner(task.file.path, task.file.num_bytes, task.start, task.stop) as scan:
        if not task.starts_at_record:
            scan.scanner.skip_to_a_record()
        result = ScanResult(begin=scan.scanner.offset, compression=scan.compression)
        with LedgerWriter(task.ledger_path) as ledger:
            for offset, payload in scan.scanner:
                _check(task, result, ledger, offset, payload)
                result.records += 1
        result.end, result.crc32c = scan.scanner.offset, scan.crc32c
        return result


def _check(
    task: ScanTask, result: ScanResult, ledger: LedgerWriter, offset: int, payload: bytes | Damage
) -> None:
    depth = task.depth
    if isinstance(payload, Damage):
        result.is_torn = True
        return _note(task, result, offset, payload)
    record = parse_record(payload)
    if record is None:
        return _note(task, result, offset, Damage(NOT_AN_EXAMPLE, payload))
    if depth.features:
        result.stats.count_features(record)
    try:
        checked = check_record(
            record,
            task.schema,
            task.file.split,
            read_header=depth.headers,
            find_special=depth.special_images,
            check_jpeg=depth.whole_jpegs,
            decode=depth.decode,
        )
    except BadRecordError as error:
        fault = str(error)
        if depth.keep_misfits:
            fault = decoding_fault(record, task.schema) if depth.decode else ""
        if fault:
            return _note(task, result, offset, Damage(fault, payload))
        checked = CheckedRecord()
        result.misfits += 1
    result.stats.count(checked)
    if kind := checked.header and checked.header.special:
        result.special_images[kind] += 1
        ids = (id_text(checked.id),) if checked.id else ()
        result.first_special.setdefault(
            kind, Problem(task.file.name, "", result.records, offset, ids)
        )
    return ledger.add(result.records, offset, len(payload) + FRAMING_BYTES, checked)


def _note(task: ScanTask, result: ScanResult, offset: int, damage: Damage) -> None:
    ids = ids_in(damage.remains, task.schema.keys)
    result.lost += max(1, len(ids))
    result.problems.add(Problem(task.file.name, damage.reason, result.records, offset, ids))
