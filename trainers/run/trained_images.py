"""A run's record of the images that it trained on, which `evaluate` keeps out of its scores."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.dataset.origins import image_hashes
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.origins import source_hash
from tfrecord_kit.reading.faults import features_in
from tfrecord_kit.reading.order.blocks import places_of, records_in
from tfrecord_kit.reading.order.spans import count_examples
from tfrecord_kit.storage import absolute, storage_for
from trainers.backends.interface import Array
from trainers.run import run_format
from trainers.run.run_folder import BEST, CHECKPOINT, MODEL, TRAINED, RunFolder

_MAX_BYTES_TO_HASH = 10**10  # The other workers wait meanwhile.


def inherited_images(starting_files: Sequence[str]) -> list[Array]:
    """The hashes from each run whose model or checkpoint is one of those files."""
    paths = (absolute(path).rpartition("/") for path in starting_files)
    runs = {folder for folder, _, name in paths if name in (MODEL, BEST, CHECKPOINT)}
    found = (read_trained_images(RunFolder(folder)) for folder in runs)
    return [hashes for hashes in found if hashes is not None]


def write_trained_images(
    folder: RunFolder,
    data: StoredDataset,
    splits: Sequence[str],
    inherited: list[Array],
    *,
    at_any_size: bool,
) -> None:
    """Writes the hashes, unless they are there or, without `at_any_size`, would take too long."""
    if storage_for(folder.path).stat(folder.file(TRAINED)):
        return
    with suppress(DataError):  # Damage that training never met shouldn't cost its model.
        hashes = hashes_of(data, splits, max_bytes=math.inf if at_any_size else _MAX_BYTES_TO_HASH)
        if hashes.keys() == set(splits):
            stream = io.BytesIO()
            np.save(stream, np.unique(np.concatenate([*hashes.values(), *inherited], axis=None)))
            folder.write(TRAINED, stream.getvalue())


def read_trained_images(folder: RunFolder) -> Array | None:
    path = folder.file(TRAINED)
    try:
        return np.lib.format.read_array(io.BytesIO(storage_for(path).read(path)))
    except FileNotFoundError:
        return None
    except (ValueError, EOFError) as error:
        raise run_format.damaged(path, error) from error


def hashes_of(data: StoredDataset, splits: Sequence[str], *, max_bytes: float) -> dict[str, Array]:
    """By split, a row of hashes for each example, in stored order.

    They come from the dataset's origins, or else from the records, if those have at most
    `max_bytes`. A split that has neither is left out.
    """
    known = image_hashes(data)
    can_read = sum(shard.num_bytes for shard in data.shards_of(splits)) <= max_bytes
    hashes = {}
    for name, split, *_ in data.slices(splits):
        if split in known and len(known[split]) == count_examples(data, split):
            hashes[name] = known[split][places_of(data, name)]
        elif can_read:
            hashes[name] = np.fromiter(_stored_hashes(data, name), np.uint64)[:, None]
    return hashes


def _stored_hashes(data: StoredDataset, split: str) -> Iterator[int]:
    for *_, record in records_in(data, split):
        try:
            yield source_hash(data.schema.image.read(features_in(record)))
        except BadRecordError:  # The reader will name it.
            yield source_hash(record)
