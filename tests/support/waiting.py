"""Ways to meet other threads and processes that hold however busy the machine is."""

import gc
import os
import socket
import threading
import time
from contextlib import ExitStack

import pytest

LONG = 240  # Seconds that only a hang takes, even if kernels must first be compiled.


def wait_for(condition):
    deadline = time.monotonic() + LONG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def running_first(folder, code):
    """The variables with which each new Python runs `code` before its program."""
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


@pytest.fixture
def new_threads(monkeypatch):
    """Gives the threads that Python has started since the test began, and that still run."""
    # A read that waits for the compiler would be taken for a stalled one, and left behind.
    monkeypatch.setattr("tfrecord_kit.common.threads._SECONDS_TO_ABANDON", LONG)
    gc.collect()  # An earlier test's iterator may start a thread when it is collected.
    before = set(threading.enumerate())
    return lambda: {
        thread
        for thread in set(threading.enumerate()) - before
        if not isinstance(thread, threading._DummyThread)  # A library's own, which called Python.
    }


@pytest.fixture(scope="module")
def free_address():
    """Gives a host and port on which a server can listen, and which no other test is given."""

    def reserve():
        # Linux lets a server share the port of such a socket, as long as that doesn't listen.
        holder = holders.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    with ExitStack() as holders:
        yield reserve
