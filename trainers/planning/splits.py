"""Which of a dataset's splits to train, validate and predict on."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit import ImageDataset
from tfrecord_kit.dataset.mixtures import Weights, check_each_has
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.slices import parse_slices
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.reading.image_dataset import stored_of
from tfrecord_kit.reading.order.blocks import places_of
from tfrecord_kit.reading.unlabelled import labels_given

Names = tuple[str, ...]
Data = str | os.PathLike[str] | Weights | ImageDataset


def opened(data: Data) -> StoredDataset:
    if isinstance(data, ImageDataset):
        return stored_of(data)
    return open_stored(data if isinstance(data, Mapping) else os.fspath(data))


def count_examples(data: StoredDataset, splits: Names) -> int:
    return ImageDataset(data).num_examples(splits)


def _named(data: StoredDataset, splits: str | Sequence[str]) -> Names:
    return tuple(each.name for each in data.slices(splits))


def are_among(data: StoredDataset, name: str, others: Names) -> NDArray[np.bool_]:
    """Whether each example of a split or a slice is in one of the others too."""
    (split,) = data.split_names(name)
    same = [other for other in others if parse_slices(other, data.splits)[0].split == split]
    if not same or not data.is_sliced(same):
        return np.full(count_examples(data, (name,)), bool(same))
    return np.isin(places_of(data, name), np.concatenate([places_of(data, s) for s in same]))


def has_labels(data: StoredDataset, splits: Names) -> bool:
    """Whether any example has a label. With no manifest the records tell: TFDS may store -1."""
    if data.schema.label is None:
        return False
    if set(splits) <= data.split_counts.keys():
        return known_unlabelled(data, splits) < count_examples(data, splits)
    return any(labels_given(data, splits))


def known_unlabelled(data: StoredDataset, splits: Names) -> int:
    return sum(map(data.unlabelled, splits))


def validation_splits(
    data: StoredDataset, asked: str | Sequence[str] | None, usual: Names, *, training: Names
) -> Names:
    """The splits to validate on, if any. By default, never those that the run trains on."""
    if asked is None:
        trained = data.split_names(training)
        held_out = [split for split in usual if split in data.splits and split not in trained]
        found = next(((split,) for split in held_out if has_labels(data, (split,))), ())
        if found:
            check_each_has(data, found, fix=f"name the split with {option('val_split')}")
        return found
    splits = _named(data, asked) if asked else ()
    if splits and not has_labels(data, splits):
        raise DataError(
            f"{data.root}: {', '.join(splits)} has no labelled examples to validate on. Name "
            f"another with {option('val_split')}, or none."
        )
    return splits


def training_splits(
    data: StoredDataset, asked: str | Sequence[str] | None, validation: str | Sequence[str] | None
) -> Names:
    """The splits to train on. With no train split, they are the folds that aren't held out."""
    if asked is not None:
        return _named(data, asked)
    if "train" in data.splits:
        return ("train",)
    held_out = data.split_names(validation) if validation else ()
    folds = tuple(s for s in data.splits if s.startswith("fold") and s not in held_out)
    if held_out and folds:
        return folds
    hint = f", or hold a fold out with {option('val_split')}" if folds else ""
    raise DataError(
        f"{data.root}: there is no train split, only {', '.join(data.splits)}. Choose with "
        f"{option('train_split')}{hint}."
    )


def splits_to_predict(
    data: StoredDataset, asked: str | Sequence[str] | None, *usual: Names
) -> Names:
    """The splits asked for, or the first `usual` choice that the data has, or its only split."""
    if asked is not None:
        return _named(data, asked)
    for choice in usual:
        slices = (each for name in choice for each in parse_slices(name, data.splits))
        if choice and all(each.split in data.splits for each in slices):
            check_each_has(data, choice, fix=f"name the split with {option('split')}")
            return choice
    if len(data.splits) != 1:
        raise DataError(
            f"{data.root}: choose one of {', '.join(data.splits)} with {option('split')}."
        )
    return tuple(data.splits)
