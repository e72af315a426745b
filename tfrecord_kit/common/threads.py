"""Spreads work over threads, keeping its order and bounding its memory."""

import atexit
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar, cast

from tfrecord_kit.common import deadline
from tfrecord_kit.common.signals import stall_check
from tfrecord_kit.errors import TfrecordKitError

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

_POLL_SECONDS = 0.1
_SECONDS_TO_ABANDON = 2.0
_SECONDS_TO_UNWIND = 10.0


class _ThisThread(threading.local):
    is_map_thread = False
    checks: tuple[Callable[[], None], ...] = ()  # Each raises if this thread should stop waiting.


_this_thread = _ThisThread()
_open: set["_SharedGenerator"] = set()
_inherited: list[object] = []
_exiting = False


class _MapThread(threading.Thread):
    """A thread of `ordered_map`. A daemon, since an executor would finish its queue at exit."""

    def __init__(self, function: Callable[[Any], Any], calls: SimpleQueue[Any]) -> None:
        super().__init__(name="tfrk-map", daemon=True)
        self._function, self._calls = function, calls
        self.is_unwanted = False

    def _check_is_wanted(self) -> None:
        if self.is_unwanted:
            raise CancelledError

    def run(self) -> None:
        _this_thread.is_map_thread, _this_thread.checks = True, (self._check_is_wanted,)
        for future, item in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._function(item))
                except BaseException as error:
                    future.set_exception(error)
            del future, item  # Or their memory would stay while the thread waits.


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    threads: int,
    max_items: int | None = None,
    max_bytes: int = 0,
    bytes_of: Callable[[T], int] = lambda _: 0,
    interrupt: Callable[[], None] = lambda: None,
    may_stall: bool = False,
) -> Generator[R, None, None]:
    """`map` on threads. It works ahead within both limits, and on one item however large it is.

    `max_items` is two for each thread unless given. Closing the generator, like an error, drops
    the calls that haven't begun and waits for the others, which `interrupt` may cut short.
    With `may_stall`, for calls that only read, any that don't end soon are left behind.
    """
    max_items = max_items or 2 * threads
    pending: deque[tuple[Future[R], int]] = deque()
    held = 0
    calls: SimpleQueue[tuple[Future[R], T] | None] = SimpleQueue()
    pool: list[_MapThread] = []
    try:
        for item in items:
            size = bytes_of(item)
            while pending and (len(pending) >= max_items or held + size > max_bytes):
                held -= pending[0][1]
                yield _result(pending.popleft()[0])
            pending.append((Future(), size))
            calls.put((pending[-1][0], item))
            held += size
            if len(pool) < min(threads, len(pending)):
                pool.append(_MapThread(function, calls))
                pool[-1].start()
        while pending:
            yield _result(pending.popleft()[0])
    finally:
        for future, _ in pending:
            future.cancel()
        interrupt()
        for thread in pool:
            thread.is_unwanted = True
            calls.put(None)
        if not sys.is_finalizing():  # By then, no other thread runs.
            _join(pool, _SECONDS_TO_ABANDON if may_stall else None)


def _result(future: Future[R]) -> R:
    while not future.done():
        for check in _this_thread.checks:
            check()
        with suppress(TimeoutError):
            future.exception(_POLL_SECONDS)
    return future.result()


def _join(threads: list[_MapThread], seconds: float | None) -> None:
    began = time.monotonic()
    for thread in filter(_MapThread.is_alive, threads):
        thread.join(None if seconds is None else max(began + seconds - time.monotonic(), 0))
        if thread.is_alive():
            deadline.abandon(thread)


class ThreadedIterator(Iterator[R]):
    """A generator that owns threads, in a form that is safe to hand to users.

    It is closed when it is dropped, or else at exit, even while another thread is waiting for it.
    """

    def __init__(self, generator: Generator[R, None, None]) -> None:
        self._running = _SharedGenerator(generator)
        self._stopped_by: str | None = None
        self.close = weakref.finalize(self, self._running.close)
        self.close.atexit = False

    def __next__(self) -> R:
        # An error ends a generator, and a notebook's loop, run again, would do nothing in silence.
        if self._stopped_by:
            raise TfrecordKitError(
                f"This iterator was stopped by {self._stopped_by}, and can't go on. Make a new "
                "one. In training, it goes on from the last batch."
            )
        try:
            return cast(R, self._running.advance())
        except BaseException as error:
            if not isinstance(error, StopIteration | SystemExit):
                self._stopped_by = type(error).__name__
            raise


class _SharedGenerator:
    """A generator that one thread at a time may advance, and any may close."""

    def __init__(self, generator: Generator[Any, None, None]) -> None:
        self._generator, self._turn = generator, threading.RLock()
        self._process: int | None = None  # In which it was started.
        self._is_closed = False
        _open.add(self)

    def advance(self) -> Any:
        if self._is_inherited():
            raise TfrecordKitError(
                "This iterator was started before the process forked, and its threads stayed in "
                "the parent. Call iter() in the child."
            )
        self._process = os.getpid()
        outer = _this_thread.checks
        try:
            _this_thread.checks = (*outer, self._check_is_open, stall_check())
            with self._turn:
                self._check_is_open()
                return next(self._generator)
        except CancelledError:
            if not self._is_closed:
                raise
            raise StopIteration from None
        finally:
            _this_thread.checks = outer

    def close(self) -> None:
        self._is_closed = True
        _open.discard(self)
        if self._is_inherited():
            _inherited.append(self._generator)  # Its clean-up would wait for the parent's locks.
        elif _this_thread.is_map_thread:
            # The garbage collector runs on any thread, and this one may be among those to wait for.
            with suppress(RuntimeError):  # At exit, no thread can be started.
                threading.Thread(target=self.close).start()
        elif self._turn.acquire(timeout=_SECONDS_TO_UNWIND):
            try:
                with suppress(ValueError):  # A signal's handler may be interrupting it.
                    self._generator.close()
            finally:
                self._turn.release()

    def _check_is_open(self) -> None:
        is_main = threading.get_ident() == threading.main_thread().ident
        if _exiting and not (is_main or _this_thread.is_map_thread):
            raise SystemExit  # Which ends a thread with no traceback.
        if self._is_closed:
            raise CancelledError

    def _is_inherited(self) -> bool:
        return self._process not in (None, os.getpid())


@atexit.register
def close_iterators() -> None:
    """Closes all at exit, when a thread returning from OpenCV or a kernel would abort Python."""
    global _exiting
    _exiting = True
    for running in _open.copy():
        running.close()


def owns_threads(
    function: Callable[P, Generator[R, None, None]],
) -> Callable[P, ThreadedIterator[R]]:
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> ThreadedIterator[R]:
        return ThreadedIterator(function(*args, **kwargs))

    return wrapped


class ByteBudget:
    """Memory that threads take turns to use, in the order in which they ask."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.reset()

    def reset(self) -> None:
        """Forgets the holders and the waiters, whose threads a forked child lacks."""
        self._held = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, num_bytes: int) -> Iterator[None]:
        """Waits for room. More than the limit is granted when nothing else is held.

        A holder must not ask again, or it may wait for itself.
        """
        ticket = object()

        def is_next_and_fits() -> bool:
            fits = not self._held or self._held + num_bytes <= self._limit
            return fits and self._queue[0] is ticket

        with self._changed:
            self._queue.append(ticket)
            try:
                self._changed.wait_for(is_next_and_fits)
                self._held += num_bytes
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._held -= num_bytes
                self._changed.notify_all()


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
