"""What follows from a dataset's labels and columns: the loss, the inputs, and what to monitor."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrecord_kit import ImageDataset, Shuffle
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.reading.fields import chosen_columns
from tfrecord_kit.reading.image_dataset import check_labelled
from tfrecord_kit.reading.options import Engine
from trainers.backends.interface import Array
from trainers.losses import Objective
from trainers.networks.signature import InputColumn, Scale, Scales
from trainers.options import TrainOptions
from trainers.planning.splits import Names, count_examples, known_unlabelled
from trainers.scoring.scores import MOST_RANKED
from trainers.tasks import Task, task_of

_SAMPLE_SIZE = 2048
_SAMPLE_WINDOW_BYTES = 32_000_000


def check_labels(data: StoredDataset, train_split: Names) -> Task:
    """Refuses labels that no model here can learn, and returns their task."""
    check_labelled(data, train_split)
    task = task_of(data)
    if task.has_classes and not data.classes:
        raise DataError(
            f"{data.root}: nothing says how many classes these records have. "
            "Run `tfrk adopt` on them."
        )
    if task.is_single_class and len(data.classes) == 1:
        raise DataError(f"{data.root}: there is one class, so nothing to learn. Shard two or more.")
    return task


def choose_objective(data: StoredDataset, train_split: Names, options: TrainOptions) -> Objective:
    task = task_of(data)
    for name in "class_weights", "label_smoothing", "balance":
        if getattr(options, name) and not task.has_classes:
            raise OptionError(
                f"{data.root}: the labels are numbers, and {option(name)} is for classes. "
                "Leave it out."
            )
    objective = task.objective(smoothing=options.label_smoothing)
    if not options.class_weights:
        return objective
    if data.mixture:
        raise OptionError(
            f"{data.root}: {option('class_weights')} goes by the classes' counts, which a "
            f"mixture's weights change. Set those weights, or use {option('balance')}."
        )
    train_split = tuple(data.split_names(train_split))  # A slice has about its split's shares.
    if (counts := _class_counts(data, train_split)) is None:
        raise DataError(
            f"{data.root}: nothing counts these records' classes, which {option('class_weights')} "
            "needs. Run `tfrk adopt` on them."
        )
    return objective.weighted(counts, count_examples(data, train_split), options.balance)


def choose_monitor(data: StoredDataset, val_split: Names, options: TrainOptions) -> str | None:
    monitor = options.monitor or ("val_loss" if options.patience else None)
    if monitor is None:
        return None
    if monitor not in (keys := task_of(data).validation_keys):
        raise OptionError(
            f"{option('monitor')} can't be {monitor!r} for a {data.schema.task} task. Choose from "
            f"{', '.join(keys)}."
        )
    if not val_split:
        raise OptionError(
            f"{option('monitor')} and {option('patience')} follow the validation, and this run "
            f"has none. Name a split with {option('val_split')}."
        )
    if monitor == "val_auc" and (obstacle := why_no_auc(data, val_split)):
        raise DataError(f"{data.root}: {obstacle}, so it has no AUC. Monitor val_loss.")
    return monitor


def why_no_auc(data: StoredDataset, splits: Names) -> str | None:
    counts = _class_counts(data, splits)
    if counts is None or not task_of(data).has_classes:
        return None
    labelled = count_examples(data, splits) - known_unlabelled(data, splits)
    if labelled * len(counts) > MOST_RANKED:
        return f"{', '.join(splits)} has over {MOST_RANKED:,} logits to rank"
    if not ((counts > 0) & (counts < labelled)).any():
        return f"all of {', '.join(splits)} has the same label"
    return None


def input_columns(data: StoredDataset, names: Iterable[str]) -> dict[str, InputColumn]:
    """The columns that the model takes, sorted so that the order they're named in is no matter."""
    chosen_columns(data, names)
    columns = {name: data.schema.columns[name] for name in sorted(names)}
    for name, column in columns.items():
        if column.dtype == "text":
            raise OptionError(
                f"{data.root}: the column {name!r} is free text, and a model takes only numbers "
                f"and categories. Leave it out of {option('columns')}."
            )
    return {name: InputColumn(c.dtype, c.shape, c.categories) for name, c in columns.items()}


def measure_scales(
    data: StoredDataset, train_split: Names, columns: dict[str, InputColumn], engine: Engine
) -> Scales:
    """The columns' and targets' means and deviations, in a fixed sample of the training data."""
    numbers = [name for name, column in columns.items() if column.dtype != "category"]
    if not numbers and not data.schema.targets:
        return Scales()
    dataset = ImageDataset(data)
    read: Any = dataset.train_arrays if engine == "native" else dataset.train_batches
    batches = read(
        train_split,
        batch_size=min(_SAMPLE_SIZE, count_examples(data, train_split)),
        image_size=8,
        columns=numbers,
        shuffle=Shuffle(window_bytes=_SAMPLE_WINDOW_BYTES),
    )
    inputs, labels = next(iter(batches))
    return Scales(
        columns={name: _scale_of(inputs[name]) for name in numbers},
        targets=tuple(map(_scale_of, np.asarray(labels).T)) if data.schema.targets else (),
    )


def _scale_of(values: Any) -> Scale:
    values = np.asarray(values, np.float64)
    known = values[np.isfinite(values)]
    return Scale(float(known.mean()), float(known.std()) or 1.0) if known.size else Scale(0.0, 1.0)


def _class_counts(data: StoredDataset, splits: Names) -> Array | None:
    if not set(splits) <= data.split_counts.keys():
        return None
    return np.asarray(np.sum([data.split_counts[name].class_counts for name in splits], axis=0))
