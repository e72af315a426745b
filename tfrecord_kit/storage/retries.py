"""Time limits that count only waiting, so that a slow transfer finishes and a stalled one fails."""

import random
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

_T = TypeVar("_T")

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 60
_RETRY_SECONDS = 120
# Until a server has answered once, silence more likely means no network than a passing fault.
_FIRST_CONTACT_SECONDS = 10
_MOST_UNSENT_BYTES = 256 << 10
# A first pause of a second, as is usual, would hold up a whole window of reads.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 16


def is_passing(status: int) -> bool:
    """Whether an HTTP status says that the same request may succeed later."""
    return status in (408, 429, 500, 502, 503, 504)


class RetryPolicy:
    """How long to wait for a server, and when to give up. `timeout` is (connecting, silence)."""

    def __init__(self) -> None:
        self.timeout = (_CONNECT_SECONDS, _IDLE_SECONDS)
        self._retry_seconds = _FIRST_CONTACT_SECONDS

    def note_contact(self, *_: Any, **__: Any) -> None:
        self._retry_seconds = _RETRY_SECONDS

    def retry(self, request: Callable[[], _T], may_pass: Callable[[Exception], bool]) -> _T:
        """Repeats a request that fails in a way that may pass. Raises the last failure."""
        pause_or_raise = self.backoff()
        while True:
            try:
                return request()
            except Exception as error:
                if not may_pass(error):
                    raise
                pause_or_raise(error)

    def backoff(self) -> Callable[[Exception], None]:
        """One request's handler of failures. It pauses, until pauses and time-outs are too long."""
        waited, longest, attempt_began = 0.0, _FIRST_PAUSE_SECONDS, time.monotonic()

        def pause_or_raise(error: Exception) -> None:
            nonlocal waited, longest, attempt_began
            if _is_time_out(error):
                waited += min(time.monotonic() - attempt_began, _IDLE_SECONDS)
            waited += (pause := random.uniform(0, longest))
            if waited > self._retry_seconds:
                raise error
            time.sleep(pause)
            longest, attempt_began = min(2 * longest, _LONGEST_PAUSE_SECONDS), time.monotonic()

        return pause_or_raise


def use_idle_timeout(pool: Any) -> None:
    """Makes a pool's sends time out only when they stall.

    urllib3 would give the whole body of a request only as long as it gives to connecting.
    """

    class IdleTimeoutConnection(pool.ConnectionCls):
        def connect(self) -> None:
            super().connect()
            # Megabytes could still be leaving the kernel while we count the server as silent.
            with suppress(AttributeError, OSError):  # Not every system has the option.
                self.sock.setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES
                )

        def send(self, data: bytes) -> None:
            if self.sock is None:
                self.connect()
            # A proxy's tunnel and the TLS handshake come after a send, and are part of connecting.
            limit = self.sock.gettimeout()
            self.sock.settimeout(_IDLE_SECONDS)
            rest = memoryview(data)
            while rest:
                rest = rest[self.sock.send(rest) :]
            self.sock.settimeout(limit)

    pool.ConnectionCls = IdleTimeoutConnection


def _is_time_out(error: BaseException | None) -> bool:
    """Each library on the way up wraps the socket's error in one of its own."""
    return error is not None and (
        isinstance(error, TimeoutError) or _is_time_out(error.__context__)
    )
