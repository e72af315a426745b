"""Takes the inventory of a path, for the reader and the checkers alike. It reads no record."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.own_manifest import own_manifest
from tfrecord_kit.dataset.record_files import PathOrPaths, find_record_files, numbering_of
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import Manifest
from tfrecord_kit.format.tfds_folder import tfds_shard_lengths
from tfrecord_kit.storage import absolute, join, storage_for


class UnusableManifestError(DataError):
    def __init__(self, folder: str, cause: DataError) -> None:
        super().__init__(folder, cause)
        self.folder, self.cause = folder, cause

    def __str__(self) -> str:
        return str(self.cause)


def locate(path: str) -> Inventory:
    try:
        found = own_manifest(path)
    except DataError as error:
        folder = absolute(path).removesuffix(f"/{naming.MANIFEST}")
        if storage_for(folder).stat(join(folder, naming.MANIFEST)):
            raise UnusableManifestError(folder, error) from None
        raise
    return locate_listed(*found) if found else locate_files(path)


def locate_listed(folder: str, manifest: Manifest) -> Inventory:
    root = manifest.shard_root or folder
    entries = storage_for(root).find([manifest.shard_path(folder, s) for s in manifest.shards])
    shards = [
        StoredShard(
            path=(path := manifest.shard_path(folder, shard)),
            name=join(shard.folder, shard.name),
            split=shard.split,
            num_bytes=entries[path].size if path in entries else 0,
            num_records=shard.num_records,
            compression=manifest.compression,
            entry=entries.get(path),
            listed=shard,
        )
        for shard in manifest.shards
    ]
    return Inventory(
        root=folder, shards=tuple(shards), splits=tuple(manifest.splits), manifest=manifest
    )


def locate_files(where: PathOrPaths) -> Inventory:
    """The inventory by the files' names and TFDS's metadata. Any manifest is passed over."""
    found = find_record_files(where)
    lengths = tfds_shard_lengths(found.tfds_folder) if found.tfds_folder else {}
    counts = {
        shard.path: count
        for split in found.splits
        if split in lengths
        for shard, count in _paired(found.shards_of(split), lengths[split])
    }
    return found.with_shards(replace(s, num_records=counts.get(s.path)) for s in found.shards)


def _paired(shards: list[StoredShard], counts: list[int]) -> Iterator[tuple[StoredShard, int]]:
    """One split's shards with TFDS's counts, where it is plain which count is whose."""
    if len(shards) == len(counts):
        yield from zip(shards, counts, strict=True)
        return
    numbered = [
        (shard, numbering)
        for shard in shards
        if (numbering := numbering_of(shard.path))
        and int(numbering.number) < int(numbering.total) == len(counts)
    ]
    if len({numbering.series for _, numbering in numbered}) == 1:
        yield from ((shard, counts[int(numbering.number)]) for shard, numbering in numbered)


def unlisted_files(inventory: Inventory) -> list[str]:
    """The names of the record files that lie beside a manifest's shards, and aren't in it."""
    if inventory.manifest is None:
        return []
    root, found = inventory.shard_root, set[str]()
    for subfolder in {"", *(shard.folder for shard in inventory.manifest.shards)}:
        with suppress(DataError):  # There are none.
            found |= {shard.path for shard in find_record_files(join(root, subfolder, "*")).shards}
    strays = found - {shard.path for shard in inventory.shards}
    return sorted(path[len(absolute(root)) :].lstrip("/") for path in strays)


def check_whole(shards: tuple[StoredShard, ...]) -> None:
    """Refuses shards whose sizes show that they aren't as promised."""
    faults = [f"{shard.path}: the shard {fault}" for shard in shards if (fault := _fault(shard))]
    if faults:
        more = [f"{len(faults) - 5:,} more shards are at fault too"] if len(faults) > 5 else []
        raise DataError(
            ".\n".join([*faults[:5], *more])
            + ".\nCopy the dataset again, or run `tfrk repair` to save what is left."
        )


def _fault(shard: StoredShard) -> str | None:
    if shard.entry is None:
        return "is missing"
    if shard.listed and shard.num_bytes != shard.listed.num_bytes:
        return f"has {shard.num_bytes:,} bytes, not {shard.listed.num_bytes:,}"
    return "is empty" if shard.num_records and not shard.num_bytes else None
