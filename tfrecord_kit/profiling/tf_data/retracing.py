"""Traces a map's function again with some of its operations replaced, as an edit by hand would."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrecord_kit.profiling.tf_data.internals import call_watching
from tfrecord_kit.profiling.tf_data.nodes import function_name

Rule = Callable[[tf.Operation, tf.Tensor], tf.Tensor]
"""Takes an operation that was just traced and its result so far. Gives what stands in for that."""

_INSERTED = ".rewritten/"


class Retraced:
    """Stands in for a user's function, under its name."""

    autograph_info__ = None  # AutoGraph calls it as it is.

    def __init__(
        self,
        function: Any,
        *,
        first: Sequence[Rule] = (),
        last: Sequence[Rule] = (),
        is_seeded: bool = False,
    ) -> None:
        is_again = isinstance(function, Retraced)
        self.function: Any = function.function if is_again else function
        self.rules: list[Rule] = [*first, *(function.rules if is_again else ()), *last]
        self.__name__, self._is_seeded = function_name(function), is_seeded

    def __call__(self, *members: Any) -> Any:
        if self._is_seeded:  # Each trace then makes the same random draws.
            tf.compat.v1.get_default_graph().seed = 1
        members = tf.nest.map_structure(
            lambda member: self._apply(member) if isinstance(member, tf.Tensor) else member, members
        )
        return call_watching(self.function, members, self._apply)

    def _apply(self, tensor: tf.Tensor) -> tf.Tensor:
        operation = tensor.op
        # In a scope of their own, so that the user's operations keep their names.
        with operation.graph.name_scope(operation.name + _INSERTED):
            for rule in self.rules:
                tensor = rule(operation, tensor)
        return tensor


def followed_by(function: Any, finish: Callable[[Any], Any]) -> Retraced:
    """The function under its own name, with more done to its result."""
    inner = Retraced(function)

    def both(*members: Any) -> Any:
        result = inner(*members)
        return finish(tuple(result) if isinstance(result, list) else result)

    vars(both)["autograph_info__"], both.__name__ = None, inner.__name__
    return Retraced(both)


def at(target: tf.Operation, change: Callable[[tf.Tensor], tf.Tensor]) -> Rule:
    """Changes the result of the operation that has the same name in the next trace."""
    name = target.name.partition(_INSERTED)[0]
    return lambda operation, tensor: change(tensor) if operation.name == name else tensor


def is_inserted(operation: tf.Operation) -> bool:
    return _INSERTED in operation.name


def ancestors(tensor: tf.Tensor, *, stop: Callable[[tf.Operation], bool]) -> list[tf.Operation]:
    """The operations that it is computed from, in traced order, as far back as any `stop`."""
    found, waiting = set(), [tensor.op]
    while waiting:
        if (operation := waiting.pop()) not in found:
            found.add(operation)
            waiting += [] if stop(operation) else [source.op for source in operation.inputs]
    return [operation for operation in tensor.graph.get_operations() if operation in found]
