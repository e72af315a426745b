"""What a path holds: shards, splits, classes and the schema of their records."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.dataset.slices import Slice, parse_slices
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.index import Index
from tfrecord_kit.format.manifest import Compression, Manifest, Shard, Split
from tfrecord_kit.format.salvage.files import ScannedRecord, parsed_records
from tfrecord_kit.storage import Entry, is_remote

Splits = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class StoredShard:
    path: str
    split: str
    num_bytes: int  # In storage.
    num_records: int | None  # As the manifest or TFDS's metadata promises.
    compression: Compression | None  # Without a manifest, known only in a StoredDataset.
    name: str = ""  # The path within the dataset.
    entry: Entry | None = None  # What storage lists. None if the file is missing.
    listed: Shard | None = None  # What the manifest says.
    # In joined datasets: the class number to give for each stored one, where they differ.
    label_map: tuple[int, ...] | None = None
    # Where `tfrk verify`, `export` or `shard records` takes a slice: its records' numbers.
    kept: tuple[range, ...] | None = None

    def salvage(self, start: int = 0) -> Iterator[ScannedRecord]:
        return parsed_records(self.path, self.num_bytes, start)

    def has_records(self) -> bool:
        if self.num_records is not None:
            return self.num_records > 0
        with open_records(self.path, self.compression) as stream:
            return bool(stream.read(1))


@dataclass(frozen=True, kw_only=True, eq=False)
class Inventory:
    """The shards that a path names, none of them read yet. They may be damaged, or missing."""

    root: str  # Where the manifest is, or else the deepest folder that holds every shard.
    shards: tuple[StoredShard, ...]
    splits: tuple[str, ...]
    manifest: Manifest | None = None
    tfds_folder: str | None = None
    doubts: tuple[str, ...] = ()  # Warnings about the splits that the files' names gave.

    @property
    def shard_root(self) -> str:
        return (self.manifest and self.manifest.shard_root) or self.root

    @property
    def is_remote(self) -> bool:
        # Shards from several places are sorted by path, so local ones lie at one end.
        return any(is_remote(shard.path) for shard in (*self.shards[:1], *self.shards[-1:]))

    @property
    def present(self) -> list[StoredShard]:
        return [shard for shard in self.shards if shard.entry]

    @property
    def ordered_splits(self) -> list[str]:
        return sorted(self.splits, key=lambda name: (name != "train", name != "validation", name))

    def with_shards(self, shards: Iterable[StoredShard]) -> "Inventory":
        """A copy with these files, which have no manifest, and just their splits."""
        kept = tuple(shards)
        return replace(self, shards=kept, splits=tuple(sorted({shard.split for shard in kept})))

    def slices(self, split: Splits) -> list[Slice]:
        """Each split or slice that is named."""
        texts = [split] if isinstance(split, str) else list(split)
        slices = [each for text in texts for each in parse_slices(str(text), self.splits)]
        if not slices or len({each[1:] for each in slices}) < len(slices):
            raise OptionError(f"Name each split once, not {texts!r}.")
        for each in slices:
            if each.split not in self.splits:
                raise DataError(
                    f"{self.root}: there is no split {each.split!r}. "
                    f"Name one of: {', '.join(self.splits)}."
                )
        return slices

    def is_sliced(self, split: Splits) -> bool:
        return not all(each.is_whole for each in self.slices(split))

    def split_names(self, split: Splits) -> list[str]:
        """The splits that are named, in whole or in part. `spans_of` gives a slice's records."""
        return list(dict.fromkeys(each.split for each in self.slices(split)))

    def shard_numbers(self, split: Splits) -> list[int]:
        names = self.split_names(split)
        return [number for number, shard in enumerate(self.shards) if shard.split in names]

    def shards_of(self, split: Splits) -> list[StoredShard]:
        return [self.shards[number] for number in self.shard_numbers(split)]

    def present_in(self, split: Splits) -> list[StoredShard]:
        return [shard for shard in self.shards_of(split) if shard.entry]


class Component(NamedTuple):
    """One dataset of a mixture."""

    path: str
    share: Fraction  # Of the examples in training.
    shards: Collection[int]  # Their numbers in the mixture.


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredDataset(Inventory):
    """An inventory that can be read: every shard is there, and its records hold images."""

    build: str
    schema: RecordSchema
    usual_size: tuple[int, int] | None  # Every image that was looked at has it.
    index: Index | None = None
    split_counts: dict[str, Split] = field(default_factory=dict)  # Where manifests have them.
    sorted_by_class: bool = False
    members: tuple[Inventory, ...] = ()  # The datasets that it was joined from.
    mixture: tuple[Component, ...] = ()  # The datasets that training takes in set shares.
    clashing_columns: dict[str, str] = field(default_factory=dict)  # Why those weren't joined.
    sampled_record_bytes: float = 0.0  # Where files may be streamed: a record's mean plain size.

    @property
    def joined(self) -> bool:
        """Whether it is several datasets, read as one."""
        return bool(self.members)

    @property
    def components(self) -> tuple[Component, ...]:
        """The datasets of its mixture, or else just itself."""
        return self.mixture or (Component(self.root, Fraction(1), range(len(self.shards))),)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.schema.classes

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was assumed in opening it."""
        return *self.doubts, *self.schema.inferred.assumptions

    def unlabelled(self, split_name: str) -> int:
        """How many of the split's examples are known to have no label."""
        counts = self.split_counts.get(split_name)
        return counts.unlabelled if counts else 0
