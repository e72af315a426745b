"""`--stratify`: one step sees a hash and a label for each image, and draws all their splits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from pipelines.job.context import NO_SOURCE_NAME, Job
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.options import ShardOptions, drawn_splits
from pipelines.planning.balancing import Contents, deal_groups
from pipelines.planning.labelling import LabelKey, find_labelling
from pipelines.planning.rows import Row, of_type, rows_in
from tfrecord_kit.errors import DataError, option

MAX_STRATIFIED = 20_000_000
_QUANTILES = 10
_NO_TAGS, _NOT_WRITTEN = -2, -3  # Strata beside the classes and -1, for no label.


class UndrawnRows(NamedTuple):
    """The rows of a partition that await their split, in order."""

    partition: int
    draws: NDArray[np.uint64]  # The images of a group share theirs.
    labels: list[LabelKey]
    first_targets: NDArray[np.float64]
    rejected: NDArray[np.bool_]
    settled: list[str | None]  # In an update, the splits that were drawn before.


class DrawnSplits(NamedTuple):
    numbers: list[int]  # For each undrawn row, a position in `drawn_splits`.


def list_undrawn(group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, UndrawnRows]]:
    """A partition's undrawn rows, under the key 0, which gathers them for the draw."""
    rows = rows_in(group[1])
    if rows := list(filter(_awaits_draw, rows)):
        undrawn = UndrawnRows(
            partition=group[0],
            draws=np.array([row.draw for row in rows], np.uint64),
            labels=[row.label for row in rows],
            first_targets=np.array([row.targets[0] if row.targets else np.nan for row in rows]),
            rejected=np.array([bool(row.rejected) for row in rows]),
            settled=[row.match.drawn if row.match else None for row in rows],
        )
        yield 0, undrawn


def draw_splits(
    group: tuple[int, Iterable[UndrawnRows]], *, options: ShardOptions
) -> Iterator[tuple[int, DrawnSplits]]:
    parts, num_images = [], 0
    for part in group[1]:
        parts.append(part)
        if (num_images := num_images + len(part.labels)) > MAX_STRATIFIED:
            raise DataError(
                f"{NO_SOURCE_NAME}: {option('stratify', True)} draws up to {MAX_STRATIFIED:,} "
                "images, and there are more. Leave it out, or give splits of your own with "
                f"{option('split_column')}."
            )
    parts.sort(key=lambda part: part.partition)
    strata = _strata(parts, options)
    strata[np.concatenate([part.rejected for part in parts])] = _NOT_WRITTEN
    draws = np.concatenate([part.draws for part in parts])
    if any(any(part.settled) for part in parts):
        numbers = {name: number for number, name in enumerate(drawn_splits(options))}
        settled = (numbers[name] if name else -1 for part in parts for name in part.settled)
        splits = _even_out(np.fromiter(settled, np.int64), draws, strata, options)
    else:
        splits = stratified_splits(draws, strata, options)
    ends = np.cumsum([len(part.labels) for part in parts])
    for part, drawn in zip(parts, np.split(splits, ends[:-1]), strict=True):
        yield part.partition, DrawnSplits(drawn.tolist())


def take_splits(group: tuple[int, Iterable[Any]], *, job: Job) -> Iterator[tuple[int, Any]]:
    """Gives the partition's values again, with the drawn splits in its rows."""
    partition, values, names = group[0], list(group[1]), drawn_splits(job.options)
    numbers = (n for drawn in of_type(DrawnSplits, values) for n in drawn.numbers)
    rows = [
        (structs.replace(row, split=names[next(numbers)]) if _awaits_draw(row) else row)
        for row in rows_in(values)
    ]
    yield partition, job.packs.pack(rows)
    yield from ((partition, v) for v in values if not isinstance(v, bytes | DrawnSplits))


def stratified_splits(
    draws: NDArray[np.uint64], strata: NDArray[np.int64], options: ShardOptions
) -> NDArray[np.int64]:
    """For each image, a position in `drawn_splits`."""
    groups = np.unique(draws, return_inverse=True)[1]
    if groups.max() + 1 == len(draws):
        return _deal_images(draws, strata, options)
    strata = np.unique(strata, return_inverse=True)[1]
    shares = _shares(options)
    if not options.folds:
        # Each of these alone would round to nothing in the smaller split, and leave it short.
        groups_with = np.bincount(np.unique(strata * len(draws) + groups) // len(draws))
        strata[groups_with[strata] * min(shares) < 1] = strata.max() + 1
    return np.array(deal_groups(list(_contents(groups, strata)), shares))[groups]


def _even_out(
    splits: NDArray[np.int64],
    draws: NDArray[np.uint64],
    strata: NDArray[np.int64],
    options: ShardOptions,
) -> NDArray[np.int64]:
    """Fills in the splits that are -1, so that the new images make up for what each one lacks."""
    is_new, shares = splits < 0, _shares(options)
    if is_new.any():
        strata = np.unique(strata, return_inverse=True)[1]
        settled = [
            tuple(Counter(strata[splits == split].tolist()).items()) for split in range(len(shares))
        ]
        groups = np.unique(draws[is_new], return_inverse=True)[1]
        dealt = deal_groups(list(_contents(groups, strata[is_new])), shares, settled)
        splits[is_new] = np.array(dealt)[groups]
    return splits


def _shares(options: ShardOptions) -> list[float]:
    if options.folds:
        return [1 / options.folds] * options.folds
    return [1 - options.val_fraction, options.val_fraction]


def _awaits_draw(row: Row) -> bool:
    return row.draw is not None and not row.ignored


def _strata(parts: list[UndrawnRows], options: ShardOptions) -> NDArray[np.int64]:
    if LABEL_KINDS[options.task].is_numeric:
        values = np.concatenate([part.first_targets for part in parts])
        known = np.sort(values[~np.isnan(values)])
        edges = known[np.arange(1, _QUANTILES) * len(known) // _QUANTILES] if len(known) else known
        # A value that fills several quantiles, such as 0, is a stratum of its own.
        bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
        return np.where(np.isnan(values), -1, bins)
    counts = Counter(label for part in parts for label in part.labels)
    labelling = find_labelling(counts, options)
    frequency = (*labelling.split(counts).class_counts, 0)  # The last is for the label -1.
    rarest = {
        key: min(labelling.classes_of(key), key=frequency.__getitem__, default=_NO_TAGS)
        for key in counts
    }
    return np.fromiter((rarest[label] for part in parts for label in part.labels), np.int64)


def _deal_images(
    draws: NDArray[np.uint64], strata: NDArray[np.int64], options: ShardOptions
) -> NDArray[np.int64]:
    """Deals one stratum after another like cards, so that each count is within one of its share."""
    places = np.empty(len(draws), np.int64)
    places[np.lexsort((draws, strata))] = np.arange(len(draws))
    if options.folds:
        return places % options.folds
    before, after = (np.floor((places + n) * options.val_fraction + 0.5) for n in (0, 1))
    return np.asarray(after - before, np.int64)


def _contents(groups: NDArray[np.int64], strata: NDArray[np.int64]) -> Iterator[Contents]:
    width = int(strata.max()) + 1
    cells, sizes = np.unique(groups * width + strata, return_counts=True)
    kinds: dict[Contents, Contents] = {}  # So that groups that are alike share one tuple.
    pairs = zip(map(int, cells), map(int, sizes), strict=True)
    for _, members in groupby(pairs, lambda pair: pair[0] // width):
        contents = tuple((cell % width, size) for cell, size in members)
        yield kinds.setdefault(contents, contents)
