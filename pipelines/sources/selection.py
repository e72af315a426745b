"""Which of a dataset's examples `shard records` leaves out, and why."""

import heapq
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from pipelines.labels.class_names import escape_stray_bytes
from pipelines.labels.table import Table
from pipelines.options import ShardOptions
from pipelines.planning.groups import group_key
from pipelines.planning.partitioning import split_of
from pipelines.planning.rows import seeded_hash
from pipelines.source_image import SourceImage
from tfrecord_kit.checking.contents import Contents
from tfrecord_kit.common.checks import check_whole
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.model import Splits, StoredDataset, StoredShard
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.text_file import class_name, read_lines
from tfrecord_kit.storage import absolute

_MAX_LIST_BYTES = 2_000_000_000
_HEADINGS = ("id", "ids", "path", "file", "file_name", "filename", "image")

Place = tuple[str, int]
"""A file's path, and the number of a record in it."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Each field is the `tfrk shard records` flag of that name."""

    split: Splits | None = None
    keep_classes: Sequence[str] = ()
    per_class: int | None = None
    drop_ids: str | os.PathLike[str] | Iterable[str] | None = None  # A file, or the ids.
    drop_similar: bool = False
    text_encoding: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_whole(self, "per_class", least=1)
        if isinstance(self.keep_classes, str):
            raise OptionError(f"{option('keep_classes')} must be a list of names.")

    @property
    def takes_all(self) -> bool:
        """Whether it takes every example of its splits or slices."""
        return not (self.keep_classes or self.per_class or self.drop_similar) and (
            self.drop_ids is None
        )

    def check(self, stored: StoredDataset, options: ShardOptions) -> None:
        """Refuses what can be seen before any record is read."""
        label = stored.schema.label
        for name in ("keep_classes", "per_class"):
            if getattr(self, name) and (not label or label.targets or label.classes == ()):
                raise OptionError(f"{stored.root}: it has no classes. Leave out {option(name)}.")
        if self.per_class and (options.folds or options.stratify or "train" not in stored.splits):
            raise OptionError(
                f"{stored.root}: {option('per_class')} thins the split train, so it needs one that "
                f"is known beforehand. Write any {option('folds')} or {option('stratify', True)} "
                "in a job of its own."
            )

    def kept_classes(self, classes: tuple[str, ...], root: str) -> tuple[str, ...]:
        """In the dataset's order. A name with commas, as ImageNet's have, may come in pieces."""
        words, wanted = [class_name(name) for name in self.keep_classes], set()
        by_words = {tuple(map(class_name, name.split(","))): name for name in classes}
        by_words |= {(name,): name for name in classes}
        while words:
            count = next((n for n in range(len(words), 0, -1) if (*words[:n],) in by_words), 0)
            if not count:
                raise OptionError(
                    f"{root}: there is no class {words[0]!r}. Give {option('keep_classes')} some "
                    f"of: {', '.join(classes[:30])}{', ...' if classes[30:] else '.'}"
                )
            wanted.add(by_words[(*words[:count],)])
            del words[:count]
        return tuple(name for name in classes if name in wanted) or classes


class _Example(NamedTuple):
    shard: StoredShard
    number: int
    stored_id: str
    id: str
    classes: tuple[int, ...] | None

    @property
    def place(self) -> Place:
        return self.shard.path, self.number


class Selector:
    """Applies each rule to what those before it have left."""

    def __init__(self, stored: StoredDataset, contents: Contents, selection: Selection) -> None:
        self._stored, self._contents, self._selection = stored, contents, selection
        self.ignored: dict[str, dict[int, str]] = defaultdict(dict)  # By path, then by record.
        self.warnings: list[str] = []
        names = contents.reader.schema.classes
        self.classes = selection.kept_classes(names, stored.root)
        kept = set(self.classes)
        self._numbers = {n for n, name in enumerate(names) if name in kept}

    def select(self, options: ShardOptions, groups: dict[Place, str], *, progress: bool) -> None:
        selection = self._selection
        if selection.drop_ids is not None:
            self._drop("in_drop_ids", self._listed())
        if selection.keep_classes:
            others = (e for e in self._left() if self._numbers.isdisjoint(e.classes or ()))
            self._drop("other_class", (example.place for example in others))
        if selection.drop_similar:
            self._drop("similar", self._near_copies(progress))
        if selection.per_class:
            self._drop("over_per_class", self._beyond(selection.per_class, options, groups))

    def _drop(self, reason: str, places: Iterable[Place]) -> None:
        for path, number in list(places):
            self.ignored[path][number] = reason

    def _left(self) -> Iterator[_Example]:
        for shard in self._stored.shards:
            survey, ignored = self._contents.surveys[shard.path], self.ignored[shard.path]
            for number, id, classes in zip(survey.numbers, survey.ids, survey.classes, strict=True):
                if number not in ignored:
                    yield _Example(shard, number, id, survey.new_ids.get(number, id), classes)

    def _listed(self) -> Iterator[Place]:
        places: dict[str, list[Place]] = defaultdict(list)
        for example in self._left():
            for id in {example.stored_id, example.id}:
                places[class_name(escape_stray_bytes(id))].append(example.place)
        given, where = self._selection.drop_ids, option("drop_ids")
        if isinstance(given, str | os.PathLike):
            where = absolute(given)
            given = listed_ids(where, self._selection.text_encoding, places)
        ids = list(dict.fromkeys(map(class_name, given or ())))
        found, unknown = places.keys() & ids, [id for id in ids if id not in places]
        yield from (place for id in found for place in places[id])
        if unknown and not found:
            raise DataError(
                f"{where}: the dataset has none of these ids, such as {unknown[0]!r:.100}. List "
                f"one on each line, spelled like {next(self._left()).id!r}."
            )
        if unknown:
            count = plural(len(unknown), "id")
            self.warnings.append(
                f"{where}: the dataset lacks {count}, such as {unknown[0]!r:.100}."
            )

    def _near_copies(self, progress: bool) -> Iterator[Place]:
        from tfrecord_kit.checking.verify.similar import similar_groups  # Late: it loads Numba.

        for group in similar_groups(self._stored, self._stored.schema, progress=progress):
            places = [(copy.shard.path, copy.record) for copy in group]
            yield from [place for place in places if place[1] not in self.ignored[place[0]]][1:]

    def _beyond(self, count: int, options: ShardOptions, groups: dict[Place, str]) -> set[Place]:
        """Each class keeps the examples of its lowest hashes, so a larger count only adds some."""
        members: dict[int, list[tuple[int, Place]]] = defaultdict(list)
        for example in self._left():
            id, shard = escape_stray_bytes(example.id), example.shard
            key = group_key(groups[example.place]) if example.place in groups else id
            image = SourceImage(id=id, path=shard.path, split=shard.split)
            if split_of(image, key or id, options)[0] == "train":
                rank = seeded_hash("per_class", options.seed, id), example.place
                for number in self._numbers.intersection(example.classes or ()):
                    members[number].append(rank)
        kept = {place for ranks in members.values() for _, place in heapq.nsmallest(count, ranks)}
        return {place for ranks in members.values() for _, place in ranks} - kept


def listed_ids(path: str, encoding: str | None, known: Collection[str]) -> list[str]:
    """A file's lines or, if it is a table, its column of ids."""
    lines = list(map(class_name, read_lines(path, max_bytes=_MAX_LIST_BYTES, encoding=encoding)))
    columns = [[line if line in known else line.strip('"') for line in lines]]
    if not all(line in known for line in lines if line):
        with suppress(DataError):  # It needn't be a table.
            rows = [row.cells for row in Table(path, encoding).rows()]
            columns += map(list, zip_longest(*rows, fillvalue=""))

    def fit(cells: list[str]) -> tuple[bool, int]:
        count = sum(class_name(cell) in known for cell in set(cells))
        return count > 0 and cells[0].lower() == "id", count

    ids = list(filter(None, max(columns, key=fit)))
    has_heading = bool(ids) and ids[0] not in known and ids[0].lower() in _HEADINGS
    return ids[has_heading:]
