"""Threads that fill batches, a chunk of rows each."""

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
from tfrecord_kit.reading.fields import Field, as_batch
from tfrecord_kit.reading.native.buffers import BufferPool
from tfrecord_kit.reading.native.decoding import NativeDecoder
from tfrecord_kit.reading.native.kernels.pixels import convert, gather_rows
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


class Chunk(NamedTuple):
    picks: Picks | None  # None for padding.
    part: Part
    rows: slice


class BatchFiller:
    """For one use. `last_stage` is where the profiler has the work end."""

    def __init__(self, plan: ReadPlan, last_stage: str = "batch") -> None:
        self._plan, self._stop, self._last_stage = plan, threading.Event(), last_stage
        self._decoder = NativeDecoder(plan.stored.schema, plan.cropping, self._stop)
        self._chunk_steps: list[tuple[Any, int]] = []
        self._batch_steps: list[tuple[Any, int]] = []
        if isinstance(plan, TrainPlan) and last_stage in ("augment", "batch"):
            self._chunk_steps += plan.keyed_steps(on_batches=False)
            self._batch_steps += plan.keyed_steps(on_batches=True)
        self._is_float = plan.dtype != np.uint8
        self._workload = workload_of(plan, whole_parts=bool(self._batch_steps))
        shape, kept = (plan.share.step_size, *plan.image_shape), self._workload.steps_in_flight + 3
        self._images = BufferPool(shape, np.uint8, kept=kept)
        self._floats = BufferPool(shape, plan.dtype, kept=kept)

    def new_batch(self, parts: int) -> list[Part]:
        """The parts through which to fill an empty batch."""
        plan, rows = self._plan, self._plan.share.step_size
        images, fields = self._images.take(), empty_fields(plan.batch_fields, rows)
        delivered = self._floats.take() if self._is_float and self._last_stage == "batch" else None
        batch, soft_labels = as_batch(images if delivered is None else delivered, fields), None
        if plan.batch_fields["label"] != plan.stored_fields["label"]:
            soft_labels, fields["label"] = fields["label"], np.empty(rows, np.int32)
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

    def chunks_of(self, part: Part, picks: Iterable[Picks]) -> Iterator[Chunk]:
        """Any rows that the picks leave over are padding."""
        at, size = 0, self._workload.chunk_size
        for some in picks:
            for begin in range(0, len(some.rows), size):
                chunk = some.cut(begin, begin + size)
                yield Chunk(chunk, part, slice(at, at := at + len(chunk.rows)))
        if at < len(part.images):
            yield Chunk(None, part, slice(at, len(part.images)))

    def _fill(self, chunk: Chunk) -> Any:
        picks, part, rows = chunk.picks, chunk.part, chunk.rows
        images = part.images[rows]
        # Results are taken in order, so by this one's turn every chunk before it is done too.
        completes = part.completes if rows.stop == len(part.images) else None
        if picks is None:
            images[:] = 0
            for values in part.fields.values():
                values[rows] = b"" if values.dtype == object else 0
        else:
            loaded = self._load(picks, images)
            for name, values in part.fields.items():
                values[rows] = 1 if name == "weight" else loaded[name]
            part.slots[rows] = picks.slots
        if self._stop.is_set():
            return None
        if self._chunk_steps:
            self._augment(self._chunk_steps, images, part.slots[rows], None)
        if self._batch_steps:
            if not part.is_whole_with(len(images)):
                return completes
            rows, labels = slice(None), part.fields["label"]
            if part.soft_labels is not None:
                part.soft_labels[:] = labels[:, None] == np.arange(part.soft_labels.shape[1])
                labels = part.soft_labels
            self._augment(self._batch_steps, part.images, part.slots, labels)
        if part.delivered is not None:
            convert(
                part.images[rows], part.delivered[rows], getattr(self._plan, "normalization", None)
            )
        return completes

    def _load(self, picks: Picks, images: Array) -> dict[str, Array]:
        held, rows = picks.held, picks.rows
        if isinstance(held, DecodedCache):
            begins = rows * self._plan.image_bytes
            gather_rows(held.images.reshape(-1), begins, images.reshape(len(rows), -1))
            return {name: values[rows] for name, values in held.fields.items()}
        parser = RowParser(self._plan, held, rows)
        spans, fields = parser.images(), parser.fields()
        if self._last_stage != "parse":
            self._decoder.decode(
                held.data,
                spans,
                images,
                slots=picks.slots,
                fault=lambda n, reason: held.fault(rows[n], reason),
                resize=self._last_stage != "decode",
            )
        return fields

    def _augment(
        self, steps: list[tuple[Any, int]], images: Array, slots: Array, labels: Array
    ) -> None:
        canvas = Canvas(images)
        for step, key in steps:
            if is_per_example(step):
                step.on_canvas(canvas, draws_at(np, key, slots, step.num_draws))
            elif isinstance(step, Mixing):
                step.on_canvas(canvas, labels, np.array([key, slots[0]]))
            else:
                canvas.finish()
                _run_own_step(step, images, np.array([key, slots[0]]))
        canvas.finish()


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
