"""What `verify --similar` says and draws of the near copies."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from tfrecord_kit.checking.inspect.grid import COLUMNS, pixels_of, save_grid, tile_of
from tfrecord_kit.checking.problems import Problem
from tfrecord_kit.checking.scan.record_check import ScanOptions, check_record
from tfrecord_kit.checking.scan.scanning import DatasetScan, ShardScan
from tfrecord_kit.checking.verify.similar import Copy, NearCopies
from tfrecord_kit.common.text import plural

_NAMED_GROUPS, _NAMED_COPIES = 100, 5
_GRID_ROWS = 16


def crosses_splits(group: list[Copy]) -> bool:
    return len({copy.shard.split for copy in group}) > 1


def leak(group: list[Copy]) -> Problem:
    """The problem with a group that crosses splits."""
    first, *others = group
    others.sort(key=lambda copy: copy.shard.split == first.shard.split)
    reason = f"is in {first.shard.split!r}, and has a near copy in another split: {_names(others)}"
    ids = (first.id,) if first.id else ()
    return Problem(first.shard.name, reason, first.record, first.offset, ids)


def warnings(within: list[list[Copy]], found: NearCopies) -> Iterator[str]:
    """Names the groups that lie within a split, and counts the images that were left out."""
    for group in within[:_NAMED_GROUPS]:
        yield f"Near copies in one split: {_names(group)}."
    if more := within[_NAMED_GROUPS:]:
        yield f"And {plural(len(more), 'more such group')}. --json lists them all."
    if found.plain:
        count = plural(found.plain, "image")
        yield f"Too plain to tell from look-alikes, so not searched for near copies: {count}."
    if found.undecodable:
        count = plural(found.undecodable, "image")
        yield f"Not decodable, so not searched for near copies: {count}. --decode lists them."


def draw(groups: list[list[Copy]], scan: DatasetScan, out: str) -> None:
    """Draws the first groups, each within one row and with a gap after it."""
    places: list[tuple[Copy, str] | None] = []
    for number, group in enumerate(groups, start=1):
        # One from each split comes first, so that a large group still shows its leak.
        leaders = list({copy.shard.split: copy for copy in reversed(group)}.values())
        shown = sorted(group, key=lambda copy: copy not in leaders)[:COLUMNS]
        if len(shown) > (room := -len(places) % COLUMNS):
            places += [None] * room
        if len(places) >= _GRID_ROWS * COLUMNS:
            break
        places += [(copy, f"{number}. {copy.shard.split}: {copy.name}") for copy in shown]
        places += [None] * bool(len(places) % COLUMNS)
    tiles = [tile_of(np.full((1, 1, 3), 255, np.uint8), "")] * len(places)
    wanted: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
    for n, place in enumerate(places):
        if place:
            wanted[place[0].shard.path][place[0].offset] = n, place[1]
    for shard in scan.shards:
        by_offset = wanted[shard.file.path]
        for offset, record in _records_at(shard, set(by_offset)):
            n, caption = by_offset[offset]
            checked = check_record(record, scan.schema, shard.file.split, ScanOptions())
            tiles[n] = tile_of(pixels_of(checked, scan.schema), caption)
    save_grid(tiles, out)


def _records_at(shard: ShardScan, offsets: set[int]) -> Iterator[tuple[int, Any]]:
    if shard.compression:  # It can only be read from its start.
        found = islice((r for r in shard.file.salvage() if r.offset in offsets), len(offsets))
        return ((each.offset, each.record) for each in found)
    return ((offset, next(shard.file.salvage(offset)).record) for offset in offsets)


def _names(copies: list[Copy]) -> str:
    names = ", ".join(f"{copy.name} ({copy.shard.split})" for copy in copies[:_NAMED_COPIES])
    return names + f" and {len(copies) - _NAMED_COPIES:,} more" * (len(copies) > _NAMED_COPIES)
