"""Reads the origins files of datasets, to learn which of their examples are one image."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.dataset.model import Inventory, StoredDataset
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.origins import Origin, decode_line
from tfrecord_kit.storage import join, storage_for

IDENTITIES = ("source_hash", "image_hash")
"""Examples that share any of these values of their origins are one image."""


def origin_lines(path: str) -> Iterator[bytes]:
    """The file's lines, one for each shard. Raises ValueError where it is damaged."""
    try:
        with storage_for(path).open(path) as stream, gzip.open(stream) as lines:
            yield from lines
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(str(error)) from None


def origins_in(dataset: Inventory) -> Iterator[Origin]:
    """The origin of each example in the dataset's shards, or none if it has no origins file."""
    if not (manifest := dataset.manifest):
        return
    path = join(dataset.root, naming.origins_name(manifest.build))
    if not storage_for(path).stat(path):
        return
    picked = {shard.listed for shard in dataset.shards}
    try:
        for shard, line in zip(manifest.shards, origin_lines(path), strict=True):
            if shard in picked:
                yield from decode_line(line, shard).examples
    except ValueError as error:
        raise DataError(
            f"{path}: the file is damaged ({error}). Restore it, or delete it: the dataset is "
            "whole without it, but its images can't then be compared with others."
        ) from None


def image_hashes(dataset: Inventory) -> dict[str, NDArray[np.uint64]]:
    """By split, a row of IDENTITIES for each example that has an origin, in stored order."""
    members = dataset.members if isinstance(dataset, StoredDataset) else ()
    rows: dict[str, list[tuple[int, ...]]] = defaultdict(list)
    identities = attrgetter(*IDENTITIES)
    for member in sorted(members, key=lambda member: member.shards[0].path) or [dataset]:
        for origin in origins_in(member):
            rows[origin.split].append(identities(origin))
    return {split: np.array(hashes, np.uint64) for split, hashes in rows.items()}
