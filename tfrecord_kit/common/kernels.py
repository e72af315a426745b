"""Compiles loops with Numba, on first use."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

_F = TypeVar("_F", bound=Callable[..., Any])

# A child that was forked while another thread loaded a kernel would wait for this lock for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel(function: _F) -> _F:
    """Numba's cache notices changes to a kernel's own file only, so call no other file's."""
    compiler = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy")
    try:
        return cast(_F, compiler(cache=True)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
        return cast(_F, compiler()(function))
