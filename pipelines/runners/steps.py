"""The few Beam building blocks that the graph is made of.

They use no side inputs, tagged outputs or combiners, which DaskRunner recomputes or lacks.
Elements carry many files each wherever they cross a shuffle: Beam's cost is per element.
"""

import functools
import os
import pickle
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from packaging.version import Version

from pipelines.job.monitor import JobMonitor
from pipelines.runners.beam_options import runs_in_this_process, runs_on_dask
from tfrecord_kit.errors import COMMAND_LINE
from tfrecord_kit.storage.gcs.credentials import BILLED_PROJECT

# DaskRunner never makes more partitions than its first collection has elements.
_MAX_DASK_PARTITIONS = 512

_MONITORS: weakref.WeakKeyDictionary[beam.Pipeline, JobMonitor] = weakref.WeakKeyDictionary()


def monitor_of(pipeline: beam.Pipeline, *, show_progress: bool = False) -> JobMonitor:
    return _MONITORS.setdefault(pipeline, JobMonitor(show_progress=show_progress))


def start(root: Any, item: Any, label: str = "Start") -> beam.PCollection:
    """A collection of one element, which later shuffles can spread over a whole cluster."""
    pipeline = root.pipeline
    seeds = beam.Create(range(_MAX_DASK_PARTITIONS)) if runs_on_dask(pipeline) else beam.Impulse()
    created = pipeline | label >> seeds
    return created | f"{label}Once" >> apply(_only_once, item=item)


def apply(function: Callable[..., Iterable[Any]], **arguments: Any) -> beam.PTransform:
    """Emits all that `function(element, **arguments)` yields."""
    return beam.ParDo(_Apply(functools.partial(function, **arguments)))


def apply_to_batches(
    function: Callable[..., Iterable[Any]],
    *,
    batch_size: int,
    size_of: Callable[[Any], int] | None = None,
    **arguments: Any,
) -> beam.PTransform:
    """As `apply`, for lists of one bundle's elements. Each counts as 1, or as its `size_of`."""
    return _InBatches(
        _ApplyToBatches(functools.partial(function, **arguments), batch_size, size_of)
    )


def gathered(label: str, *collections: beam.PCollection) -> beam.PCollection:
    """The values of all the collections, grouped by key."""
    merged = collections | f"{label}Merge" >> beam.Flatten() if collections[1:] else collections[0]
    return merged | label >> beam.GroupByKey()


class _InBatches(beam.PTransform):
    def __init__(self, step: "_ApplyToBatches") -> None:
        super().__init__()
        self._step = step

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        # An older DaskRunner drops what finish_bundle emits, so nothing may be held back for it.
        if runs_on_dask(elements.pipeline) and Version(beam.__version__) < Version("2.78"):
            self._step.batch_size = 1
        return elements | "Apply" >> beam.ParDo(self._step)


class Spread(beam.PTransform):
    """Deals elements out to the workers. DaskRunner ignores Beam's own Reshuffle."""

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if runs_in_this_process(elements.pipeline):
            return elements
        groups = elements | "Key" >> apply(_keyed_by_contents) | beam.GroupByKey()
        return groups | "Unkey" >> apply(_values)


class _Step(beam.DoFn):
    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        self._function = function
        self._environment = {key: os.environ.get(key) for key in (BILLED_PROJECT, COMMAND_LINE)}

    def __dir__(self) -> list[str]:
        return []  # Beam searches each listed method, eight times, for state that no step has.

    def setup(self) -> None:
        # A remote worker has none of the launcher's environment, and may have served another.
        if not self._environment[COMMAND_LINE]:
            os.environ.pop(COMMAND_LINE, None)
        os.environ.update({key: value for key, value in self._environment.items() if value})


class _Apply(_Step):
    def process(self, element: Any) -> Iterable[Any]:
        return self._function(element)


class _ApplyToBatches(_Step):
    def __init__(
        self,
        function: Callable[[list[Any]], Iterable[Any]],
        batch_size: int,
        size_of: Callable[[Any], int] | None,
    ) -> None:
        super().__init__(function)
        self.batch_size, self._size_of = batch_size, size_of

    def start_bundle(self) -> None:
        self._batch: list[Any] = []
        self._size = 0

    def process(self, element: Any) -> Iterable[Any]:
        self._batch.append(element)
        self._size += self._size_of(element) if self._size_of else 1
        return self._flush() if self._size >= self.batch_size else ()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value(None).with_value, self._flush())

    def _flush(self) -> Iterable[Any]:
        batch, self._batch, self._size = self._batch, [], 0
        return self._function(batch) if batch else ()


def _only_once(seed: int | bytes, *, item: Any) -> list[Any]:
    return [] if seed else [item]


def _keyed_by_contents(element: Any) -> Iterator[tuple[int, Any]]:
    yield zlib.crc32(pickle.dumps(element)), element


def _values(group: tuple[int, Iterable[Any]]) -> Iterable[Any]:
    return group[1]
