"""The order without blocks: whole files are dealt to the hosts, and read in turns.

In each pass a host has several of its files open, and takes a few records from each in turn. A
window is the next so many of those records, and holds none of another pass.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple, TypeVar

import numpy as np

from tfrecord_kit.augment.draws import Array, key_for
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.index import OFFSET, RECORDS, SHARD
from tfrecord_kit.reading.hosts import HostShare
from tfrecord_kit.reading.options import TrainBatchOptions
from tfrecord_kit.reading.order.blocks import record_counts
from tfrecord_kit.reading.order.epochs import OrderOps

_T = TypeVar("_T")

RECORDS_PER_TURN = 16
# TensorFlow opens twice as many again in advance, and on GCS each holds 64 MiB.
_OPEN_FILES_ON_DISK, _OPEN_FILES_ON_GCS = 16, 2


class FileStart(NamedTuple):
    shard: int
    offset: int = 0  # Of a block,
    record: int = 0  # and the number of its first record in the shard.
    skip: int = 0  # Records to leave out from there.


class PassStart(NamedTuple):
    """A pass as it stands at the start of one of its windows."""

    epoch: int
    position: int  # How many examples the host gives before that window.
    files: list[FileStart]  # In the order in which their turns come.
    skip: int  # Records of the first turn that the window before has taken.


def needs_index(stored: StoredDataset, wish: str) -> OptionError:
    if any(shard.compression for shard in stored.shards):
        fix = "Compressed shards can only stream: decompress them, then run `tfrk adopt`"
    else:
        fix = "`tfrk adopt` makes one without rewriting the records"
    return OptionError(f"{stored.root}: {wish} needs an index, and there is none. {fix}.")


def streams_files(stored: StoredDataset, options: TrainBatchOptions, share: HostShare) -> bool:
    """Whether training has this order. Raises where it must, and the options need the other."""
    prefers_blocks = stored.sorted_by_class or not stored.joined
    if options.cache or (stored.index is not None and prefers_blocks):
        return False
    files = len(stored.shards_of(options.split))
    wishes = {
        "start_step": options.start_step and stored.index is None,
        "Shuffle(block_bytes=)": options.shuffle.block_bytes,
        "Shuffle(streams=)": options.shuffle.streams not in (None, share.count),
        "service=": options.service,
        f"sharing {files} files among {share.count} hosts": files < share.count,
    }
    wish = next((wish for wish, asked in wishes.items() if asked), None)
    if wish and stored.index is None:
        raise needs_index(stored, wish)
    return wish is None


class FileOrder:
    def __init__(
        self, stored: StoredDataset, options: TrainBatchOptions, share: HostShare, ops: OrderOps
    ) -> None:
        self._stored, self._share, self._ops = stored, share, ops
        self._key = key_for(options.seed, "files")
        self._split, self._shards = options.split, stored.shard_numbers(options.split)
        self.open_files = _OPEN_FILES_ON_GCS if stored.on_gcs else _OPEN_FILES_ON_DISK
        self.window_size = max(1, int(options.shuffle.window_bytes / stored.sampled_record_bytes))

    def shards_in(self, epoch: Array) -> Array:
        """The numbers of this host's shards in a pass."""
        line = self._ops.permutation(len(self._shards), self._key, epoch)
        shards = self._ops.xp.asarray(self._shards, "int64")
        return self._ops.xp.take(shards, line[self._share.index :: self._share.count])

    def whole_pass(self, epoch: int) -> list[FileStart]:
        return [FileStart(shard) for shard in np.asarray(self.shards_in(epoch)).tolist()]

    def start_at(self, position: int) -> PassStart:
        """For the window with this host's example at `position`, or with no index its pass."""
        is_indexed = self._stored.index is not None
        if position < (1 if is_indexed else self.window_size):  # Not worth counting the records.
            return PassStart(0, 0, self.whole_pass(0), 0)
        lengths = np.zeros(len(self._stored.shards), np.int64)
        lengths[self._shards] = record_counts(self._stored, self._split)
        epoch, within = self._pass_at(position, lengths)
        if not is_indexed:
            return PassStart(epoch, position - within, self.whole_pass(epoch), 0)
        window_start = within // self.window_size * self.window_size
        # Plays the turns before that window with the files' lengths, as `in_turns` would.
        waiting = iter(np.asarray(self.shards_in(epoch)).tolist())
        turns = deque((shard, 0) for shard in islice(waiting, self.open_files))
        left = window_start
        while (taken := min(RECORDS_PER_TURN, lengths[turns[0][0]] - turns[0][1])) <= left:
            shard, done = turns.popleft()
            left -= taken
            turns += [(shard, done + taken)] if taken else [(s, 0) for s in islice(waiting, 1)]
        files = [*(self._locate(*turn) for turn in turns), *map(FileStart, waiting)]
        return PassStart(epoch, position - within + window_start, files, int(left))

    def _pass_at(self, position: int, lengths: Array) -> tuple[int, int]:
        if self._share.count == 1:
            return divmod(position, int(lengths[self._shards].sum()))
        for epoch in count():  # A host's files, and so its examples, differ from pass to pass.
            length = int(lengths[np.asarray(self.shards_in(epoch))].sum())
            if position < length:
                break
            position -= length
        return epoch, position

    def _locate(self, shard: int, record: int) -> FileStart:
        index = self._stored.index
        assert index is not None
        rows = index[slice(*np.searchsorted(index[:, SHARD], [shard, shard + 1]))]
        if not record:
            return FileStart(shard)
        firsts = np.cumsum(rows[:, RECORDS]) - rows[:, RECORDS]
        block = np.searchsorted(firsts, record, side="right") - 1
        first = int(firsts[block])
        return FileStart(shard, int(rows[block, OFFSET]), first, int(record) - first)


def in_turns(files: Iterable[Iterator[_T]], open_files: int) -> Iterator[_T]:
    """As tf.data's interleave: an ended file loses its turn, and the next takes its place."""
    waiting = iter(files)
    turns = deque(islice(waiting, open_files))
    while turns:
        file = turns.popleft()
        turn = list(islice(file, 1))
        yield from turn
        turns += [file] if turn else islice(waiting, 1)
