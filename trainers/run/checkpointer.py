"""Decides when to save a checkpoint, and keeps a recent one in memory for an emergency."""

import threading
import time

from trainers.backends.interface import Learner
from trainers.run.checkpoints import Snapshot, save_checkpoint, take_snapshot
from trainers.run.run_folder import CHECKPOINT, RunFolder
from trainers.run.run_state import RunState

_SHARE_OF_TIME_FOR_SNAPSHOTS = 0.01


class Checkpointer:
    """Saves the chief's checkpoints. Any thread may `flush`, even in the middle of a step."""

    def __init__(
        self, state: RunState, learner: Learner, folder: RunFolder, seconds_between: float
    ) -> None:
        self.saved_step = state.step
        self._state, self._learner, self._folder = state, learner, folder
        self._seconds_between = seconds_between
        self._saved_at = self._next_snapshot_at = time.monotonic()
        self._unsaved: Snapshot | None = None
        self._writing = threading.Lock()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds_between

    def save(self) -> None:
        self._take_snapshot()
        self.flush()
        self._saved_at = time.monotonic()

    def refresh_snapshot(self) -> None:
        if time.monotonic() >= self._next_snapshot_at:
            self._take_snapshot()

    def flush(self) -> None:
        """Writes the latest snapshot, unless that is written already."""
        with self._writing:
            snapshot, self._unsaved = self._unsaved, None
            if snapshot:
                save_checkpoint(self._folder.file_to_write(CHECKPOINT), snapshot)
                self.saved_step = snapshot.step

    def _take_snapshot(self) -> None:
        if self._learner.devices.is_chief:
            began = time.monotonic()
            self._unsaved = take_snapshot(self._state, self._learner)
            seconds = time.monotonic() - began
            self._next_snapshot_at = began + seconds / _SHARE_OF_TIME_FOR_SNAPSHOTS
