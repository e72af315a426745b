"""Memory for batches, which is used again once nothing refers to it."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_ALIGNMENT = 64  # TensorFlow and JAX adopt memory that is aligned so, and copy any other.


class BufferPool:
    """Arrays of one shape. New memory costs a page fault for each 4 kB, a tenth of decoding it."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, *, kept: int) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._num_bytes = math.prod(shape) * self._dtype.itemsize
        self._free: deque[memoryview] = deque(maxlen=kept)
        self._lent: dict[int, tuple[object, memoryview]] = {}  # By the id of the weak reference.
        self._dropped: list[object] = []

    def take(self) -> NDArray[Any]:
        """An uninitialised array. Only one thread may call this."""
        while self._dropped:
            self._free.append(self._lent.pop(id(self._dropped.pop()))[1])
        memory = self._free.pop() if self._free else self._allocate()
        # Every view, and every tensor that shares the memory, keeps this array alive.
        lease = np.frombuffer(memory, np.uint8)
        # A callback in Python would swallow a Ctrl-C that came while it ran.
        reference = weakref.ref(lease, self._dropped.append)
        self._lent[id(reference)] = reference, memory
        return lease.view(self._dtype).reshape(self._shape)

    def _allocate(self) -> memoryview:
        memory = np.empty(self._num_bytes + _ALIGNMENT, np.uint8)
        begin = -memory.ctypes.data % _ALIGNMENT
        return memory[begin : begin + self._num_bytes].data
