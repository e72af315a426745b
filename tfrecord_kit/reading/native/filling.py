"""Threads that fill batches, a chunk of rows each.

Python's share of the work is done for a group of many chunks at once: parsing, drawing the boxes,
and writing the program of augmentation. A chunk of JPEGs is then one compiled call. Threads
take chunks and not batches, so that memory doesn't grow with the batch size times the cores.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfrecord_kit.augment.draws import draws_at
from tfrecord_kit.augment.native.canvas import Canvas
from tfrecord_kit.augment.plan import is_per_example
from tfrecord_kit.augment.steps.base import ExampleStep
from tfrecord_kit.augment.steps.mixing import Mixing
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.images.geometry import Matrices
from tfrecord_kit.images.programs import Program, no_outputs, run
from tfrecord_kit.reading.fields import Batch, empty_batch, rows_of
from tfrecord_kit.reading.native.buffers import BufferPool
from tfrecord_kit.reading.native.decoding import NativeDecoder, StoredImages
from tfrecord_kit.reading.native.following import Follower, StoredMasks
from tfrecord_kit.reading.native.kernels.pixels import conversion, gains_and_offsets, gather_rows
from tfrecord_kit.reading.native.own_steps import ExampleRows, run_on_images
from tfrecord_kit.reading.native.parser import RowParser
from tfrecord_kit.reading.native.views import PreparedViews, ViewMaker
from tfrecord_kit.reading.native.windows import DecodedCache, OrderedRows
from tfrecord_kit.reading.native.workload import workload_of
from tfrecord_kit.reading.plans import EvalPlan, ReadPlan


@dataclass(slots=True)
class Part:
    """Rows of a batch that come from one stream. MixUp and users' functions get them together."""

    images: Bytes
    fields: Batch
    delivered: Batch  # What the user gets, where it differs: float images, and mixed classes.
    completes: Batch | None = None  # The batch whose last part this is.
    filled: list[tuple[int, Integers]] = field(default_factory=list)  # First rows, and indices.

    def cut(self, rows: slice) -> "Part":
        return Part(self.images[rows], rows_of(self.fields, rows), rows_of(self.delivered, rows))


class _Prepared(NamedTuple):
    fields: Batch
    images: StoredImages | None  # None where they are in a cache, or aren't wanted.
    program: Program
    moves: Matrices | None = None  # Only where something follows them.
    masks: StoredMasks | None = None
    views: PreparedViews | None = None


@dataclass
class _Group:
    """Examples that are prepared together, by one thread, while the others fill earlier chunks."""

    ordered: OrderedRows
    has_chunks: bool = False
    prepared: _Prepared | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class GroupRange(NamedTuple):
    """A range of a group."""

    group: _Group
    begin: int
    end: int

    def split(self, count: int) -> tuple["GroupRange", "GroupRange | None"]:
        """The first `count`, and any others."""
        group, begin, end = self
        if begin + count >= end:
            return self, None
        return GroupRange(group, begin, begin + count), GroupRange(group, begin + count, end)


class Chunk(NamedTuple):
    """One thread's task: the examples for some rows of a part."""

    examples: GroupRange | None  # None for padding.
    part: Part
    rows: slice


class BatchFiller:
    """Fills the batches of one iterator. `last_stage` is where the profiler has the work end."""

    def __init__(self, plan: ReadPlan, last_stage: str = "batch") -> None:
        self._plan, self._stop, self._last_stage = plan, threading.Event(), last_stage
        self._lock = threading.Lock()
        self._upcoming: deque[_Group] = deque()  # They have chunks waiting, and aren't prepared.
        self._chunk_steps: list[tuple[Any, int]] = []
        self._batch_steps: list[tuple[Any, int]] = []
        if last_stage in ("augment", "batch"):
            self._chunk_steps += plan.keyed_steps(on_batches=False)
            self._batch_steps += plan.keyed_steps(on_batches=True)
        self._is_float = plan.dtype != np.uint8 and last_stage == "batch" and plan.has_images
        self._conversion = conversion(plan.dtype) if self._is_float else None
        self._gains_and_offsets = gains_and_offsets(plan.normalization)
        self._whole_parts = bool(self._batch_steps) and plan.augment.needs_whole_parts
        self._workload = workload = workload_of(plan, whole_parts=self._whole_parts)
        self._views = ViewMaker(plan, in_bulk=workload.in_bulk) if plan.options.views else None
        self._decoder = NativeDecoder(plan.stored.schema, plan.cropping, in_bulk=workload.in_bulk)
        self._follower = Follower(plan) if plan.follows and last_stage != "parse" else None
        shape, kept = (plan.share.step_size, *plan.image_shape), workload.steps_in_flight + 3
        self._images = BufferPool(shape, np.uint8, kept=kept)
        self._floats = BufferPool(shape, plan.dtype, kept=kept)
        self._delivered = made = plan.delivered_fields()
        self._view_buffers = {
            name: BufferPool((shape[0], *made[name].shape), plan.dtype, kept=kept)
            for name in plan.options.views or ()
        }
        pooled = "image", *self._view_buffers
        self._made = {n: f for n, f in made.items() if n not in pooled and f != plan.fields.get(n)}

    def new_batch(self, parts: int) -> list[Part]:
        """The parts through which to fill an empty batch."""
        plan, rows = self._plan, self._plan.share.step_size
        images, fields = self._images.take(), empty_batch(plan.fields, rows)
        delivered = empty_batch(self._made, rows)
        delivered |= {name: buffers.take() for name, buffers in self._view_buffers.items()}
        if self._is_float:
            delivered["image"] = self._floats.take()
        batch = {"image": images, **fields, **delivered}
        if parts == 1:
            return [Part(images, fields, delivered, batch)]
        size = rows // parts
        whole = Part(images, fields, delivered)
        cut = [whole.cut(slice(at, at + size)) for at in range(0, rows, size)]
        cut[-1].completes = batch
        return cut

    def groups(self, windows: Iterable[OrderedRows]) -> Iterator[GroupRange]:
        """A stream's examples. Within a window, a group ends where a chunk does."""
        size, taken, plan = self._workload.group_size, 0, self._plan
        for ordered in windows:
            if isinstance(plan, EvalPlan):  # An example's index is its place in the split.
                first = plan.share.bounds(plan.blocks.num_records)[0] if plan.blocks else 0
                ordered = ordered._replace(indices=first + taken + ordered.rows)
            for end in range(size - taken % size, len(ordered.rows) + size, size):
                if length := len((group := ordered.cut(max(end - size, 0), end)).rows):
                    yield GroupRange(_Group(group), 0, length)
            taken += len(ordered.rows)
            ordered = group = None  # type: ignore[assignment]  # Or the window would stay in memory.

    def fill(self, chunks: Iterable[Chunk]) -> Generator[Batch, None, None]:
        """Gives the batches that the chunks complete, in order."""
        done = ordered_map(
            self._fill,
            chunks,
            threads=self._plan.threads,
            max_items=self._workload.chunks_in_flight,
            interrupt=self._stop.set,
        )
        try:
            yield from filter(None, done)
        finally:
            done.close()

    def chunks_of(self, part: Part, examples: Iterable[GroupRange]) -> Iterator[Chunk]:
        """Any rows that the examples leave over are padding."""
        at, rest = 0, None
        for rest in examples:
            if not rest.group.has_chunks:
                rest.group.has_chunks = True
                self._upcoming.append(rest.group)
            while rest:
                some, rest = rest.split(self._workload.chunk_size)
                yield Chunk(some, part, slice(at, at := at + some.end - some.begin))
        if at < len(part.images):
            yield Chunk(None, part, slice(at, len(part.images)))

    def _fill(self, chunk: Chunk) -> Batch | None:
        self._prepare_ahead()
        examples, part, rows = chunk
        # Results are taken in order, so by this one's turn every chunk before it is done too.
        completes = part.completes if rows.stop == len(part.images) else None
        if examples is None:
            part.images[rows] = 0
            for name, values in (part.fields | part.delivered).items():
                values[rows] = self._delivered[name].padding
            return completes
        self._load(examples, part, rows)
        if self._stop.is_set():
            return None
        indices = examples.group.ordered.indices[examples.begin : examples.end]
        if self._batch_steps and not self._whole_parts:
            self._augment_together(part.cut(rows), indices)
        elif self._batch_steps:
            with self._lock:
                part.filled.append((rows.start, indices))
                if sum(len(indices) for _, indices in part.filled) < len(part.images):
                    return completes
            self._augment_together(part, np.concatenate([some for _, some in sorted(part.filled)]))
            rows = slice(None)
        if self._follower and self._last_stage == "batch":
            self._follower.finish(rows_of(part.fields, rows))
        if self._is_float and not self._conversion:
            gains, offsets = self._gains_and_offsets.reshape(2, 3)[:, : part.images.shape[3]]
            part.delivered["image"][rows] = (part.images[rows] * gains + offsets).astype(np.float32)
        return completes

    def _prepare_ahead(self) -> None:
        """Prepares an upcoming group. Left until its turn, it would keep every thread waiting."""
        # There may be none. A fault is met again in the group's turn, after the batches before it.
        with suppress(Exception):
            self._prepared(self._upcoming.popleft())

    def _prepared(self, group: _Group) -> _Prepared:
        with group.lock:
            group.prepared = group.prepared or self._prepare(group.ordered)
        return group.prepared

    def _load(self, examples: GroupRange, part: Part, rows: slice) -> None:
        group, begin, end = examples
        fields, stored, program, moves, masks, views = self._prepared(group)
        source = group.ordered.source
        own = (
            group.ordered.rows[begin:end] if isinstance(source, DecodedCache) else slice(begin, end)
        )
        for name, values in fields.items():
            part.fields[name][rows] = values[own]
        if self._follower and moves is not None:
            self._follower.move(rows_of(part.fields, rows), moves[begin:end], masks, begin)
        images, program = part.images[rows], program.cut(begin, end)
        outputs = self._outputs(part, rows)
        if self._views and views:
            self._views.fill(
                views, range(begin, end), rows_of(part.delivered, rows), self._stop.is_set
            )
        elif stored:
            self._decoder.decode(stored, begin, images, program, outputs, self._stop.is_set)
        elif isinstance(source, DecodedCache) and self._plan.has_images:
            begins = group.ordered.rows[begin:end] * self._plan.image_bytes
            gather_rows(source.images.reshape(-1), begins, images, program, outputs)

    def _outputs(self, part: Part, rows: slice) -> Bytes:
        if not self._conversion:
            return no_outputs(rows.stop - rows.start)
        return part.delivered["image"][rows].view(np.uint8).reshape(rows.stop - rows.start, -1)

    def _prepare(self, ordered: OrderedRows) -> _Prepared:
        source, rows, indices = ordered
        canvas = Canvas((len(rows), *self._plan.image_shape), notes_moves=self._plan.follows)
        for step, key in self._chunk_steps:
            step.on_canvas(canvas, draws_at(np, key, indices, step.num_draws))
        if self._conversion and not self._batch_steps:
            canvas.add(self._conversion, canvas.every_row, *self._gains_and_offsets)
        moves, masks = canvas.moves() if self._follower else None, None
        if isinstance(source, DecodedCache):
            return _Prepared(source.fields, None, canvas.program(), moves)
        parser, images = RowParser(self._plan, source, rows), None
        spans, fields = parser.images() if self._plan.has_images else None, parser.fields(indices)
        if self._views and self._last_stage != "parse":
            views = self._views.prepare(
                source.data,
                parser.images(),
                indices=indices,
                fault=lambda n, reason: source.fault(int(rows[n]), reason),
            )
            return _Prepared(fields, None, canvas.program(), views=views)
        if spans is not None and self._last_stage != "parse":
            images = self._decoder.open(
                source.data,
                spans,
                indices=indices,
                fault=lambda n, reason: source.fault(int(rows[n]), reason),
                resize=self._last_stage != "decode",
            )
        if self._follower and images and moves is not None:
            boxes, masks = self._follower.parse(parser, images)
            fields |= boxes
            moves = np.hstack([images.matrices(self._plan.cropping.size)[:, None], moves])
        return _Prepared(fields, images, canvas.program(), moves, masks)

    def _augment_together(self, part: Part, indices: Integers) -> None:
        images = part.images
        if (one_hot := part.delivered.get("label")) is not None:
            one_hot[:] = part.fields["label"][:, None] == np.arange(one_hot.shape[1])
        canvas = Canvas(images.shape, notes_moves=self._plan.follows)
        added = self._plan.added or ()
        for step, key in self._batch_steps:
            if is_per_example(step):
                step.on_canvas(canvas, draws_at(np, key, indices, step.num_draws))
                continue
            self._follow(canvas, part)
            canvas.finish(images)
            canvas = Canvas(images.shape, notes_moves=self._plan.follows)
            seed = np.array([key, indices[0]])
            if isinstance(step, Mixing):
                step.on_arrays(images, (part.fields | part.delivered)["label"], seed)
            elif isinstance(step, ExampleStep):
                batch = part.fields | part.delivered | {"image": images}
                ExampleRows.of(self._plan, batch).run(step, key, indices, added)
                added = added[1:]
            else:
                run_on_images(step, images, seed)
        if self._conversion:
            canvas.add(self._conversion, canvas.every_row, *self._gains_and_offsets)
        self._follow(canvas, part)
        run(canvas.program(), images, self._outputs(part, slice(0, len(images))))

    def _follow(self, canvas: Canvas, part: Part) -> None:
        if self._follower:
            self._follower.move(part.fields, canvas.moves())
