import importlib
import os
import sys
from pathlib import Path

import pytest

from tfrecord_kit.common import kernels

CALLER = """
from loops import callee
from loops.constants import OFFSET
from tfrecord_kit.common.kernels import kernel

@kernel
def outer(number):
    return callee.inner(number) + OFFSET
"""
CALLEE = """
from numba.extending import intrinsic
from tfrecord_kit.common.kernels import kernel

@intrinsic
def combine(context, a, b):
    return a(a, b), lambda context, builder, signature, arguments: builder.add(*arguments)

@kernel(inline="always", _nrt=False, fastmath=False)
def inner(number):
    return combine(number, 3)
"""


@pytest.fixture
def loops(tmp_path, monkeypatch):
    folder = tmp_path / "loops"
    folder.mkdir()
    for name, text in {"caller": CALLER, "callee": CALLEE, "constants": "OFFSET = 100"}.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return folder


def run():
    """Imports the kernels as a new process would: the result, and whether it was cached."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "loops"]:
        del sys.modules[name]
    outer = importlib.import_module("loops.caller").outer
    return outer(10), bool(outer.stats.cache_hits)


def cache_files():
    return list(Path(sys.modules["loops.caller"].outer.stats.cache_path).glob("caller.outer*"))


def test_a_kernel_is_compiled_again_when_what_it_uses_changes_in_another_file(loops):
    assert [run(), run()] == [(113, False), (113, True)]

    (loops / "callee.py").write_text(CALLEE.replace("builder.add", "builder.mul"))
    assert run() == (130, False)

    (loops / "constants.py").write_text("OFFSET = 200")
    assert [run(), run()] == [(230, False), (230, True)]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:900] + bytes(64) + old[964:]])
def test_a_damaged_cache_is_written_again(loops, damage):
    run()
    (path,) = cache_files()
    path.write_bytes(damage(path.read_bytes()))

    assert [run(), run()] == [(113, False), (113, True)]


def test_a_kernel_runs_when_there_is_no_room_to_cache_it(loops, monkeypatch):
    def write_part(path, data):
        path.touch()
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(Path, "write_bytes", write_part)

    assert run() == (113, False)
    assert cache_files() == []


def test_a_terminal_is_told_once_that_kernels_are_being_compiled(loops, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)

    for expected in (1, 0):
        kernels._announce_compiling.cache_clear()
        run()
        assert capsys.readouterr().err.count("is compiling") == expected
