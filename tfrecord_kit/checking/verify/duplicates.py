"""Finds identical images that lie in two splits, or have two labels, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from tfrecord_kit.checking.scan.record_log import ROW, RecordLog, Rows
from tfrecord_kit.checking.scan.scanning import DatasetScan, ShardScan
from tfrecord_kit.common.duplicates import CLASH_KINDS, find_clashes

_MAX_NAMED = 100
_ROWS_IN_MEMORY = 1_000_000
_PLACED_ROW = np.dtype([("row", ROW), ("log", "<i4"), ("split", "<i4")])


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


def _parts(scan: DatasetScan, logs: list[tuple[ShardScan, RecordLog]]) -> Iterator[Rows]:
    """The rows, in parts by their digests' remainders, each sorted to put duplicates together."""
    splits, count = scan.inventory.ordered_splits, -(-scan.total.records // _ROWS_IN_MEMORY)
    for remainder in range(count):
        gathered, size, limit = [np.zeros(0, _PLACED_ROW)], 0, 2 * _ROWS_IN_MEMORY
        for number, (shard, log) in enumerate(logs):
            for rows in log.rows():
                chosen = rows[rows["digest"] % count == remainder]
                placed = np.zeros(len(chosen), _PLACED_ROW)
                placed["row"], placed["log"] = chosen, number
                placed["split"] = splits.index(shard.file.split)
                gathered.append(placed)
                size += len(placed)
                if size > limit:  # One image is there millions of times.
                    gathered = [_sorted_distinct(gathered)]
                    size = len(gathered[0])
                    limit = max(limit, 2 * size)
        yield _sorted_distinct(gathered)


def _sorted_distinct(gathered: list[Rows]) -> Rows:
    rows = np.concatenate(gathered)
    keys = np.stack([rows["split"], rows["row"]["label"], rows["row"]["digest"].view(np.int64)])
    order = np.lexsort(keys)
    keys = keys[:, order]
    is_new = np.ones(len(rows), dtype=bool)
    is_new[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    distinct: Rows = rows[order[is_new]]
    return distinct
