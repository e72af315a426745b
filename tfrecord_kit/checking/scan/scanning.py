"""The scan: one pass over the records, on which inspect, verify, repair and adopt all build.

Uncompressed shards are cut into tasks, to use all the cores. Each starts at the next valid record
header, and is run again if the one before it ended elsewhere. So the result is that of one thread.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.scan.crc import concatenated_crc32c
from tfrecord_kit.checking.scan.parallel import run_tasks, worker_count
from tfrecord_kit.checking.scan.record_check import ScanOptions, id_text
from tfrecord_kit.checking.scan.record_log import RecordLog, Rows
from tfrecord_kit.checking.scan.stats import RecordStats
from tfrecord_kit.checking.scan.tasks import ScanResult, ScanTask, run_task
from tfrecord_kit.common.progress import Progress
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.labels import looks_sorted
from tfrecord_kit.format.manifest import Compression, Split
from tfrecord_kit.format.records import HEADER, MAX_RECORD_BYTES, payload_length
from tfrecord_kit.format.salvage.scanner import NO_END
from tfrecord_kit.format.split_names import split_rank
from tfrecord_kit.images.appearance import describe_special
from tfrecord_kit.images.storing import WORTH_BULK_BYTES
from tfrecord_kit.storage import storage_for

WORTH_PROCESSES_BYTES = 64_000_000
MIN_TASK_BYTES = 4_000_000
_TASKS_PER_WORKER = 4
_DECODING_COST = 16  # Roughly how many times slower a byte is to decode, or to inflate.


@dataclass
class ShardScan:
    file: StoredShard
    compression: Compression | None = None
    crc32c: int = 0
    end: int = 0  # The offset after its last record.
    records: int = 0  # Good and bad.
    good: int = 0
    lost: int = 0
    is_torn: bool = False
    logs: list[RecordLog] = field(default_factory=list)

    def rows(self) -> Iterator[Rows]:
        for log in self.logs:
            yield from log.rows()


@dataclass
class DatasetScan:
    inventory: Inventory
    schema: RecordSchema
    split_stats: dict[str, RecordStats]
    shards: list[ShardScan] = field(default_factory=list)  # Those that are there.
    problems: Problems = field(default_factory=Problems)
    first_special: dict[str, Problem] = field(default_factory=dict)

    @cached_property
    def total(self) -> RecordStats:
        total = RecordStats()
        for stats in self.split_stats.values():
            total.add(stats)
        return total

    def counts(self, split: str, num_classes: int) -> Split:
        stats = self.split_stats[split]
        return Split.counting(
            stats.labels, num_classes, num_examples=stats.records, totals=stats.totals
        )

    def sorted_splits(self) -> list[str]:
        """The splits that are sorted by class, but for those whose order never matters."""
        if not (self.schema.label and self.schema.label.is_single_class):
            return []
        return [
            split
            for split, stats in self.split_stats.items()
            if not split_rank(split) and looks_sorted(stats.labels, stats.label_changes)
        ]

    def warnings(self) -> Iterator[str]:
        """What was assumed of the records, and what only the native engine reads."""
        yield from self.schema.inferred.assumptions
        for kind, count in self.total.special_images.most_common():
            yield (
                f"The records hold {describe_special(kind)} ({count:,}), which the native engine "
                "reads rightly and the graph engine refuses. The first is in "
                f"{str(self.first_special[kind]).rstrip()}."
            )

    def classes(self) -> tuple[str, ...]:
        """The known names, or those that the records give, or else the labels' numbers."""
        if self.schema.label is None or self.schema.label.classes is not None:
            return self.schema.classes
        return named_classes(max(self.total.labels, default=-1) + 1, self.total.class_names)


def named_classes(count: int, stored: Mapping[int, bytes | None]) -> tuple[str, ...]:
    """The names that records give their classes, with None where they disagree, or else numbers."""
    given = [name for label, name in stored.items() if label >= 0]
    # ImageNet has two classes named "crane"; made-up data often has one name for all.
    if None in given or 10 * len(set(given)) < 9 * len(given):
        return tuple(map(str, range(count)))
    names: dict[str, None] = {}
    for label in range(count):
        name = " ".join(id_text(stored.get(label) or b"").split()) or str(label)
        while name in names:
            name += f" ({label})"
        names[name] = None
    return tuple(names)


@contextmanager
def scan_dataset(
    inventory: Inventory, schema: RecordSchema, options: ScanOptions, *, progress: bool = False
) -> Iterator[DatasetScan]:
    """Scans every shard. The logs of the records last as long as the block."""
    scan = DatasetScan(
        inventory, schema, {split: RecordStats() for split in inventory.ordered_splits}
    )
    total = sum(file.num_bytes for file in inventory.shards)
    with tempfile.TemporaryDirectory(prefix="tfrk-") as scratch:
        tasks = list(_plan(scan, options, scratch, total))
        is_compressed = any(file.name.endswith("z") for file in inventory.shards)
        slow = options.decode or options.features or is_compressed
        heavy = total * (_DECODING_COST if slow else 1) > WORTH_PROCESSES_BYTES
        with (
            Progress("Reading", total=total, unit="bytes", enabled=progress) as bar,
            closing(run_tasks(run_task, tasks, path=inventory.shard_root, heavy=heavy)) as results,
        ):
            for task, result in zip(tasks, results, strict=True):
                _join(scan, task, result)
                bar.advance(task.stored_bytes)
        yield scan


def _plan(scan: DatasetScan, options: ScanOptions, scratch: str, total: int) -> Iterator[ScanTask]:
    """A task for each shard, and several for one that would keep the other cores waiting."""
    inventory, workers = scan.inventory, worker_count(scan.inventory.shard_root)
    share = max(MIN_TASK_BYTES, total // (workers * _TASKS_PER_WORKER))
    for file in inventory.present:
        count = round(file.num_bytes / share)
        count = count if count > 1 and file.kept is None and _can_be_cut(file) else 1
        starts = [file.num_bytes * n // count for n in range(count)]
        for start, stop in zip(starts, [*starts[1:], NO_END], strict=True):
            yield ScanTask(
                file=file,
                schema=scan.schema,
                options=options,
                in_bulk=total > workers * WORTH_BULK_BYTES,
                log_folder=scratch,
                start=start,
                stop=stop,
                starts_at_record=start == 0,
            )


def _can_be_cut(file: StoredShard) -> bool:
    length = payload_length(storage_for(file.path).read(file.path, length=HEADER.size))
    return length is not None and length <= MAX_RECORD_BYTES


def _join(scan: DatasetScan, task: ScanTask, result: ScanResult) -> None:
    if task.start == 0:
        scan.shards.append(ShardScan(task.file, result.compression))
    shard = scan.shards[-1]
    shard.crc32c = concatenated_crc32c(shard.crc32c, result.crc32c, task.stored_bytes)
    if shard.end >= task.stop:
        return  # The task lies within one record, or within one damaged range.
    if result.begin != shard.end:
        # Its worker skipped a damaged header, or took part of a payload for one.
        result = run_task(replace(task, start=shard.end, starts_at_record=True))

    def placed(problem: Problem) -> Problem:
        return problem._replace(record=shard.records + (problem.record or 0))

    scan.problems.extend(map(placed, result.problems.listed), unlisted=result.problems.unlisted)
    for kind, place in result.first_special.items():
        scan.first_special.setdefault(kind, placed(place))
    scan.split_stats[task.file.split].add(result.stats)
    shard.logs.append(result.log._replace(first_record=shard.records))
    shard.end = result.end
    shard.records += result.records
    shard.good += result.stats.records
    shard.lost += result.lost
    shard.is_torn |= result.is_torn
