"""A tf.data pipeline as a tree, which can be built again with some of its nodes changed."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

Maker = Callable[..., tf.data.Dataset]
"""Takes the input datasets, and any settings to change as keywords."""
Edit = Callable[[Sequence[tf.data.Dataset]], tf.data.Dataset]
"""Makes a node's dataset from its inputs, in place of the node's own operation."""
Edits = Mapping["Node", Edit]

BATCHING = ("batch", "padded_batch", "map_and_batch", "dense_to_sparse_batch", "group_by_window")
_PYTHON = {"EagerPyFunc", "PyFunc", "PyFuncStateless"}
_FILE_READERS = ("TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CsvDataset")


class NotRebuildableError(Exception):
    """A change lies before an operation that the profiler can't apply again. Names it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    operation: str
    dataset: tf.data.Dataset
    inputs: tuple["Node", ...] = ()
    function: Any = None  # The user's, if the operation takes one.
    graph: Any = None  # That function as it was traced.
    graph_operations: frozenset[str] = frozenset()
    stays_serial: bool = False  # tf.data makes other maps parallel by itself, while it autotunes.
    settings: Mapping[str, Any] = field(default_factory=dict)
    make: Maker | None = None

    @property
    def label(self) -> str:
        if self.function is None:
            return self.operation
        return f"{self.operation}({function_name(self.function)})"

    @property
    def function_names(self) -> tuple[str, ...]:
        return () if self.function is None else (function_name(self.function),)

    @property
    def runs_python(self) -> bool:
        return bool(self.graph_operations & _PYTHON)

    @property
    def is_random(self) -> bool:
        words = ("Random", "SampleDistorted", "Multinomial", "TruncatedNormal", "RngReadAndSkip")
        return any(word in name for name in self.graph_operations for word in words)

    @property
    def streams_files(self) -> bool:
        """Whether it turns file names into their records."""
        names = (self.operation, *self.graph_operations)
        return any(name.startswith(_FILE_READERS) for name in names)

    @property
    def reads_files(self) -> bool:
        return self.streams_files or "ReadFile" in self.graph_operations

    @property
    def decodes_images(self) -> bool:
        formats = ("Jpeg", "Png", "Image", "Bmp", "Gif", "WebP")
        return any(n.startswith("Decode") and n.endswith(formats) for n in self.graph_operations)

    @property
    def parallel_calls(self) -> int | None:
        """As the user gave it, so AUTOTUNE is negative."""
        calls = self.settings.get("num_parallel_calls")
        return None if calls is None else int(calls)

    def upstream(self) -> Iterator["Node"]:
        """This node and all that feed it, sources first."""
        for source in self.inputs:
            yield from source.upstream()
        yield self

    def applied(self, inputs: Sequence[tf.data.Dataset], **changes: Any) -> tf.data.Dataset:
        if self.make is None:
            raise NotRebuildableError(self.operation)
        return self.make(inputs, **changes)

    def changed(self, **changes: Any) -> Edits:
        return {self: functools.partial(self.applied, **changes)}

    def mapping(self, function: Any) -> Edit:
        """This map, with a function that is traced for whatever its input now yields."""
        options = {"num_parallel_calls": self.parallel_calls}
        if self.settings.get("use_unbounded_threadpool"):
            options["use_unbounded_threadpool"] = True
        return lambda inputs: inputs[0].map(function, **options)

    def built(self, edits: Edits) -> tf.data.Dataset:
        """The dataset at this node, with the edits. What they don't touch is the user's own."""
        inputs = [source.built(edits) for source in self.inputs]
        if self in edits:
            return edits[self](inputs)
        if all(new is old.dataset for new, old in zip(inputs, self.inputs, strict=True)):
            return self.dataset
        return self.applied(inputs)

    def can_edit(self, node: "Node") -> bool:
        """Whether all that lies between `node` and this one can be applied again."""
        return self is node or (
            self.make is not None and any(source.can_edit(node) for source in self.inputs)
        )


def names_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The user's functions in them, each once."""
    return tuple(dict.fromkeys(name for node in nodes for name in node.function_names))


def is_image(value: Any) -> bool:
    """Whether a tensor or its spec could hold an image, or a batch of them."""
    is_dense = isinstance(value, tf.Tensor | tf.TensorSpec)
    is_number = is_dense and (value.dtype.is_floating or value.dtype in (tf.uint8, tf.uint16))
    return bool(is_number and value.shape.rank in (3, 4, None))


def image_specs(dataset: tf.data.Dataset) -> list[tf.TensorSpec]:
    return list(filter(is_image, tf.nest.flatten(dataset.element_spec)))


def left_out(inputs: Sequence[tf.data.Dataset]) -> tf.data.Dataset:
    """The edit that removes a node."""
    return inputs[0]


def replaced_by(dataset: tf.data.Dataset) -> Edit:
    return lambda _: dataset


def function_name(function: Any) -> str:
    """A lambda has no name, so it goes by its line."""
    while isinstance(function, functools.partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    code = getattr(function, "__code__", None)
    return f"lambda:{code.co_firstlineno}" if name == "<lambda>" and code else name
