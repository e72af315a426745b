import subprocess
import sys
import threading

import pytest

from tfrecord_kit.common import deadline
from tfrecord_kit.common.deadline import OverdueError, within


def test_a_call_in_time_returns_or_raises_as_it_would():
    assert within(float("inf"), lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_call_that_hangs_is_given_up_on(seconds):
    released = threading.Event()
    with pytest.raises(OverdueError, match=f"no answer within {seconds} s"):
        within(seconds, released.wait)
    released.set()


def test_work_that_was_given_up_on_ends_before_python_shuts_down():
    script = """
import itertools, threading, time
from tfrecord_kit.common.deadline import OverdueError, within

time.process_time = itertools.count().__next__  # It seems to compute, however busy the machine is.

def work():
    threading.main_thread().join()
    time.sleep(0.1)
    print("finished")

try:
    within(0.001, work)
except OverdueError:
    pass
"""

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "finished\n"


def test_a_thread_that_is_just_starting_is_not_joined_at_exit(monkeypatch):
    starting, joins = threading.Thread(name=deadline._THREAD_NAME), []
    starting.join = joins.append  # The real one would raise.
    monkeypatch.setattr(threading, "enumerate", lambda: [starting])

    deadline._let_threads_finish()

    assert joins == []
