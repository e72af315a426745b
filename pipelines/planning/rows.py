"""The one record that stands for an image from the listing to its shard, and how it travels.

A row holds where the image is, and never its bytes. Rows cross Beam's shuffles in packs, by
partition. That is a fixed range of the order, so the planner can work from a summary of each.
"""

import hashlib
import pickle
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Literal, TypeVar, cast

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from pipelines.planning.column_types import ColumnValues
from pipelines.planning.labelling import LabelKey, SignedTags
from pipelines.source_image import SourceBoxes, SourceImage, SourceMask
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import StoredLabel
from tfrecord_kit.format.origins import Origin

T = TypeVar("T")

HASH_BITS = 64
_PARTITION_BITS = 9  # Enough to cut even shards. At 100 million files, each has 200,000 rows.


class Match(Struct, frozen=True, gc=False):
    """What an update found of a row in the dataset that it starts from."""

    change: Literal["added", "changed"] | None = None
    is_recorded: bool = False  # The side file needs no change for it either.
    is_known: bool = False  # The dataset holds this image, under whatever id.
    drawn: str | None = None  # The split that it, or its group, was drawn into before.
    earlier_split: str | None = None
    stratum: int = 0
    copy_of: int = 0  # As in `KnownReject`.
    origin: Origin | None = None  # A record from which its image can be copied.

    @property
    def shard(self) -> str:
        """The old shard that holds its record as it should be, if any does."""
        return self.origin.shard if self.origin and not self.change else ""


# A Struct is made and unpickled in C, and a million of them give the collector no work.
class Row(Struct, frozen=True, gc=False):
    """One file of the source, and all that the steps so far have decided about it."""

    id: str
    # Where its image is, as in `SourceImage`.
    path: str
    size: int
    version: str
    offset: int
    # Its other features, as the source gives them. They are encoded only as its shard is written.
    label: LabelKey
    targets: tuple[float, ...]
    columns: ColumnValues
    # Where it goes.
    order: int  # A hash, by which the dataset is shuffled.
    split: str
    draw: int | None  # The hash by which its split is drawn. None if the source gives that.
    group: str | None
    rejected: tuple[str, str] | None
    ignored: str | None
    annotation: SourceBoxes | SourceMask | None = None  # `label` has only the classes in it.
    match: Match | None = None  # Only in an update.
    # What the plan adds.
    stored_label: StoredLabel = -1
    predicted_bytes: int = 0

    @property
    def partition(self) -> int:
        return partition_of(self.order)

    @property
    def origin(self) -> Origin | None:
        """The written record from which its image can be copied."""
        return self.match.origin if self.match else None

    @property
    def fingerprint(self) -> bytes:
        """What changes with its boxes or mask."""
        return self.annotation.fingerprint if self.annotation else b""

    @property
    def judged_version(self) -> str:
        """What a reject is remembered by, since mending its annotation may be the cure."""
        return self.version + (xxh3_64_hexdigest(self.fingerprint) if self.annotation else "")

    def image(self) -> SourceImage:
        """The public form, which a `Loader` takes."""
        label = self.label.present if isinstance(self.label, SignedTags) else self.label
        return SourceImage(
            id=self.id,
            path=self.path,
            label=self.annotation or self.targets or cast(Any, label),
            split=self.split,
            size=self.size,
            version=self.version,
            offset=self.offset,
            rejected=self.rejected,
        )


def of_type(kind: type[T], values: Iterable[Any]) -> list[T]:
    """One kind of the values under a key. The graph has no tagged outputs, which Dask lacks."""
    return [value for value in values if isinstance(value, kind)]


def rows_in(values: Iterable[Any]) -> list[Row]:
    """The rows in a partition's packs, in order. An image that was listed twice is kept once."""
    listed = (row for pack in of_type(bytes, values) for row in pickle.loads(pack))
    rows: list[Row] = sorted(listed, key=attrgetter("order", "id"))
    kept = None
    for position, row in enumerate(rows):
        if row.ignored:
            continue
        if kept is None or row.id != kept.id:
            kept = row
        elif row == kept:
            rows[position] = structs.replace(row, ignored="listed_twice")
        else:
            raise DataError(
                f"{row.id}: two images have this id: {kept.path} (class {kept.label}, split "
                f"{kept.split}) and {row.path} (class {row.label}, split {row.split}). "
                "Give each an id of its own."
            )
    return rows


def seeded_hash(purpose: str, seed: int, text: str) -> int:
    data = f"{purpose}\0{seed}\0{text}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=HASH_BITS // 8).digest())


def partition_of(digest: int) -> int:
    return digest >> (HASH_BITS - _PARTITION_BITS)


def partition_of_id(id: str, seed: int) -> int:
    return partition_of(seeded_hash("order", seed, id))


def partition_of_group(group: str) -> int:
    return partition_of(seeded_hash("group", 0, group))
