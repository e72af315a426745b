"""Puts another dataset's labels and columns in the model's terms. Names decide, not numbers."""

import warnings
from dataclasses import replace

import numpy as np

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, DataWarning, option
from trainers.backends.interface import Array
from trainers.inference.prediction_inputs import InputBatch
from trainers.planning.splits import Names
from trainers.run.run_state import Settings
from trainers.tasks import TASKS


class Matcher:
    """Renumbers batches for the model. With `scores`, it refuses a label that the model lacks."""

    def __init__(
        self, data: StoredDataset, splits: Names, settings: Settings, run: str, *, scores: bool
    ) -> None:
        self._data, self._settings, self._scores = data, settings, scores
        self._task = TASKS[settings.task]
        ours = {name: number for number, name in enumerate(settings.outputs)}
        theirs = data.schema.targets or data.classes or settings.outputs
        self._numbers = np.array([ours.get(name, -1) for name in theirs])
        obstacle = self._why_unscorable(theirs, splits)
        if obstacle and scores:
            raise DataError(
                f"{data.root}: the model in {run} {obstacle}, so it can't be scored here. "
                "Run `tfrk predict` instead."
            )
        is_comparable = not obstacle or (
            self._task.is_single_class and settings.task == data.schema.task
        )
        self.has_labels = is_comparable and data.schema.label is not None
        self._categories = {name: self._category_numbers(name) for name in settings.columns}

    def matched(self, batch: InputBatch) -> InputBatch:
        columns = {name: self._column(name, values) for name, values in batch.columns.items()}
        labels = None if batch.labels is None else self._labels(batch.labels)
        return replace(batch, labels=labels, columns=columns)

    def _why_unscorable(self, names: Names, splits: Names) -> str | None:
        task, targets = self._data.schema.task, self._settings.targets
        if task != self._settings.task:
            return f"is for a {self._settings.task} task, and this is a {task} task"
        if not self._task.has_classes:
            return (
                None if {*names} == {*targets} else f"predicts {list(targets)}, not {list(names)}"
            )
        counts = list(map(self._data.split_counts.get, self._data.split_names(splits)))
        for label in np.flatnonzero(self._numbers < 0):
            if any(each is None or each.class_counts[label] for each in counts):
                return f"doesn't know the class {names[label]!r}"
        return None

    def _labels(self, labels: Array) -> Array:
        numbers = self._numbers
        if labels.ndim == 2:
            ours = np.zeros((len(labels), len(self._settings.outputs)), np.float32)
            ours[:, numbers[numbers >= 0]] = labels[:, numbers >= 0]
            ours[~self._task.score.is_labelled(labels)] = self._task.score.missing
            return ours
        if self._scores and (labels >= len(numbers)).any():
            raise DataError(
                f"{self._data.root}: has the label {labels.max()}, past the last "
                "class. Name the classes with `tfrk adopt --classes`."
            )
        known = (labels >= 0) & (labels < len(numbers))
        return np.where(known, numbers[np.where(known, labels, 0)], -1)

    def _column(self, name: str, values: Array) -> Array:
        numbers = self._categories[name]
        return values.astype(np.float32) if numbers is None else np.asarray(numbers[values])

    def _category_numbers(self, name: str) -> Array | None:
        """The model's number for each of the data's categories, and last for a missing one."""
        root, ours = self._data.root, self._settings.columns[name]
        if (theirs := self._data.schema.columns.get(name)) is None:
            raise DataError(
                f"{root}: has no column {name!r}, which the model takes. Shard it with "
                f"{option('columns', ','.join(self._settings.columns))}."
            )
        is_category = ours.dtype == "category"
        kinds = ("category",) if is_category else ("int64", "float32")
        if theirs.dtype not in kinds or theirs.shape != ours.shape:
            raise DataError(
                f"{root}: the column {name!r} is {theirs.dtype} {list(theirs.shape)}, and the "
                f"model's is {ours.dtype} {list(ours.shape)}. Shard these images together with "
                "those that it trained on, as a split of their own."
            )
        if not is_category:
            return None
        known = {category: number for number, category in enumerate(ours.categories)}
        if new := [category for category in theirs.categories if category not in known]:
            warnings.warn(
                f"{root}: the model takes a {name!r} that it never saw, such as {new[0]!r}, "
                "as missing.",
                DataWarning,
                stacklevel=2,
            )
        return np.array([*(known.get(each, -1) for each in theirs.categories), -1], np.int32)
