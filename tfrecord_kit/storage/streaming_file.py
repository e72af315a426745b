"""A new file that goes to the disk while it is written, so that little is left to wait for."""

import errno
import fcntl
import io
import mmap
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL)
"""What FAT, SMB and FUSE mounts answer when asked for a hard link or a flush that they lack."""

_PART_BYTES = 4 << 20
_DIRECT = getattr(os, "O_DIRECT", 0)  # macOS has none.


class StreamingFile(io.RawIOBase):
    """One part fills while a thread writes the last, past the page cache where the disk allows.

    Through the cache, a shard takes several times the CPU, and evicts what others will read.
    """

    def __init__(self, path: str) -> None:
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._file = io.FileIO(path, "w")
        # Direct writes need memory that starts at a page.
        self._part, self._last_part = (memoryview(mmap.mmap(-1, _PART_BYTES)) for _ in range(2))
        self._filled = self._position = 0
        self._may_be_direct = bool(_DIRECT)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        taken = memoryview(data).cast("B")[: _PART_BYTES - self._filled]
        self._part[self._filled : self._filled + len(taken)] = taken
        self._filled += len(taken)
        self._position += len(taken)
        if self._filled == _PART_BYTES:
            self._await_last_part()
            self._writing = self._writer.submit(self._write_part, self._part)
            self._part, self._last_part, self._filled = self._last_part, self._part, 0
        return len(taken)

    def finish(self) -> None:
        """Writes the rest, and waits until the disk has it all."""
        self._await_last_part()
        self._write_through_cache(self._part[: self._filled])
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise

    def close(self) -> None:
        self._writer.shutdown()
        if hasattr(self, "_file"):
            self._file.close()
        super().close()

    def _await_last_part(self) -> None:
        if self._writing:
            self._writing.result()

    def _write_part(self, part: memoryview) -> None:
        if self._may_be_direct:
            try:
                fcntl.fcntl(self._file, fcntl.F_SETFL, _DIRECT)
                part = part[self._file.write(part) :]
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise
            self._may_be_direct = not part
        if part:
            self._write_through_cache(part)

    def _write_through_cache(self, data: memoryview) -> None:
        fcntl.fcntl(self._file, fcntl.F_SETFL, 0)
        while data:
            data = data[self._file.write(data) :]
