"""Copies a loader as deep as its transforms, so that the user's own is never run or changed."""

import copy
import functools
import random
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

_MOST_MEMBERS_SEARCHED = 1000  # A longer list holds examples, not datasets or transforms.
_RANDOM_STATES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


Names = tuple[str, ...]
# From the names in a `Compose` as the user wrote it, to those names in another order.
Orders = Mapping[Names, Names]


class Transform(NamedTuple):
    name: str
    among: Names  # Its list as it was written, in which each name is unique.
    call: Any
    has_parts: bool  # It holds transforms of its own.


class Copier:
    """Copies datasets, samplers, transforms, containers and random states. Data is shared."""

    def __init__(self, orders: Orders, wrap: Callable[[Transform], Any]) -> None:
        """`wrap` gives what stands in each transform's place. It gets them in their new order."""
        self._orders, self._wrap = orders, wrap
        self._copies: dict[int, Any] = {}
        self._with_parts: set[int] = set()
        self.datasets: list[Any] = []  # Each before those that it wraps.

    def copied(self, value: Any, attribute: str = "dataset") -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, _RANDOM_STATES) and not isinstance(value, random.SystemRandom):
            self._copies[id(value)] = copy.deepcopy(value)
        elif type(value) in (list, tuple, dict, set):
            self._copies[id(value)] = value  # In case it holds itself.
            self._copies[id(value)] = self._container(value, attribute)
        elif isinstance(value, Sampler) or callable(value) or _is_dataset(value, attribute):
            return self._instance(value, attribute)
        return self._copies.get(id(value), value)

    def _container(self, value: Any, attribute: str) -> Any:
        if len(value) > _MOST_MEMBERS_SEARCHED or isinstance(value, set):
            return copy.copy(value)
        members = list(value.values() if isinstance(value, dict) else value)
        copies = [self.copied(member, attribute) for member in members]
        if any(id(member) in self._with_parts for member in members):
            self._with_parts.add(id(value))
        return type(value)(zip(value, copies, strict=True) if isinstance(value, dict) else copies)

    def _instance(self, value: Any, attribute: str) -> Any:
        kind = type(value)
        if any(vars(base).get("__slots__") for base in kind.__mro__):
            return value
        try:  # Not `copy.copy`, which recurses for ever on a wrapper with `__getattr__`.
            attributes, twin = vars(value), object.__new__(kind)
        except TypeError:  # A function, a class or an array.
            return value
        self._copies[id(value)] = twin
        if hasattr(kind, "__del__"):  # It may close a file that the two share.
            weakref.finalize(value, id, twin).atexit = False
        if _is_dataset(value, attribute):
            self.datasets.append(value)
        for name, member in attributes.items():
            vars(twin)[name] = self._attribute(value, name, member)
        return twin

    def _attribute(self, owner: Any, name: str, member: Any) -> Any:
        is_list = isinstance(member, list | tuple) and len(member) > 0
        if name == "transforms" and is_list and all(map(callable, member)):
            self._with_parts.add(id(owner))
            return self._transforms(member)
        is_named_so = "transform" in name or "augment" in name
        if is_named_so and callable(member) and not isinstance(member, type):
            self._with_parts.add(id(owner))
            return self._transforms([member])[0]
        copied = self.copied(member, name)
        if id(member) in self._with_parts:
            self._with_parts.add(id(owner))
        return copied

    def _transforms(self, members: Sequence[Any]) -> list[Any]:
        seen: Counter[str] = Counter()
        by_name = {}
        for member in members:
            seen[name := name_of(member)] += 1
            by_name[name if seen[name] == 1 else f"{name} ({seen[name]})"] = member
        written, wrapped = tuple(by_name), []
        for name in self._orders.get(written, written):
            call = self.copied(by_name[name], "")
            has_parts = id(by_name[name]) in self._with_parts
            wrapped.append(self._wrap(Transform(name, written, call, has_parts)))
        return wrapped


def _is_dataset(value: Any, attribute: str) -> bool:
    """PyTorch takes any object that can be indexed."""
    return isinstance(value, Dataset) or (
        "dataset" in attribute and hasattr(type(value), "__getitem__")
    )


def name_of(call: Any) -> str:
    if isinstance(call, functools.partial):
        return name_of(call.func)
    if type(call).__name__ == "Lambda" and hasattr(call, "lambd"):  # torchvision's.
        return name_of(call.lambd)
    return str(getattr(call, "__name__", type(call).__name__))
