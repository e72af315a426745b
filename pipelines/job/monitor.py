"""The line between a launcher and the steps that run in its process: progress, Ctrl-C, result."""

import threading
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from pipelines.summary import ShardSummary
from tfrecord_kit.common.progress import Progress


class StoppedError(Exception):
    """Unwinds a step once the job has failed or was interrupted."""


class JobMonitor:
    """A job's progress bar and stop signal. It survives pickling here, and is silent elsewhere."""

    def __init__(self, *, show_progress: bool = False) -> None:
        self._show_progress = show_progress
        self._token = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._progress = Progress("", enabled=False)
        self._title = ""
        self._stopped = False
        self.summary: ShardSummary | None = None
        _MONITORS[self._token] = self

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return _find_monitor, (self._token,)

    def begin(self, title: str, *, unit: str, total: int | None = None) -> None:
        """Replaces the progress bar, unless that phase has already begun."""
        with self._lock:
            if title != self._title and not self._stopped:
                self._progress.__exit__()
                self._title = title
                self._progress = Progress(
                    title, total=total, unit=unit, enabled=self._show_progress
                )

    def advance(self, count: int) -> None:
        with self._lock:
            self.check_running()
            self._progress.advance(count)

    def count_read(self) -> None:
        """For a source that has to read each image in order to list it."""
        self.begin("Reading", unit="files")
        self.advance(1)

    def count_listed(self, count: int) -> None:
        if self._title != "Reading":
            self.begin("Listing", unit="files")
            self.advance(count)

    def check_running(self) -> None:
        if self._stopped:  # Beam's own threads would otherwise carry on after Ctrl-C.
            raise StoppedError("The job was stopped.")

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._progress.__exit__()


_MONITORS: weakref.WeakValueDictionary[str, JobMonitor] = weakref.WeakValueDictionary()


def _find_monitor(token: str) -> JobMonitor:
    return _MONITORS.get(token) or JobMonitor()
