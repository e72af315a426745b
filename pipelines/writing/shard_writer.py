"""Writes shards with one process's threads: read, check, normalise and frame, in hash order."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from pipelines.job.destination import Destination
from pipelines.job.encoder import ImageEncoder
from pipelines.planning.shard_task import ShardTask
from pipelines.writing.chunks import ChunkEncoder, EncodedChunk, chunks_of, hashes_of, origin_of
from pipelines.writing.old_records import old_labels
from pipelines.writing.receipt import Receipt, encode_receipt, finished_receipt
from pipelines.writing.tally import RecordTally
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import StorageError
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.storage import is_remote, storage_for

_CHUNKS_PER_THREAD = 4
_BASE_BYTES_AHEAD = 32_000_000
_BYTES_AHEAD_PER_THREAD = 16_000_000


class _OvertakenError(Exception):
    """Another run of the same build has finished this shard, or with no receipt the dataset."""

    def __init__(self, receipt: Receipt | None) -> None:
        self.receipt = receipt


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
            if not (row.match and row.match.is_recorded):
                hashes = hashes_of(origin)
                origin = origin_of(row, origin, hashes, origin.labels_hash, origin.record_bytes)
            label = labels[len(tally.origins)] if labels else row.stored_label
            tally.note_record(row, origin, records.label, label)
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

    def _encoded_chunks(self, task: ShardTask) -> Generator[EncodedChunk, None, None]:
        requests = storage_for(task.first_path()).parallel_requests
        if task.shard.has_base:
            requests = max(requests, self._destination.storage.parallel_requests)
        threads = self._threads + requests - 1
        # Where a read is a round trip, each image gets a thread of its own to wait in.
        max_rows = 1 if requests > 1 else max(1, task.num_rows // (_CHUNKS_PER_THREAD * threads))
        core = self._cores if requests > 1 else nullcontext()
        encode = ChunkEncoder(self._destination, self._encoder, task.shard.records, core).encode
        budget = self._encoder.budget
        max_bytes = min(
            _BASE_BYTES_AHEAD + _BYTES_AHEAD_PER_THREAD * self._threads,
            budget.read_ahead_bytes,
        )
        # Among many processes the share is small, and must still hold a chunk for each thread.
        every_chunk = chunks_of(task, max_rows, max_bytes // (self._threads + 1))
        for fits, chunks in groupby(every_chunk, lambda chunk: chunk.num_bytes <= max_bytes):
            if not fits:
                for chunk in chunks:  # Held until it is written, so nothing may wait behind it.
                    with budget.holding("large_file", chunk.num_bytes):
                        yield encode(chunk)
            elif threads == 1:  # Each is then written while it is still in the CPU's cache.
                yield from map(encode, chunks)
            else:
                yield from ordered_map(
                    encode,
                    chunks,
                    threads=threads,
                    max_items=_CHUNKS_PER_THREAD * threads,
                    max_bytes=max_bytes,
                    bytes_of=attrgetter("num_bytes"),
                )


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
