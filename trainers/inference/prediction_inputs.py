"""Batches to predict on, from a dataset's split or from image files, with the same pixels."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np

from tfrecord_kit import ImageDataset, images
from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.dataset.own_manifest import own_manifest
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.compression import starts_with_record
from tfrecord_kit.images.scale import ValueRange
from tfrecord_kit.reading.engines import decode_for_evaluation
from tfrecord_kit.reading.fields import chosen_columns
from tfrecord_kit.reading.options import Engine
from tfrecord_kit.storage import Entry, absolute, join, storage_for
from tfrecord_kit.storage.listing import visible_files
from trainers.backends.interface import Array
from trainers.planning.splits import Names
from trainers.run.pixel_scale import check_same_scale
from trainers.run.run_state import FinishedRun

_HEAD_BYTES = 4096


@dataclass(frozen=True)
class InputBatch:
    """A batch to predict on, without padding."""

    ids: list[str]
    images: Array  # Like the labels and the columns, only for the ids that aren't rejected.
    labels: Array | None = None
    columns: dict[str, Array] = field(default_factory=dict)
    rejects: dict[int, str] = field(default_factory=dict)  # Reasons, by place in `ids`.


def dataset_batches(
    data: StoredDataset,
    splits: Names,
    run: FinishedRun,
    batch_size: int,
    engine: Engine,
    left_out: Mapping[str, Array],
    *,
    with_labels: bool,
) -> Iterator[InputBatch]:
    """The splits' batches, less the examples that `left_out` flags, and then their rejects."""
    if data.schema.image.channels != run.preprocessing.channels:
        kinds = {1: "grey", 3: "colour"}
        raise DataError(
            f"{data.root}: its images are {kinds[data.schema.image.channels]}, and the model takes "
            f"{kinds[run.preprocessing.channels]} ones. Run `tfrk predict` on the image files."
        )
    check_same_scale(data, run)
    has_ids, columns = data.schema.id is not None, chosen_columns(data, run.settings.columns)
    features = ["image", *["label"] * with_labels, *columns.values()]
    dataset = ImageDataset(data, own_loop=True)
    read: Any = dataset.eval_arrays if engine == "native" else dataset.eval_batches
    for split in splits:
        batches = read(
            split,
            batch_size=batch_size,
            image_size=run.settings.image_size,
            crop_fraction=run.preprocessing.crop_fraction,
            features=features,
            with_ids=has_ids,  # With ids, labels that can't be read stop nothing.
        )
        arrays = batches if engine == "native" else batches.as_numpy_iterator()
        for number, batch in enumerate(arrays):
            real, first = batch["weight"] > 0, number * batch_size
            if split in left_out:
                flags = left_out[split][first : first + batch_size]
                real[: len(flags)] &= ~flags
            if not real.any():
                continue
            if has_ids:
                names = [name.decode(errors="backslashreplace") for name in batch["id"][real]]
            else:
                names = [f"{split}/{first + row}" for row in np.flatnonzero(real)]
            values = {name: batch[feature][real] for name, feature in columns.items()}
            labels = batch["label"][real] if with_labels else None
            yield InputBatch(names, batch["image"][real], labels, values)
    for name, reason in _rejected_in(data, splits):
        yield InputBatch([name], np.empty(0), rejects={0: reason})


def _rejected_in(data: StoredDataset, splits: Names) -> Iterator[tuple[str, str]]:
    if data.manifest is None:
        return
    path = join(data.root, naming.REJECTS)
    with suppress(FileNotFoundError), storage_for(path).open(path) as lines:
        for number, line in enumerate(filter(bytes.strip, lines), start=1):
            try:
                reject = json.loads(line)
                if reject.get("split") in splits:
                    yield str(reject["id"]), str(reject["reason"])
            except (ValueError, KeyError, AttributeError):
                raise DataError(
                    f"{path}: entry {number} isn't as sharding wrote it. Mend it, or delete it."
                ) from None


def is_dataset(path: str) -> bool:
    """Whether the path is a dataset, and not an image file or a folder of them."""
    storage, path = storage_for(path), absolute(path)
    entry = storage.stat(path)
    if entry is None:
        return not storage.can_list or any(wildcard in path for wildcard in "*?[")
    if own_manifest(path):
        return True
    if entry.is_dir:
        return next(_images_under(path), None) is None
    return entry.size > 0 and starts_with_record(storage.read(path, length=_HEAD_BYTES))


def image_files(paths: Sequence[str]) -> list[tuple[str, Entry]]:
    """Each file with its id, which is its path as the user gave it."""
    files = []
    for path in paths:
        entry = storage_for(path).stat(absolute(path))
        if entry is None or entry.is_broken_link:
            raise DataError(f"{path}: there is no such file or folder. Check the path.")
        if not entry.is_dir:
            files.append((path, entry))
        elif found := sorted(_images_under(entry.path)):
            files += [(join(path, name), each) for name, each in found]
        else:
            raise DataError(f"{path}: holds no images. Give image files, or one dataset alone.")
    return files


def _images_under(folder: str) -> Iterator[tuple[str, Entry]]:
    storage = storage_for(folder)
    for entry in visible_files(folder):
        name = os.path.relpath(entry.path, folder)
        if images.has_image_extension(name) or (
            entry.size and images.sniff_format(storage.read(entry.path, length=images.SNIFF_BYTES))
        ):
            yield name, entry


def file_batches(
    files: Sequence[tuple[str, Entry]], run: FinishedRun, batch_size: int, engine: Engine
) -> Iterator[InputBatch]:
    before = run.preprocessing
    options = images.ImageOptions(
        resize=before.resize,
        short_side=before.short_side,
        # PNG holds the same pixels as raw, and says itself what size they are.
        encoding="png" if before.encoding == "raw" else before.encoding,
        quality=before.quality,
        stretch=before.stretch,
        value_range=cast(ValueRange | None, before.value_range or None),
    )
    for first in range(0, len(files), batch_size):
        names, entries = zip(*files[first : first + batch_size], strict=True)
        outcomes = list(ordered_map(partial(_stored, options), entries, threads=usable_cores()))
        stored = [data for data in outcomes if isinstance(data, bytes)]
        rejects = {n: reason for n, reason in enumerate(outcomes) if isinstance(reason, str)}
        pixels: Array = np.empty(0)
        if stored:
            pixels = decode_for_evaluation(
                stored,
                channels=before.channels,
                image_size=run.settings.image_size,
                crop_fraction=before.crop_fraction,
                engine=engine,
            )
        yield InputBatch(list(names), pixels, rejects=rejects)


def _stored(options: images.ImageOptions, entry: Entry) -> bytes | str:
    """What sharding would store, or its reason for rejecting the file."""
    if entry.is_broken_link:
        return "broken_link"
    try:
        images.check_file_size(entry.size)
        return images.normalise(storage_for(entry.path).read(entry.path), options).data
    except images.RejectedImage as rejection:
        return rejection.reason
