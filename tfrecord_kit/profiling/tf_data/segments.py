"""Which nodes of a pipeline make a stage, and how many images each element holds."""

from collections import Counter
from dataclasses import dataclass

import tensorflow as tf

from tfrecord_kit.profiling.tf_data.nodes import BATCHING, Node

# These do no work of their own, so they go with the stage before them.
PLUMBING = ("with_options", "assert_cardinality", "restructured", "repeat", "take", "skip")
_OPAQUE = ("from_generator", "sample_from_datasets")
EXPANDING = ("flat_map", "interleave")


@dataclass(frozen=True, kw_only=True, eq=False)
class Segment:
    """One stage: a node, with the plumbing after it and whatever before it can't be timed apart."""

    name: str
    node: Node
    end: Node  # Where the pipeline is cut.
    inputs: tuple["Segment", ...]
    members: tuple[Node, ...]
    batch_axes: int


def segments_of(root: Node) -> list[Segment]:
    """The pipeline's stages: inputs before their consumers, and the whole pipeline last."""
    segments: list[Segment] = []
    seen: Counter[str] = Counter()

    def visit(end: Node, is_batched_later: bool) -> Segment:
        node, members = end, [end]
        while node.operation in PLUMBING:
            node = node.inputs[0]
            members.append(node)
        later = is_batched_later or node.operation in BATCHING
        inputs = tuple(visit(source, later) for source in _timed_inputs(node))
        if not inputs:
            members += [member for source in node.inputs for member in source.upstream()]
        label = _label(node)
        seen[label] += 1
        segments.append(
            Segment(
                name=label if seen[label] == 1 else f"{label} #{seen[label]}",
                node=node,
                end=end,
                inputs=inputs,
                members=tuple(members),
                batch_axes=_batch_axes(node, inputs, is_batched_later),
            )
        )
        return segments[-1]

    visit(root, False)
    return segments


def _is_enumerate(node: Node) -> bool:
    return node.operation == "zip" and [n.operation for n in node.inputs][:-1] == ["source"]


def _label(node: Node) -> str:
    return "enumerate" if _is_enumerate(node) and _counts(node.inputs[0]) else node.label


def _counts(node: Node) -> bool:
    return bool(node.dataset.element_spec == tf.TensorSpec([], tf.int64))


def _timed_inputs(node: Node) -> tuple[Node, ...]:
    if node.operation == "zip":
        return node.inputs[1:] if _label(node) == "enumerate" else node.inputs
    if len(node.inputs) != 1 or node.streams_files or node.operation in _OPAQUE:
        return ()  # File names aren't images, and the shares of a mixture's inputs are unknown.
    if node.operation in EXPANDING and not any(
        n.graph_operations for n in node.inputs[0].upstream()
    ):
        return ()
    return node.inputs


def _batch_axes(node: Node, inputs: tuple[Segment, ...], is_batched_later: bool) -> int:
    inherited = max((source.batch_axes for source in inputs), default=0)
    specs = tf.nest.flatten(node.dataset.element_spec)
    shapes = [spec.shape for spec in specs if isinstance(getattr(spec, "shape", 0), tf.TensorShape)]
    if node.operation in BATCHING:
        return inherited + 1
    if node.operation == "unbatch":
        return max(inherited - 1, 0)
    if node.operation in EXPANDING or not inputs:
        inside = {*node.graph_operations, *(n.operation for n in node.upstream() if not inputs)}
        is_mixture = len(node.inputs) > 1
        inherited = int(
            any("BatchDataset" in name or (is_mixture and name in BATCHING) for name in inside)
        )
    ranks = [99 if shape.rank is None else shape.rank for shape in shapes]
    inherited = min(inherited, max(ranks, default=0))
    return inherited or int(not is_batched_later and _looks_batched(shapes))


def _looks_batched(shapes: list[tf.TensorShape]) -> bool:
    """A stack of images, or tensors of fixed rows beside a vector of as many labels."""
    if any((shape.rank or 0) >= 4 for shape in shapes):
        return True
    return (
        len(shapes) > 1
        and all(shape.rank and shape[1:].is_fully_defined() for shape in shapes)
        and min(shape.rank for shape in shapes) == 1
        and len({shape[0] for shape in shapes}) == 1
    )
