import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from pipelines import shard_images
from pipelines.job import memory
from pipelines.job.memory import MemoryBudget
from pipelines.job.monitor import StoppedError
from tests.support.sharding import contents_of, make_files, photo
from tfrecord_kit.errors import StorageError

SIDE = 900  # Such a PNG takes over 8 MB to decode, and so has to wait its turn.
BUDGET = memory._BUDGETS["decoding"]


@pytest.fixture(autouse=True)
def own_budgets(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMI_PERSISTENT_DIRECTORY", str(tmp_path))


@pytest.fixture
def asked(monkeypatch):
    """The bytes asked of each budget."""
    asked, holding = {use: [] for use in memory._BUDGETS}, MemoryBudget.holding

    def noting(self, use, num_bytes):
        asked[use].append(num_bytes)
        return holding(self, use, num_bytes)

    monkeypatch.setattr(MemoryBudget, "holding", noting)
    return asked


def without_waiting(num_bytes):
    """The job stops as soon as the image has to wait."""
    checks = []

    def check_running():
        if checks:
            raise StoppedError
        checks.append(True)

    return MemoryBudget(check_running=check_running).holding("decoding", num_bytes)


def has_room(num_bytes):
    try:
        with without_waiting(num_bytes):
            return True
    except StoppedError:
        return False


def test_sampling_and_writing_admit_each_large_image_by_its_header(tmp_path, asked):
    large = photo(0, (SIDE, SIDE), "png")
    src = make_files(tmp_path / "a", {f"{n}.png": large for n in range(4)} | {"small.jpg": None})

    assert shard_images(src, tmp_path / "out", resize=8, workers=8).written == 5

    assert len(asked["decoding"]) == 4 + 4
    assert min(asked["decoding"]) >= 3 * SIDE * SIDE


def test_files_too_large_to_read_ahead_take_turns_and_keep_their_order(
    tmp_path, asked, monkeypatch
):
    files = {f"{n}.jpg": photo(n, (24, 24) if n % 3 else (200, 200)) for n in range(12)}
    src = make_files(tmp_path / "a", files)
    shard_images(src, tmp_path / "plain", workers=4)
    assert not asked["large_file"]

    monkeypatch.setattr(memory, "READ_AHEAD_BYTES", 10_000)
    shard_images(src, tmp_path / "tight", workers=4)

    assert len(asked["large_file"]) == 4
    assert contents_of(tmp_path / "tight") == contents_of(tmp_path / "plain")


def test_images_share_a_budget_and_one_that_is_over_it_has_it_alone():
    with ExitStack() as held:
        for _ in range(3):
            held.enter_context(without_waiting(BUDGET // 4))
        assert [has_room(BUDGET // n) for n in (3, 4, 1)] == [False, True, False]
    with without_waiting(2 * BUDGET):
        assert not has_room(1)


_HOLD_HALF = f"""
from pipelines.job.memory import MemoryBudget
with MemoryBudget(check_running=lambda: None).decoding({BUDGET // 2}):
    input("holding\\n")
"""


def test_a_workers_processes_share_the_budget_and_a_killed_one_gives_its_part_back(tmp_path):
    (container_tmp := tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", _HOLD_HALF],
        env=os.environ | {"TMPDIR": str(container_tmp)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as other:
        assert other.stdout.readline() == b"holding\n"
        assert (has_room(BUDGET // 2), has_room(BUDGET)) == (True, False)
        other.kill()

    assert has_room(BUDGET)


def test_on_a_cluster_each_core_gets_its_share_of_the_bytes_to_read_ahead(monkeypatch):
    monkeypatch.setattr(memory, "usable_cores", lambda: 16)

    budget = MemoryBudget(check_running=lambda: None, on_cluster=True)

    assert 16 * budget.read_ahead_bytes == memory.READ_AHEAD_BYTES


_GROWTH_AFTER_THREADS = """
import io, threading, psutil
from PIL import Image
from pipelines.job.memory import MemoryBudget
from tfrecord_kit.images import ImageOptions, normalise

Image.new("RGB", (3000, 3000)).save(stream := io.BytesIO(), "png", compress_level=1)
reserve, kept = MemoryBudget(check_running=lambda: None).decoding, []
turn, end = threading.Semaphore(0), threading.Event()

def decode_and_stay():
    kept.append(normalise(stream.getvalue(), ImageOptions(resize=(64, 64)), reserve=reserve))
    turn.release()
    end.wait()

sizes = []
for _ in range(5):
    threading.Thread(target=decode_and_stay).start()
    turn.acquire(timeout=60)
    sizes.append(psutil.Process().memory_info().rss)
end.set()
print(len(kept), sizes[-1] - sizes[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It is glibc that keeps freed memory.")
def test_a_thread_does_not_keep_the_memory_of_a_large_image():
    output = subprocess.check_output([sys.executable, "-c", _GROWTH_AFTER_THREADS])

    decoded, growth = map(int, output.split())
    assert decoded == 5
    assert growth / 4 < 36_000_000  # The pixels in Pillow. A thread's heap keeps a smaller top.


def test_no_other_user_can_hold_up_the_budgets(monkeypatch):
    assert Path(memory._lock_folder()).stat().st_mode & 0o777 == 0o700

    another = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: another)
    with pytest.raises(StorageError, match="another user owns it"):
        has_room(1)
