"""What `ImageDataset.examples` returns."""

import math
import mmap
import operator
import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from typing import Any, SupportsIndex

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.dataset.model import Splits, StoredDataset
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.example import BadRecordError, parse_features
from tfrecord_kit.format.features import Spatial
from tfrecord_kit.reading.faults import NO_EXAMPLE, as_plain_errors, features_in
from tfrecord_kit.reading.hosts import share_of
from tfrecord_kit.reading.native.decoding import NativeDecoder
from tfrecord_kit.reading.native.parser import RowParser
from tfrecord_kit.reading.native.records import Records
from tfrecord_kit.reading.native.shard_reads import (
    BlockRead,
    RecordRun,
    ShardPosition,
    block_reads,
    read_blocks,
    stream_file,
)
from tfrecord_kit.reading.options import EvalBatchOptions
from tfrecord_kit.reading.order.blocks import map_blocks
from tfrecord_kit.reading.plans import EvalPlan

Example = dict[str, Any]

_CACHE_BYTES = 128_000_000  # For the hashes of ids.
_BYTES_PER_CACHED_ARRAY = 300
_SLOW_TO_INFLATE_BYTES = 1_000_000


class UnknownIdError(DataError, LookupError):
    """`find` was given an id that the split doesn't have."""


class Examples:
    """A split's examples in stored order. It holds no file and no lock, so it may be forked."""

    def __init__(self, stored: StoredDataset, split: Splits) -> None:
        # Nothing is resized or batched, so any sizes will do.
        options = EvalBatchOptions(
            split, batch_size=1, image_size=1, with_ids=bool(stored.schema.id)
        )
        self._plan = EvalPlan(stored, options, share_of(None, 1))
        self._map = map_blocks(stored, split)
        self._length = self._map.num_records
        self._make_caches()
        shards = stored.shards_of(split)
        if any(s.compression and s.num_bytes > _SLOW_TO_INFLATE_BYTES for s in shards):
            warnings.warn(
                f"{stored.root}: the shards are compressed, so each `[i]` reads one from its "
                "start. For shuffled access, decompress them, or use `train_arrays`.",
                stacklevel=3,
            )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._plan, self._map, self._length

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._plan, self._map, self._length = state
        self._make_caches()

    def __repr__(self) -> str:
        # Grain resumes only if this is unchanged, so it has no path: a dataset may be moved.
        stored = self._plan.stored
        splits = "+".join(sorted(each.name for each in stored.slices(self._plan.options.split)))
        return f"<Examples: {self._length} of {splits!r}, build {stored.build}>"

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> Example:
        position = operator.index(index)
        if not -self._length <= position < self._length:
            raise IndexError(f"There is no example {position} among {self._length}.")
        with as_plain_errors():
            (number,) = self._map.record_numbers(np.array([position % self._length]))
            return next(self._examples(self._record_at(int(number))))

    def __iter__(self) -> Iterator[Example]:
        if self._map.kept is not None:
            yield from self._in_slice()
            return
        for shard in self._plan.stored.shard_numbers(self._plan.options.split):
            for records in self._records_of(shard):
                yield from self._examples(records)

    def find(self, id: str | bytes) -> Example:
        """The first example with this id. The shards up to its own are read, once."""
        stored, split = self._plan.stored, self._plan.options.split
        if not self._plan.options.with_ids:
            raise OptionError(f"{stored.root}: the records have no ids. Take examples by position.")
        if not isinstance(id, str | bytes):
            raise OptionError(f"An id is a string, not {id!r}. For a position, use `[i]`.")
        wanted = id if isinstance(id, str) else _as_text(id)
        for shard in np.unique(self._map.blocks.shards).tolist():
            for record in np.flatnonzero(self._id_hashes(shard) == hash(wanted)):
                at, end = self._map.positions_of(self._first_of(shard) + record + np.arange(2))
                if at < end and (example := self[at])["id"] == wanted:
                    return example
        raise UnknownIdError(
            f"{stored.root}: split {split!r} has no example with the id {wanted!r}. "
            + (f"Its ids look like {self[0]['id']!r}." if self._length else "It is empty.")
        )

    def _in_slice(self) -> Iterator[Example]:
        for read in block_reads(self._map, *self._map.pieces(0, self._length)):
            for run in stream_file(self._map.shards, read.start, read.kept):
                yield from self._examples(self._as_records(run)) if run.length else ()

    def _make_caches(self) -> None:
        blocks = self._map.blocks
        # Where each record ends in its shard, or 0. Forked workers share it, so a block is read
        # for that once, and not by each of them in each epoch. Only what is written takes memory.
        self._ends = np.frombuffer(mmap.mmap(-1, 8 * max(int(blocks.counts.sum()), 1)), np.int64)
        shard_counts = np.bincount(blocks.shards, weights=blocks.counts)
        self._id_hashes = lru_cache(_arrays_to_keep(shard_counts))(self._read_id_hashes)
        schema = self._plan.stored.schema
        self._decoder = NativeDecoder(schema, self._plan.cropping)

    def _record_at(self, position: int) -> Records:
        blocks, shards = self._map.blocks, self._map.shards
        block = int(blocks.firsts.searchsorted(position, side="right")) - 1
        shard = int(blocks.shards[block])
        record = position - self._first_of(shard)
        if shards[shard].compression:
            with closing(stream_file(shards, ShardPosition(shard, skip=record), 1)) as runs:
                return self._as_records(next(run for run in runs if run.length))
        first = int(blocks.firsts[block])
        if not self._ends[max(position - 1, first) : position + 1].all():
            self._ends[first : first + blocks.counts[block]] = self._read_ends(block)
        begin = int(self._ends[position - 1] if position > first else self._map.offsets[block])
        end = int(self._ends[position])
        read = BlockRead(ShardPosition(shard, begin, record), end - begin, 1)
        return self._as_records(read_blocks(shards, read))

    def _read_ends(self, block: int) -> Integers:
        """Where in the shard each record of the block ends."""
        blocks, shards = self._map.blocks, self._map.shards
        shard, count = int(blocks.shards[block]), int(blocks.counts[block])
        record = int(blocks.firsts[block]) - self._first_of(shard)
        start = ShardPosition(shard, int(self._map.offsets[block]), record)
        runs = (
            [read_blocks(shards, BlockRead(start, int(blocks.sizes[block]), count))]
            if self._map.indexed
            else stream_file(shards, start, count)
        )
        return np.concatenate([run.offset + run.bounds[1:] for run in runs])

    def _read_id_hashes(self, shard: int) -> Integers:
        parsers = (RowParser(self._plan, r, np.arange(len(r))) for r in self._records_of(shard))
        ids = map(self._plan.features["id"].parse, parsers)
        return np.fromiter((hash(_as_text(id)) for some in ids for id in some), np.int64)

    def _records_of(self, shard: int) -> Iterator[Records]:
        runs = stream_file(self._map.shards, ShardPosition(shard))
        return (self._as_records(run) for run in runs if run.length)

    def _as_records(self, run: RecordRun) -> Records:
        return Records(self._plan.stored, run.data, [run], [0])

    def _first_of(self, shard: int) -> int:
        blocks = self._map.blocks
        return int(blocks.firsts[blocks.shards.searchsorted(shard)])

    def _examples(self, records: Records) -> Iterator[Example]:
        """They are parsed together, which costs little more than one does, and decoded in turn."""
        parser = RowParser(self._plan, records, np.arange(len(records)))
        images = self._decoder.decode_whole(records.data, parser.images(), fault=records.fault)
        fields = parser.fields()
        del fields["weight"]
        for row, image in enumerate(images):
            example: Example = {"image": image}
            for name, values in fields.items():
                value = values[row]
                if name == "id":
                    example[name] = _as_text(value)
                else:
                    example[name] = value.copy() if value.shape else value.item()
            yield self._completed(example, records, row, parser)

    def _completed(
        self, example: Example, records: Records, row: int, parser: RowParser
    ) -> Example:
        """The example with its boxes or mask, and any features that the plan doesn't parse."""
        schema = self._plan.stored.schema
        if isinstance(label := self._plan.spatial_label, Spatial):
            try:
                value = label.read(features_in(records.payload(row)), optional=True)
                example |= label.as_example(
                    value, example["image"].shape[:2], parser.label_map(row)
                )
            except BadRecordError as error:
                raise records.fault(row, str(error)) from None
        try:
            features = parse_features(records.payload(row))
        except DecodeError:
            raise records.fault(row, NO_EXAMPLE) from None
        shapes = {feature.key: feature.batch_shape for feature in schema.features.values()}
        parsed = {schema.image.key, *(feature.key for feature in self._plan.features.values())}
        parsed |= {label.key} if label else set()
        for key, values in features.items():
            if key not in parsed:
                # The codelab's `label`, for one, is the name of the class.
                example[f"stored/{key}" if key in example else key] = _feature(
                    values, shapes.get(key, ())
                )
        return example


def _arrays_to_keep(lengths: NDArray[Any]) -> int:
    return max(_CACHE_BYTES // (8 * int(lengths.max(initial=0)) + _BYTES_PER_CACHED_ARRAY), 1)


def _as_text(id: bytes) -> str:
    return id.decode(errors="surrogateescape")


def _feature(values: list[Any], shape: tuple[int, ...]) -> Any:
    if len(values) == 1:
        return values[0]
    if not values or isinstance(values[0], bytes):
        return values
    numbers = np.array(values, np.float32 if isinstance(values[0], float) else np.int64)
    return numbers.reshape(shape) if numbers.size == math.prod(shape) else numbers
