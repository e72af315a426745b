"""Late imports for commands: quiet, and with the fix when a package is missing or shadowed."""

import importlib
import importlib.util
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

import tfrecord_kit
from tfrecord_kit.common.machine import require_tensorflow
from tfrecord_kit.errors import InstallError


def debugging() -> bool:
    return bool(os.environ.get("TFRK_DEBUG"))


def load_tensorflow(purpose: str) -> None:
    """Imports TensorFlow without its log noise."""
    require_tensorflow(purpose)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with tensorflow_hushed(keep=lambda _: False):
        importlib.import_module("tensorflow")


def _is_not_tensorflows(line: bytes) -> bool:
    return not re.match(rb"WARNING: All log messages|[IWE]\d{4} |[-\d]{10} [:.\d]+: [IWE] ", line)


@contextmanager
def tensorflow_hushed(keep: Callable[[bytes], bool] = _is_not_tensorflows) -> Iterator[None]:
    """Hides TensorFlow's logs in a block that may import it. `keep` chooses lines of stderr."""
    if debugging():
        yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.filterwarnings("ignore", module=r"(tensorflow|keras|google)\b")
    with _native_stderr_held_back(keep):
        yield
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)


def load_own_package(name: str) -> None:
    """Makes `import pipelines` or `import trainers` find ours, whatever comes first on the path."""
    home = Path(tfrecord_kit.__file__).parent.parent
    source = home / name / "__init__.py"
    if not source.is_file() or b"tfrecord-kit" not in source.read_bytes():
        raise InstallError(
            f"{source.parent}: another distribution has replaced tfrecord-kit's `{name}` package. "
            "Install tfrecord-kit in a virtual environment of its own."
        )
    if name in sys.modules:
        return
    spec = PathFinder.find_spec(name, [str(home)])
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


@contextmanager
def _native_stderr_held_back(keep: Callable[[bytes], bool]) -> Iterator[None]:
    """Drops what C++ writes to stderr before its logging is set up, unless the block fails."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        else:
            held.seek(0)
            os.write(original, b"".join(line for line in held if keep(line)))
        finally:
            os.dup2(original, 2)
            os.close(original)
