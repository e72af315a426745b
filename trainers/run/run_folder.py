"""The folder that --out names: its files, and the rule that none is overwritten unasked."""

import json
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import option
from tfrecord_kit.format.manifest import Changes
from tfrecord_kit.format.records import frame
from tfrecord_kit.storage import absolute, base_name, join, storage_for
from tfrecord_kit.storage.local import TEMPORARY_PREFIX
from tfrecord_kit.storage.lock import Lock
from trainers.errors import RunError
from trainers.run import run_format
from trainers.run.checkpoints import read_state
from trainers.run.fingerprints import Fingerprint
from trainers.run.run_lock import LOCK_FOLDER
from trainers.run.run_state import Epoch, FinishedRun, RunState, Settings
from trainers.run.updated_data import changes_since, how_to_go_on
from trainers.tasks import TASKS

CHECKPOINT = "checkpoint.zip"
MODEL = "model.keras"
BEST = "best.keras"
RUN = "run.json"
CLASSES = "classes.txt"
TRAINED = "trained.npy"
_METRICS = "metrics.json"
CURVES = "curves.png"
LEARNING_RATE = "learning_rate.png"
PREDICTIONS = "predictions.png"

_PICTURES = (CURVES, LEARNING_RATE, PREDICTIONS, *(task.picture for task in TASKS.values()))
_RESULTS = (RUN, MODEL, BEST, CLASSES, TRAINED, _METRICS, *_PICTURES)
_TENSORBOARD = "tensorboard"
_EVENTS_SUFFIX = ".tfrk"


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = absolute(path)
        self._storage = storage_for(self.path)
        self.lock: Lock | None = None  # While this process holds the folder.

    def file(self, name: str) -> str:
        return join(self.path, name)

    def file_to_write(self, name: str) -> str:
        if self.lock:
            self.lock.check()
        return self.file(name)

    def write(self, name: str, data: bytes) -> None:
        self._storage.write(self.file_to_write(name), data)

    def earlier_state(self) -> RunState | None:
        """The run to carry on, or None if there is nothing here to lose."""
        names = {base_name(entry.path) for entry in self._storage.list_dir(self.path)}
        if CHECKPOINT in names:
            return read_state(self.file(CHECKPOINT))
        if found := [name for name in _RESULTS if name in names]:
            raise RunError(
                f"{self.path}: holds {found[0]}, but no checkpoint to go on from. {_ways_out()}"
            )
        return None

    def resumed(self, earlier: RunState, settings: Settings, data: StoredDataset) -> RunState:
        differences = settings.differences_from(earlier.settings)
        if changes := changes_since(earlier.settings.data_build, data):
            if any(change != Changes() for change in changes):
                raise RunError(f"{self.path}: {how_to_go_on(changes, data, self.file(CHECKPOINT))}")
            del differences["data_build"]  # The files were only touched or copied.
        # More epochs only lengthen the same run, unless the rate's curve is stretched over them.
        if settings.epochs > earlier.settings.epochs and settings.lr.shape != "cosine":
            del differences["epochs"]
        if earlier.settings.patience and (settings.patience or 0) > earlier.settings.patience:
            del differences["patience"]
        if differences:
            lines = (f"{name}: was {was}, now {now}" for name, (was, now) in differences.items())
            raise RunError(
                "\n".join([f"{self.path}: holds a run with other settings.", *lines])
                + f"\nRepeat its settings to resume it. {_ways_out()}"
            )
        return replace(earlier, settings=settings)

    def check_same_model(self, earlier: Fingerprint | None, now: Fingerprint) -> None:
        if earlier and (change := now.change_from(earlier)):
            raise RunError(
                f"{self.path}: the model has changed since this run began: {change}.\n"
                f"Undo the edit to resume it. {_ways_out()}"
            )

    def clear(self, *, sparing: Iterable[str]) -> None:
        """Removes only what a run writes, and the checkpoint last: it vouches for the rest."""
        logs = (entry.path for entry in self._storage.walk(self.file(_TENSORBOARD)))
        events = [path for path in logs if path.endswith(_EVENTS_SUFFIX)]
        spared = {os.path.realpath(absolute(path)) for path in sparing}
        for path in (*events, *map(self.file_to_write, (*_RESULTS, CHECKPOINT))):
            if os.path.realpath(path) not in spared:
                self._storage.delete(path)

    def remove_partial_files(self) -> None:
        """Removes what killed runs were writing. Call it only while holding the folder."""
        below = (self._storage.walk(self.file(name)) for name in (_TENSORBOARD, LOCK_FOLDER))
        for entry in chain(self._storage.list_dir(self.path), *below):
            if base_name(entry.path).startswith(TEMPORARY_PREFIX):
                self._storage.delete(entry.path)

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        self.write(_METRICS, json.dumps(metrics, indent=2, allow_nan=False).encode() + b"\n")

    def found_no_best_epoch(self) -> bool:
        """Whether metrics.json is there, and says that no epoch was best."""
        return self._stored_metric("best_epoch") is None

    def has_results_of(self, step: int) -> bool:
        """Whether a run finished at that step, and its model is still here."""
        is_whole = all(self._storage.stat(self.file(name)) for name in (MODEL, RUN))
        return is_whole and self._stored_metric("steps") == step

    def _stored_metric(self, key: str) -> object:
        """A value of metrics.json, or False if it can't be read."""
        try:
            return json.loads(self._storage.read(self.file(_METRICS)))[key]
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return False

    def log_for_tensorboard(self, epoch: Epoch) -> None:
        """Writes the epoch's own file: a bucket can't append, and a redone epoch replaces it."""
        rates = {"learning_rate": epoch.lr, "images_per_s": epoch.images_per_s}
        runs = {
            "train": {"loss": epoch.loss, "accuracy": epoch.accuracy, **rates},
            "validation": {
                key[4:]: value for key, value in vars(epoch).items() if key.startswith("val_")
            },
        }
        for run, scalars in runs.items():
            event = Event(wall_time=time.time(), step=epoch.epoch)
            for tag, value in scalars.items():
                if value is not None:
                    event.summary.value.add(tag=tag, simple_value=value)
            if event.summary.value:
                header = Event(wall_time=event.wall_time, file_version="brain.Event:2")
                name = f"events.out.tfevents.{epoch.epoch:010d}{_EVENTS_SUFFIX}"
                records = b"".join(frame(each.SerializeToString()) for each in (header, event))
                self.write(join(_TENSORBOARD, run, name), records)

    def finished_run(self) -> FinishedRun:
        try:
            return run_format.decode(
                FinishedRun, self._storage.read(self.file(RUN)), self.file(RUN)
            )
        except FileNotFoundError:
            if self._storage.stat(self.file(CHECKPOINT)):
                fix = "The run is unfinished: run its `tfrk train` command again."
            else:
                fix = "Give the folder that `tfrk train --out` wrote."
            raise RunError(f"{self.path}: holds no {RUN}. {fix}") from None


def _ways_out() -> str:
    return f"Give another {option('out')}, or replace it with {option('overwrite', True)}."
