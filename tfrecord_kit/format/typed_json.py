"""Turns parsed JSON into dataclasses, checking each value against its annotation."""

import dataclasses
import functools
import types
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


class ShapeError(ValueError):
    """A value is missing, of the wrong type, or at odds with another."""


def from_json(kind: type[T], value: Any) -> T:
    """Unknown keys are ignored, so that an older release reads what a newer one adds."""
    return cast(T, _convert(kind, value, ""))


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any or (type(value) is kind and (kind is not int or abs(value) < 2**63)):
        return value
    if origin in (Union, types.UnionType):  # Only `X | None` is supported.
        return None if value is None else _convert(arguments[0], value, where)
    if origin is Literal and type(value) is type(arguments[0]) and value in arguments:
        return value
    if origin is tuple and isinstance(value, list):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(kinds) == len(value):
            return tuple(
                _convert(k, v, f"{where}[{i}]")
                for i, (k, v) in enumerate(zip(kinds, value, strict=True))
            )
    if origin is dict and isinstance(value, dict):
        return {key: _convert(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _convert_fields(kind, value, where)
    raise ShapeError(f"{where.lstrip('.')} can't be {value!r:.60}")


def _convert_fields(kind: type, value: dict[str, Any], where: str) -> Any:
    fields = {}
    for name, field_kind, required in _fields(kind):
        if name in value:
            fields[name] = _convert(field_kind, value[name], f"{where}.{name}")
        elif required:
            raise ShapeError(f"{where}.{name} is missing".lstrip("."))
    return kind(**fields)


@functools.cache
def _fields(kind: type) -> list[tuple[str, Any, bool]]:
    hints = get_type_hints(kind)
    return [
        (f.name, hints[f.name], f.default is f.default_factory is dataclasses.MISSING)
        for f in dataclasses.fields(kind)
    ]
