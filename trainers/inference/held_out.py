"""Chooses what `evaluate` scores, so that no trained image passes for a held-out one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, option
from trainers.backends.interface import Array
from trainers.planning.splits import Names, are_among, count_examples, has_labels, splits_to_predict
from trainers.run.run_folder import TRAINED, RunFolder
from trainers.run.run_state import FinishedRun
from trainers.run.trained_images import hashes_of, read_trained_images


@dataclass(frozen=True, kw_only=True)
class Selection:
    splits: Names
    left_out: dict[str, Array]  # By split, whether each example is.
    trained_on: int  # How many of those that stay the run trained on.
    warnings: list[str]


def select_examples(
    data: StoredDataset, asked: str | Sequence[str] | None, run: FinishedRun, folder: RunFolder
) -> Selection:
    """The examples to score: a training split whole, and any other less its trained images."""
    settings = run.settings
    is_runs_data = data.build == settings.data_build
    training = settings.train_split if is_runs_data else ()
    usual = ((name,) for name in ("validation", "test") if name not in training)
    splits = splits_to_predict(data, asked, settings.val_split, *usual)
    by_place = {split: are_among(data, split, training) for split in splits}
    trained_splits = {split for split in splits if by_place[split].all()}
    if not has_labels(data, splits):
        raise DataError(
            f"{data.root}: {', '.join(splits)} has no labelled examples to score. Choose another "
            f"{option('split')}, or run `tfrk predict`."
        )
    whole = [split for split in splits if split in {"train", *trained_splits}]
    if whole and asked is None and not (is_runs_data and splits == settings.val_split):
        raise DataError(
            f"{data.root}: has no held-out split. Shard it with {option('val_fraction')} before "
            f"training or, to score its training split, give {option('split', ','.join(splits))}."
        )

    warnings = []
    seen: dict[str, Any] = {}
    if (trained := read_trained_images(folder)) is not None:
        others = [split for split in splits if split not in trained_splits]
        hashes = hashes_of(data, others, max_bytes=math.inf) if others else {}
        seen = {split: np.isin(rows, trained).any(axis=1) for split, rows in hashes.items()}
    elif not is_runs_data:
        doubt = (
            f"{folder.path} has no {TRAINED} and trained on other data, so nothing tells "
            "whether it trained on these images. To make that file, run its `tfrk train` command "
            "once more, in one process."
        )
        if not run.is_from_earlier_release:
            raise DataError(doubt)
        warnings.append(doubt)
    for split in splits:
        seen[split] = by_place[split] | seen.get(split, False)
    trained_on = sum(int(seen.pop(split).sum()) for split in whole)

    dropped, total = sum(int(each.sum()) for each in seen.values()), count_examples(data, splits)
    if dropped == total:
        raise DataError(
            f"{data.root}: the run trained on every image of {', '.join(splits)}, so none can "
            "give a held-out score. Evaluate on the run's own data, or on new images."
        )
    if dropped:
        warnings.append(f"Left out {plural(dropped, 'image')} that the run trained on.")
    if trained_on and (splits != ("train",) or trained_on < total):
        warnings.append(
            f"This is no held-out score: the run trained on {trained_on:,} of the images."
        )
    return Selection(splits=splits, left_out=seen, trained_on=trained_on, warnings=warnings)
