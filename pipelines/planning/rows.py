"""Gives each image its split and its place in the order, and deals the rows into partitions.

A partition is a fixed range of the order, so the planner can work from one summary of each.
"""

import hashlib
import pickle
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from pipelines.job.monitor import JobMonitor
from pipelines.labels.class_names import escape_stray_bytes
from pipelines.options import ShardOptions
from pipelines.planning.column_types import ColumnValues, values_of
from pipelines.planning.groups import GroupSplits, group_key
from pipelines.planning.labelling import LabelKey, SignedTags, label_of
from pipelines.source_image import BROKEN_LINK, MISSING, SourceImage
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.origins import Origin
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.storage import absolute, map_requests, storage_for

_HASH_BITS = 64
_PARTITION_BITS = 9  # At 100 million files, a partition has 200,000 rows.
_FOLD = re.compile(r"fold\d+")
_OWN_FOLDS = (
    "The source has folds of its own, which stay as they are: --folds and --val-fraction divide "
    "only train and validation."
)


class Match(NamedTuple):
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
        """The one that holds its record as it should be, if any does."""
        return self.origin.shard if self.origin and not self.change else ""


class ImageRow(NamedTuple):
    order: int
    id: str
    split: str
    label: LabelKey
    size: int
    version: str
    offset: int
    rejected: tuple[str, str] | None
    ignored: str | None
    path: str
    targets: tuple[float, ...]
    columns: ColumnValues
    draw: int | None  # The hash by which its split is drawn. None if the source gives that.
    group: str | None
    match: Match | None

    @property
    def partition(self) -> int:
        return partition_of(self.order)

    def plain(self) -> tuple[Any, ...]:
        """Plain tuples pickle several times faster. `from_plain` undoes this."""
        if self.match is None:
            return tuple(self)
        origin = self.match.origin
        return *self[:-1], (*self.match[:-1], origin and tuple(origin))

    @classmethod
    def from_plain(cls, values: tuple[Any, ...]) -> "ImageRow":
        if (match := values[-1]) is None:
            return cls._make(values)
        origin = match[-1] and Origin._make(match[-1])
        return cls._make((*values[:-1], Match._make((*match[:-1], origin))))

    def image(self) -> SourceImage:
        label = self.label
        return SourceImage(
            id=self.id,
            path=self.path,
            label=self.targets or (label.present if isinstance(label, SignedTags) else label),
            split=self.split,
            size=self.size,
            version=self.version,
            offset=self.offset,
            rejected=self.rejected,
        )


class SourceWarnings(NamedTuple):
    texts: set[str]


class FormerExamples(NamedTuple):
    """Those that updates have removed. Should one come back, it gets its split again."""

    origins: list[Origin]


def partition_rows(
    images: list[SourceImage], *, options: ShardOptions, whole_files: bool, monitor: JobMonitor
) -> Iterator[tuple[int, bytes | GroupSplits | SourceWarnings]]:
    """Yields (partition, pickled rows), where the groups went, and what the source warns of."""
    partitions = defaultdict(list)
    groups: dict[int, dict[tuple[str, str], str]] = defaultdict(dict)
    for image in _with_sizes(images, whole_files):
        id = escape_stray_bytes(image.id)
        order = _hash("order", options.seed, id)
        label, targets = label_of(image, options.task)
        group = None if image.group is None else group_key(image.group)
        split, draw = ("", None) if image.ignored else _split_of(image, group or id, options)
        place = (image.size or 0, image.version, image.offset)
        # As `ImageRow.plain` would give it.
        row = (order, id, split, label, *place, image.rejected, image.ignored, image.path)
        partitions[partition_of(order)].append((*row, targets, values_of(image), draw, group, None))
        if group and not (image.ignored or image.rejected):
            groups[partition_of_group(group)][group, split] = id
    monitor.count_listed(len(images))
    for partition, rows in partitions.items():
        yield partition, pickle.dumps(rows)
    yield from ((partition, GroupSplits(members)) for partition, members in groups.items())
    warnings = {text for image in images for text in image.warnings}
    own_splits = {image.split or "" for image in images}
    if (options.folds or options.val_fraction) and any(map(_FOLD.fullmatch, own_splits)):
        warnings.add(_OWN_FOLDS)
    if warnings:
        yield 0, SourceWarnings(warnings)


def unpack_rows(packs: Iterable[bytes]) -> list[ImageRow]:
    """A partition's rows in order. An image that was listed twice is kept once."""
    listed = (ImageRow.from_plain(row) for pack in packs for row in pickle.loads(pack))
    rows = sorted(listed, key=attrgetter("order", "id"))
    kept = None
    for position, row in enumerate(rows):
        if row.ignored:
            continue
        if kept is None or row.id != kept.id:
            kept = row
        elif row == kept:
            rows[position] = row._replace(ignored="listed_twice")
        else:
            raise DataError(
                f"{row.id}: two images have this id: {kept.path} (class {kept.label}, split "
                f"{kept.split}) and {row.path} (class {row.label}, split {row.split}). "
                "Give each an id of its own."
            )
    return rows


def partition_of(digest: int) -> int:
    return digest >> (_HASH_BITS - _PARTITION_BITS)


def partition_of_id(id: str, seed: int) -> int:
    return partition_of(_hash("order", seed, id))


def partition_of_group(group: str) -> int:
    return partition_of(_hash("group", 0, group))


def _hash(purpose: str, seed: int, text: str) -> int:
    data = f"{purpose}\0{seed}\0{text}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=_HASH_BITS // 8).digest())


def _split_of(image: SourceImage, key: str, options: ShardOptions) -> tuple[str, int | None]:
    """The split, and the hash of `key` that draws it. With --stratify, a later step draws."""
    split = (usual_split(image.split) or image.split) if image.split else "train"
    if not (options.folds or options.val_fraction) or split not in ("train", "validation"):
        return split, None
    if split == "validation" and options.val_fraction:
        raise OptionError(
            f"{image.path}: the source has a validation split already. Leave out --val-fraction, "
            "or use --folds to divide train and validation anew. If the split comes from a "
            "table's column, --split-column '' leaves that unused."
        )
    draw = _hash("split", options.seed, key)
    if options.stratify:
        return "train", draw
    if options.folds:
        return f"fold{draw * options.folds >> _HASH_BITS}", draw
    return "validation" if draw < options.val_fraction * 2**_HASH_BITS else "train", draw


def _with_sizes(images: list[SourceImage], whole_files: bool) -> Iterator[SourceImage]:
    unsized = []
    for image in images:
        if not isinstance(image, SourceImage):
            raise OptionError(f"WriteImageShards takes SourceImage elements, not {image!r:.80}.")
        unknown = image.size is None or (whole_files and not image.version)
        if unknown and not (image.ignored or image.rejected):
            unsized.append(image)
        else:
            yield image
    if unsized:
        yield from map_requests(_looked_up, unsized, near=absolute(unsized[0].path))


def _looked_up(image: SourceImage) -> SourceImage:
    path = absolute(image.path)
    entry = storage_for(path).stat(path)
    if entry is None or entry.is_dir:
        return replace(image, rejected=MISSING)
    if entry.is_broken_link:
        return replace(image, rejected=BROKEN_LINK)
    return replace(image, path=path, size=entry.size, version=entry.version)
