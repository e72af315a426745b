"""One worker's task: check every record that starts within a stretch of one shard."""

from dataclasses import dataclass, field

from tfrecord_kit.checking.ledger import LedgerWriter
from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.record_check import BadRecordError, Checked, check_record, ids_in
from tfrecord_kit.checking.scanner import NO_END, Damage
from tfrecord_kit.checking.schema import Schema
from tfrecord_kit.checking.stored import NOT_AN_EXAMPLE, StoredScan, parse_record
from tfrecord_kit.checking.tally import Tally
from tfrecord_kit.checking.target import ShardFile
from tfrecord_kit.format.manifest import Compression
from tfrecord_kit.format.records import FRAMING_BYTES


@dataclass(frozen=True, kw_only=True)
class Depth:
    """What to look at, beyond checksums and schema."""

    headers: bool = False
    features: bool = False
    decode: bool = False
    keep_misfits: bool = False  # Intact records that don't fit the schema count as good.


@dataclass(frozen=True, kw_only=True)
class Piece:
    file: ShardFile
    schema: Schema
    depth: Depth
    ledger_path: str
    start: int = 0
    stop: int = NO_END
    starts_at_record: bool = True

    @property
    def stored_bytes(self) -> int:
        return max(0, min(self.stop, self.file.size) - self.start)


@dataclass(kw_only=True)
class PieceResult:
    begin: int  # The offset of its first record.
    end: int = 0  # The offset of the record after its last.
    crc32c: int = 0  # Of the stored bytes from the piece's start to its stop.
    compression: Compression | None = None
    records: int = 0  # Good and bad.
    lost: int = 0  # A stretch of damage counts once for each id in it.
    misfits: int = 0  # Those that were kept.
    is_torn: bool = False  # Whether any damage is to the framing.
    tally: Tally = field(default_factory=Tally)
    problems: Problems = field(default_factory=Problems)


def check_piece(piece: Piece) -> PieceResult:
    with StoredScan(piece.file, piece.start, piece.stop) as scan:
        if not piece.starts_at_record:
            scan.scanner.skip_to_a_record()
        result = PieceResult(begin=scan.scanner.offset, compression=scan.compression)
        with LedgerWriter(piece.ledger_path) as ledger:
            for offset, payload in scan.scanner:
                _check(piece, result, ledger, offset, payload)
                result.records += 1
        result.end, result.crc32c = scan.scanner.offset, scan.crc32c
        return result


def _check(
    piece: Piece, result: PieceResult, ledger: LedgerWriter, offset: int, payload: bytes | Damage
) -> None:
    depth = piece.depth
    if isinstance(payload, Damage):
        result.is_torn = True
        return _note(piece, result, offset, payload)
    record = parse_record(payload)
    if record is None:
        return _note(piece, result, offset, Damage(NOT_AN_EXAMPLE, payload))
    if depth.features:
        result.tally.count_features(record)
    try:
        checked = check_record(
            record, piece.schema, piece.file.split, read_header=depth.headers, decode=depth.decode
        )
    except BadRecordError as error:
        if not depth.keep_misfits:
            return _note(piece, result, offset, Damage(str(error), payload))
        checked = Checked()
        result.misfits += 1
    result.tally.count(checked)
    return ledger.add(result.records, offset, len(payload) + FRAMING_BYTES, checked)


def _note(piece: Piece, result: PieceResult, offset: int, damage: Damage) -> None:
    ids = ids_in(damage.remains, piece.schema.keys)
    result.lost += max(1, len(ids))
    result.problems.add(Problem(piece.file.name, damage.reason, result.records, offset, ids))
