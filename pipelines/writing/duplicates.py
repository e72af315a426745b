"""Finds identical images in two splits or under two labels, from the marks in the receipts.

A mark has an image's two hashes, its label and its precedence. The marks of a large job wait in
temporary files, by ranges of one hash, and one range at a time is searched.
"""

import base64
import struct
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pipelines.job.destination import Destination
from pipelines.planning.rows import Row
from pipelines.writing.receipt import Receipt
from tfrecord_kit.common.duplicates import CLASH_KINDS, find_clashes
from tfrecord_kit.common.text import plural
from tfrecord_kit.format.example import Record, StoredFeatures, features_by_key, one_value
from tfrecord_kit.format.features import Label
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import Origin
from tfrecord_kit.format.records import read_records

_PACKED_MARK = struct.Struct("<QQiI")
_LABEL_FIELDS = [("label", "<i4"), ("precedence", "<u4")]
_MARK = np.dtype([("image_hash", "<u8"), ("content_hash", "<u8"), *_LABEL_FIELDS])
_PLACED_MARK = np.dtype([("digest", "<u8"), *_LABEL_FIELDS, ("shard", "<u4"), ("record", "<u4")])
_RANGES = 64  # At 100 million images, each has 38 MB.
_BYTES_IN_MEMORY = 500_000  # Of each range.
_EXAMPLES = 3
_ADVICE = {
    "label": "Remove the copies that have the wrong label, or any copy of the folder inside itself",
    "split": "That inflates the scores, as it does for all who use these splits",
}

HashName = Literal["image_hash", "content_hash"]
"""The fields of `Origin` by which two images are identical, if either agrees."""


class Crossing(NamedTuple):
    """An image that one shard must give up, since a shard of another split keeps it."""

    hash_name: HashName
    digest: int
    loser: str
    keeper: str


def mark_of(row: Row, origin: Origin, feature: Label) -> bytes:
    """What the search needs of one written record."""
    label = row.stored_label
    if feature.is_spatial:
        label = xxh3_64_intdigest(row.fingerprint) >> 33 if row.annotation else NO_LABEL
    elif isinstance(label, tuple):  # Tags and numbers are only compared, so a digest will do.
        label = (
            xxh3_64_intdigest(repr(label).encode()) >> 33 if feature.is_given(label) else NO_LABEL
        )
    # Between splits of one rank the least precedence wins: an old copy, one with a label, chance.
    is_new = row.match is not None and row.match.change == "added"
    precedence = is_new << 31 | (label == NO_LABEL) << 30 | row.order >> 34
    return _PACKED_MARK.pack(origin.image_hash, origin.content_hash, label, precedence)


class DuplicateSearch:
    """A search of receipts, added in any order, for identical images. Closing deletes its files."""

    def __init__(self, hash_name: HashName = "image_hash") -> None:
        self._hash_name = hash_name
        self._ranges = [tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) for _ in range(_RANGES)]  # noqa: SIM115
        self._shard_names: list[str] = []

    def close(self) -> None:
        for file in self._ranges:
            file.close()

    def add(self, receipt: Receipt) -> None:
        marks = np.frombuffer(base64.b64decode(receipt.marks), _MARK)
        placed = np.empty(len(marks), _PLACED_MARK)
        placed[["digest", "label", "precedence"]] = marks[[self._hash_name, "label", "precedence"]]
        placed["shard"], placed["record"] = len(self._shard_names), np.arange(len(marks))
        self._shard_names.append(receipt.shard.name)
        ranges = placed["digest"] % _RANGES
        for number in np.unique(ranges):
            self._ranges[number].write(placed[ranges == number].tobytes())

    def crossings(self, shards: Sequence[Shard], ranks: Sequence[int]) -> Iterator[Crossing]:
        """`shards` are those that were added, and `ranks` has the rank of each one's split."""
        splits = np.unique([shard.split for shard in shards], return_inverse=True)[1]
        rank_of = np.array(ranks)
        for twins in self._sorted_ranges(shards):
            marks = twins[
                np.lexsort((twins["precedence"], -rank_of[twins["shard"]], twins["digest"]))
            ]
            keepers = marks["shard"][np.searchsorted(marks["digest"], marks["digest"])]
            found = np.stack([marks["digest"], marks["shard"], keepers], axis=1)
            for digest, loser, keeper in found[splits[marks["shard"]] != splits[keepers]].tolist():
                yield Crossing(self._hash_name, digest, shards[loser].name, shards[keeper].name)

    def warnings(
        self, receipts: Sequence[Receipt], label: Label, destination: Destination
    ) -> Iterator[str]:
        """`receipts` are those that were added, in the order of the dataset's shards."""

        def describe(mark: np.void) -> str:
            receipt = receipts[mark["shard"]]
            stored = _stored_features(receipt, int(mark["record"]), destination)
            caption = label.caption(label.read(stored)) if mark["label"] >= 0 else "no label"
            id = one_value(stored, label.id_key, "bytes_list").decode()
            return f"{id} ({receipt.shard.split}, {caption})"

        splits = np.unique([receipt.shard.split for receipt in receipts], return_inverse=True)[1]
        counts = dict.fromkeys(CLASH_KINDS, 0)
        examples: dict[str, list[str]] = {kind: [] for kind in CLASH_KINDS}
        for marks in self._sorted_ranges([receipt.shard for receipt in receipts]):
            clashes = find_clashes(marks["digest"], marks["label"], splits[marks["shard"]])
            for kind, firsts in clashes.items():
                counts[kind] += len(firsts)
                examples[kind] += [
                    f"{describe(marks[n])} is the same as {describe(marks[n + 1])}"
                    for n in firsts[: _EXAMPLES - len(examples[kind])]
                ]
        for kind, count in counts.items():
            if count:
                more = "; `tfrk verify` lists more" if count > _EXAMPLES else ""
                yield (
                    f"Found {plural(count, 'image')} {CLASH_KINDS[kind]}, and kept every copy: "
                    f"{'; '.join(examples[kind])}{more}. {_ADVICE[kind]}."
                )

    def _sorted_ranges(self, shards: Sequence[Shard]) -> Iterator[NDArray[Any]]:
        """Only the marks that have a twin, with each shard numbered by its place in `shards`."""
        places = {shard.name: place for place, shard in enumerate(shards)}
        place_of = np.array([places[name] for name in self._shard_names])
        for file in self._ranges:
            file.seek(0)
            marks = np.frombuffer(file.read(), _PLACED_MARK)
            digests = np.sort(marks["digest"])
            repeated = digests[1:][digests[1:] == digests[:-1]]
            if len(repeated):
                twins = marks[np.isin(marks["digest"], repeated)]
                twins["shard"] = place_of[twins["shard"]]
                keys = [twins[key] for key in ("record", "shard", "label", "digest")]
                yield twins[np.lexsort(keys)]


def _stored_features(receipt: Receipt, record: int, destination: Destination) -> StoredFeatures:
    """A record, read back from the shard, so that no receipt needs to hold the ids."""
    path, first = destination.file(receipt.shard.name), 0
    for offset, num_records in receipt.blocks:
        if record < first + num_records:
            with destination.storage.open(path) as stream:
                stream.seek(offset)
                payloads = read_records(stream, path, record=first, offset=offset)
                payload = next(islice(payloads, record - first, None))
            return features_by_key(Record.FromString(payload))
        first += num_records
    raise IndexError(f"{path} has no record {record}")
