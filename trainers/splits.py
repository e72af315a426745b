"""Which of a dataset's splits to train, validate and predict on."""

import os
from collections.abc import Sequence

from tfrecord_kit import ImageDataset, open_dataset
from tfrecord_kit.errors import DataError

Names = tuple[str, ...]
Data = str | os.PathLike[str] | ImageDataset


def opened(data: Data) -> ImageDataset:
    return data if isinstance(data, ImageDataset) else open_dataset(os.fspath(data))


def named(data: ImageDataset, splits: str | Sequence[str]) -> Names:
    return tuple(data._source.split_names(splits))


def labelled_examples(data: ImageDataset, splits: Names) -> int:
    source = data._source
    if source.keys.label is None or not splits:
        return 0
    unlabelled = sum(source.manifest.splits[s].unlabelled for s in splits) if source.manifest else 0
    return data.num_examples(splits) - unlabelled


def validation_splits(
    data: ImageDataset, asked: str | Sequence[str] | None, usual: Names, *, training: Names
) -> Names:
    """Empty for none. Unless asked to, a run never validates on what it trains on."""
    if asked is None:
        held_out = [split for split in usual if split in data.splits and split not in training]
        return next(((split,) for split in held_out if labelled_examples(data, (split,))), ())
    splits = named(data, asked) if asked else ()
    if splits and not labelled_examples(data, splits):
        raise DataError(
            f"{data._source.root}: {', '.join(splits)} has no labelled examples to validate on. "
            "Name another with --val-split, or none."
        )
    return splits


def training_splits(
    data: ImageDataset, asked: str | Sequence[str] | None, validation: str | Sequence[str] | None
) -> Names:
    """Without a train split, holding one fold out means training on the others."""
    if asked is not None:
        return named(data, asked)
    if "train" in data.splits:
        return ("train",)
    held_out = named(data, validation) if validation else ()
    folds = tuple(s for s in data.splits if s.startswith("fold") and s not in held_out)
    if held_out and folds:
        return folds
    hint = ", or hold a fold out with --val-split" if folds else ""
    raise DataError(
        f"{data._source.root}: there is no train split, only {', '.join(data.splits)}. "
        f"Choose with --train-split{hint}."
    )


def splits_to_predict(data: ImageDataset, asked: str | Sequence[str] | None, usual: Names) -> Names:
    if asked is not None:
        return named(data, asked)
    candidates = [split for split in usual if split in data.splits][:1] or data.splits
    if len(candidates) != 1:
        raise DataError(
            f"{data._source.root}: choose one of {', '.join(data.splits)} with --split."
        )
    return tuple(candidates)
