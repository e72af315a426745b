"""A user's pipeline made fit for short measurements, on which changes can be tried."""

import itertools
import math
import os
from collections.abc import Mapping

import tensorflow as tf

from tfrecord_kit.profiling.measuring.timings import Pass
from tfrecord_kit.profiling.tf_data.nodes import Edit, Edits, Node, left_out, replaced_by
from tfrecord_kit.profiling.tf_data.probe import DatasetProbe
from tfrecord_kit.profiling.tf_data.segments import Segment, segments_of

_SHORT_SHUFFLE = 128
_SHORT_SHUFFLE_OF_BATCHES = 4


class Workbench:
    """A pipeline with short shuffle buffers, and with each cache either full or left out.

    A long buffer delays every pass, and then serves it without any work upstream. A cache that
    fills in the middle of the run would make earlier and later passes differ.
    """

    def __init__(self, root: Node, scratch: str) -> None:
        self.root, self.segments = root, segments_of(root)
        self.segment_of = {node: segment for segment in self.segments for node in segment.members}
        self.edits: dict[Node, Edit] = {}
        self.full_caches: list[Node] = []
        self.shortened_shuffles: list[Node] = []
        self.whole_shuffles: list[Node] = []
        self._scratch, self._file_numbers = scratch, itertools.count()
        self._options = root.dataset.options()
        for node in root.upstream():
            if node.operation == "cache" and root.can_edit(node):
                self.edits[node] = left_out
            elif node.operation == "shuffle" and not self.holds_file_names(node):
                self._shorten(node)

    def _shorten(self, shuffle: Node) -> None:
        short = _SHORT_SHUFFLE_OF_BATCHES if self.segment_of[shuffle].batch_axes else _SHORT_SHUFFLE
        if 0 < shuffle.settings["buffer_size"] <= short:
            return
        if self.root.can_edit(shuffle):
            self.edits.update(shuffle.changed(buffer_size=short))
            self.shortened_shuffles.append(shuffle)
        else:
            self.whole_shuffles.append(shuffle)

    def keep_cache(self, cache: Node, full: tf.data.Dataset) -> None:
        self.full_caches.append(cache)
        if self.root.can_edit(cache):
            self.edits[cache] = replaced_by(full)

    def is_idle(self, node: Node) -> bool:
        """Whether a full cache comes after it."""
        return any(node in cache.inputs[0].upstream() for cache in self.full_caches)

    def holds_file_names(self, node: Node) -> bool:
        reader = self.segment_of[node].node
        return reader.streams_files and node is not reader and node in reader.upstream()

    def is_made_parallel(self, node: Node) -> bool:
        """Whether tf.data gives this map the parallelism that the user didn't."""
        options = self._options
        switches = (options.autotune.enabled, options.experimental_optimization.map_parallelization)
        is_plain_map = node.operation == "map" and node.parallel_calls is None
        return is_plain_map and not node.stays_serial and False not in switches

    def with_options(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """Options govern the whole pipeline wherever they are set, so each cut needs them too."""
        return dataset.with_options(self._options)

    def built(self, node: Node, changes: Edits | None = None) -> tf.data.Dataset:
        return self.with_options(node.built({**self.edits, **(changes or {})}))

    def probe(self, segment: Segment, changes: Edits | None = None) -> DatasetProbe:
        return DatasetProbe(dataset=self.built(segment.end, changes), batch_axes=segment.batch_axes)

    def changed(self, changes: Edits) -> DatasetProbe:
        return self.probe(self.segments[-1], changes)

    def as_written(self, changes: Edits | None = None) -> DatasetProbe:
        """The pipeline with its real buffers and empty caches, none in the user's files."""
        edits: dict[Node, Edit] = {}
        for node in self.edits:
            if node.operation == "cache":
                filename = os.fsdecode(node.settings["filename"])
                if not (filename and tf.io.gfile.exists(f"{filename}.index")):
                    edits.update(node.changed(filename=filename and self.scratch_file()))
        return DatasetProbe(dataset=self.root.built({**edits, **(changes or {})}))

    def cost_of_filling(self, shuffle: Segment, passes: Mapping[str, Pass]) -> tuple[float, float]:
        """The seconds and the bytes that the real buffer takes, at the measured rates."""
        size = int(shuffle.node.settings["buffer_size"])
        available = int(shuffle.node.inputs[0].dataset.cardinality())
        elements = min((count for count in (size, available) if count >= 0), default=math.inf)
        if shuffle.name not in passes or elements == math.inf:
            return math.inf, 0.0
        timed = passes[shuffle.name]
        uncached = [
            passes[segment.name].rate
            for segment in self.segments
            if segment.name in passes and self.is_idle(segment.node) and segment.inputs
        ]
        images = elements * timed.images_per_element
        return images / min([timed.rate, *uncached]), images * timed.element_bytes_per_image

    def scratch_file(self) -> str:
        return os.path.join(self._scratch, f"file-{next(self._file_numbers)}")
