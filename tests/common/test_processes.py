import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from tfrecord_kit.common.processes import Worker, WorkerLostError, process_map

# With no guard for __main__, as in most people's scripts.
SCRIPT = """
import os, time
from tfrecord_kit.common.processes import process_map

print("script", flush=True)

def work(number):
    try:
        os.write(1, b"working\\n")
        time.sleep(600)
    finally:
        os.write(1, b"cleaned up\\n")

try:
    list(process_map(work, range(9), processes=2))
except KeyboardInterrupt:
    pass
"""


def test_results_come_in_order_from_other_processes_which_end_with_the_map():
    numbers, pids = zip(
        *process_map(lambda n: (n, os.getpid()), range(30), processes=2), strict=True
    )

    assert numbers == tuple(range(30))
    for pid in set(pids):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_worker_passes_on_progress_errors_and_its_own_death():
    counts = []
    with closing(Worker()) as worker:
        assert worker.call(lambda n, advance: advance(n) or -n, 7, advance=counts.append) == -7
        assert counts == [7]
        with pytest.raises(ValueError, match="invalid literal"):
            worker.call(int, "seven")
        for _ in range(2):
            with pytest.raises(WorkerLostError, match="ended with status -9"):
                worker.call(signal.raise_signal, signal.SIGKILL)


# A terminal interrupts the whole group; the kernel kills one process.
@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_children_skip_the_script_and_clean_up_when_their_parent_is_stopped(tmp_path, send, stop):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        try:
            assert [parent.stderr.readline() for _ in range(2)] == ["working\n"] * 2
            send(parent.pid, stop)
            outputs = parent.communicate(timeout=60)  # The children hold stderr open too.
        finally:
            parent.kill()

    assert outputs == ("script\n", "cleaned up\n" * 2)
