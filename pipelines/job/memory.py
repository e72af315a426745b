"""Bounds the memory that images take at once, over all the threads and processes that write."""

import ctypes
import os
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Literal, cast

from pipelines.job.monitor import StoppedError
from tfrecord_kit.common.threads import ByteBudget

READ_AHEAD_BYTES = 400_000_000
_SMALL_BYTES = 8_000_000  # So little for each thread needs no turn, and waits for none.
_BYTES_WORTH_TRIMMING = 64_000_000
_SECONDS_TO_STOP_SERVING = 0.05
_LONGEST_TMPDIR = 80  # A socket's whole path may have 103 bytes.

# Whoever holds a large file may then ask to decode it, but never the reverse.
_Use = Literal["large_file", "decoding"]
_BUDGETS = {"large_file": ByteBudget(250_000_000), "decoding": ByteBudget(1_500_000_000)}


@dataclass(frozen=True, kw_only=True)
class Admission:
    """Makes an image wait for room in this process's budgets, or in those at `address`."""

    check_running: Callable[[], None]  # Raises StoppedError, so that a queue empties at once.
    address: str | None = None
    processes: int = 1  # How many share the budgets.

    def decoding(self, num_bytes: int) -> AbstractContextManager[None]:
        return self._decoding(num_bytes) if num_bytes > _SMALL_BYTES else nullcontext()

    def large_file(self, num_bytes: int) -> AbstractContextManager[None]:
        return self.holding("large_file", num_bytes) if num_bytes > _SMALL_BYTES else nullcontext()

    @contextmanager
    def _decoding(self, num_bytes: int) -> Iterator[None]:
        with self.holding("decoding", num_bytes):
            try:
                yield
            finally:
                if num_bytes > _BYTES_WORTH_TRIMMING:
                    _trim_heap()

    @contextmanager
    def holding(self, use: _Use, num_bytes: int) -> Iterator[None]:
        if self.address is None:
            with _BUDGETS[use].holding(num_bytes):
                self.check_running()
                yield
            return
        # The room is held for as long as the connection, so a process that dies gives it back.
        with socket.socket(socket.AF_UNIX) as parent:
            parent.connect(self.address)
            parent.sendall(f"{use} {num_bytes}\n".encode())
            if not parent.recv(1):
                raise StoppedError
            yield

    @contextmanager
    def shared_among(self, processes: int) -> Iterator["Admission"]:
        """Within this, child processes can draw on this process's budgets."""
        with ExitStack() as stack:
            # Only its owner can enter the folder, so no other user can hold up the job.
            parent = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR else None
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrk-", dir=parent))
            address = os.path.join(folder, "memory")
            server = stack.enter_context(_BudgetServer(address, self))
            threading.Thread(target=server.serve_forever, args=[_SECONDS_TO_STOP_SERVING]).start()
            stack.callback(server.shutdown)
            yield replace(self, check_running=lambda: None, address=address, processes=processes)


def _trim_heap() -> None:
    """glibc keeps what a thread frees for that thread: 400 MB each, after a 99-megapixel PNG."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _BudgetServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, address: str, admission: Admission) -> None:
        super().__init__(address, _BudgetRequest)
        self.admission = admission


class _BudgetRequest(socketserver.StreamRequestHandler):
    server: _BudgetServer

    def handle(self) -> None:
        with suppress(StoppedError, OSError, ValueError):  # The job or the child has ended.
            use, num_bytes = self.rfile.readline().decode().split()
            with self.server.admission.holding(cast(_Use, use), int(num_bytes)):
                self.wfile.write(b"\n")
                self.rfile.read()
