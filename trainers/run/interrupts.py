"""Holds back Ctrl-C, and the signals of a preempted machine, until a checkpoint is written."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, Self

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_SECONDS_TO_RESPOND = 3.0


class HeldSignals:
    """Holds the first signal until `deliver`. Of later ones, only a second Ctrl-C gets through.

    The main thread may be stuck, on a stalled bucket or a worker that has gone. If it doesn't
    deliver in time, or leaves the block first, `rescue` is called and the signal is let through.
    """

    def __init__(self, rescue: Callable[[], None]) -> None:
        self.pending: int | None = None
        self._rescue, self._is_overdue = rescue, False
        self._handlers: dict[int, Any] = {}
        self._ended = threading.Event()
        self._watcher: threading.Thread | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        for number in _SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._hold)
        # No handler runs while the main thread is inside TensorFlow, but this socket is written.
        arrivals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        self._former_wakeup = signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        arguments = arrivals, dict(self._handlers)
        self._watcher = threading.Thread(target=self._watch, args=arguments, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        try:
            if self.pending:
                self._rescue()
        finally:
            if self._watcher:
                signal.set_wakeup_fd(self._former_wakeup)
                self._wakeup.shutdown(socket.SHUT_WR)
                self._watcher.join(_SECONDS_TO_RESPOND)
                self._wakeup.close()
            self.deliver()

    def deliver(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        number, self.pending = self.pending, None
        if number is not None:
            signal.raise_signal(number)
            if signal.getsignal(number) is signal.SIG_DFL:
                raise SystemExit(128 + number)  # A container's first process outlives the signal.

    def _hold(self, number: int, _frame: object) -> None:
        is_second_ctrl_c = self.pending is not None and number == signal.SIGINT
        self.pending = self.pending or number
        if is_second_ctrl_c or self._is_overdue:
            self.deliver()

    def _watch(self, arrivals: socket.socket, handlers: dict[int, Any]) -> None:
        with arrivals:
            numbers = (byte[0] for byte in iter(lambda: arrivals.recv(1), b""))
            if number := next((each for each in numbers if each in handlers), None):
                self._see_through(number, handlers[number])
            for _ in numbers:  # Python complains of a signal that it can't write.
                pass

    def _see_through(self, number: int, handler: Any) -> None:
        if self._ended.wait(_SECONDS_TO_RESPOND):
            return
        try:
            if self._handlers:
                self._rescue()
        finally:
            self._is_overdue = True
            if self._handlers:
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            is_interactive = hasattr(sys, "ps1")
            ends_python = handler is signal.default_int_handler and not is_interactive
            if (handler is signal.SIG_DFL or ends_python) and not self._ended.wait(
                _SECONDS_TO_RESPOND
            ):
                os._exit(128 + number)
