"""The native engine's threads never keep a process, a child or a signal waiting."""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
from importlib.util import find_spec

import pytest

from tests.support.datasets import write_dataset
from tests.support.reading import first
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.common import signals, threads
from tfrecord_kit.reading.native import shard_reads, windows

WITH_TENSORFLOW = pytest.mark.skipif(not find_spec("tensorflow"), reason="needs TensorFlow")
LOGGING = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


BUSY_AT_EXIT = """
import atexit, sys, threading, time
# It runs last. Any thread that is still at work would be killed, perhaps inside OpenCV.
atexit.register(lambda: print(len(busy), len(sys._current_frames())))
from tfrecord_kit import augment, open_dataset

busy, has_begun = set(), threading.Event()

def slow(images, seed):
    busy.add(threading.get_ident())
    has_begun.set()
    time.sleep(0.05)
    busy.remove(threading.get_ident())
    return images

data, options = open_dataset(sys.argv[1]), {"batch_size": 4, "augment": augment.NumpyStep(slow)}
if sys.argv[2] == "tf.data":
    held = iter(data.train_batches(**options).prefetch(1000))
    next(held)
else:
    reader = threading.Thread(target=list, args=[data.train_arrays(**options)], daemon=True)
    reader.start()
    has_begun.wait()
"""


@pytest.mark.parametrize("reader", ["thread", pytest.param("tf.data", marks=WITH_TENSORFLOW)])
def test_no_thread_is_left_at_work_when_a_script_ends(folder, reader):
    command = [sys.executable, "-c", BUSY_AT_EXIT, folder, reader]

    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=LOGGING)

    assert (result.returncode, re.findall("Traceback|finalizing|deprecated", result.stderr)) == (
        0,
        [],
    )
    busy, in_python = map(int, result.stdout.split())
    assert busy == 0
    assert in_python == 1 or reader == "thread"  # Which may be on its last line.


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_a_started_iterator_and_can_start_its_own(folder):
    arrays = open_dataset(folder).train_arrays(batch_size=4)
    started, unstarted = iter(arrays), iter(arrays)
    next(started)

    def child():
        with pytest.raises(TfrecordKitError, match="before the process forked"):
            next(started)
        started.close()
        assert len(first(unstarted, 30)) == 30

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)

    assert process.exitcode == 0
    assert len(first(started, 30)) == 30


@pytest.fixture
def stall(monkeypatch):
    """Makes every read hang, and presses Ctrl-C. The list tells whether any has ended."""
    released, once, ended = threading.Event(), threading.Lock(), []
    monkeypatch.setattr(threads, "_SECONDS_TO_ABANDON", 0.05)
    monkeypatch.setattr(signals, "_SECONDS_AFTER_CTRL_C", 0.05)

    def begin():
        def hang(*_):
            if once.acquire(blocking=False):
                os.kill(os.getpid(), signal.SIGINT)
            ended.append(released.wait(60))
            raise ConnectionError

        monkeypatch.setattr(windows, "read_blocks", hang)
        monkeypatch.setattr(shard_reads, "open_records", hang)
        return ended

    before = set(threading.enumerate())
    yield begin
    released.set()
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("tfrk"):
            thread.join(60)


@pytest.mark.parametrize("cache", [None, "encoded"])
@pytest.mark.parametrize("files", ["", "/*.tfrecord-*"], ids=["indexed", "streamed"])
@pytest.mark.parametrize("method", ["arrays", pytest.param("batches", marks=WITH_TENSORFLOW)])
def test_ctrl_c_ends_the_wait_for_a_stalled_bucket(folder, gcs, stall, method, files, cache):
    data = open_dataset(gcs.upload(folder, "data") + files)
    batches = getattr(data, f"train_{method}")(batch_size=4, cache=cache)
    ended = stall()

    with pytest.raises((KeyboardInterrupt, RuntimeError)) as caught:  # TensorFlow may wrap it.
        next(iter(batches))

    assert "KeyboardInterrupt" in repr(caught.value)
    assert not ended
