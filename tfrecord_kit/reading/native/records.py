"""Records in memory: a window, or a whole cache."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.format.records import DamagedRecordError
from tfrecord_kit.reading.native.kernels.framing import FOOTER_BYTES, HEADER_BYTES
from tfrecord_kit.reading.native.kernels.spans import copy_spans
from tfrecord_kit.reading.native.shard_reads import RecordRun
from tfrecord_kit.reading.order.blocks import concatenated_ranges

_NO_BYTES = np.empty(0, np.uint8)
_FIRST_ROW, _SHARD = 0, 1  # Of a run. Its first record's number and offset follow.


class Records:
    """Records in one buffer, so that a compiled loop can reach any of them."""

    def __init__(
        self, stored: StoredDataset, data: Bytes, runs: Sequence[RecordRun], starts: Sequence[int]
    ) -> None:
        """`starts` says, for each run, where in `data` its bounds count from."""
        self._stored, self.data = stored, data
        places = np.array([(r.length, r.shard, r.record, r.offset) for r in runs], np.int64)
        lengths, shards, records, offsets = places.reshape(-1, 4).T
        bounds = np.concatenate([np.empty(0, np.int64), *[run.bounds for run in runs]])
        first_rows = np.cumsum(lengths) - lengths
        first_bounds = first_rows + np.arange(len(runs))
        self._origins: Integers = np.stack(
            [first_rows, shards, records, offsets + bounds[first_bounds]]
        )
        bounds += np.repeat(np.array(starts, np.int64), lengths + 1)
        at = concatenated_ranges(first_bounds, lengths)
        self._payloads: Integers = np.stack(
            [bounds[at] + HEADER_BYTES, bounds[at + 1] - FOOTER_BYTES], 1
        )

    @classmethod
    def copied(
        cls, stored: StoredDataset, runs: Iterable[RecordRun], expected_bytes: float
    ) -> Self:
        # Only what is written to takes memory, so room to spare costs nothing.
        data, used, kept, starts = np.empty(int(expected_bytes * 1.25), np.uint8), 0, [], []
        for run in runs:
            begin, end = run.bounds.item(0), run.bounds.item(-1)
            if used + end - begin > len(data):
                data.resize(int((used + end - begin) * 1.25), refcheck=False)
            data[used : used + end - begin] = run.data[begin:end]
            kept.append(run._replace(data=_NO_BYTES))  # So that its own memory is freed.
            starts.append(used - begin)
            used += end - begin
        return cls(stored, data[:used], kept, starts)

    @staticmethod
    def picked(parts: Sequence[tuple["Records", Integers]]) -> "Records":
        """A copy of some rows of each of several, end to end."""
        spans = [records.spans(rows) for records, rows in parts]
        lengths = np.concatenate([own[:, 1] - own[:, 0] for own in spans])
        ends, at = np.cumsum(lengths), 0
        starts, data = ends - lengths, np.empty(ends[-1], np.uint8)
        for (records, rows), own in zip(parts, spans, strict=True):
            copy_spans(records.data, own, data, starts[at : (at := at + len(rows))])
        places = np.concatenate([records._places(rows) for records, rows in parts], 1)  # noqa: SLF001
        picked = copy.copy(parts[0][0])
        origins = np.vstack([np.arange(at), places])  # Each row is a run.
        vars(picked).update(data=data, _payloads=np.stack([starts, ends], 1), _origins=origins)
        return picked

    def __len__(self) -> int:
        return len(self._payloads)

    def spans(self, rows: Integers) -> Integers:
        """Where each record's Example begins and ends in `data`."""
        return self._payloads[rows]

    def shards(self, rows: Integers) -> Integers:
        shards: Integers = self._origins[_SHARD, self._origins_of(rows)]
        return shards

    def payload(self, row: int) -> bytes:
        return bytes(self.data[slice(*self._payloads[row])])

    def fault(self, row: int, reason: str) -> DamagedRecordError:
        shard, record, offset = self._places(np.array([row]))[:, 0].tolist()
        return DamagedRecordError(self._stored.shards[shard].path, record, offset, reason)

    def _places(self, rows: Integers) -> Integers:
        """Each row's shard, number in that shard, and offset: [3, rows]."""
        first_rows, shards, records, offsets = self._origins[:, self._origins_of(rows)]
        offsets += self._payloads[rows, 0] - self._payloads[first_rows, 0]
        return np.stack([shards, records + rows - first_rows, offsets])

    def _origins_of(self, rows: Integers) -> Any:
        return self._origins[_FIRST_ROW].searchsorted(rows, side="right") - 1
