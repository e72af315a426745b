"""Reads the origins files of datasets, to learn which of their examples are one image."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.dataset.model import Inventory, StoredDataset
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.origins import Origin, decode_line
from tfrecord_kit.storage import join, storage_for

IDENTITIES = ("source_hash", "content_hash", "image_hash")
"""Examples that share any of these values of their origins are one image."""
_identities = attrgetter(*IDENTITIES)
_NO_HASHES = np.zeros(0, np.uint64)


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
    for member in sorted(members, key=lambda member: member.shards[0].path) or [dataset]:
        for origin in origins_in(member):
            rows[origin.split].append(_identities(origin))
    return {split: np.array(hashes, np.uint64) for split, hashes in rows.items()}


def overlaps(members: Sequence[Inventory]) -> Iterator[str]:
    """Where one image is in two of these datasets: in different splits, or at different sizes."""
    hashes = [np.unique(rows) for member in members for rows in image_hashes(member).values()]
    values, counts = np.unique(np.concatenate([_NO_HASHES, *hashes]), return_counts=True)
    shared = set(values[counts > 1].tolist())
    seen: dict[int, dict[tuple[str, str], Origin]] = defaultdict(dict)  # By root and split.
    for member in members if shared else ():
        for origin in origins_in(member):
            for value in shared.intersection(_identities(origin)):
                for (root, _), twin in seen[value].items():
                    if root != member.root and (clash := _clash(twin, origin)):
                        yield f"{root} and {member.root} can't be joined: {clash}"
                seen[value].setdefault((member.root, origin.split), origin)


def _clash(first: Origin, second: Origin) -> str | None:
    if first.split != second.split:
        return (
            f"one image is in the first one's split {first.split!r} ({first.id}) and in the second "
            f"one's {second.split!r} ({second.id}), so a model would be scored on what it has "
            "seen. Shard all the images as one dataset, and add to it with `tfrk shard --update`."
        )
    if (first.height, first.width) != (second.height, second.width):
        return (
            f"they hold the same images at different sizes, such as {first.id}, so those would be "
            "read twice. Name just one of them."
        )
    return None
