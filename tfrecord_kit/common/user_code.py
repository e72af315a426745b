"""Finds what `FILE.py:function` or `module:function` stands for, and reports its faults."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from tfrecord_kit.errors import DataError, OptionError, TfrecordKitError, option


def is_reference(text: str) -> bool:
    home, _, name = text.rpartition(":")
    return bool(home) and all(part.isidentifier() for part in name.split("."))


def find_object(reference: str) -> Any:
    home, _, name = reference.rpartition(":")
    found: Any = _import(home)
    for part in name.split("."):
        if not hasattr(found, part):
            raise OptionError(f"{home} has no {name}. {_functions_in(found)}")
        found = getattr(found, part)
    return found


def _import(home: str) -> ModuleType:
    if not (home.endswith(".py") or os.sep in home):
        sys.path.insert(0, os.getcwd())
        with as_users_fault(home):
            try:
                return importlib.import_module(home)
            except ModuleNotFoundError as error:
                if not f"{home}.".startswith(f"{error.name}."):
                    raise
                raise OptionError(f"{home}: no such module. For a file, write {home}.py.") from None
    path = Path(home).expanduser().absolute()
    name = f"_users_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise OptionError(f"{home}: no such Python file.")
    sys.path[:0] = [str(path.parent), os.getcwd()]  # For the modules beside it, and above it.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    with as_users_fault(home):
        spec.loader.exec_module(module)
    return module


def _functions_in(module: Any) -> str:
    names = [
        name
        for name, member in inspect.getmembers(module, inspect.isfunction)
        if member.__module__ == getattr(module, "__name__", None)
    ]
    return f"Its functions are: {', '.join(names)}." if names else "It defines no function."


@contextmanager
def as_users_fault(where: str) -> Iterator[None]:
    """Reports errors in the user's code, and hides our command line from its argument parser."""
    ours, sys.argv = sys.argv, [where]
    try:
        yield
    except TfrecordKitError:
        raise
    except SystemExit as error:
        raise DataError(
            f"{where}: it exited with status {error.code}. Keep the script's own work under "
            '`if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames[2:] if not _is_library(frame.filename)]
        place = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
        message = str(error).strip().rpartition("\n")[2].strip()
        debug = option("debug", True, python="This error's __cause__")
        raise DataError(
            f"{where}: {type(error).__name__}{place}: {message}\n{debug} shows the traceback."
        ) from error
    finally:
        sys.argv = ours


def _is_library(filename: str) -> bool:
    return filename.startswith(("<", sys.prefix, sys.base_prefix)) or "__autograph_" in filename
