"""Time limits that count only waiting, so that a slow transfer finishes and a stalled one fails."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.api_core.exceptions import RetryError
from google.api_core.retry import exponential_sleep_generator
from google.cloud.storage.retry import DEFAULT_RETRY

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 60
_RETRY_SECONDS = 120
# Until GCS has answered once, silence more likely means no network than a passing fault.
_FIRST_CONTACT_SECONDS = 10
_MOST_UNSENT_BYTES = 256 << 10
# The library says which failures to retry. Its clock would count the time that a transfer took.
_RETRY_AT_ONCE = DEFAULT_RETRY.with_delay(initial=0, maximum=0).with_timeout(None)


class RetryPolicy:
    """When to retry and when to give up: the client library's `retry` and `timeout` arguments."""

    def __init__(self) -> None:
        self.timeout = (_CONNECT_SECONDS, _IDLE_SECONDS)
        self._retry_seconds = _FIRST_CONTACT_SECONDS

    def note_contact(self, *_: Any, **__: Any) -> None:
        self._retry_seconds = _RETRY_SECONDS

    def retry(self, request: Callable[..., Any]) -> Callable[..., Any]:
        """Repeats a request until the pauses and the time-outs add up to the limit."""

        def repeated(*arguments: Any, **keywords: Any) -> Any:
            # A first pause of a second, as is usual, would hold up a whole window of reads.
            pauses = exponential_sleep_generator(initial=0.05, maximum=16)
            waited, attempt_began = 0.0, time.monotonic()

            def pause_or_give_up(error: Exception) -> None:
                nonlocal waited, attempt_began
                if _is_time_out(error):
                    waited += min(time.monotonic() - attempt_began, _IDLE_SECONDS)
                waited += (pause := next(pauses))
                if waited > self._retry_seconds:
                    raise RetryError("Gave up", error) from error  # type: ignore[no-untyped-call]
                time.sleep(pause)
                attempt_began = time.monotonic()

            return _RETRY_AT_ONCE(request, on_error=pause_or_give_up)(*arguments, **keywords)

        return repeated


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
