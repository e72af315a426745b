"""A signal gets a checkpoint, whatever else goes wrong at the time."""

import signal
import subprocess
import sys
import threading
from dataclasses import replace

import keras
import pytest

from tests.support.training import assert_same_weights, stored_state, train_tiny
from trainers import Hardware
from trainers.backends.choice import start_backend
from trainers.run import checkpointer, interrupts

pytestmark = pytest.mark.usefixtures("no_pictures")

# Like a wait inside TensorFlow, this wait for a condition lets no handler run.
STUCK = """
import ctypes, signal, threading
from trainers.run import interrupts

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
interrupts._SECONDS_TO_RESPOND = 0.05
mutex, never, libc = (ctypes.c_int64 * 8)(), (ctypes.c_int64 * 8)(), ctypes.CDLL(None)

def tell():
    libc.pthread_mutex_lock(mutex)  # It is free once the wait has begun.
    print("waiting", flush=True)

with interrupts.HeldSignals(lambda: print("saved", flush=True)):
    libc.pthread_mutex_lock(mutex)
    threading.Thread(target=tell).start()
    libc.pthread_cond_wait(never, mutex)
"""


class AtStep7(keras.callbacks.Callback):
    def __init__(self, action):
        super().__init__()
        self.action, self.calls = action, 0

    def on_train_batch_begin(self, batch, logs):
        self.calls += 1
        if self.calls == 8:
            self.action()


class HungUp:
    def write(self, _text):
        raise OSError(5, "Input/output error")


@pytest.fixture
def heard():
    """The signals that were let through. Each ends the run, as its default would."""
    heard = []

    def handler(number, _frame):
        heard.append(number)
        raise SystemExit

    before = {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield heard
    for pair in before.items():
        signal.signal(*pair)


def test_sigterm_and_then_the_end_of_an_ssh_session_give_a_checkpoint(
    data, tmp_path, heard, monkeypatch
):
    def preempt():
        for number in signal.SIGTERM, signal.SIGHUP, signal.SIGTERM:
            signal.raise_signal(number)
        monkeypatch.setattr(sys, "stderr", HungUp())

    monkeypatch.setattr("tfrecord_kit.common.progress._SECONDS_BETWEEN_LINES", 0)

    with pytest.raises(SystemExit):
        train_tiny(data, tmp_path, callbacks=[AtStep7(preempt)], progress=True)

    assert (stored_state(tmp_path)["step"], heard) == (8, [signal.SIGTERM])


@pytest.mark.parametrize("fault", ["a stall", "an error"])
def test_a_loop_that_cannot_answer_leaves_its_snapshot_and_resumes_exactly(
    finished, data, tmp_path, heard, monkeypatch, fault
):
    def fail():
        signal.raise_signal(signal.SIGTERM)
        if fault == "an error":
            raise ConnectionError("Another worker has stopped already.")
        threading.Event().wait(600)

    if fault == "a stall":
        monkeypatch.setattr(interrupts, "_SECONDS_TO_RESPOND", 0.05)
    monkeypatch.setattr(checkpointer, "_SHARE_OF_TIME_FOR_SNAPSHOTS", 1)

    with pytest.raises(SystemExit):
        train_tiny(data, tmp_path, callbacks=[AtStep7(fail)])

    assert train_tiny(data, tmp_path)["resumed_from_step"] == 7
    assert_same_weights(tmp_path, finished[0])


def test_the_chief_saves_when_only_another_worker_was_preempted(data, tmp_path, monkeypatch):
    def fail():
        raise ConnectionError

    backend = start_backend(Hardware(strategy="single"))
    backend.devices = replace(backend.devices, name="multi-worker")
    monkeypatch.setattr("trainers.training.start_backend", lambda _: backend)
    monkeypatch.setattr(checkpointer, "_SHARE_OF_TIME_FOR_SNAPSHOTS", 1)

    with pytest.raises(ConnectionError):
        train_tiny(data, tmp_path, callbacks=[AtStep7(fail)])

    assert stored_state(tmp_path)["step"] == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_process_that_is_stuck_outside_python_saves_and_ends(number):
    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(number)
            said, _ = process.communicate(timeout=60)
        finally:
            process.kill()

    assert (said, process.returncode) == (b"saved\n", 128 + number)
