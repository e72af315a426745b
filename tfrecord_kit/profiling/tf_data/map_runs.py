"""Maps that follow one another, and a check on a sample that a change keeps what they make."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecord_kit.profiling.tf_data.internals import walk
from tfrecord_kit.profiling.tf_data.nodes import Edit, Edits, Node, is_image
from tfrecord_kit.profiling.tf_data.retracing import Retraced
from tfrecord_kit.profiling.tf_data.segments import PLUMBING
from tfrecord_kit.profiling.tf_data.workbench import Workbench

Step = tuple[Node, Any]
"""A map, for its settings, and the function that it is to run."""
Rewrite = Mapping[Node, Sequence[Step]]
"""For a map, the steps that take its place. For a batch, those that follow it."""

_LEAVE_ELEMENTS_ALONE = ("shuffle", "prefetch", "batch", *set(PLUMBING) - {"restructured"})
_WIRING = {"Placeholder", "Const", "Identity", "NoOp", "PartitionedCall", "StatefulPartitionedCall"}
_SAMPLE = 8
_CELLS = 8  # Images are compared by the means of so many cells a side, which ignores sharpness.


class MapRun:
    """Consecutive maps and batches, between which nothing looks at an element."""

    def __init__(self, bench: Workbench, nodes: Sequence[Node]) -> None:
        self.nodes, self._bench = nodes, bench
        self.maps = [node for node in nodes if node.operation == "map"]

    @functools.cached_property
    def _sample(self) -> tf.data.Dataset:
        first = self.nodes[0]
        count = 1 if self._bench.segment_of[first].batch_axes else _SAMPLE
        sample = self._bench.built(first.inputs[0]).take(count).cache()
        list(sample)
        return sample

    def _on_sample(self, rewrite: Rewrite) -> Iterator[tuple[Node, tf.data.Dataset]]:
        dataset = self._sample
        for node in self.nodes:
            if node.operation == "batch":
                dataset = dataset.batch(2)
            for _, function in _steps(node, rewrite):
                dataset = dataset.map(Retraced(function, is_seeded=True))
            yield node, dataset

    @functools.cached_property
    def _unchanged(self) -> dict[Node, tf.data.Dataset]:
        return dict(self._on_sample({}))

    @functools.cached_property
    def _expected(self) -> tuple[list[Any], list[Any]]:
        """The sample's output, twice, which shows what is random whatever the seed."""
        return list(self._unchanged[self.nodes[-1]]), list(self._unchanged[self.nodes[-1]])

    @functools.cached_property
    def changed_since_traced(self) -> list[Node]:
        """Maps that would now do other work, as lambdas do that share a loop's variable."""

        def work(node: Node) -> frozenset[str]:
            return node.graph_operations - _WIRING

        return [node for node in self.maps if work(walk(self._unchanged[node])) != work(node)]

    def graph(self, node: Node) -> Any:
        """A map's graph, with the names that its operations get when it is traced again."""
        return walk(self._unchanged[node]).graph

    def sides(self, node: Node, tensor_name: str) -> np.ndarray:
        """For each of the sample's elements, the height and width of a tensor inside a map."""

        @tf.autograph.experimental.do_not_convert
        def sides(*members: Any) -> tf.Tensor:
            Retraced(node.function)(*members)
            return tf.shape(tf.compat.v1.get_default_graph().get_tensor_by_name(tensor_name))[-3:-1]

        position = self.nodes.index(node)
        before = self._unchanged[self.nodes[position - 1]] if position else self._sample
        return np.array(list(before.map(sides)))

    def pixels_after(self, node: Node | None) -> list[int]:
        """In each element's largest image, after a map or before the first."""
        dataset = self._unchanged[node] if node else self._sample
        images = (filter(is_image, tf.nest.flatten(element)) for element in dataset)
        return [
            max((image.shape[-3] * image.shape[-2] for image in each), default=0) for each in images
        ]

    def keeps_output(self, rewrite: Rewrite, *, tolerance: float) -> bool:
        """Whether the output stays, but for one image by `tolerance` of its range."""
        try:
            *_, (_, changed) = self._on_sample(rewrite)
            if changed.element_spec != self._unchanged[self.nodes[-1]].element_spec:
                return False
            columns = (
                zip(*map(tf.nest.flatten, elements), strict=True)
                for elements in (*self._expected, list(changed))
            )
            errors = [_error(*each) for each in zip(*columns, strict=True)]
        except Exception:  # The user's function was never meant for this, and may raise anything.
            return False
        return (
            bool(errors) and sum(error > 1e-5 for error in errors) <= 1 and max(errors) <= tolerance
        )

    def edits(self, rewrite: Rewrite) -> Edits:
        """Each map from the first that changes is traced again, as shapes and types may differ."""
        first = min(map(self.nodes.index, rewrite))
        return {node: _edit(node, _steps(node, rewrite)) for node in self.nodes[first:]}


def map_runs(bench: Workbench) -> Iterator[MapRun]:
    runs: dict[Node, list[Node]] = {}  # By the last node that each has reached.
    for node in bench.root.upstream():
        is_map = node.operation == "map" and node.function is not None
        is_live = not bench.is_idle(node) and bench.root.can_edit(node)
        if is_live and (is_map or node.operation in _LEAVE_ELEMENTS_ALONE):
            nodes = runs.pop(node.inputs[0], [])
            runs[node] = (
                [*nodes, node] if is_map or (nodes and node.operation == "batch") else nodes
            )
    return (MapRun(bench, nodes) for nodes in runs.values() if nodes)


def _steps(node: Node, rewrite: Rewrite) -> Sequence[Step]:
    return rewrite.get(node, [(node, node.function)] if node.operation == "map" else [])


def _edit(node: Node, steps: Sequence[Step]) -> Edit:
    def make(inputs: Sequence[tf.data.Dataset]) -> tf.data.Dataset:
        dataset = node.applied(inputs) if node.operation == "batch" else inputs[0]
        for owner, function in steps:
            dataset = owner.mapping(function)([dataset])
        return dataset

    return make


def _error(expected: Sequence[Any], again: Sequence[Any], actual: Sequence[Any]) -> float:
    """The error in one member of the elements, as a share of its range, beyond chance."""
    if [tensor.shape for tensor in expected] != [tensor.shape for tensor in actual]:
        return np.inf
    if not is_image(expected[0]):
        is_same = all(map(np.array_equal, expected, actual))
        return 0.0 if is_same else np.inf
    if all(map(np.array_equal, expected, actual)):
        return 0.0
    spread = max(float(np.ptp(np.asarray(tensor, np.float32))) for tensor in expected) or 1.0
    old, chance, new = (np.concatenate([*map(_cells, each)]) for each in (expected, again, actual))
    return max(1e-4, float(np.abs(old - new).mean() - 1.5 * np.abs(old - chance).mean()) / spread)


def _cells(image: tf.Tensor) -> np.ndarray:
    return np.ravel(tf.image.resize(tf.cast(image, tf.float32), (_CELLS, _CELLS), "area"))
