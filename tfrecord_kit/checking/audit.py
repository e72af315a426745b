"""Compares the shards with what the manifest, the index or TFDS's metadata promises of them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tfrecord_kit.checking.problems import Problem, Problems
from tfrecord_kit.checking.scan.scanning import DatasetScan, ShardScan
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.locating import unlisted_files
from tfrecord_kit.dataset.members import ambiguities
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.index import OFFSET, RECORDS, Index, blocks_of, load_index
from tfrecord_kit.format.manifest import ADOPTED, MAX_MANIFEST_BYTES
from tfrecord_kit.format.tfds_folder import tfds_shard_lengths
from tfrecord_kit.storage import join, storage_for

_OTHER_CHECKSUM = "has another checksum than the manifest gives: it was changed or replaced"


def checked_index(inventory: Inventory) -> tuple[Index | None, list[Problem]]:
    manifest = inventory.manifest
    if manifest is None or manifest.index is None:
        return None, []
    try:
        return load_index(inventory.root, manifest), []
    except DataError as error:
        return None, [file_problem(inventory.root, manifest.index.name, error)]


def file_problem(folder: str, name: str, error: DataError) -> Problem:
    cause = str(error).removeprefix(f"{join(folder, name)}: ").rstrip(".")
    return Problem(name, f"can't be used: {cause}")


def side_file_problems(inventory: Inventory) -> Iterator[Problem]:
    """The files for TFDS that disagree with the manifest. They may be absent."""
    manifest = inventory.manifest
    if manifest is None or ADOPTED in manifest.options:
        return
    for name, expected in tfds_side_files(manifest).items():
        with suppress(FileNotFoundError):
            path = join(inventory.root, name)
            if not _says(storage_for(path).read(path, length=MAX_MANIFEST_BYTES), expected, name):
                yield Problem(name, "differs from the manifest, so TFDS would misread the dataset")


def _says(found: bytes, expected: bytes, name: str) -> bool:
    if name.endswith(".txt"):
        return found.splitlines() == expected.splitlines()
    try:
        # People may add to these, such as a description.
        return bool(json.loads(expected).items() <= json.loads(found).items())
    except (ValueError, AttributeError, RecursionError):
        return False


def missing_shards(inventory: Inventory) -> Iterator[Problem]:
    for file in inventory.shards:
        if file.entry is None:
            count = file.num_records
            held = "" if count is None else f", with its {plural(count, 'record')}"
            yield Problem(file.name, f"is missing{held}")
    lengths = tfds_shard_lengths(inventory.tfds_folder) if inventory.tfds_folder else {}
    for split in sorted(
        {name for name in lengths if any(lengths[name])} - {*inventory.ordered_splits}
    ):
        yield Problem(naming.TFDS_INFO, f"lists a split {split!r} whose shards are all missing")


def listing_problems(inventory: Inventory) -> Iterator[Problem]:
    """The problems that show without reading any shard."""
    for file in inventory.present:
        if difference := _size_difference(file):
            yield Problem(file.name, difference)
        elif file.listed and file.entry and file.entry.crc32c not in (None, file.listed.crc32c):
            yield Problem(file.name, _OTHER_CHECKSUM)


def stray_shards(inventory: Inventory) -> list[str]:
    """The record files that a glob would read and we would not."""
    return [] if _is_selection(inventory) else unlisted_files(inventory)


def scope_warnings(inventory: Inventory) -> Iterator[str]:
    """Where a path holds more than one dataset's records, or its manifest covers only some."""
    yield from inventory.doubts
    yield from ambiguities(inventory)
    is_beside = _is_selection(inventory) and inventory.shard_root == inventory.root
    if is_beside and (names := unlisted_files(inventory)):
        yield (
            f"Passed over {plural(len(names), 'record file')} that the manifest doesn't list, such "
            f"as {names[0]}. To include all, name the files with a glob, or adopt the whole folder."
        )


def shard_problems(scan: DatasetScan, index: Index | None) -> Problems:
    """The shards that are missing, then every problem of the others, in their order."""
    by_shard: dict[str, list[Problem]] = defaultdict(list)
    for problem in scan.problems.listed:
        by_shard[problem.shard].append(problem)
    manifest = scan.inventory.manifest
    positions = {shard: n for n, shard in enumerate(manifest.shards if manifest else ())}
    index = np.zeros((0, 3), np.int64) if index is None else index
    problems = Problems(count=scan.problems.unlisted)
    problems.extend(missing_shards(scan.inventory))
    for shard in scan.shards:
        found = by_shard[shard.file.name]
        if not shard.is_torn:
            position = positions[shard.file.listed] if shard.file.listed else 0
            found += _manifest_mismatch(shard, blocks_of(index, position))
        elif found and (difference := _size_difference(shard.file)):
            found[-1] = found[-1]._replace(reason=f"{found[-1].reason}; the shard {difference}")
        problems.extend(found)
    return problems


def count_problems(scan: DatasetScan) -> Iterator[Problem]:
    """Wrong class counts in the manifest. Only worth asking if the shards have no problem."""
    manifest = scan.inventory.manifest
    if manifest is None:
        return
    whole = {shard.file.listed for shard in scan.shards if shard.file.kept is None}
    partial = {shard.split for shard in manifest.shards if shard not in whole}
    for name in scan.inventory.splits:
        split = manifest.splits[name]
        if name not in partial and scan.counts(name, len(split.class_counts)) != split:
            yield Problem(naming.MANIFEST, f"has other class counts than the records of {name!r}")


def _is_selection(inventory: Inventory) -> bool:
    return inventory.manifest is not None and inventory.manifest.options.get(ADOPTED) == "files"


def _size_difference(file: StoredShard) -> str | None:
    if file.listed is None or file.num_bytes == file.listed.num_bytes:
        return None
    excess = file.num_bytes - file.listed.num_bytes
    comparison = "longer" if excess > 0 else "shorter"
    return f"is {plural(abs(excess), 'byte')} {comparison} than the manifest says"


def _manifest_mismatch(shard: ShardScan, blocks: Index) -> list[Problem]:
    """How a shard whose records all pass their checksums differs from what was written."""
    file, promised = shard.file, shard.file.num_records
    same_bytes = file.listed is None or (file.listed.num_bytes, file.listed.crc32c) == (
        file.num_bytes,
        shard.crc32c,
    )
    firsts = np.cumsum(blocks[:, RECORDS]) - blocks[:, RECORDS]
    if (moved := _first_moved_block(shard, firsts, blocks[:, OFFSET])) is not None:
        if same_bytes:
            return [Problem(file.name, "has no record where the index says that one starts")]
        first, (_, offset, count) = int(firsts[moved - 1]), blocks[moved - 1].tolist()
        reason = (
            f"starts a run of {plural(count, 'record')} that differs from the index: whole "
            "records were removed from it, added or replaced"
        )
        return [Problem(file.name, reason, first, offset)]
    if promised is not None and shard.records < promised:
        reason = (
            f"is missing: the shard has {shard.records:,} of its {plural(promised, 'record')}, so "
            "it was cut off here, or whole records were removed"
        )
        return [Problem(file.name, reason, shard.records, shard.end)]
    if promised is not None and shard.records > promised:
        return [Problem(file.name, f"has {shard.records:,} records, and should have {promised:,}")]
    return [] if same_bytes else [Problem(file.name, _size_difference(file) or _OTHER_CHECKSUM)]


def _first_moved_block(shard: ShardScan, firsts: Index, offsets: Index) -> int | None:
    """The first block whose first record isn't at the offset that the index gives."""
    for log in shard.logs if len(firsts) else ():
        for rows in log.rows():
            records = rows["record"] + log.first_record
            block = np.searchsorted(firsts, records, side="right") - 1
            moved = block[(firsts[block] == records) & (offsets[block] != rows["offset"])]
            if len(moved):
                return int(moved[0])
    return None
