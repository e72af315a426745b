"""The lock on a live run's folder, which keeps a second run from replacing its model."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfrecord_kit.errors import option
from tfrecord_kit.storage import is_remote, join, storage_for
from tfrecord_kit.storage.lock import Holder, Lock
from trainers.backends.interface import Backend
from trainers.errors import RunError
from trainers.run.reporting import Reporter

LOCK_FOLDER = ".tfrk-lock"


class RunLock:
    def __init__(self, folder: str, model: str, reporter: Reporter) -> None:
        self._folder, self._reporter, self._has_waited = folder, reporter, False
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        name = f"{model}, in process {os.getpid()} on {socket.gethostname()}, since {since}"
        self._lock = Lock(join(folder, LOCK_FOLDER), name=name, on_held=self._on_held)

    def wait_until_free(self) -> None:
        """Waits for another run's lock to lapse. Every worker does so before its devices start:
        that run may hold the TPU, and a wait inside a collective operation would time out."""
        self._lock.wait_until_free()

    @contextmanager
    def taken(self, backend: Backend) -> Iterator[Lock | None]:
        """Takes the lock for all of the job's workers. Only the chief, which writes, gets it."""
        backend.from_every_worker(0)  # Or a slow worker would take its own chief for another run.
        if not backend.devices.is_chief:
            backend.from_every_worker(0)
            yield None
            return
        is_new = (
            not is_remote(self._folder) and storage_for(self._folder).stat(self._folder) is None
        )
        try:
            with self._lock:
                backend.from_every_worker(0)
                yield self._lock
        finally:
            if is_new:
                with suppress(OSError):  # A run that was refused leaves no empty folder.
                    os.rmdir(self._folder)

    def _on_held(self, holder: Holder) -> None:
        if holder.is_alive:
            raise RunError(
                f"{self._folder}: another run is training here ({holder.name}). Stop it, wait for "
                f"it to end, or give another {option('out')}."
            )
        if not self._has_waited:
            self._has_waited = True
            self._reporter.say(
                f"Another run has held {self._folder} ({holder.name}). If it was killed, its "
                "hold lapses within a minute, and this one goes on."
            )
