"""Threads that fill batches, a chunk of rows each.

Python's share of the work is done for a group of many chunks at once: parsing, drawing the boxes,
and writing the program of augmentation. A chunk of JPEGs is then one compiled call.
"""

import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfrecord_kit.augment.draws import Array, draws_at
from tfrecord_kit.augment.native.canvas import Canvas
from tfrecord_kit.augment.plan import is_per_example, title_of
from tfrecord_kit.augment.steps.base import NumpyStep
from tfrecord_kit.augment.steps.mixing import Mixing
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import OptionError
from tfrecord_kit.images.programs import Program, no_outputs, run
from tfrecord_kit.reading.fields import Field, as_batch
from tfrecord_kit.reading.native.buffers import BufferPool
from tfrecord_kit.reading.native.decoding import NativeDecoder, StoredImages
from tfrecord_kit.reading.native.kernels.pixels import conversion, gains_and_offsets, gather_rows
from tfrecord_kit.reading.native.parser import RowParser
from tfrecord_kit.reading.native.windows import DecodedCache, Picks
from tfrecord_kit.reading.native.workload import workload_of
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan


@dataclass
class Part:
    """Rows of a batch that come from one stream. MixUp and users' functions get them together."""

    images: Array  # uint8.
    fields: dict[str, Array]
    delivered: Array | None = None  # The images in a float type.
    soft_labels: Array | None = None  # Classes, once they are mixed.
    completes: tuple[Any, ...] | None = None  # The batch whose last part this is.
    slots: Array = field(init=False)

    def __post_init__(self) -> None:
        self.slots = np.empty(len(self.images), np.int64)
        self._unfilled, self._lock = len(self.images), threading.Lock()

    def is_whole_with(self, rows: int) -> bool:
        with self._lock:
            self._unfilled -= rows
            return not self._unfilled


class _Prepared(NamedTuple):
    fields: dict[str, Array]
    images: StoredImages | None  # None where they are in a cache, or aren't wanted.
    program: Program


@dataclass
class _Group:
    """Examples that are prepared together, by the first thread that needs any of them."""

    picks: Picks
    prepared: _Prepared | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Examples(NamedTuple):
    """A range of a group."""

    group: _Group
    begin: int
    end: int

    def split(self, count: int) -> tuple["Examples", "Examples | None"]:
        """The first `count`, and any others."""
        group, begin, end = self
        if begin + count >= end:
            return self, None
        return Examples(group, begin, begin + count), Examples(group, begin + count, end)


class Chunk(NamedTuple):
    examples: Examples | None  # None for padding.
    part: Part
    rows: slice


class BatchFiller:
    """Serves one iterator. `last_stage` is where the profiler has the work end."""

    def __init__(self, plan: ReadPlan, last_stage: str = "batch") -> None:
        self._plan, self._stop, self._last_stage = plan, threading.Event(), last_stage
        self._chunk_steps: list[tuple[Any, int]] = []
        self._batch_steps: list[tuple[Any, int]] = []
        if isinstance(plan, TrainPlan) and last_stage in ("augment", "batch"):
            self._chunk_steps += plan.keyed_steps(on_batches=False)
            self._batch_steps += plan.keyed_steps(on_batches=True)
        self._is_float = plan.dtype != np.uint8 and last_stage == "batch"
        self._conversion = conversion(plan.dtype) if self._is_float else None
        self._gains_and_offsets = gains_and_offsets(plan.normalization)
        self._mixes_labels = plan.batch_fields["label"] != plan.stored_fields["label"]
        self._workload = workload = workload_of(plan, whole_parts=bool(self._batch_steps))
        self._decoder = NativeDecoder(plan.stored.schema, plan.cropping, in_bulk=workload.in_bulk)
        shape, kept = (plan.share.step_size, *plan.image_shape), workload.steps_in_flight + 3
        self._images = BufferPool(shape, np.uint8, kept=kept)
        self._floats = BufferPool(shape, plan.dtype, kept=kept)

    def new_batch(self, parts: int) -> list[Part]:
        """The parts through which to fill an empty batch."""
        plan, rows = self._plan, self._plan.share.step_size
        images, fields = self._images.take(), empty_fields(plan.batch_fields, rows)
        delivered = self._floats.take() if self._is_float else None
        batch, soft_labels = as_batch(images if delivered is None else delivered, fields), None
        if self._mixes_labels:
            soft_labels, fields["label"] = fields["label"], np.empty(rows, np.int32)
        if parts == 1:
            return [Part(images, fields, delivered, soft_labels, batch)]
        size = rows // parts
        views = [
            Part(
                images[own],
                {name: values[own] for name, values in fields.items()},
                *(None if member is None else member[own] for member in (delivered, soft_labels)),
            )
            for own in (slice(at, at + size) for at in range(0, rows, size))
        ]
        views[-1].completes = batch
        return views

    def groups(self, windows: Iterable[Picks]) -> Iterator[Examples]:
        """A stream's examples. Within a window, a group ends where a chunk does."""
        size, taken = self._workload.group_size, 0
        for picks in windows:
            for end in range(size - taken % size, len(picks.rows) + size, size):
                if length := len((group := picks.cut(max(end - size, 0), end)).rows):
                    yield Examples(_Group(group), 0, length)
            taken += len(picks.rows)
            picks = group = None  # type: ignore[assignment]  # Or the window would stay in memory.

    def fill(self, chunks: Iterable[Chunk]) -> Generator[Any, None, None]:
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

    def chunks_of(self, part: Part, examples: Iterable[Examples]) -> Iterator[Chunk]:
        """Any rows that the examples leave over are padding."""
        at, rest = 0, None
        for rest in examples:
            while rest:
                some, rest = rest.split(self._workload.chunk_size)
                yield Chunk(some, part, slice(at, at := at + some.end - some.begin))
        if at < len(part.images):
            yield Chunk(None, part, slice(at, len(part.images)))

    def _fill(self, chunk: Chunk) -> Any:
        examples, part, rows = chunk
        # Results are taken in order, so by this one's turn every chunk before it is done too.
        completes = part.completes if rows.stop == len(part.images) else None
        if examples is None:
            for values in part.images, part.delivered, *part.fields.values():
                if values is not None:
                    values[rows] = b"" if values.dtype == object else 0
            return completes
        self._load(examples, part, rows)
        if self._stop.is_set():
            return None
        if self._batch_steps:
            part.slots[rows] = examples.group.picks.slots[examples.begin : examples.end]
            if not part.is_whole_with(rows.stop - rows.start):
                return completes
            self._augment_together(part)
            rows = slice(None)
        if self._is_float and not self._conversion:
            gains, offsets = self._gains_and_offsets.reshape(2, 3)[:, : part.images.shape[3]]
            part.delivered[rows] = (part.images[rows] * gains + offsets).astype(np.float32)
        return completes

    def _load(self, examples: Examples, part: Part, rows: slice) -> None:
        group, begin, end = examples
        with group.lock:
            fields, stored, program = group.prepared = group.prepared or self._prepare(group.picks)
        for name, values in part.fields.items():
            values[rows] = 1 if name == "weight" else fields[name][begin:end]
        images, program = part.images[rows], program.cut(begin, end)
        outputs, held = self._outputs(part, rows), group.picks.held
        if stored:
            self._decoder.decode(stored, begin, images, program, outputs, self._stop.is_set)
        elif isinstance(held, DecodedCache):
            begins = group.picks.rows[begin:end] * self._plan.image_bytes
            gather_rows(held.images.reshape(-1), begins, images, program, outputs)

    def _outputs(self, part: Part, rows: slice) -> Array:
        if not self._conversion:
            return no_outputs(rows.stop - rows.start)
        return part.delivered[rows].view(np.uint8).reshape(rows.stop - rows.start, -1)

    def _prepare(self, picks: Picks) -> _Prepared:
        held, rows, slots = picks
        canvas = Canvas((len(rows), *self._plan.image_shape))
        for step, key in self._chunk_steps:
            step.on_canvas(canvas, draws_at(np, key, slots, step.num_draws))
        if self._conversion and not self._batch_steps:
            canvas.add(self._conversion, canvas.every_row, *self._gains_and_offsets)
        if isinstance(held, DecodedCache):
            fields = {name: values[rows] for name, values in held.fields.items()}
            return _Prepared(fields, None, canvas.program())
        parser, images = RowParser(self._plan, held, rows), None
        spans, fields = parser.images(), parser.fields()
        if self._last_stage != "parse":
            images = self._decoder.open(
                held.data,
                spans,
                slots=slots,
                fault=lambda n, reason: held.fault(rows[n], reason),
                resize=self._last_stage != "decode",
            )
        return _Prepared(fields, images, canvas.program())

    def _augment_together(self, part: Part) -> None:
        images, labels = part.images, part.fields["label"]
        if part.soft_labels is not None:
            part.soft_labels[:] = labels[:, None] == np.arange(part.soft_labels.shape[1])
            labels = part.soft_labels
        canvas = Canvas(images.shape)
        for step, key in self._batch_steps:
            if is_per_example(step):
                step.on_canvas(canvas, draws_at(np, key, part.slots, step.num_draws))
                continue
            canvas.finish(images)
            canvas, seed = Canvas(images.shape), np.array([key, part.slots[0]])
            if isinstance(step, Mixing):
                step.on_arrays(images, labels, seed)
            else:
                _run_own_step(step, images, seed)
        if self._conversion:
            canvas.add(self._conversion, canvas.every_row, *self._gains_and_offsets)
        run(canvas.program(), images, self._outputs(part, slice(0, len(images))))


def empty_fields(fields: dict[str, Field], rows: int) -> dict[str, Array]:
    return {name: np.empty((rows, *shape), dtype) for name, (shape, dtype) in fields.items()}


def _run_own_step(step: Any, images: Array, seed: Array) -> None:
    result = (step.function if isinstance(step, NumpyStep) else step)(images, seed)
    if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != ("u1", images.shape):
        given = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else type(result)
        raise OptionError(
            f"The augmentation {title_of(step)} must return a uint8 NumPy array of shape "
            f"{images.shape}, not {given}."
        )
    if result is not images:
        images[:] = result
