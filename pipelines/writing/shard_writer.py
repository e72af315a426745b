"""Writes shards with one process's threads: read, check, normalise and frame, in hash order."""

import functools
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from pipelines.job.destination import Destination
from pipelines.job.encoder import ImageEncoder
from pipelines.planning.copies import content_hash
from pipelines.planning.records import RecordEncoder
from pipelines.planning.rows import Row
from pipelines.planning.shard_task import ShardTask
from pipelines.writing.old_records import old_images, old_labels
from pipelines.writing.placing import Placed, load_mask, place
from pipelines.writing.receipt import Receipt, encode_receipt, finished_receipt
from pipelines.writing.tally import RecordTally
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import StorageError
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import Origin, source_hash
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.images import MAX_FILE_BYTES, RejectedImage, StoredImage
from tfrecord_kit.storage import is_remote, storage_for

# A thread takes a chunk of images at a time, which the batch decoder needs.
_CHUNK_BYTES = 4_000_000
_LARGE_CHUNK_BYTES = 16_000_000  # Up to here it grows until each of the decoder's lanes has one.
_LANES = 4
_BYTES_PER_ROW = 2_000
_CHUNKS_PER_THREAD = 4
_BASE_BYTES_AHEAD = 32_000_000
_BYTES_AHEAD_PER_THREAD = 16_000_000

_T = TypeVar("_T")


class _OvertakenError(Exception):
    """Another run of the same build has finished this shard, or with no receipt the dataset."""

    def __init__(self, receipt: Receipt | None) -> None:
        self.receipt = receipt


class _Hashes(NamedTuple):
    """The three hashes of an image that its `Origin` keeps."""

    source: int
    content: int
    image: int

    @classmethod
    def of(cls, origin: Origin) -> "_Hashes":
        return cls(origin.source_hash, origin.content_hash, origin.image_hash)


_Made = tuple[StoredImage, _Hashes, Placed | None]


class _EncodedChunk(NamedTuple):
    """A chunk, ready to be written."""

    records: bytes
    tally: RecordTally


class ShardWriter:
    """Writes shards. Several threads may call `write` at once, and then share `threads` cores.

    `advance` hears of each number of images done, and may raise to stop the work.
    """

    def __init__(
        self,
        destination: Destination,
        encoder: ImageEncoder,
        *,
        threads: int,
        advance: Callable[[int], None],
    ) -> None:
        self._destination, self._encoder, self._advance = destination, encoder, advance
        self._threads = threads
        self._cores = threading.Semaphore(threads)
        # On a disk one shard fills the cores. Taking turns keeps two from being flushed at once.
        self._turn = threading.Lock()

    def write(self, task: ShardTask) -> Receipt | None:
        """Returns None if the dataset has been published meanwhile, and needs no more shards."""
        destination, shard = self._destination, task.shard
        try:
            self._check_claim(task)
            receipt = (task.kept and self._keep(task, task.kept)) or self._write_anew(task)
            path = destination.receipt_file(shard.build, shard.name)
            destination.storage.write(path, encode_receipt(receipt))
        except _OvertakenError as overtaken:
            return overtaken.receipt
        except (StorageError, FileNotFoundError):
            # Another job may have swept our temporary file away.
            if destination.is_claimed_by(shard.build):
                raise
            return None
        return replace(receipt, origins="")

    def _check_claim(self, task: ShardTask) -> None:
        if not self._destination.is_claimed_by(task.shard.build):
            raise _OvertakenError(None)

    def _check_still_due(self, task: ShardTask) -> None:
        """Another run may have revised the shard, and this one would put the duplicates back."""
        if not task.revision and (receipt := finished_receipt(self._destination, task)):
            raise _OvertakenError(receipt)
        self._check_claim(task)

    def _keep(self, task: ShardTask, kept: Shard) -> Receipt | None:
        """Gives the old shard its new name, having checked that it holds just these records."""
        tally, offset, records = RecordTally(), 0, task.shard.records
        file, labels = self._destination.file, None
        # Only the records know what was left of their boxes and masks.
        if (
            records.label.is_spatial
            and (labels := old_labels(file(kept.name), records.label)) is None
        ):
            return None
        for row in task.rows():
            origin = row.origin
            if row.rejected:
                tally.note_reject(row, *row.rejected)
                continue
            if origin is None or (origin.shard, origin.offset) != (kept.name, offset):
                return None
            if (row.id, records.labels_hash(row)) != (origin.id, origin.labels_hash):
                return None
            entry = _origin(
                row, origin, _Hashes.of(origin), origin.labels_hash, origin.record_bytes
            )
            label = labels[len(tally.origins)] if labels else row.stored_label
            tally.note_record(row, entry, records.label, label)
            offset += origin.record_bytes
        if offset != kept.num_bytes:
            return None
        self._check_still_due(task)
        try:
            self._destination.storage.copy(file(kept.name), file(task.shard.name))
        except FileNotFoundError:
            return None
        self._advance(task.num_rows)
        return replace(tally.receipt(task, kept.crc32c, self._encoder.loader_version), reused=True)

    def _write_anew(self, task: ShardTask) -> Receipt:
        destination, tally, checksum = self._destination, RecordTally(), 0
        remote = is_remote(destination.path) or is_remote(task.first_path())
        with destination.storage.writer(destination.file(task.shard.name)) as stream:
            turn = nullcontext() if remote else self._turn
            with turn, closing(self._encoded_chunks(task)) as chunks:
                for records, part in chunks:
                    checksum = crc32c(records, checksum)
                    stream.write(records)
                    del records  # Or it would stay while the next chunk waits for memory.
                    tally.add(part)
                    self._advance(len(part.origins) + len(part.rejects))
            self._check_still_due(task)
        return tally.receipt(task, checksum, self._encoder.loader_version)

    def _encoded_chunks(self, task: ShardTask) -> Generator[_EncodedChunk, None, None]:
        requests = storage_for(task.first_path()).parallel_requests
        if task.shard.has_base:
            requests = max(requests, self._destination.storage.parallel_requests)
        threads = self._threads + requests - 1
        # Where a read is a round trip, each image gets a thread of its own to wait in.
        max_rows = 1 if requests > 1 else max(1, task.num_rows // (_CHUNKS_PER_THREAD * threads))
        core = self._cores if requests > 1 else None
        encode = functools.partial(self._encode_chunk, records=task.shard.records, core=core)
        budget = self._encoder.budget
        max_bytes = min(
            _BASE_BYTES_AHEAD + _BYTES_AHEAD_PER_THREAD * self._threads,
            budget.read_ahead_bytes,
        )
        for fits, chunks in groupby(_chunks(task, max_rows), lambda c: _bytes_of(c) <= max_bytes):
            if fits:
                yield from ordered_map(
                    encode,
                    chunks,
                    threads=threads,
                    max_items=_CHUNKS_PER_THREAD * threads,
                    max_bytes=max_bytes,
                    bytes_of=_bytes_of,
                )
                continue
            for chunk in chunks:  # Held until it is written, so nothing here may wait behind it.
                with budget.holding("large_file", _bytes_of(chunk)):
                    yield encode(chunk)

    def _encode_chunk(
        self, chunk: list[Row], records: RecordEncoder, core: threading.Semaphore | None
    ) -> _EncodedChunk:
        """Makes a chunk's records. `core` is for a pool with more threads than cores."""
        parts: list[bytes] = []
        tally = RecordTally()
        # An annotation is placed by its source's size and turn, which no record holds.
        origins = (row.origin for row in chunk if row.origin and not row.annotation)
        stored = old_images(origins, self._destination, records.image.key)
        made = iter(self._make_images([row for row in chunk if row.origin not in stored], core))
        for row in chunk:
            if (origin := row.origin) and origin in stored:
                image, hashes, placed = stored[origin], _Hashes.of(origin), None
            elif isinstance(outcome := next(made), RejectedImage):
                tally.note_reject(row, outcome.reason, outcome.detail)
                continue
            else:
                image, hashes, placed = outcome
            label = (
                placed.value if placed else None if records.label.is_spatial else row.stored_label
            )
            record, labels_hash = records.encode(
                row, image, label, placed.matrix if placed else None
            )
            parts += record
            entry = _origin(row, image, hashes, labels_hash, sum(map(len, record)))
            tally.note_record(row, entry, records.label, label)
            if placed:
                tally.annotations.update(placed.counts)
            for conversion in image.conversions:
                tally.conversions[conversion] += 1
        return _EncodedChunk(b"".join(parts), tally)

    def _make_images(
        self, rows: list[Row], core: threading.Semaphore | None
    ) -> list[_Made | RejectedImage]:
        loaded = [_or_rejection(self._encoder.load, row.image()) for row in rows]
        masks = [_or_rejection(load_mask, row, self._encoder) for row in rows]
        with core or nullcontext():
            images = zip(rows, loaded, self._encoder.open_together(loaded), masks, strict=True)
            return [_or_rejection(self._make_image, *image) for image in images]

    def _make_image(self, row: Row, loaded: Any, opened: Any, mask: Any) -> _Made:
        for file in (loaded, mask):
            if isinstance(file, RejectedImage):
                raise file
        image = self._encoder.normalise(opened)
        self._encoder.check_scale(image, row.id)
        stored = xxh3_64_intdigest(image.data)
        source = stored if image.data is loaded else source_hash(loaded)
        hashes = _Hashes(source, stored if image.is_bare_copy else content_hash(opened), stored)
        return image, hashes, place(row, opened, mask, self._encoder) if row.annotation else None


def _or_rejection(function: Callable[..., _T], *arguments: Any) -> _T | RejectedImage:
    try:
        return function(*arguments)
    except RejectedImage as error:
        return RejectedImage(error.reason, error.detail)  # Without the frames, which hold pixels.


def _origin(
    row: Row, image: StoredImage | Origin, hashes: _Hashes, labels_hash: int, record_bytes: int
) -> Origin:
    """The side file's entry for a record."""
    earlier_draw = row.match.drawn if row.match else None
    return Origin(
        id=row.id,
        drawn=earlier_draw if row.draw is None else row.split,
        group=row.group,
        source_hash=hashes.source,
        content_hash=hashes.content,
        size=row.size,
        version=row.version,
        image_hash=hashes.image,
        labels_hash=labels_hash,
        record_bytes=record_bytes,
        encoding=image.encoding,
        height=image.height,
        width=image.width,
    )


def _bytes_of(chunk: list[Row]) -> int:
    return sum(map(_memory_of, chunk))


def _memory_of(row: Row) -> int:
    is_read = row.size <= MAX_FILE_BYTES and (row.origin is None or row.annotation)
    read = row.size if is_read else 0
    return max(read, row.predicted_bytes) + _BYTES_PER_ROW


def write_one_shard(
    destination: Destination,
    encoder: ImageEncoder,
    task: ShardTask,
    threads: int,
    *,
    advance: Callable[[int], None],
) -> Receipt | None:
    """What a worker process runs. This module loads no Beam."""
    return ShardWriter(destination, encoder, threads=threads, advance=advance).write(task)


def _chunks(task: ShardTask, max_rows: int) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    size = loads = 0
    for row in task.rows():
        chunk.append(row)
        size += _memory_of(row)
        # Old records are fetched many at a time.
        loads += row.origin is None or bool(row.annotation)
        is_full = size >= (_LARGE_CHUNK_BYTES if len(chunk) % _LANES else _CHUNK_BYTES)
        if is_full or loads >= max_rows:
            yield chunk
            chunk, size, loads = [], 0, 0
    if chunk:
        yield chunk
