"""Changes worth trying on anyone's pipeline. Each is rebuilt, or else handed back as a hint."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrecord_kit.common.deadline import OverdueError
from tfrecord_kit.common.machine import available_memory
from tfrecord_kit.common.text import format_bytes, plural
from tfrecord_kit.profiling.advice import moves
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals
from tfrecord_kit.profiling.advice.mistakes import ADD_PREFETCH, decoder_before, lacks_prefetch
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.stopwatch import time_start
from tfrecord_kit.profiling.results import Hint
from tfrecord_kit.profiling.tf_data.file_survey import merge_sample, survey_files
from tfrecord_kit.profiling.tf_data.nodes import (
    Edits,
    Node,
    NotRebuildableError,
    left_out,
    names_of,
    replaced_by,
)
from tfrecord_kit.profiling.tf_data.probe import drain
from tfrecord_kit.profiling.tf_data.segments import EXPANDING, Segment
from tfrecord_kit.profiling.tf_data.vectorising import could_take_batches, maps_after, takes_batches
from tfrecord_kit.profiling.tf_data.workbench import Workbench

_CALLS_WHILE_WAITING = 16
_CHEAP_MS = 0.25
_TINY_FILE_BYTES = 1_000_000
_MANY_FILES = 100
_CACHE_SAMPLE_BYTES = 256_000_000


def propose(bench: Workbench, evidence: Evidence, budget: Budget) -> Proposals:
    fixer = _Fixer(bench, evidence, budget)
    yield from fixer.parallel_maps()
    yield from fixer.fewer_files()
    yield from fixer.parallel_reads()
    yield from fixer.cache()
    yield from moves.propose(bench, evidence.diagnosis)
    yield from fixer.batch_first()
    yield from fixer.prefetch()
    yield from fixer.shuffle_first()


class _Fixer:
    def __init__(self, bench: Workbench, evidence: Evidence, budget: Budget) -> None:
        self._bench, self._evidence, self._budget = bench, evidence, budget
        self._diagnosis = evidence.diagnosis
        self._nodes = [node for node in bench.root.upstream() if not bench.is_idle(node)]

    def _share(self, *nodes: Node) -> float:
        return self._diagnosis.share(*(self._bench.segment_of[node].name for node in nodes))

    def _waits(self, node: Node) -> bool:
        row = self._diagnosis.row_of(self._bench.segment_of[node].name)
        return row == self._diagnosis.bottleneck and self._diagnosis.cause in ("storage", "waiting")

    def _candidate(self, changes: Edits, nodes: Sequence[Node], **words: Any) -> Candidate | Hint:
        """`nodes` are those whose time it could save."""
        words = {"functions": names_of(nodes), "share": self._share(*nodes), **words}
        try:
            return Candidate(probe=self._bench.changed(changes), **words)
        except NotRebuildableError as operation:
            reason = f"the profiler can't rebuild {operation}"
            return Candidate(probe=self._bench.changed({}), **words).untried(reason)

    def _more_calls(self, node: Node) -> int | None:
        """A parallelism that could beat the node's own."""
        calls = _CALLS_WHILE_WAITING if self._waits(node) else self._diagnosis.cores
        if node.parallel_calls == tf.data.AUTOTUNE:
            is_suspect = self._diagnosis.cause != "cpu" and self._share(node) > 0.4
            return calls if is_suspect else None
        return calls if calls > (node.parallel_calls or 1) else None

    def parallel_maps(self) -> Proposals:
        groups: dict[tuple[int, bool, bool], list[Node]] = {}
        for node in self._nodes:
            if node.operation not in ("map", "batch") or not (calls := self._more_calls(node)):
                continue
            if node.operation == "batch" and self._bench.segment_of[node].node is not node:
                continue  # Inside a mixture, whose time says nothing of the batch's.
            is_serial_map = node.operation == "map" and node.parallel_calls is None
            if self._share(node) >= (0.1 if node.operation == "map" else 0.4):
                waits = node.operation == "map" and self._waits(node)
                # Apart, since threads that fight over Python could hide the others' gain.
                groups.setdefault((calls, waits, node.runs_python), []).append(node)
            elif is_serial_map and not self._bench.is_made_parallel(node):
                yield Hint(
                    kind="serial_map",
                    text=f"{node.label} has no num_parallel_calls. It costs little here, but "
                    "could become the limit on more cores.",
                )
        for (calls, waits, _), nodes in groups.items():
            settings = {"num_parallel_calls": calls}
            if waits:  # Otherwise no more calls are in flight than there are cores.
                settings["use_unbounded_threadpool"] = True
            names = " and ".join(node.label for node in nodes)
            yield self._candidate(
                {k: v for node in nodes for k, v in node.changed(**settings).items()},
                nodes,
                adds_threads=True,
                kind="serial_map",
                change=f"Run {names} in parallel",
                how="pass " + ", ".join(f"{key}={value}" for key, value in settings.items()),
                cost=f"memory for {calls} elements in flight; the function must be thread-safe",
            )

    def parallel_reads(self) -> Proposals:
        for node in self._nodes:
            is_reader = node.streams_files and node.function is None
            if not (is_reader or node.operation in EXPANDING) or self._share(node) < 0.2:
                continue
            if calls := self._more_calls(node):
                cycle = max(calls, int(node.settings.get("cycle_length", 1)))
                arguments = f"cycle_length={cycle}, num_parallel_calls={calls}"
                how = f"use interleave with {arguments}"
                yield self._candidate(
                    node.changed(cycle_length=cycle, num_parallel_calls=calls),
                    [node],
                    adds_threads=True,
                    kind="serial_read",
                    change=f"Let {node.label} read {calls} inputs at once",
                    how=f"pass num_parallel_reads={calls}" if is_reader else how,
                    cost=f"{cycle} read buffers; the order of the records changes",
                )

    def fewer_files(self) -> Proposals:
        for node in self._nodes:
            files = survey_files(node) if node.reads_files else None
            if not files or files.count < _MANY_FILES or files.mean_bytes >= _TINY_FILE_BYTES:
                continue
            change = (
                f"Pack the {plural(files.count, 'file')} that {node.label} reads, of about "
                f"{format_bytes(files.mean_bytes)} each, into shards of about 100 MB"
            )
            path = self._bench.scratch_file()
            if node.streams_files and merge_sample(files, path):
                shards = tf.data.Dataset.from_tensors(path).repeat(_CALLS_WHILE_WAITING)
                yield self._candidate(
                    {node.inputs[0]: replaced_by(shards)},
                    [node],
                    kind="tiny_files",
                    change=change,
                    how="TFRecord files can be joined as they are, with `cat`",
                    cost=f"a copy of {format_bytes(files.total_bytes)}; tried on a sample in "
                    "the temporary folder",
                )
            else:
                text = (
                    f"{change}, as `tfrk shard images` does: each file costs a seek or a request."
                )
                yield Hint(kind="tiny_files", text=text)

    def batch_first(self) -> Proposals:
        own_ms = {stage.name: stage.cpu_ms_per_image for stage in self._diagnosis.stages}
        for batch in self._bench.segments:
            if batch.node.operation != "batch" or batch.node not in self._nodes:
                continue
            maps: list[Node] = []
            node = batch.node.inputs[0]
            while could_take_batches(node) and takes_batches(self._bench, batch.node, node, maps):
                maps.insert(0, node)
                node = node.inputs[0]
            # tf.data fuses a map with the batch after it, which blurs whose time is whose.
            if maps and self._share(*maps, batch.node) >= 0.2:
                yield self._candidate(
                    dict.fromkeys(maps, left_out) | {batch.node: maps_after(batch.node, maps)},
                    [*maps, batch.node],
                    kind="map_before_batch",
                    change=f"Batch before {' and '.join(each.label for each in maps)}",
                    how="move .batch() up, and give the map num_parallel_calls=tf.data.AUTOTUNE",
                    cost="none; a sample batch came out the same",
                )
            is_cheap = own_ms.get(self._bench.segment_of[node].name, 1.0) < _CHEAP_MS / 5
            if could_take_batches(node) and is_cheap and self._share(node) >= 0.25:
                yield Hint(
                    kind="map_before_batch",
                    text=f"{node.label} does so little for each element that calling it is much "
                    "of the cost. Rewrite it to take a batch, and move it after .batch().",
                )

    def prefetch(self) -> Proposals:
        bench, rate = self._bench, self._evidence.target_rate
        if rate is None or not lacks_prefetch(bench.root):
            return
        whole = self._evidence.passes[bench.segments[-1].name]
        step = whole.images_per_element / rate
        control = dataclasses.replace(bench.changed({}), step_seconds=step)
        candidate = Candidate(
            kind="no_prefetch",
            change=f"Prefetch, to overlap input with a training step of {step * 1e3:,.1f} ms",
            how=ADD_PREFETCH,
            cost="memory for a few batches",
            probe=dataclasses.replace(control, dataset=control.dataset.prefetch(tf.data.AUTOTUNE)),
            control=control,
        )
        is_quick = step < self._budget.left / 50
        yield candidate if is_quick else candidate.untried("steps that long leave no time")

    def cache(self) -> Proposals:
        bench, passes = self._bench, self._evidence.passes
        chain = _same_every_epoch(bench)
        segment = bench.segments[len(chain) - 1] if chain else None
        if segment is None or segment.name not in passes:
            return
        caches = [node for node in bench.root.upstream() if node.operation == "cache"]
        is_settled = any(c.dataset.cardinality() != tf.data.INFINITE_CARDINALITY for c in caches)
        worth = self._share(*(each.node for each in chain))
        has_work = any(node.graph_operations for node in segment.end.upstream())
        if is_settled or worth < 0.2 or not has_work or not (count := self._examples_in(chain[0])):
            return
        timed = passes[segment.name]
        size = count * timed.element_bytes_per_image
        if size > available_memory() / 2:
            return
        most = _CACHE_SAMPLE_BYTES / max(timed.element_bytes_per_image, 1)
        taken = max(1, int(min(count, most, timed.rate * self._budget.left / 20)))
        sample = bench.built(segment.end).take(taken).cache()
        if drain(sample, self._budget.left, most=taken, timeout=self._budget.left):
            repeats = any(node.operation == "repeat" for node in segment.end.upstream())
            yield self._candidate(
                {segment.end: replaced_by(sample.repeat())},
                [each.node for each in chain],
                functions=segment.node.function_names,
                goes_after="resize_first",  # That moves the place where a cache belongs.
                kind="cache",
                change=f"Cache the output of {segment.name}, for the epochs after the first",
                how=f"put .cache() after it{', and .repeat() after that' if repeats else ''}",
                cost=f"about {format_bytes(size)} of memory",
            )

    def _examples_in(self, source: Segment) -> float | None:
        """In one epoch."""
        if (count := int(source.node.dataset.cardinality())) > 0:
            return count
        files, timed = survey_files(source.node), self._evidence.passes.get(source.name)
        is_records = source.node.dataset.element_spec == tf.TensorSpec([], tf.string)
        if files and timed and is_records and files.are_plain_records:
            return files.total_bytes / max(timed.element_bytes_per_image, 1)
        return None

    def shuffle_first(self) -> Proposals:
        """This fix is for start-up and memory, so those are what is measured."""
        bench, before = self._bench, self._evidence.first_batch_s
        for shuffle in bench.shortened_shuffles:
            decoder = decoder_before(shuffle)
            if not decoder or decoder.operation != "map" or not bench.root.can_edit(decoder):
                continue
            moved = functools.partial(_shuffled_before, shuffle, decoder)
            changed = bench.as_written({shuffle: left_out, decoder: moved})
            try:
                seconds, _ = time_start(changed, timeout=self._budget.left / 4)
            except OverdueError:
                return
            instead = "" if before is None else f" instead of {before:.2f} s"
            yield Hint(
                kind="shuffle_after_decode",
                text=f"With shuffle() before {decoder.label}, the first batch came after "
                f"{seconds:.2f} s{instead}.",
                measured=True,
            )


def _shuffled_before(
    shuffle: Node, decoder: Node, inputs: Sequence[tf.data.Dataset]
) -> tf.data.Dataset:
    return decoder.applied([shuffle.applied(inputs)])


def _same_every_epoch(bench: Workbench) -> list[Segment]:
    """The first stages, as far as caching them would change nothing but the speed."""
    chain: list[Segment] = []
    for segment in bench.segments:
        varies = any(node.is_random or node.runs_python for node in segment.members)
        is_next = segment.inputs == tuple(chain[-1:])
        follows = is_next and segment.node.operation in ("map", "prefetch")
        if varies or segment.batch_axes or (chain and not follows):
            break
        chain.append(segment)
    return chain
