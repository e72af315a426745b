"""Copies the good records of scanned shards to new files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import BinaryIO

from tfrecord_kit.checking.scan.parallel import run_tasks
from tfrecord_kit.checking.scan.scanning import WORTH_PROCESSES_BYTES, ShardScan
from tfrecord_kit.common.progress import Progress
from tfrecord_kit.dataset.record_files import numbering_of
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.compression import new_compressor, open_records
from tfrecord_kit.format.records import FOOTER, HEADER, crc32c, frame
from tfrecord_kit.storage import join, storage_for

_SKIP_STEP = 1 << 20


def our_names(shards: Sequence[ShardScan], name: str, build: str) -> list[str]:
    splits = [shard.file.split for shard in shards]
    return [
        naming.shard_name(name, split, number, total, build)
        for split, (number, total) in zip(splits, _places(splits), strict=True)
    ]


def their_names(shards: Sequence[ShardScan]) -> list[str]:
    """The old names, with any gaps in their numbering closed."""
    numberings = [numbering_of(shard.file.name) for shard in shards]
    places = _places([numbering and numbering.series for numbering in numberings])
    names = [
        f"{old.prefix}{number:0{len(old.number)}d}-of-{total:0{len(old.total)}d}{old.suffix}"
        if old and total != int(old.total)
        else shard.file.name
        for shard, old, (number, total) in zip(shards, numberings, places, strict=True)
    ]
    # Two series may differ only in their totals, and no file must replace another.
    return names if len(set(names)) == len(names) else [shard.file.name for shard in shards]


def copy_shards(
    shards: Sequence[ShardScan], names: Sequence[str], dest: str, *, progress: bool
) -> list[ShardScan]:
    """Copies the shards, and gives their scans with the copies' names, sizes and checksums."""
    tasks = [(shard, join(dest, name)) for shard, name in zip(shards, names, strict=True)]
    total, copies = sum(shard.file.num_bytes for shard in shards), []
    with (
        Progress("Copying", total=total, unit="bytes", enabled=progress) as bar,
        closing(run_tasks(_copy, tasks, path=dest, heavy=total > WORTH_PROCESSES_BYTES)) as results,
    ):
        for shard, name, (num_bytes, crc) in zip(shards, names, results, strict=True):
            file = replace(shard.file, name=name, num_bytes=num_bytes)
            copies.append(replace(shard, file=file, crc32c=crc))
            bar.advance(shard.file.num_bytes)
    return copies


def _places(groups: Sequence[object]) -> Iterator[tuple[int, int]]:
    """Each item's number within its group, and the size of that group."""
    totals, seen = Counter(groups), Counter[object]()
    for group in groups:
        yield seen[group], totals[group]
        seen[group] += 1


def _copy(task: tuple[ShardScan, str]) -> tuple[int, int]:
    shard, path = task
    num_bytes = crc = 0
    with storage_for(path).writer(path) as stream:
        for data in _stored_bytes(shard):
            stream.write(data)
            num_bytes, crc = num_bytes + len(data), crc32c(data, crc)
    return num_bytes, crc


def _stored_bytes(shard: ShardScan) -> Iterator[bytes]:
    if shard.compression:
        compressor = new_compressor(shard.compression)
        yield from map(compressor.compress, _good_records(shard))
        yield compressor.flush()
    else:
        yield from _good_records(shard)


def _good_records(shard: ShardScan) -> Iterator[bytes]:
    position = 0
    with open_records(shard.file.path, shard.compression) as stream:
        for rows in shard.rows():
            for offset, size in zip(rows["offset"].tolist(), rows["size"].tolist(), strict=True):
                _skip(stream, offset - position)
                data, position = stream.read(size), offset + size
                if len(data) < size or data != frame(data[HEADER.size : -FOOTER.size]):
                    raise DataError(
                        f"{shard.file.path}: the record at byte {offset} changed while it was "
                        "read. Make sure that nothing writes the file, and run the command again."
                    )
                yield data


def _skip(stream: BinaryIO, count: int) -> None:
    if count and stream.seekable():
        stream.seek(count, 1)
    else:
        while count > 0 and (data := stream.read(min(count, _SKIP_STEP))):
            count -= len(data)
