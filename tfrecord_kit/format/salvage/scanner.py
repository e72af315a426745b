"""Reads a stream of records without stopping at damage: it reports each spot and carries on."""

import io
from collections.abc import Iterator
from typing import NamedTuple

from tfrecord_kit.format.compression import DamagedStreamError
from tfrecord_kit.format.records import (
    FOOTER,
    FRAMING_BYTES,
    HEADER,
    MAX_RECORD_BYTES,
    crc32c,
    masked_crc,
    payload_length,
)
from tfrecord_kit.format.salvage.headers import find_header, unmask

MAX_GAP_BYTES = 256 << 20
"""How far to search a file with no valid first header, before calling it no TFRecord."""

NO_TFRECORD = "has no valid header, and none follows, so this is probably not a TFRecord file"
NO_END = 1 << 63
_STEP = 1 << 20
_REMAINS_BYTES = 8 << 20


class Damage(NamedTuple):
    reason: str  # Continues the words "record 7 at byte 123".
    remains: bytes = b""  # The last of the bytes up to the next record, which may hold an id.


class Scanner:
    """Iterates over (offset, payload or Damage), with memory for one record and one chunk.

    `chunks` are the bytes from offset `start` on. The scan ends before the first record at or
    past `stop`, and `offset` then says where that is.
    """

    def __init__(
        self,
        chunks: Iterator[bytes],
        *,
        start: int = 0,
        stop: int = NO_END,
        stored_size: int | None = None,
    ) -> None:
        """`stored_size` is the size of a plain file; a compressed stream's is unknown."""
        self.offset = start
        self._window = _Window(chunks, start)
        self._stop, self._size = stop, stored_size
        self._checked_in_vain = 0

    def skip_to_a_record(self) -> None:
        """Moves to the next record, for a scan that starts in the middle of a file."""
        self.offset, _ = self._search(self.offset, limit=self._stop)

    def __iter__(self) -> Iterator[tuple[int, bytes | Damage]]:
        window = self._window
        while self.offset < self._stop:
            yield from self._buffered_records()
            offset = self.offset
            if offset >= self._stop:
                return
            if not window.read(offset, 1):
                if window.failure:
                    yield offset, Damage(window.failure)
                return
            yield offset, self._next_record()

    def _buffered_records(self) -> Iterator[tuple[int, bytes]]:
        """The fast path: intact records that are wholly in memory."""
        data, base = self._window.data, self._window.start
        at, last = self.offset - base, min(len(data) - FRAMING_BYTES, self._stop - base - 1)
        while at <= last:
            length, length_crc = HEADER.unpack_from(data, at)
            end = at + HEADER.size + length
            if end + FOOTER.size > len(data) or masked_crc(data[at : at + 8]) != length_crc:
                break
            payload = data[at + HEADER.size : end]
            if masked_crc(payload) != FOOTER.unpack_from(data, end)[0]:
                break
            yield base + at, payload
            at = end + FOOTER.size
        self.offset = base + at

    def _next_record(self) -> bytes | Damage:
        window, offset = self._window, self.offset
        header = window.read(offset, HEADER.size)
        if len(header) < HEADER.size:
            return self._cut_off("is cut off" if offset else NO_TFRECORD)
        length = payload_length(header)
        if length is None:
            return self._skip_bad_header(HEADER.unpack(header)[0])
        if length > MAX_RECORD_BYTES:
            return self._skip_oversized(length)
        end = offset + length + FRAMING_BYTES
        window.hold(offset, end + HEADER.size)
        if window.end < end:
            resumed, remains = self._search(offset + 1)
            if resumed == window.end:
                return self._cut_off("is cut off", remains)
            self.offset = resumed
            return Damage("is shorter than its length says", remains)
        first, last = offset + HEADER.size, end - FOOTER.size
        if window.crc32c(first, last) == unmask(FOOTER.unpack(window.slice(last, end))[0]):
            self.offset = end
            return window.slice(first, last)
        return Damage("fails its checksum", self._skip_bad_payload(end))

    def _cut_off(self, reason: str, remains: bytes = b"") -> Damage:
        self.offset = NO_END
        return Damage(self._window.failure or reason, remains)

    def _skip_bad_header(self, claimed: int) -> Damage:
        offset = self.offset
        end = offset + claimed + FRAMING_BYTES
        if 0 < claimed <= _REMAINS_BYTES:  # Perhaps only the length's checksum was hit.
            self._window.hold(offset, end + HEADER.size)
            if self._starts_record(end):
                return Damage("has a damaged length", self._skip_bad_payload(end))
        damage = self._skip_gap("has a damaged length")
        if offset == 0 and self.offset >= self._window.end:
            return self._cut_off(NO_TFRECORD, damage.remains)
        return damage

    def _skip_oversized(self, length: int) -> Damage:
        reason = f"claims {length:,} bytes, over the limit of 1 GiB"
        end = self.offset + length + FRAMING_BYTES
        if self._size is not None and end <= self._size:
            self.offset = end
            return Damage(reason)
        return self._skip_gap(reason)

    def _skip_gap(self, reason: str) -> Damage:
        limit = MAX_GAP_BYTES if self.offset == 0 else NO_END
        self.offset, remains = self._search(self.offset + 1, limit=limit)
        if self.offset >= limit:
            return self._cut_off(reason)
        return Damage(reason, remains)

    def _skip_bad_payload(self, end: int) -> bytes:
        """Moves past a record that claims to reach `end`, and returns its remains."""
        window, offset = self._window, self.offset
        remains = window.slice(max(offset, end - _REMAINS_BYTES), end)
        # Headers that overlap each other could have the same bytes checked without end.
        self._checked_in_vain += end - offset
        if self._checked_in_vain > 4 * end + _REMAINS_BYTES:
            self.offset = end
            return remains
        if not self._starts_record(end):
            self.offset, remains = self._search(offset + 1)
            return remains
        # The length looks right, yet a deletion may have pulled whole records into its span.
        # Those lead exactly to `end`, which records that are merely part of the payload don't.
        self.offset = end
        inner = find_header(window.data, offset + 1 - window.start, end - window.start)
        if inner is not None and self._leads_to(inner + window.start, end):
            self.offset = inner + window.start
        return remains[: max(0, len(remains) - (end - self.offset))]

    def _starts_record(self, offset: int) -> bool:
        header = self._window.slice(offset, offset + HEADER.size)
        return offset == self._window.end or payload_length(header) is not None

    def _leads_to(self, offset: int, end: int) -> bool:
        while offset < end:
            length = payload_length(self._window.slice(offset, offset + HEADER.size))
            if length is None:
                return False
            offset += length + FRAMING_BYTES
        return offset == end

    def _search(self, offset: int, limit: int = NO_END) -> tuple[int, bytes]:
        """The next header's offset, or else `limit` or the end; and the last bytes before it."""
        window, origin = self._window, offset
        while offset < limit:
            stop = min(offset + _STEP, limit)
            window.hold(max(origin, offset - _STEP), stop + HEADER.size)
            found = find_header(window.data, offset - window.start, stop - window.start)
            offset = min(stop, window.end) if found is None else window.start + found
            if offset < stop:
                break
        return offset, window.slice(max(origin, window.start, offset - _REMAINS_BYTES), offset)


class _Window:
    """The part of a stream that is in memory. It only moves forward."""

    def __init__(self, chunks: Iterator[bytes], start: int) -> None:
        self.data, self.start = b"", start
        self.failure: str | None = None
        self._chunks = chunks
        self._exhausted = False

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def hold(self, start: int, end: int) -> None:
        """Reads on until it has the bytes from `start` to `end`, or all that there are."""
        reached = self.end
        if end <= reached or self._exhausted:
            return
        grown = io.BytesIO()  # Unlike joining chunks, this never holds a large record twice.
        grown.write(memoryview(self.data)[start - self.start :])
        while reached < end and (chunk := self._next_chunk()):
            grown.write(memoryview(chunk)[max(0, start - reached) :])
            reached += len(chunk)
        self.data = grown.getvalue()
        self.start = reached - len(self.data)

    def read(self, offset: int, length: int) -> bytes:
        self.hold(offset, offset + length)
        return self.slice(offset, offset + length)

    def slice(self, start: int, end: int) -> bytes:
        return self.data[start - self.start : end - self.start]

    def crc32c(self, start: int, end: int) -> int:
        crc = 0
        for at in range(start, end, _STEP):
            crc = crc32c(self.slice(at, min(at + _STEP, end)), crc)
        return crc

    def _next_chunk(self) -> bytes:
        try:
            chunk = next(filter(None, self._chunks), b"")
        except DamagedStreamError as error:
            chunk = b""
            self.failure = f"can't be read: the {error.compression} stream {error.cause}"
        self._exhausted = not chunk
        return chunk
