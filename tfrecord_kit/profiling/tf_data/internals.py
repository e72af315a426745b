"""All that the profiler takes from TensorFlow's private parts: a pipeline as a tree of nodes.

The rest of the package uses public calls only. If what this module expects has changed, `walk`
raises InternalsChangedError, and the profiler reports the overall rate alone.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfrecord_kit.profiling.tf_data.nodes import Maker, Node

_OPERATIONS = {
    "CacheDataset": "cache",
    "ParallelInterleaveDataset": "interleave",
    "_AssertCardinalityDataset": "assert_cardinality",
    "_DirectedInterleaveDataset": "sample_from_datasets",
    "_OptionsDataset": "with_options",
    "_ParallelBatchDataset": "batch",
    "_ParallelInterleaveDataset": "interleave",
    "_ParallelMapDataset": "map",
    "_TensorDataset": "from_tensors",
    "_TensorSliceDataset": "from_tensor_slices",
    "_VariantDataset": "source",
}
_SETTINGS = {
    "batch_size": "_batch_size",
    "buffer_size": "_buffer_size",
    "count": "_count",
    "cycle_length": "_cycle_length",
    "block_length": "_block_length",
    "filename": "_filename",
    "num_parallel_calls": "_num_parallel_calls",
}
_REBUILT_FROM = "tfrk_rebuilt_from"
_REQUIRED_SETTINGS = {"batch": "batch_size", "shuffle": "buffer_size", "cache": "filename"}


class InternalsChangedError(Exception):
    """This TensorFlow's private attributes aren't the ones that the profiler knows."""


class Interrupter:
    """Fetches an element in a way that another thread can cancel, so that a search can't spin."""

    def __init__(self) -> None:
        self._manager: Any = None
        self._is_interrupted = False

    def skip_one(self, iterator: Any) -> bool:
        """Fetches and drops an element. False if there is none."""
        try:
            fetch = self._cancellable_fetch(iterator)
        except (ImportError, AttributeError):
            fetch = iterator.get_next
        if self._is_interrupted:  # While the iterator was being made, with nothing yet to cancel.
            self.interrupt()
        try:
            fetch()
        except tf.errors.OutOfRangeError:
            return False
        finally:
            self._manager = None
        return True

    def interrupt(self) -> None:
        self._is_interrupted = True
        if (manager := self._manager) is not None:
            manager.start_cancel()

    def _cancellable_fetch(self, iterator: Any) -> Callable[[], Any]:
        from tensorflow.python.eager import cancellation, context, execute

        types = [dtype.as_datatype_enum for dtype in iterator._flat_output_types]
        attributes = ("output_types", types, "output_shapes", iterator._flat_output_shapes)
        self._manager = cancellation.CancellationManager()
        return functools.partial(
            execute.execute_with_cancellation,
            *("IteratorGetNext", len(types), [iterator._iterator_resource], attributes),
            *(context.context(), self._manager),
        )


def walk(dataset: tf.data.Dataset) -> Node:
    """The node that yields `dataset`, from which all others can be reached."""
    try:
        return _node(dataset)
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise InternalsChangedError(f"{type(error).__name__}: {error}") from error


def call_watching(
    function: Any, arguments: Sequence[Any], replace: Callable[[tf.Tensor], tf.Tensor]
) -> Any:
    """Calls a function that is being traced. Each single result in its graph goes to `replace`."""
    from tensorflow.python.autograph.core import ag_ctx
    from tensorflow.python.autograph.impl import api
    from tensorflow.python.framework import op_callbacks

    own_graph = tf.compat.v1.get_default_graph()

    def callback(_type: Any, _inputs: Any, _attributes: Any, outputs: Any, **place: Any) -> Any:
        is_ours = place.get("graph") is own_graph and len(outputs) == 1
        return [replace(outputs[0])] if is_ours else list(outputs)

    function = getattr(function, "python_function", function)  # Inside a tf.function.
    enabled = ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED)  # A caller may have turned it off.
    converted = api.convert(recursive=True, user_requested=False, conversion_ctx=enabled)(function)
    op_callbacks.add_op_callback(callback)
    try:
        return converted(*arguments)
    finally:
        op_callbacks.remove_op_callback(callback)


def _node(dataset: Any) -> Node:
    if type(dataset).__name__ == "DatasetV1Adapter":
        return _node(dataset._dataset)
    if rebuilt := getattr(dataset, _REBUILT_FROM, None):
        original, inputs, changes = rebuilt
        node = _node(original)
        assert node.make is not None
        return dataclasses.replace(
            node,
            dataset=dataset,
            inputs=tuple(map(_node, inputs)),
            settings={**node.settings, **changes},
            make=functools.partial(node.make, **changes),
        )
    operation = _operation(dataset)
    # A reader such as TFRecordDataset is a thin shell around a flat_map or an interleave.
    inner = getattr(dataset, "_impl", dataset)
    settings = {
        name: getattr(inner, attribute).numpy()
        for name, attribute in _SETTINGS.items()
        if isinstance(getattr(inner, attribute, None), tf.Tensor)
    }
    if getattr(inner, "_use_unbounded_threadpool", False):
        settings["use_unbounded_threadpool"] = True
    if type(inner).__name__ == "ParallelInterleaveDataset":
        settings["num_parallel_calls"] = settings["cycle_length"]
    if operation in _REQUIRED_SETTINGS and _REQUIRED_SETTINGS[operation] not in settings:
        raise KeyError(_REQUIRED_SETTINGS[operation])
    wrapper = next(iter(inner._functions()), None)
    function = wrapper._func if wrapper and inner is dataset else None
    graph_operations = _graph_operations(wrapper.function.graph) if wrapper else frozenset()
    defined_in = getattr(function, "__qualname__", "").partition(".")[0]
    if defined_in == "_from_generator":
        operation, function = "from_generator", _generator_in(function)
    elif defined_in == "normalize_to_dense":  # A map that unbatch() adds.
        operation, function = "restructured", None
    # A mixture's first input is TensorFlow's own choice among the user's.
    inputs = inner._data_inputs if operation == "sample_from_datasets" else inner._inputs()
    return Node(
        operation=operation,
        dataset=dataset,
        inputs=tuple(_node(source) for source in inputs),
        function=function,
        graph=wrapper.function.graph if wrapper else None,
        graph_operations=graph_operations,
        stays_serial=getattr(inner, "_force_synchronous", False)
        or any(map(_is_stateful, graph_operations)),
        settings=settings,
        make=_maker(inner, wrapper, settings, dataset),
    )


def _operation(dataset: Any) -> str:
    name = type(dataset).__name__
    if name in _OPERATIONS:
        return _OPERATIONS[name]
    if not name.startswith("_"):  # A public class: TFRecordDatasetV2.
        return name.removesuffix("V2").removesuffix("V1")
    words = name.strip("_").removesuffix("Dataset")
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in words).lstrip("_")


def _graph_operations(graph: Any) -> frozenset[str]:
    """The types of the operations in a traced function, and in all that it calls."""
    types = {operation.type for operation in graph.get_operations()}
    for function in graph._functions.values():
        types.update(node.op for node in function.cached_definition.node_def)
    return frozenset(types)


def _is_stateful(operation_type: str) -> bool:
    from tensorflow.python.framework import op_def_registry

    # tf.data looks through assertions and control flow when it decides what may run in parallel.
    if operation_type in ("Assert", "If", "While", "Case", "StatefulPartitionedCall"):
        return False
    definition = op_def_registry.get(operation_type)
    return definition is not None and bool(definition.is_stateful)


def _generator_in(function: Any) -> Any:
    """The user's generator, two closures down from the function that from_generator maps."""
    for name in ("finalize_fn", "generator_state"):
        function = function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
    return function._generator


def _maker(dataset: Any, wrapper: Any, settings: Mapping[str, Any], shell: Any) -> Maker | None:
    """A function that applies this node's operation to other inputs, if we know how."""
    operation = _operation(dataset)
    if operation in ("map", "filter", "flat_map", "interleave"):
        return _traced_maker(operation, dataset, wrapper.function, settings, shell)
    if operation == "zip":
        layout = dataset._datasets
        return lambda inputs: tf.data.Dataset.zip(tf.nest.pack_sequence_as(layout, list(inputs)))
    if operation == "concatenate":
        return lambda inputs: inputs[0].concatenate(inputs[1])
    if operation == "restructured":
        return lambda inputs: _wrap(tf.data.experimental.to_variant(inputs[0]), dataset, inputs, {})
    if operation == "assert_cardinality":  # It wouldn't hold for a sample.
        return lambda inputs: inputs[0]
    if operation not in _ARGUMENTS:
        return None
    arguments = _ARGUMENTS[operation](dataset)
    return lambda inputs, **changes: getattr(inputs[0], operation)(**arguments | changes)


_ARGUMENTS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "batch": lambda d: {
        "batch_size": d._batch_size,
        "drop_remainder": d._drop_remainder,
        "num_parallel_calls": getattr(d, "_num_parallel_calls", None),
    },
    "cache": lambda d: {"filename": d._filename},
    "ignore_errors": lambda d: {},
    "padded_batch": lambda d: {
        "batch_size": d._batch_size,
        "padded_shapes": d._padded_shapes,
        "padding_values": d._padding_values,
        "drop_remainder": d._drop_remainder,
    },
    "prefetch": lambda d: {"buffer_size": int(d._buffer_size)},
    "rebatch": lambda d: {"batch_size": d._batch_sizes, "drop_remainder": d._drop_remainder},
    "repeat": lambda d: {"count": d._count},
    "shard": lambda d: {"num_shards": d._num_shards, "index": d._index},
    "shuffle": lambda d: {"buffer_size": d._buffer_size},
    "skip": lambda d: {"count": d._count},
    "take": lambda d: {"count": d._count},
    "unbatch": lambda d: {},
    "with_options": lambda d: {"options": d.options()},
}


def _traced_maker(
    operation: str, dataset: Any, function: Any, settings: Mapping[str, Any], shell: Any
) -> Maker:
    """Reuses the function as it was traced: the user's Python may not do the same thing twice."""
    shared = {"other_arguments": function.captured_inputs, **dataset._flat_structure}
    order = str(getattr(dataset, "_deterministic", "default"))
    flags = ("use_unbounded_threadpool", "force_synchronous")
    own = {**settings, **{flag: getattr(dataset, f"_{flag}", False) for flag in flags}}

    def make(inputs: Sequence[tf.data.Dataset], **changes: Any) -> tf.data.Dataset:
        common = {"input_dataset": tf.data.experimental.to_variant(inputs[0]), **shared}
        if operation == "filter":
            return _wrap(
                tf.raw_ops.FilterDataset(predicate=function, **common), dataset, inputs, {}
            )
        apply = _map if operation == "map" else _interleave
        return _wrap(apply(own | changes, order, f=function, **common), shell, inputs, changes)

    return make


def _map(settings: Mapping[str, Any], order: str, **common: Any) -> Any:
    if "num_parallel_calls" not in settings:
        synchronous = bool(settings["force_synchronous"])
        return tf.raw_ops.MapDataset(
            force_synchronous=synchronous, preserve_cardinality=True, **common
        )
    return tf.raw_ops.ParallelMapDatasetV2(
        num_parallel_calls=settings["num_parallel_calls"],
        use_unbounded_threadpool=bool(settings["use_unbounded_threadpool"]),
        deterministic=order,
        preserve_cardinality=True,
        **common,
    )


def _interleave(settings: Mapping[str, Any], order: str, **common: Any) -> Any:
    if "cycle_length" not in settings:
        return tf.raw_ops.FlatMapDataset(**common)
    common |= {
        "cycle_length": settings["cycle_length"],
        "block_length": settings.get("block_length", 1),
    }
    if "num_parallel_calls" not in settings:
        return tf.raw_ops.InterleaveDataset(**common)
    return tf.raw_ops.ParallelInterleaveDatasetV4(
        num_parallel_calls=settings["num_parallel_calls"],
        buffer_output_elements=tf.data.AUTOTUNE,
        prefetch_input_elements=tf.data.AUTOTUNE,
        deterministic=order,
        **common,
    )


def _wrap(
    variant: Any,
    like: tf.data.Dataset,
    inputs: Sequence[tf.data.Dataset],
    changes: Mapping[str, Any],
) -> tf.data.Dataset:
    dataset = tf.data.experimental.from_variant(variant, like.element_spec)
    setattr(dataset, _REBUILT_FROM, (like, inputs, changes))  # So that it can be walked in turn.
    return dataset
