"""What follows from a dataset's labels and columns: the loss, the inputs, and what to monitor."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrecord_kit import ImageDataset, Shuffle
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.features import Column
from tfrecord_kit.reading.fields import chosen_columns
from tfrecord_kit.reading.options import Engine
from trainers.backends.interface import Array
from trainers.losses import Objective
from trainers.networks.signature import Scale, Scales
from trainers.options import TrainOptions, flag_for
from trainers.planning.splits import Names, count_examples, known_unlabelled
from trainers.scoring.metrics import validation_keys
from trainers.scoring.scores import MOST_RANKED

_SAMPLE_SIZE = 2048
_SAMPLE_WINDOW_BYTES = 32_000_000


def choose_objective(data: StoredDataset, train_split: Names, options: TrainOptions) -> Objective:
    task = data.schema.task
    for name in "class_weights", "label_smoothing", "balance":
        if getattr(options, name) and task == "regression":
            raise OptionError(
                f"{data.root}: the labels are numbers, and {flag_for(name)} is for classes. "
                "Leave it out."
            )
    if options.balance and options.class_weights and task == "multilabel":
        raise OptionError(
            "For tags, --class-weights can't allow for what --balance has already evened out. "
            "Leave one of them out."
        )
    if not options.class_weights:
        return Objective(task=task, smoothing=options.label_smoothing)
    counts = _class_counts(data, train_split)
    if counts is None:
        raise DataError(
            f"{data.root}: nothing counts these records' classes, which --class-weights needs. "
            "Run `tfrk adopt` on them."
        )
    if task == "multilabel":
        absent, present = _evened(np.stack([count_examples(data, train_split) - counts, counts]))
    else:  # The weights even out only what --balance leaves uneven.
        absent, present = [], _evened(np.where(counts, counts ** (1.0 - options.balance), 0))
    return Objective(
        task=task,
        smoothing=options.label_smoothing,
        weights=tuple(present),
        weights_if_absent=tuple(absent),
    )


def choose_monitor(data: StoredDataset, val_split: Names, options: TrainOptions) -> str | None:
    monitor = options.monitor or ("val_loss" if options.patience else None)
    if monitor is None:
        return None
    if monitor not in (keys := validation_keys(data.schema.task)):
        raise OptionError(
            f"--monitor can't be {monitor!r} for a {data.schema.task} task. "
            f"Choose from {', '.join(keys)}."
        )
    if not val_split:
        raise OptionError(
            "--monitor and --patience follow the validation, and this run has none. "
            "Name a split with --val-split."
        )
    if monitor == "val_auc" and (obstacle := why_no_auc(data, val_split)):
        raise DataError(f"{data.root}: {obstacle}, so it has no AUC. Monitor val_loss.")
    return monitor


def why_no_auc(data: StoredDataset, splits: Names) -> str | None:
    counts = _class_counts(data, splits)
    if counts is None or data.schema.task == "regression":
        return None
    labelled = count_examples(data, splits) - known_unlabelled(data, splits)
    if labelled * len(counts) > MOST_RANKED:
        return f"{', '.join(splits)} has over {MOST_RANKED:,} logits to rank"
    if not ((counts > 0) & (counts < labelled)).any():
        return f"all of {', '.join(splits)} has the same label"
    return None


def input_columns(data: StoredDataset, names: Iterable[str]) -> dict[str, Column]:
    """In the order of their names, so that the order on the command line changes nothing."""
    chosen_columns(data, names)
    columns = {name: data.schema.columns[name] for name in sorted(names)}
    for name, column in columns.items():
        if column.dtype == "text":
            raise OptionError(
                f"{data.root}: the column {name!r} is free text, and a model takes only numbers "
                "and categories. Leave it out of --columns."
            )
    return columns


def measure_scales(
    data: StoredDataset, train_split: Names, columns: dict[str, Column], engine: Engine
) -> Scales:
    """From a fixed sample of the training examples."""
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


def _evened(counts: Array) -> list[Any]:
    """Weights that give each kind on the first axis the same total, and average 1 by example."""
    even_share = counts.sum(axis=0) / (counts > 0).sum(axis=0)
    return list(np.where(counts, even_share / np.maximum(counts, 1), 0).tolist())
