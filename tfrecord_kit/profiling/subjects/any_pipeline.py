"""Anyone's tf.data pipeline, as a subject for the profiler."""

import os
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfrecord_kit.common.machine import available_memory, usable_cores
from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.profiling.advice import mistakes, our_reader, pipeline_fixes
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals, ReaderBuilder
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.probe import first_element
from tfrecord_kit.profiling.measuring.timings import Pass, StageTraits
from tfrecord_kit.profiling.results import Hint
from tfrecord_kit.profiling.subjects.base import BatchShape, ColdStart, Cut, Subject
from tfrecord_kit.profiling.tf_data.internals import InternalsChangedError, walk
from tfrecord_kit.profiling.tf_data.nodes import Node
from tfrecord_kit.profiling.tf_data.probe import DatasetProbe, drain, gist
from tfrecord_kit.profiling.tf_data.segments import EXPANDING, Segment
from tfrecord_kit.profiling.tf_data.workbench import Workbench

_CACHE_FILLING_SHARE = 0.25
_COUNTING_SECONDS = 0.3
_CHANGES_COUNT = (*EXPANDING, "filter", "shard", "ignore_errors")


class AnyPipeline(Subject):
    failures = DatasetProbe.failures

    def __init__(
        self, dataset: tf.data.Dataset, name: str, scratch: str, *, caches_are_full: bool = False
    ) -> None:
        self.name, self.notes, self._scratch = name, [], scratch
        try:
            root = walk(dataset)
        except InternalsChangedError as error:
            root = Node(operation="pipeline", dataset=dataset)
            self.notes.append(
                f"Only the overall rate is given: TensorFlow {tf.__version__} doesn't show its "
                f"stages in the way that the profiler expects ({error})."
            )
        self._bench = Workbench(root, tempfile.mkdtemp(dir=scratch))
        for node in root.upstream():
            if caches_are_full and node.operation == "cache":
                self._bench.keep_cache(node, node.dataset)

    def batch_shape(self, budget: Budget) -> BatchShape:
        batch = first_element(self._bench.built(self._bench.root), timeout=budget.left * 0.8)
        tensors = [leaf for leaf in tf.nest.flatten(batch) if isinstance(leaf, tf.Tensor)]
        return BatchShape.of(tensors, self.name)

    def prepare(self, budget: Budget) -> None:
        deadline = time.monotonic() + budget.left * _CACHE_FILLING_SHARE
        for segment in self._bench.segments:
            for node in reversed(segment.members):
                if node.operation == "cache" and not self._fill(node, deadline, budget):
                    self.notes.append(
                        f"The cache in {segment.name} didn't fill in the time and memory at hand, "
                        "so the figures are those of the first epoch."
                    )

    def _fill(self, cache: Node, deadline: float, budget: Budget) -> bool:
        bench = self._bench
        filename = os.fsdecode(cache.settings["filename"])
        if filename and tf.io.gfile.exists(f"{filename}.index"):
            bench.keep_cache(cache, cache.dataset)
            return True
        if cache.dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            return False
        source = bench.built(cache.inputs[0])
        element_bytes = DatasetProbe.count_bytes(first_element(source, timeout=budget.left * 0.8))
        most = available_memory() // 3 // max(element_bytes, 1000)
        if source.cardinality() > most:
            return False
        # A cache of our own, so that the user's is neither filled nor left half written.
        cached = source.cache(bench.scratch_file() if filename else "")
        if not bench.root.can_edit(cache):
            cached = cache.dataset
        seconds, timeout = deadline - time.monotonic(), budget.left * 0.8
        if drain(bench.with_options(cached), seconds, most=most, timeout=timeout) is None:
            return False
        bench.keep_cache(cache, cached)
        return True

    def cuts(self) -> list[Cut]:
        bench = self._bench
        return [
            Cut(
                traits=self._traits(segment),
                probe=bench.probe(segment),
                is_minor=segment.node.operation in ("shuffle", "prefetch"),
            )
            for segment in bench.segments
        ]

    def _traits(self, segment: Segment) -> StageTraits:
        bench, main = self._bench, segment.node
        working = [node for node in segment.members if node is main or not bench.is_idle(node)]
        is_file_cache = main in bench.full_caches and bool(main.settings["filename"])
        return StageTraits(
            name=segment.name,
            inputs=tuple(source.name for source in segment.inputs),
            width=self._width(main),
            reads_files=is_file_cache or any(node.reads_files for node in working),
            # What a source of unknown make does inside, nobody can tell.
            may_wait=not segment.inputs or any(node.runs_python for node in working),
            first_epoch_only=bench.is_idle(main),
            fills_buffer=any(segment.end in shuffle.inputs for shuffle in bench.whole_shuffles),
        )

    def _width(self, node: Node) -> int:
        calls = node.parallel_calls
        if node.operation == "prefetch" or self._bench.is_made_parallel(node):
            calls = tf.data.AUTOTUNE
        cores = usable_cores()
        return 1 if calls is None else cores if calls < 0 else min(calls, cores)

    def scales(self, budget: Budget) -> dict[str, float]:
        scales = {self._bench.segments[-1].name: 1.0}
        for segment in reversed(self._bench.segments):
            for source in segment.inputs if segment.name in scales else ():
                if ratio := self._images_out_per_image_in(segment, source, budget):
                    scales[source.name] = scales[segment.name] * ratio
        return scales

    def _images_out_per_image_in(
        self, segment: Segment, source: Segment, budget: Budget
    ) -> float | None:
        node, bench = segment.node, self._bench
        added_axes = segment.batch_axes - source.batch_axes
        keeps_images = {"batch": 1, "padded_batch": 1, "unbatch": -1}.get(node.operation, 0)
        is_one_to_one = node.operation not in (*_CHANGES_COUNT, "unbatch")
        if node.make is None or (
            added_axes == keeps_images and node.operation not in _CHANGES_COUNT
        ):
            return 1.0
        rows_out, rows_in = (
            probe.count_images(first_element(probe.dataset, timeout=budget.left / 2))
            if probe.batch_axes
            else 1
            for probe in map(bench.probe, (segment, source))
        )
        elements = 1.0 if is_one_to_one else self._elements_out_per_element_in(node, budget)
        return elements and elements * rows_out / max(rows_in, 1)

    def _elements_out_per_element_in(self, node: Node, budget: Budget) -> float | None:
        """Lets input through for a moment, and counts all that comes of it."""
        taken = tf.Variable(0, dtype=tf.int64)
        started = tf.Variable(0, dtype=tf.float64)

        @tf.autograph.experimental.do_not_convert
        def admit(*_: Any) -> tf.Tensor:
            start = started.assign(tf.where(taken == 0, tf.timestamp(), started))
            more = (tf.timestamp() < start + _COUNTING_SECONDS) & (taken < 2000)
            with tf.control_dependencies([taken.assign_add(tf.cast(more, tf.int64))]):
                return tf.identity(more)

        sample = node.applied([self._bench.built(node.inputs[0]).take_while(admit)])
        made = drain(sample, budget.left / 6, most=2**40, timeout=budget.left)
        return made / int(taken) if made else None

    def as_written(self, passes: Mapping[str, Pass]) -> ColdStart | None:
        bench = self._bench
        if not bench.edits:
            return None
        seconds, memory = 0.0, 0.0
        for segment in bench.segments:
            if segment.node in bench.shortened_shuffles:
                more_seconds, more_memory = bench.cost_of_filling(segment, passes)
                seconds, memory = seconds + more_seconds, memory + more_memory
        return ColdStart(bench.as_written, seconds, memory)

    def stored_bytes_per_image(self, passes: Mapping[str, Pass]) -> Mapping[str, float]:
        def stored(segment: Segment, timed: Pass) -> float:
            # Records are what was read. After a decoder, only the system's own count can tell.
            specs = tf.nest.flatten(segment.node.dataset.element_spec)
            holds_records = all(getattr(spec, "dtype", None) == tf.string for spec in specs)
            return timed.element_bytes_per_image if holds_records else timed.file_bytes_per_image

        return {
            segment.name: stored(segment, passes[segment.name])
            for segment in self._bench.segments
            if segment.name in passes and any(node.reads_files for node in segment.members)
        }

    def mistakes(self, evidence: Evidence) -> list[Hint]:
        return list(mistakes.spot(self._bench, evidence))

    def proposals(self, evidence: Evidence, budget: Budget) -> Proposals:
        return pipeline_fixes.propose(self._bench, evidence, budget)

    def after(self, change: Candidate) -> "AnyPipeline | None":
        if change.probe.step_seconds:
            return None
        return AnyPipeline(change.probe.dataset, self.name, self._scratch, caches_are_full=True)

    def our_reader(self, evidence: Evidence) -> ReaderBuilder | None:
        return our_reader.our_reader_for(self._bench, evidence)

    def explain(self, error: tf.errors.OpError, where: str, budget: Budget) -> TfrecordKitError:
        return DataError(
            f"{self.name}: the pipeline failed with {type(error).__name__}: {gist(error)}\n"
            f"{where}--debug shows the whole error."
        )
