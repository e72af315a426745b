"""The block index: one int64 row of (shard, byte offset, records) for each run of about 1 MB.

`shard` is a position in the manifest's list of shards. Rows are sorted by shard, then offset,
and an empty shard has none.
"""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.manifest import Manifest
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.storage import join, storage_for

Index = NDArray[np.int64]
SHARD, OFFSET, RECORDS = range(3)
_BLOCK_BYTES = 1_000_000
_MAX_ROWS = 1_000_000


def block_bytes_for(total_bytes: int, num_shards: int) -> int:
    """The size of a block, which grows so that the index stays under a million rows."""
    # A full block is over half the target, or is followed by one that is; each shard adds a stub.
    return max(_BLOCK_BYTES, -(-2 * total_bytes // max(_MAX_ROWS - num_shards, _MAX_ROWS // 10)))


class BlockCutter:
    """Cuts one shard into blocks as its records go by."""

    def __init__(self, block_bytes: int = _BLOCK_BYTES) -> None:
        self._block_bytes = block_bytes
        self.num_bytes = 0
        self.blocks: list[tuple[int, int]] = []  # (byte offset, records)

    def add(self, framed_bytes: int) -> None:
        if self.blocks and self.num_bytes + framed_bytes - self.blocks[-1][0] <= self._block_bytes:
            offset, records = self.blocks[-1]
            self.blocks[-1] = offset, records + 1
        else:
            self.blocks.append((self.num_bytes, 1))
        self.num_bytes += framed_bytes


def encode_index(blocks_by_shard: Iterable[Sequence[Sequence[int]]]) -> bytes:
    """The index file, from each shard's (offset, records) pairs in the manifest's order."""
    rows = [(shard, *block) for shard, blocks in enumerate(blocks_by_shard) for block in blocks]
    stream = io.BytesIO()
    np.save(stream, np.array(rows, dtype="<i8").reshape(-1, 3))
    return stream.getvalue()


def load_index(folder: str, manifest: Manifest) -> Index:
    """Reads the index and checks it against the manifest."""
    if manifest.index is None:
        raise DataError(f"{folder}: compressed shards have no index; they can only stream.")
    path = join(folder, manifest.index.name)
    fix = "Restore it, or run `tfrk repair` to copy the records to a new dataset."
    try:
        data = storage_for(path).read(path, length=manifest.index.num_bytes + 1)
    except FileNotFoundError:
        raise DataError(f"{path}: the index is missing. {fix}") from None
    if len(data) != manifest.index.num_bytes or crc32c(data) != manifest.index.crc32c:
        raise DataError(f"{path}: the index differs from the one in the manifest. {fix}")
    index = _decode(data)
    if index is None or not _describes(index, manifest):
        raise DataError(f"{path}: the index doesn't describe the manifest's shards. {fix}")
    return index


def blocks_of(index: Index, shard: int) -> Index:
    first, end = np.searchsorted(index[:, SHARD], [shard, shard + 1])
    return index[first:end]


def block_sizes(index: Index, shard_bytes: Sequence[int]) -> Index:
    """Each block's length in bytes: it ends where the next starts, or with its shard."""
    ends = np.asarray(shard_bytes, dtype=np.int64)[index[:, SHARD]]
    continued = index[1:, SHARD] == index[:-1, SHARD]
    ends[:-1][continued] = index[1:, OFFSET][continued]
    sizes: Index = ends - index[:, OFFSET]
    return sizes


def _decode(data: bytes) -> Index | None:
    # np.load would allocate whatever shape the header claims; the rows' own bytes can't lie.
    rows = data[10 + int.from_bytes(data[8:10], "little") :]
    if not data.startswith(b"\x93NUMPY\x01\x00") or len(rows) % 24:
        return None
    return np.frombuffer(rows, dtype="<i8").reshape(-1, 3)


def _describes(index: Index, manifest: Manifest) -> bool:
    shards = index[:, SHARD]
    if (index < 0).any() or (shards >= len(manifest.shards)).any() or (np.diff(shards) < 0).any():
        return False
    records = np.bincount(shards, weights=index[:, RECORDS], minlength=len(manifest.shards))
    starts_shard = np.diff(shards, prepend=-1) > 0
    return bool(
        np.array_equal(records, [shard.num_records for shard in manifest.shards])
        and (index[:, RECORDS] > 0).all()
        and (index[starts_shard, OFFSET] == 0).all()
        and (block_sizes(index, [shard.num_bytes for shard in manifest.shards]) > 0).all()
    )
