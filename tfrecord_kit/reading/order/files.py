"""The order of records that have no index: whole files are dealt to the hosts, and read in turns.

In each pass a host has several of its files open, and takes a few records from each in turn. A
window is the next so many of those records, and holds none of another pass.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from tfrecord_kit.augment.draws import key_for
from tfrecord_kit.common.arrays import Array
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import OptionError
from tfrecord_kit.reading.hosts import HostShare
from tfrecord_kit.reading.options import TrainBatchOptions
from tfrecord_kit.reading.order.counts import record_counts
from tfrecord_kit.reading.order.epochs import OrderOps

_T = TypeVar("_T")

RECORDS_PER_TURN = 16
# TensorFlow opens twice as many again in advance, and on GCS each holds 64 MiB.
_OPEN_FILES_ON_DISK, _OPEN_FILES_IN_A_BUCKET = 16, 2


def needs_index(stored: StoredDataset, wish: str) -> OptionError:
    if any(shard.compression for shard in stored.shards):
        fix = "Compressed shards can only stream: decompress them, then run `tfrk adopt`"
    else:
        fix = "`tfrk adopt` makes one without rewriting the records"
    return OptionError(f"{stored.root}: {wish} needs an index, and there is none. {fix}.")


def check_can_stream(stored: StoredDataset, options: TrainBatchOptions, share: HostShare) -> None:
    files = len(stored.shards_of(options.split))
    wishes = {
        "training on a mixture": stored.mixture,
        "training on a slice": stored.is_sliced(options.split),
        "start_step": options.start_step,
        "Shuffle(block_bytes=)": options.shuffle.block_bytes,
        "Shuffle(streams=)": options.shuffle.streams not in (None, share.count),
        "service=": options.service,
        f"sharing {files} files among {share.count} hosts": files < share.count,
    }
    for wish in filter(wishes.get, wishes):
        raise needs_index(stored, wish)


class FileOrder:
    def __init__(
        self, stored: StoredDataset, options: TrainBatchOptions, share: HostShare, ops: OrderOps
    ) -> None:
        self._stored, self._share, self._ops = stored, share, ops
        self._key = key_for(options.seed, "files")
        self._split, self._shards = options.split, stored.shard_numbers(options.split)
        self.open_files = _OPEN_FILES_IN_A_BUCKET if stored.is_remote else _OPEN_FILES_ON_DISK
        self.window_size = max(1, int(options.shuffle.window_bytes / stored.sampled_record_bytes))

    def shards_in(self, epoch: Array | int) -> Array:
        """The numbers of this host's shards in a pass."""
        line = self._ops.permutation(len(self._shards), self._key, epoch)
        shards = self._ops.xp.asarray(self._shards, "int64")
        return self._ops.xp.take(shards, line[self._share.index :: self._share.count])

    def pass_at(self, position: int) -> tuple[int, int]:
        """The number of the pass that has this host's example at `position`, and its start."""
        if position < self.window_size:  # Not worth counting the records.
            return 0, 0
        lengths = np.zeros(len(self._stored.shards), np.int64)
        lengths[self._shards] = record_counts(self._stored, self._split)
        if self._share.count == 1:
            epoch, within = divmod(position, int(lengths.sum()))
            return epoch, position - within
        epoch = start = 0  # A host's files, and so its examples, differ from pass to pass.
        while (end := start + int(lengths[np.asarray(self.shards_in(epoch))].sum())) <= position:
            epoch, start = epoch + 1, end
        return epoch, start


def in_turns(files: Iterable[Iterator[_T]], open_files: int) -> Iterator[_T]:
    """As tf.data's interleave: an ended file loses its turn, and the next takes its place."""
    waiting = iter(files)
    turns = deque(islice(waiting, open_files))
    while turns:
        file = turns.popleft()
        turn = list(islice(file, 1))
        yield from turn
        turns += [file] if turn else islice(waiting, 1)
