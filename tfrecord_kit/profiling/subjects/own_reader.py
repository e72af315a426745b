"""Our own reader on a dataset, as a subject for the profiler."""

import copy
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from tfrecord_kit.augment.plan import is_bare_function, plan_augmentation
from tfrecord_kit.augment.steps.base import PythonStep
from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.common.machine import has_tensorflow, usable_cores
from tfrecord_kit.common.text import parse_image_size
from tfrecord_kit.errors import DataError, OptionError, TfrecordKitError, option
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals
from tfrecord_kit.profiling.advice.reader_fixes import ReaderFixes
from tfrecord_kit.profiling.advice.samples import Sample
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.timings import Pass, StageTraits
from tfrecord_kit.profiling.reader_probes import ReaderSetup, stage_probes
from tfrecord_kit.profiling.subjects.base import BatchShape, ColdStart, Cut, Subject
from tfrecord_kit.reading.engines import choose_engine
from tfrecord_kit.reading.image_dataset import ImageDataset, stored_of
from tfrecord_kit.reading.options import TrainBatchOptions
from tfrecord_kit.reading.order.spans import share_kept

_BATCH_SIZE = 128
_IMAGE_SIZE_IF_NONE = 224
_CLASSES_IF_UNKNOWN = 1000
# Reading a whole window at the start of each short pass would swamp it.
_SHORT_WINDOW_BYTES = 16_000_000
_FEWEST_IN_A_BATCH = 16
_SERIAL_STAGES = {"graph": ("shuffle", "batch"), "native": ("shuffle",)}
_QUICK_STAGES = ("shuffle", "parse")
_QUICK_STRIDE = 11  # Set in advance, which saves a restart.
_FOREIGN_OPTIONS = {"graph": ("host",), "native": ("service",)}


class OwnReader(Subject):
    engine: str

    def __init__(self, data: ImageDataset, options: Mapping[str, Any], scratch: str) -> None:
        self._data, self._source, self._scratch = data, stored_of(data), scratch
        self.name, self.notes = self._source.root, []
        asked = self._with_defaults(options)
        # With no engine named, the reader chooses as it does for tf.data, if there is any.
        is_arrays = asked.engine == "native" or not (asked.engine or has_tensorflow())
        self.engine = engine = "native" if is_arrays else choose_engine(asked, self._source)[0]
        for name in filter(options.get, _FOREIGN_OPTIONS[engine]):
            raise OptionError(f"The {engine} engine is profiled without {name}=. Leave it out.")
        self._options = self._timed_options = dataclasses.replace(asked, engine=engine)
        self._shards = self._source.shards_of(self._options.split)
        self._size = parse_image_size(self._options.image_size or _IMAGE_SIZE_IF_NONE)
        stored_bytes = sum(shard.num_bytes for shard in self._shards)
        stored_bytes = int(stored_bytes * share_kept(self._source, self._options.split))
        self._window_bytes = min(stored_bytes, self._options.shuffle.window_bytes)
        is_long = self._window_bytes > _SHORT_WINDOW_BYTES and not self._options.cache
        if is_long and not self._source.is_remote:
            short = dataclasses.replace(self._options.shuffle, window_bytes=_SHORT_WINDOW_BYTES)
            self._timed_options = dataclasses.replace(self._options, shuffle=short)
        if (batch_size := self._short_batch_size()) != self._options.batch_size:
            self._timed_options = dataclasses.replace(self._timed_options, batch_size=batch_size)
        self._setup = ReaderSetup(source=self._source, options=self._timed_options)
        self._cuts = self._make_cuts(from_sample=is_long and self._source.is_remote)
        # The native engine's errors name the record themselves.
        self.failures = self._cuts[-1].probe.failures if engine == "graph" else ()
        if self._options.cache:
            self.notes.append(
                f'The rate is that of a full cache="{self._options.cache}". The first epoch, or a '
                "dataset too large to cache, gets less."
            )

    def _with_defaults(self, options: Mapping[str, Any]) -> TrainBatchOptions:
        known = [field.name for field in dataclasses.fields(TrainBatchOptions)]
        if unknown := [name for name in options if name not in known]:
            raise OptionError(f"{unknown[0]} is no option of profile or of train_batches.")
        splits = self._source.splits
        defaults = {"batch_size": _BATCH_SIZE, "split": "train" if "train" in splits else splits[0]}
        size = options.get("image_size", None)
        if size is None and not options.get("views") and (size := self._source.usual_size) is None:
            size = _IMAGE_SIZE_IF_NONE
            self.notes.append(
                f"The images differ in size, so they were read at {size} px: see "
                f"{option('image_size')}."
            )
        settings: dict[str, Any] = {**defaults, **options, "image_size": size}
        return TrainBatchOptions(**settings)

    def _short_batch_size(self) -> int:
        """The batch size to time: smaller for large images, as a pass needs several batches."""
        options, size = self._options, self._options.batch_size
        counted = [shard for shard in self._shards if shard.num_records]
        record_bytes = self._source.sampled_record_bytes or (
            sum(shard.num_bytes for shard in counted)
            / (sum(shard.num_records or 0 for shard in counted) or 1)
        )
        if options.input_context or options.host or options.shuffle.streams or options.cache:
            return size
        while size % 2 == 0 and size >= 2 * _FEWEST_IN_A_BATCH:
            if size * record_bytes <= _SHORT_WINDOW_BYTES:
                break
            size //= 2
        return size

    def _make_cuts(self, *, from_sample: bool) -> list[Cut]:
        """The reader's stages. A bucket has long windows, so there most use a local sample."""
        setup = self._setup
        engine = setup.options.engine or self.engine
        stages = stage_probes(setup.source, setup.options)
        if setup.as_tf_data:
            stages["batch"] = setup.probe()
        local = {}
        if from_sample:
            on_sample = dataclasses.replace(self._options, split="train")
            local = dict(list(stage_probes(self._sample.unchanged.source, on_sample).items())[1:-1])
            self.notes.append("The stages between read and batch were timed on a local sample.")
        cuts: list[Cut] = []
        threads = setup.options.parallelism or usable_cores()
        runs_users_python = engine == "native" and any(
            isinstance(step, PythonStep) or is_bare_function(step)
            for step in plan_augmentation(self._options.augment).steps
        )
        for name, probe in (stages | local).items():
            traits = StageTraits(
                name=name,
                inputs=(cuts[-1].traits.name,) if cuts else (),
                width=1 if name in _SERIAL_STAGES[engine] else threads,
                reads_files=name == "read",
                may_wait=name == "augment" and runs_users_python,
                fills_buffer=name == "read",
            )
            is_quick = name in _QUICK_STAGES
            if is_quick and probe.stride is None:
                probe.stride = _QUICK_STRIDE
            cuts.append(
                Cut(
                    traits=traits,
                    probe=probe,
                    leaves_out="read" if name in local else "",
                    is_minor=is_quick,
                    buffer_bytes=min(self._window_bytes, setup.options.shuffle.window_bytes),
                )
            )
        return cuts

    @functools.cached_property
    def _sample(self) -> Sample:
        pixel_bytes = self._size[0] * self._size[1] * self._source.schema.image.channels
        return Sample(self._source, self._shards, pixel_bytes, self._scratch)

    def batch_shape(self, budget: Budget) -> BatchShape:
        return BatchShape(
            batch_size=self._options.batch_size,
            image_size=self._size,
            channels=self._source.schema.image.channels,
            num_classes=len(self._source.classes) or _CLASSES_IF_UNKNOWN,
        )

    def cuts(self) -> list[Cut]:
        return self._cuts

    def as_written(self, passes: Mapping[str, Pass]) -> ColdStart | None:
        if self._timed_options is self._options:
            return None
        read = passes.get("read")
        seconds = self._window_bytes / (read.rate * read.element_bytes_per_image) if read else 0.0
        real = ReaderSetup(source=self._source, options=self._options)
        return ColdStart(real.probe, seconds, self._window_bytes)

    def stored_bytes_per_image(self, passes: Mapping[str, Pass]) -> Mapping[str, float]:
        if "read" not in passes:
            return {}
        counts = [shard.num_records or 0 for shard in self._shards]
        if all(shard.num_records is not None for shard in self._shards):
            return {"read": sum(shard.num_bytes for shard in self._shards) / sum(counts)}
        is_compressed = any(shard.compression for shard in self._shards)
        if is_compressed and not self._source.is_remote and passes["read"].file_bytes_per_image:
            return {"read": passes["read"].file_bytes_per_image}
        return {"read": passes["read"].element_bytes_per_image}

    def proposals(self, evidence: Evidence, budget: Budget) -> Proposals:
        return ReaderFixes(
            self._source, self._setup, self._options, self._size, self._sample, evidence
        ).propose()

    def after(self, change: Candidate) -> "OwnReader | None":
        if change.ceiling < math.inf:  # More changes to the local sample would prove nothing.
            return None
        changed = copy.copy(self)
        changed._setup = change.recipe  # noqa: SLF001
        changed._cuts = changed._make_cuts(from_sample=False)  # noqa: SLF001
        return changed

    def explain(self, error: Any, where: str, budget: Budget) -> TfrecordKitError:
        from tfrecord_kit.profiling.tf_data.probe import gist

        try:
            return within(budget.left, lambda: self._data.explain(error))
        except OverdueError:
            return DataError(
                f"{self.name}: reading failed: {gist(error)}\n{where}`tfrk verify --decode` "
                "finds the record."
            )
