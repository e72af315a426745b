"""What `train_arrays` and `eval_arrays` return."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from tfrecord_kit.common.threads import ThreadedIterator, owns_threads
from tfrecord_kit.errors import DataError
from tfrecord_kit.reading.extras import sample_options
from tfrecord_kit.reading.fields import Batch, empty_batch
from tfrecord_kit.reading.hosts import share_of
from tfrecord_kit.reading.native.filling import BatchFiller, Chunk, GroupRange, Part
from tfrecord_kit.reading.native.mixing import component_plans, mixed_windows
from tfrecord_kit.reading.native.own_steps import fields_added
from tfrecord_kit.reading.native.windows import (
    DecodedCache,
    Source,
    WindowReader,
    Windows,
    in_stored_order,
)
from tfrecord_kit.reading.order.spans import count_examples
from tfrecord_kit.reading.plans import EvalPlan, ReadPlan, TrainPlan
from tfrecord_kit.reading.position import Position, Read
from tfrecord_kit.reading.unlabelled import lacks_labels

_T = TypeVar("_T")
Batches = Generator[Batch, None, None]


class BatchArrays(ABC):
    """An iterable of batches. Each iterator has its own threads, which end when it is dropped."""

    def __init__(self, plan: ReadPlan) -> None:
        self.plan = plan
        if plan.added is None:
            sample = EvalPlan(
                plan.stored, sample_options(plan.stored, plan.options), share_of(None, 1)
            )
            with closing(EvalArrays(sample).steps()) as batches:
                plan.add_features(fields_added(plan, batches))
        self._cache: Source | None = None
        self._cache_locks: dict[int, threading.Lock] = {}  # By process: a fork may copy it held.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plan,)  # Without the cache.

    def __iter__(self) -> ThreadedIterator[Any]:
        return self.iterator(partial(self.converted, self.plan.layout.arrange))

    def iterator(self, read: Read[_T], *, has_replicas: bool = False) -> ThreadedIterator[_T]:
        """A new iterator over what `read` makes of `steps`, for a framework's wrapper.

        `has_replicas` says that other processes must get the same rows at the same step.
        """
        return ThreadedIterator(read(0))

    def with_options(self, **changes: Any) -> Self:
        """The same batches for another `host`, say, or with another `parallelism`."""
        return type(self)(self.plan.with_options(**changes))

    @abstractmethod
    def steps(self, first: int = 0, every: int = 1) -> Batches:
        """The first iterator's batches `first`, `first + every`… No other is decoded.

        They are flat dicts, which `plan.layout` arranges. The generator owns threads.
        """

    def converted(
        self, convert: Callable[[Batch], _T], first: int = 0, every: int = 1
    ) -> Generator[_T, None, None]:
        with closing(self.steps(first, every)) as batches:
            yield from map(convert, batches)

    def num_examples(self) -> int:
        """The size of the split. Where no metadata has it, the first call reads the split."""
        return count_examples(self.plan.stored, self.plan.options.split)

    def _cached(self, bounds: tuple[int, int]) -> Source | None:
        with self._cache_locks.setdefault(os.getpid(), threading.Lock()):
            if self._cache is None and self.plan.options.cache == "encoded":
                self._cache = WindowReader(self.plan).whole(*bounds)
            elif self._cache is None and self.plan.options.cache == "decoded":
                self._cache = self._decoded(*bounds)
        return self._cache

    def _decoded(self, begin: int, end: int) -> DecodedCache:
        plan = self.plan
        images = np.empty((end - begin, *plan.image_shape), np.uint8)
        table = Part(images, empty_batch(plan.fields, end - begin), {})
        filler = BatchFiller(plan, last_stage="resize")
        with closing(WindowReader(plan).in_order((begin, end))) as windows:
            list(filler.fill(filler.chunks_of(table, filler.groups(windows))))
        return DecodedCache(table.images, table.fields)


class TrainArrays(BatchArrays):
    plan: TrainPlan

    def __init__(self, plan: TrainPlan) -> None:
        super().__init__(plan)
        if plan.blocks and not plan.blocks.num_records:
            raise DataError(
                f"{plan.stored.root}: {plan.options.split!r} has no examples to train on. Widen it."
            )
        self._components = component_plans(plan) if plan.stored.mixture else []
        plan.check_cache_fits(plan.blocks.num_records if plan.blocks else 0)
        self.position = Position(plan.options.start_step)

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), {"position": self.position}

    def with_options(self, **changes: Any) -> Self:
        changed = super().with_options(**changes)
        changed.position = self.position
        return changed

    def iterator(self, read: Read[_T], *, has_replicas: bool = False) -> ThreadedIterator[_T]:
        def period() -> int:
            return 1 if has_replicas else max(self.steps_per_epoch(), 1)

        start = self.plan.options.start_step
        is_alone = self.plan.share.count == 1 and not has_replicas
        batches = self.position.follow(
            lambda step: read(step - start), None if is_alone else period
        )
        return ThreadedIterator(batches)

    def steps_per_epoch(self) -> int:
        return self.num_examples() // self.plan.options.batch_size

    def steps(self, first: int = 0, every: int = 1, last_stage: str = "batch") -> Batches:
        plan = self.plan
        filler = BatchFiller(plan, last_stage)

        def chunks(queues: list[_Queue]) -> Iterator[Chunk]:
            while True:
                for part, queue in zip(filler.new_batch(len(queues)), queues, strict=True):
                    yield from filler.chunks_of(part, queue.take(plan.part_size))
                    if every > 1:
                        queue.skip((every - 1) * plan.part_size)

        with ExitStack() as streams:
            queues = [
                _Queue(filler.groups(streams.enter_context(closing(self._windows(stream, first)))))
                for stream in plan.own_streams
            ]
            yield from filler.fill(chunks(queues))

    def stages(self) -> dict[str, Callable[[], ThreadedIterator[Any]]]:
        """The work, cut after each stage. An element's first array has a row for each example."""
        plan = self.plan
        names = ["parse", "decode", *["resize"] * plan.cropping.resizes]
        names = [] if plan.options.cache == "decoded" else names
        names += [*["augment"] * bool(plan.augment.steps), "batch"]
        cuts = {name: partial(self._cut_after, name) for name in names}
        read = {} if plan.options.cache else {"read": self._records_as_read}
        return {**read, "shuffle": self._rows_of_windows, **cuts}

    @owns_threads
    def _cut_after(self, stage: str) -> Generator[Any, None, None]:
        with closing(self.steps(last_stage=stage)) as batches:
            yield from map(self.plan.layout.arrange, batches)

    @owns_threads
    def _records_as_read(self) -> Generator[Any, None, None]:
        with closing(WindowReader(self.plan).unshuffled(self.plan.own_streams[0])) as runs:
            for run in runs:
                bounds = run.bounds
                yield bounds[1:], run.data[bounds[0] : bounds[-1]]

    @owns_threads
    def _rows_of_windows(self) -> Generator[Any, None, None]:
        windows = self._windows(self.plan.own_streams[0], 0)
        with closing(windows):
            yield from ((ordered.rows,) for ordered in windows)

    def _windows(self, stream: int, first: int) -> Windows:
        plan = self.plan
        cache = self._cached((0, plan.blocks.num_records)) if plan.blocks else None
        start = (plan.options.start_step + first) * plan.part_size
        if self._components:
            return mixed_windows(plan, self._components, stream, start, cache)
        return WindowReader(plan).shuffled(stream, start, cache)


class EvalArrays(BatchArrays):
    plan: EvalPlan

    def __len__(self) -> int:
        return -(-self.num_examples() // self.plan.options.batch_size)

    def steps(self, first: int = 0, every: int = 1) -> Batches:
        batches = self._steps(first, every)
        return self._all_labelled(batches) if self.plan.watches_labels else batches

    def _all_labelled(self, batches: Batches) -> Batches:
        stored, label = self.plan.stored, self.plan.stored.schema.label
        assert label
        with closing(batches):
            for batch in batches:
                if not label.are_given(batch["label"])[batch["weight"] > 0].all():
                    raise lacks_labels(stored, self.plan.options.split)
                yield batch

    def _steps(self, first: int, every: int) -> Batches:
        plan = self.plan
        filler, step_size = BatchFiller(plan), plan.share.step_size
        bounds = plan.share.bounds(plan.blocks.num_records) if plan.blocks else None

        def chunks(queue: _Queue) -> Iterator[Chunk]:
            queue.skip(first * step_size)
            # With counts, every host gives as many batches, even one that has no examples.
            for _ in range(first, len(self), every) if bounds else iter(queue.peek, None):
                (part,) = filler.new_batch(1)
                yield from filler.chunks_of(part, queue.take(step_size))
                queue.skip((every - 1) * step_size)

        if bounds and (cache := self._cached(bounds)) is not None:
            yield from filler.fill(chunks(_Queue(filler.groups([in_stored_order(cache)]))))
            return
        with closing(WindowReader(plan).in_order(bounds)) as windows:
            yield from filler.fill(chunks(_Queue(filler.groups(windows))))


class _Queue:
    """A stream's examples, from which any number can be taken."""

    def __init__(self, groups: Iterable[GroupRange]) -> None:
        self._groups = iter(groups)
        self._rest: GroupRange | None = None

    def peek(self) -> GroupRange | None:
        self._rest = self._rest or next(self._groups, None)
        return self._rest

    def take(self, wanted: int) -> Iterator[GroupRange]:
        """The next examples, which are fewer only where the windows end."""
        while wanted and (examples := self.peek()):
            examples, self._rest = examples.split(wanted)
            wanted -= examples.end - examples.begin
            yield examples
            del examples  # A window must be let go before the one after next is read.

    def skip(self, unwanted: int) -> None:
        for _ in self.take(unwanted):
            pass
