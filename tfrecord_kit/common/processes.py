"""Spreads work over processes, for when one interpreter can't keep the cores busy.

multiprocessing would run the caller's script again in each child. Its children, and loky's, outlive
a parent that is killed. These import only what a call needs, and stop when their input closes.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle

from tfrecord_kit.common.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_TO_UNWIND = 3.0
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # Or each child would start one for every core, and use none.
    # glibc would give each chunk's memory back, and the next would fault it in page by page.
    "MALLOC_MMAP_THRESHOLD_": "32000000",
    "MALLOC_TOP_PAD_": "32000000",
}
# Ctrl-C is the parent's to handle.
_START = """
import importlib, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
descriptor, package, *sys.path[:] = sys.argv[1:]
importlib.import_module(package)
del sys.path[0]
from tfrecord_kit.common.processes import serve
serve(int(descriptor))
"""


class WorkerLostError(Exception):
    """A worker ended in the middle of a call. The caller says what the user can do about it."""


class Worker:
    """A child process that runs one call at a time.

    `package` is the one of ours that it needs, which goes before any namesake on the path.
    """

    def __init__(self, package: str = "tfrecord_kit") -> None:
        self._channel, theirs = Pipe()
        arguments = [str(theirs.fileno()), package, str(Path(__file__).parents[2]), *sys.path]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                stdin=subprocess.PIPE,
                stdout=2,  # Whatever a library prints must stay out of a command's output.
                pass_fds=[theirs.fileno()],
                env=_ENVIRONMENT | os.environ,
            )

    def call(
        self,
        function: Callable[..., R],
        *arguments: Any,
        advance: Callable[[int], None] | None = None,
    ) -> R:
        """Returns or raises what `function` does. It gets `advance` too, which runs here."""
        with suppress(ConnectionError):  # The missing reply tells the same story.
            self._channel.send_bytes(cloudpickle.dumps((function, arguments, bool(advance))))
        while True:
            try:
                kind, value = self._channel.recv()
            except (EOFError, OSError):
                raise WorkerLostError(f"ended with status {self._process.wait()}") from None
            if kind == "result":
                return cast(R, value)
            if kind == "error":
                raise value
            if advance:
                advance(value)

    def stop(self) -> None:
        """Interrupts the call, which gets a moment to clean up. Any thread may ask."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def close(self) -> None:
        self.stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_UNWIND)
        self._process.kill()
        self._process.wait()
        self._channel.close()


def process_map(
    function: Callable[[T], R], items: Iterable[T], *, processes: int
) -> Generator[R, None, None]:
    """Like `ordered_map`, except that closing it, or an error, interrupts the running calls."""
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def run(item: T) -> R:
        worker = idle.get()
        try:
            return worker.call(function, item)
        finally:
            idle.put(worker)

    with ExitStack() as ends, ExitStack() as stops:
        for _ in range(processes):
            idle.put(worker := ends.enter_context(closing(Worker())))
            stops.callback(worker.stop)
        yield from ordered_map(
            run, items, threads=processes, max_items=4 * processes, interrupt=stops.close
        )


def serve(descriptor: int) -> None:
    """The child's loop: runs each call that arrives, until the parent stops it."""
    channel = Connection(descriptor)

    def reply(kind: str, value: object) -> None:
        channel.send_bytes(cloudpickle.dumps((kind, value)))

    def follow_parent() -> None:
        os.read(0, 1)
        signal.pthread_kill(main_thread, signal.SIGUSR1)
        time.sleep(_SECONDS_TO_UNWIND)
        os._exit(1)

    main_thread = threading.get_ident()
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    with suppress(SystemExit), suppress(EOFError, ConnectionError):
        threading.Thread(target=follow_parent, daemon=True).start()
        while request := channel.recv_bytes():
            try:
                function, arguments, advances = cloudpickle.loads(request)
                keywords = {"advance": lambda count: reply("advance", count)} if advances else {}
                reply("result", function(*arguments, **keywords))
            except Exception as error:
                error.add_note("".join(traceback.format_exception(error)))
                reply("error", error)
    os._exit(0)  # Without waiting for threads that are still decoding or reading.
