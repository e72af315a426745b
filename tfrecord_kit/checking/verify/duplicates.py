"""Finds identical images that lie in two splits, or have two labels, in bounded memory."""

import os
import tempfile
from collections.abc import Iterator

import numpy as np

from tfrecord_kit.checking.scan.record_log import ROW, RecordLog, Rows
from tfrecord_kit.checking.scan.scanning import DatasetScan, ShardScan
from tfrecord_kit.common.duplicates import CLASH_KINDS, find_clashes

_MAX_NAMED = 100
_ROWS_IN_MEMORY = 250_000
_PLACED_ROW = np.dtype([("row", ROW), ("log", "<i4"), ("split", "<i4")])

_Logs = list[tuple[ShardScan, RecordLog]]


def duplicate_warnings(scan: DatasetScan) -> list[str]:
    if not scan.schema.has_image_key:
        return []
    logs = [(shard, log) for shard in scan.shards for log in shard.logs]
    classes = scan.classes()
    named: dict[str, list[str]] = {kind: [] for kind in CLASH_KINDS}
    counts = dict.fromkeys(CLASH_KINDS, 0)

    def describe(placed: np.void) -> str:
        (shard, log), row = logs[placed["log"]], placed["row"]
        place = f"{shard.file.name} record {log.first_record + row['record']}"
        facts = [shard.file.split]
        if scan.schema.label and scan.schema.label.is_single_class:
            facts.append(classes[row["label"]] if row["label"] >= 0 else "no label")
        return f"{log.id_of(row) or place} ({', '.join(facts)})"

    for part in _parts(scan, logs):
        clashes = find_clashes(part["row"]["digest"], part["row"]["label"], part["split"])
        for kind, firsts in clashes.items():
            counts[kind] += len(firsts)
            where = CLASH_KINDS[kind]
            named[kind] += [
                f"One image is {where}: {describe(part[n])} and {describe(part[n + 1])}."
                for n in firsts[: _MAX_NAMED - len(named[kind])]
            ]
    for kind, count in counts.items():
        if count > _MAX_NAMED:
            named[kind].append(f"{count - _MAX_NAMED:,} more images are {CLASH_KINDS[kind]}.")
    return named["label"] + named["split"]


def _parts(scan: DatasetScan, logs: _Logs) -> Iterator[Rows]:
    """The rows, in parts by ranges of their digests, each sorted to put duplicates together."""
    count = -(-scan.total.records // _ROWS_IN_MEMORY)
    if count <= 1:
        yield from _sorted_batches(scan, logs)
        return
    bounds = np.array([2**64 * n // count for n in range(1, count)], np.uint64)
    with tempfile.TemporaryDirectory(prefix="tfrk-") as folder:
        paths = [os.path.join(folder, str(n)) for n in range(count)]
        for rows in _sorted_batches(scan, logs):
            parts = np.split(rows, rows["row"]["digest"].searchsorted(bounds))
            for path, part in zip(paths, parts, strict=True):
                with open(path, "ab") as stream:
                    stream.write(part.tobytes())
        for path in paths:
            yield _sorted_distinct(np.fromfile(path, _PLACED_ROW))


def _sorted_batches(scan: DatasetScan, logs: _Logs) -> Iterator[Rows]:
    """Each batch has an image once, so one that is there millions of times fills no part."""
    splits, gathered, size = scan.inventory.ordered_splits, list[bytes](), 0
    for number, (shard, log) in enumerate(logs):
        for rows in log.rows():
            if size >= _ROWS_IN_MEMORY:
                yield _sorted_distinct(np.frombuffer(b"".join(gathered), _PLACED_ROW))
                gathered, size = [], 0
            placed = np.empty(len(rows), _PLACED_ROW)
            placed["row"], placed["log"] = rows, number
            placed["split"] = splits.index(shard.file.split)
            gathered.append(placed.tobytes())
            size += len(rows)
    yield _sorted_distinct(np.frombuffer(b"".join(gathered), _PLACED_ROW))


def _sorted_distinct(rows: Rows) -> Rows:
    keys = [rows["split"], rows["row"]["label"], rows["row"]["digest"]]
    order = np.lexsort(keys)
    is_new = np.ones(len(rows), dtype=bool)
    is_new[1:] = np.any([np.diff(key[order]) for key in keys], axis=0)
    return rows.take(order[is_new])
