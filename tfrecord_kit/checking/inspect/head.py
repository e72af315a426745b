"""The first records of a dataset as JSON values, with bytes summarised."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from tfrecord_kit.checking.inspect.sliced import sliced_records
from tfrecord_kit.checking.problems import Problem
from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.example import feature_values
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.images import probe
from tfrecord_kit.storage import join

_MAX_TEXT_BYTES = 1000


def first_records(inventory: Inventory, count: int, split: str | None) -> Iterator[dict[str, Any]]:
    """Yields up to `count` records, and raises where it meets damage."""
    splits = [split] if split else inventory.ordered_splits
    files = [file for name in splits for file in inventory.present_in(name)]
    found = (
        sliced_records(inventory, split)
        if split and inventory.is_sliced(split)
        else ((file, *numbered) for file in files for numbered in enumerate(file.salvage()))
    )
    for file, number, (offset, _, record) in islice(found, count):
        if isinstance(record, Damage):
            problem = Problem(join(inventory.shard_root, file.name), record.reason, number, offset)
            raise DataError(f"{problem}. `tfrk verify` lists all that is wrong.")
        yield {"shard": file.name, "record": number, "offset": offset, **readable_record(record)}


def readable_record(record: Any) -> dict[str, Any]:
    return {
        "features": {entry.key: _values(entry.value) for entry in _by_key(record.features.feature)},
        "feature_lists": {
            entry.key: [_values(step) for step in entry.value.feature]
            for entry in _by_key(record.feature_lists.feature_list)
        },
    }


def _by_key(entries: Any) -> list[Any]:
    return sorted(entries, key=lambda entry: entry.key)


def _values(feature: Any) -> list[Any]:
    return [_readable(value) for value in feature_values(feature)]


def _readable(value: bytes | float) -> Any:
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        # The shortest digits that mean this float32. JSON has no NaN or infinity.
        return float(str(np.float32(value))) if math.isfinite(value) else str(value)
    if header := probe(value):
        return {"bytes": len(value), "format": header[0], "height": header[1], "width": header[2]}
    if len(value) <= _MAX_TEXT_BYTES and b"\0" not in value:
        with suppress(UnicodeDecodeError):
            return value.decode()
    return {"bytes": len(value), "start": value[:8].hex()}
