"""Compiles loops with Numba on first use, and keeps their machine code for later processes."""

import hashlib
import inspect
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

_F = TypeVar("_F", bound=Callable[..., Any])

_DEFAULT_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
_DIGEST_BYTES = hashlib.sha256().digest_size

# A child that was forked while another thread loaded a kernel would wait for this lock for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


@overload
def kernel(function: _F, /) -> _F: ...
@overload
def kernel(**options: Any) -> Callable[[_F], _F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """A cached `numba.njit`, as `@kernel` or with Numba's options: `@kernel(inline="always")`.

    It is compiled again when a kernel, intrinsic or constant that it uses changes, in any file.
    """
    if function is None:
        return partial(kernel, **options)
    compiled = numba.njit(**_DEFAULT_OPTIONS | options)(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder is writable.
        compiled._cache = _Cache(function, compiled)  # noqa: SLF001
    return compiled


class _Cache(FunctionCache):
    """A checksummed file for each signature, in Numba's folder. Any fault in it is only a miss.

    Numba's own files would fail every run once they are damaged. Its index is also written before
    the code that it names, so after a full disk or a race it leads to the wrong code.
    """

    def __init__(self, function: Callable[..., Any], compiled: object) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._compiled, self._package = compiled, function.__module__.partition(".")[0]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would also import all that it can compile, and SciPy, which takes it 0.2 s.
        rtsys.initialize(target_context)
        with suppress(OSError):
            stored = self._path(sig, target_context.codegen()).read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == self._digest(sig, payload):
                return self._impl.rebuild(target_context, pickle.loads(payload))
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        payload = dumps(self._impl.reduce(data))  # type: ignore[no-untyped-call]
        path = self._path(sig, data.codegen)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        with suppress(OSError):
            try:
                unfinished.write_bytes(self._digest(sig, payload) + payload)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

    def _path(self, sig: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(repr((sig, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.kernel")

    def _digest(self, sig: Any, payload: bytes) -> bytes:
        """A hash of the machine code, and of all that it was compiled from."""
        fields = [getattr(argument, "fields", None) for argument in sig]  # Of named tuples.
        sources = (numba.__version__, os.getenv("NUMBA_BOUNDSCHECK"), fields, self._compiled)
        digest = hashlib.sha256(payload)
        for part in _describe(sources, self._package, set()):
            digest.update(part)
        return digest.digest()


@cache
def _announce_compiling() -> None:
    if sys.stderr and sys.stderr.isatty():
        sys.stderr.write(
            "tfrecord-kit is compiling its loops for this CPU. That happens once, and takes up to "
            "20 seconds.\n"
        )


def _describe(value: Any, package: str, seen: set[int]) -> Iterator[bytes]:
    """Bytes that change whenever `value` does, or anything of the package's that it refers to."""
    parts: Any = ()
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, tuple | list | set | frozenset):
        yield b"%d items" % len(value)
        parts = value if isinstance(value, tuple | list) else sorted(value, key=repr)
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, CodeType):
        parts = (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, property):
        parts = (value.fget,)
    elif callable(value) and hasattr(value, "__wrapped__"):  # A kernel or an intrinsic.
        parts = (getattr(value, "targetoptions", None), value.__wrapped__)
    elif isinstance(value, FunctionType | type) and _is_in(package, value.__module__):
        yield value.__qualname__.encode()
        if id(value) not in seen:
            seen.add(id(value))
            parts = vars(value).items() if isinstance(value, type) else _used_by(value, package)
    else:
        name = value.__name__ if isinstance(value, ModuleType) else repr(value)
        yield re.sub(r" at 0x\w+", "", name).encode() + b"\0"
    for part in parts:
        yield from _describe(part, package, seen)


def _used_by(function: FunctionType, package: str) -> list[Any]:
    names = list(_names_in(function.__code__))
    used = [function.__globals__.get(name) for name in names]
    modules = [m for m in used if inspect.ismodule(m) and _is_in(package, m.__name__)]
    used += [vars(module).get(name) for module in modules for name in names]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *used]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _is_in(package: str, module: str | None) -> bool:
    return str(module).partition(".")[0] == package
