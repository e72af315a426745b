"""Progress on stderr: a bar on a terminal, an occasional line otherwise."""

import sys
import time
from contextlib import suppress
from typing import Self

_SECONDS_BETWEEN_LINES = 10.0


def say(line: str) -> None:
    """Writes to stderr. The work goes on if that has gone, as it does with an SSH session."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


class Progress:
    """A counter of work done. With `enabled=False` it shows nothing, as a library call should."""

    def __init__(
        self, title: str, *, total: int | None = None, unit: str = "images", enabled: bool = True
    ) -> None:
        self._title, self._total, self._unit, self._enabled = title, total, unit, enabled
        self._done = 0
        self._last_line = time.monotonic()
        self._bar = None
        if enabled and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=title, total=total, unit=f" {unit}", unit_scale=unit == "bytes", leave=False
            )

    def update(self, done: int, total: int | None = None) -> None:
        """Sets how much is done, and the total once it is known."""
        self._done, self._total = done, total or self._total
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.update(done - self._bar.n)
        elif self._enabled and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            of_total = f" of {self._total:,}" if self._total else ""
            say(f"{self._title}: {done:,}{of_total} {self._unit}")

    def advance(self, count: int = 1) -> None:
        self.update(self._done + count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
