"""Cuts a shard's rows into chunks, and takes a chunk from its files to framed records."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from pipelines.job.destination import Destination
from pipelines.job.encoder import ImageEncoder
from pipelines.planning.copies import content_hash
from pipelines.planning.records import RecordEncoder
from pipelines.planning.rows import Row
from pipelines.planning.shard_task import ShardTask
from pipelines.writing.old_records import old_images
from pipelines.writing.placing import Placed, load_mask, place
from pipelines.writing.tally import RecordTally
from tfrecord_kit.format.origins import Origin, source_hash
from tfrecord_kit.images import MAX_FILE_BYTES, RejectedImage, StoredImage

# A thread takes a chunk of images at a time, which the batch decoder needs.
_CHUNK_BYTES = 4_000_000
_LARGE_CHUNK_BYTES = 16_000_000  # Up to here it grows until each of the decoder's lanes has one.
_LANES = 4
_BYTES_PER_ROW = 2_000

_T = TypeVar("_T")
_Hashes = tuple[int, int, int]  # As an `Origin` has them: of the source, its content and the image.
_Made = tuple[StoredImage, _Hashes, Placed | None]


class Chunk(NamedTuple):
    rows: list[Row]
    num_bytes: int  # About the memory that it takes until it is written.


class EncodedChunk(NamedTuple):
    records: bytes
    tally: RecordTally


def chunks_of(task: ShardTask, max_loads: int, bytes_for_a_thread: int) -> Iterator[Chunk]:
    """Old records don't count as loads, since they are fetched many at a time."""
    rows: list[Row] = []
    size = loads = 0
    for row in task.rows():
        rows.append(row)
        is_loaded = _is_loaded(row)
        loads += is_loaded
        read = row.size if is_loaded and row.size <= MAX_FILE_BYTES else 0
        size += max(read, row.predicted_bytes) + _BYTES_PER_ROW
        may_grow = len(rows) % _LANES and size + size // len(rows) <= bytes_for_a_thread
        if loads >= max_loads or size >= (_LARGE_CHUNK_BYTES if may_grow else _CHUNK_BYTES):
            yield Chunk(rows, size)
            rows, size, loads = [], 0, 0
    if rows:
        yield Chunk(rows, size)


def _is_loaded(row: Row) -> bool:
    # An annotation is placed by its source's size and turn, which no record holds.
    return row.origin is None or bool(row.annotation)


@dataclass(frozen=True)
class ChunkEncoder:
    destination: Destination
    images: ImageEncoder
    records: RecordEncoder
    core: AbstractContextManager[object]  # Held while it works, where threads outnumber the cores.

    def encode(self, chunk: Chunk) -> EncodedChunk:
        parts: list[bytes] = []
        records, tally = self.records, RecordTally()
        is_spatial = records.label.is_spatial
        for row, made in zip(chunk.rows, self._made(chunk.rows), strict=True):
            if isinstance(made, RejectedImage):
                tally.note_reject(row, made.reason, made.detail)
                continue
            image, hashes, placed = made
            label: Any = None if is_spatial else row.stored_label
            matrix = None
            if placed:
                label, matrix = placed.value, placed.matrix
                tally.annotations.update(placed.counts)
            record, labels_hash = records.encode(row, image, label, matrix)
            parts += record
            entry = origin_of(row, image, hashes, labels_hash, sum(map(len, record)))
            tally.note_record(row, entry, records.label, label)
            for conversion in image.conversions:
                tally.conversions[conversion] += 1
        return EncodedChunk(b"".join(parts), tally)

    def _made(self, rows: list[Row]) -> list[_Made | RejectedImage]:
        origins = [row.origin for row in rows if row.origin and not _is_loaded(row)]
        if not (stored := old_images(origins, self.destination, self.records.image.key)):
            return self._from_sources(rows)
        fresh = iter(self._from_sources([row for row in rows if row.origin not in stored]))
        return [
            (stored[old], hashes_of(old), None)
            if (old := row.origin) and old in stored
            else next(fresh)
            for row in rows
        ]

    def _from_sources(self, rows: list[Row]) -> list[_Made | RejectedImage]:
        images = self.images
        loaded = [_or_rejection(images.load, row.image()) for row in rows]
        masks = [row.annotation and _or_rejection(load_mask, row, images) for row in rows]
        with self.core:
            files = zip(rows, loaded, images.open_together(loaded), masks, strict=True)
            return [_or_rejection(self._make, *file) for file in files]

    def _make(self, row: Row, loaded: Any, opened: Any, mask: Any) -> _Made:
        for file in (loaded, mask):
            if isinstance(file, RejectedImage):
                raise file
        image = self.images.normalise(opened)
        self.images.check_scale(image, row.id)
        stored = xxh3_64_intdigest(image.data)
        source = stored if image.data is loaded else source_hash(loaded)
        hashes = source, stored if image.is_bare_copy else content_hash(opened), stored
        return image, hashes, place(row, opened, mask, self.images) if row.annotation else None


def _or_rejection(function: Callable[..., _T], *arguments: Any) -> _T | RejectedImage:
    try:
        return function(*arguments)
    except RejectedImage as error:
        return RejectedImage(error.reason, error.detail)  # Without the frames, which hold pixels.


def hashes_of(origin: Origin) -> _Hashes:
    return origin.source_hash, origin.content_hash, origin.image_hash


def origin_of(
    row: Row, image: StoredImage | Origin, hashes: _Hashes, labels_hash: int, record_bytes: int
) -> Origin:
    """The side file's entry for a record."""
    earlier_draw = row.match.drawn if row.match else None
    source, content, stored = hashes
    return Origin(
        id=row.id,
        drawn=earlier_draw if row.draw is None else row.split,
        group=row.group,
        source_hash=source,
        content_hash=content,
        size=row.size,
        version=row.version,
        image_hash=stored,
        labels_hash=labels_hash,
        record_bytes=record_bytes,
        encoding=image.encoding,
        height=image.height,
        width=image.width,
    )
