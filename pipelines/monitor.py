"""The line between a launcher and the steps that run in its process: progress, Ctrl-C, result."""

import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pipelines.summary import ShardSummary
from tfrecord_kit.progress import Progress

_SECONDS_TO_UNWIND = 5.0


class StoppedError(Exception):
    """Unwinds a step once the job has failed or was interrupted."""


class Monitor:
    """Survives Beam's pickling within this process, and is silent in any other."""

    def __init__(self, *, show_progress: bool = False) -> None:
        self._show_progress = show_progress
        self._token = uuid.uuid4().hex
        self._state = threading.Condition()
        self._progress = Progress("", enabled=False)
        self._title = ""
        self._stopped = False
        self._steps_writing = 0
        self.summary: ShardSummary | None = None
        _MONITORS[self._token] = self

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return _find_monitor, (self._token,)

    def begin(self, title: str, *, unit: str, total: int | None = None) -> None:
        """Replaces the progress bar, unless that phase has already begun."""
        with self._state:
            if title != self._title and not self._stopped:
                self._progress.__exit__()
                self._title = title
                self._progress = Progress(
                    title, total=total, unit=unit, enabled=self._show_progress
                )

    def advance(self, count: int) -> None:
        with self._state:
            self.check()
            self._progress.advance(count)

    def check(self) -> None:
        if self._stopped:
            raise StoppedError("The job was stopped.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Marks work that `stop` waits for, since it has files and processes to clear away."""
        with self._state:
            self.check()
            self._steps_writing += 1
        try:
            yield
        finally:
            with self._state:
                self._steps_writing -= 1
                self._state.notify_all()

    def stop(self) -> None:
        with self._state:
            self._stopped = True
            self._progress.__exit__()
            self._state.wait_for(lambda: not self._steps_writing, _SECONDS_TO_UNWIND)


_MONITORS: weakref.WeakValueDictionary[str, Monitor] = weakref.WeakValueDictionary()


def _find_monitor(token: str) -> Monitor:
    return _MONITORS.get(token) or Monitor()
