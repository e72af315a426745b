"""A row for each good record, in temporary files, so that memory doesn't grow with the data."""

import os
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tfrecord_kit.checking.scan.record_check import CheckedRecord, id_text

ROW = np.dtype(
    [
        ("digest", "<u8"),  # Of the image.
        ("record", "<i8"),  # Counted from the log's first.
        ("offset", "<i8"),
        ("id_start", "<i8"),
        ("id_bytes", "<i4"),
        ("size", "<i4"),  # With the framing.
        ("label", "<i4"),
    ]
)
_PACKED_ROW = struct.Struct("<Qqqqiii")
_ROWS_AT_ONCE = 1 << 16

Rows = NDArray[np.void]


class RecordLog(NamedTuple):
    """One task's rows. The index, the repaired copy and the duplicates all come from them."""

    path: str
    span: range  # Which of the file's rows.
    first_record: int = 0  # Its number in the shard.

    def rows(self) -> Iterator[Rows]:
        for start in self.span[::_ROWS_AT_ONCE]:
            count = min(_ROWS_AT_ONCE, self.span.stop - start)
            yield np.fromfile(self.path, ROW, count, offset=start * ROW.itemsize)

    def id_of(self, row: np.void) -> str:
        with open(self.path + ".ids", "rb") as stream:
            stream.seek(int(row["id_start"]))
            return id_text(stream.read(int(row["id_bytes"])))


class LogWriter:
    """Adds a task's rows to its thread's files: deleting a pair per task could outlast the scan."""

    def __init__(self, folder: str) -> None:
        self.path = path = os.path.join(folder, f"{os.getpid()}-{threading.get_ident()}")
        self._rows, self._ids = open(path, "ab"), open(path + ".ids", "ab")  # noqa: SIM115
        self._first_row, self._id_start = self._rows.tell() // ROW.itemsize, self._ids.tell()

    def add(self, record: int, offset: int, size: int, checked: CheckedRecord) -> None:
        digest, id_bytes = xxh3_64_intdigest(checked.image or b""), self._ids.write(checked.id)
        self._rows.write(
            _PACKED_ROW.pack(
                digest, record, offset, self._id_start, id_bytes, size, checked.label_number
            )
        )
        self._id_start += id_bytes

    def written(self) -> RecordLog:
        return RecordLog(self.path, range(self._first_row, self._rows.tell() // ROW.itemsize))

    def close(self) -> None:
        with self._rows, self._ids:
            pass
