"""Packs: lists that cross Beam's shuffles as bytes, which `pickle.loads` turns back into lists.

FnApiRunner shuffles in memory, and copies each element several times as it does. So where a job
runs in one process, a pack only says where its list is: in memory, or past a limit in a file.
"""

import os
import pickle
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

_ITEMS_IN_MEMORY = 250_000  # About 100 MB of rows.


class _Spilled(NamedTuple):
    offset: int
    length: int


class _Ticket(NamedTuple):
    """Unpickles as the list that it stands for."""

    token: str
    number: int

    def __reduce__(self) -> tuple[Callable[..., list[Any]], tuple[Any, ...]]:
        return _fetch, tuple(self)


class PackStore:
    """Makes a job's packs. It survives pickling here, and elsewhere its packs are plain pickles."""

    def __init__(self, *, is_local: bool = False) -> None:
        self._is_local, self._token, self._lock = is_local, uuid.uuid4().hex, threading.Lock()
        self._files = ExitStack()
        weakref.finalize(self, self._files.close)
        self.clear()
        _STORES[self._token] = self

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return _find_store, (self._token,)

    def clear(self) -> None:
        self._files.close()
        self._lists: list[list[Any] | _Spilled] = []
        self._descriptor: int | None = None
        self._num_items = self._num_bytes = 0

    def pack(self, items: list[Any]) -> bytes:
        """Nobody may change the list or its items from now on."""
        if not self._is_local:
            return pickle.dumps(items)
        with self._lock:
            self._num_items += len(items)
            kept = items if self._num_items <= _ITEMS_IN_MEMORY else self._spill(items)
            if kept is None:
                return pickle.dumps(items)
            self._lists.append(kept)
            return pickle.dumps(_Ticket(self._token, len(self._lists) - 1))

    def fetch(self, number: int) -> list[Any]:
        kept = self._lists[number]
        if not isinstance(kept, _Spilled):
            return kept
        assert self._descriptor is not None
        items: list[Any] = pickle.loads(os.pread(self._descriptor, kept.length, kept.offset))
        return items

    def _spill(self, items: list[Any]) -> _Spilled | None:
        """None if the temporary folder has no room."""
        data, offset = pickle.dumps(items), self._num_bytes
        try:
            if self._descriptor is None:
                self._descriptor = self._files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
            if os.pwrite(self._descriptor, data, offset) < len(data):
                return None
        except OSError:
            return None
        self._num_bytes += len(data)
        return _Spilled(offset, len(data))


def for_another_process(pack: bytes) -> bytes:
    return pickle.dumps(pickle.loads(pack))


_STORES: weakref.WeakValueDictionary[str, PackStore] = weakref.WeakValueDictionary()


def _find_store(token: str) -> PackStore:
    return _STORES.get(token) or PackStore()


def _fetch(token: str, number: int) -> list[Any]:
    return _STORES[token].fetch(number)
