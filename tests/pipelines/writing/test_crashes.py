import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from pipelines import shard_images
from pipelines.job.destination import Claim, Destination
from tests.support.cli import TFRK
from tests.support.sharding import contents_of, make_classes, make_files, manifest_of, photo, stored
from tests.support.waiting import LONG, running_first, wait_for
from tfrecord_kit.dataset.own_manifest import own_manifest
from tfrecord_kit.errors import DataError, StorageError
from tfrecord_kit.storage import local, lock
from tfrecord_kit.storage.lock import Lock


@pytest.fixture
def src(tmp_path):
    return make_files(make_classes(tmp_path / "photos", cats=4, dogs=4), {"cats/blank.jpg": b""})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def unbroken(src, **options):
    dest = src.parent / f"unbroken {sorted(options.items())}"
    shard_images(src, dest, **options)
    return contents_of(dest)


@pytest.mark.parametrize("replaces", [False, True], ids=["new", "overwrite"])
def test_a_job_killed_before_any_one_of_its_writes_or_deletes_resumes(src, tmp_path, replaces):
    start, runs = tmp_path / "start", tmp_path / "runs"
    start.mkdir()
    old_build = shard_images(src, start, seed=7).build if replaces else None
    options = {"min_shards": 2, "overwrite": replaces}
    command = [
        sys.executable,
        "-m",
        "tests.pipelines.writing.killer",
        src,
        start,
        runs,
        json.dumps(options),
    ]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
    expected, phases = unbroken(src, **options), set()

    for dest in runs.iterdir():
        if manifest := manifest_of(dest):
            assert len(stored(dest)) == 8
        else:
            assert not replaces
            with pytest.raises(DataError, match=r"unfinished.*run the same command again"):
                own_manifest(str(dest))
        published = bool(manifest) and manifest.build != old_build
        finished = 2 if published else len(list(dest.glob("_work/*/*.tfrecord-*.json")))
        is_done = published and not any(dest.glob(f"_work/{manifest.build}"))
        again = options | {"overwrite": replaces and not is_done}  # Or it would start afresh.
        assert shard_images(src, dest, **again).shards_reused == finished
        assert contents_of(dest) == expected
        phases.add((published, finished))

    assert phases >= {(False, 0), (False, 2), (True, 2)}


@pytest.mark.parametrize(
    ("stop", "workers"), [(signal.SIGINT, 1), (signal.SIGINT, 8), (signal.SIGKILL, 8)], ids=str
)
def test_a_stopped_job_leaves_no_process_behind(tmp_path, out, stop, workers):
    src = make_files(tmp_path / "photos", {"a/0.jpg": photo(0, (1500, 1500))})
    # A worker that is compiling, or short of CPU, would be ended before it has tidied up.
    patient = f"from tfrecord_kit.common import processes; processes._SECONDS_TO_UNWIND = {LONG}"
    for n in range(1, 5000):  # Minutes of work.
        (src / f"a/{n}.jpg").hardlink_to(src / "a/0.jpg")
    flags = ["--workers", str(workers), "--min-shards", "2", "--shard-size", "100GB"]
    job = subprocess.Popen(
        [TFRK, "shard", "images", src, out, *flags],
        env=os.environ | running_first(tmp_path, patient),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        wait_for(lambda: len(list(out.glob(".tfrk-partial-*"))) == 2)
        children = psutil.Process(job.pid).children(recursive=True)
        # A terminal interrupts the whole group; the kernel kills one process.
        (os.killpg if stop == signal.SIGINT else os.kill)(job.pid, stop)
        _, stderr = job.communicate(timeout=LONG)  # The children hold stderr open too.
    finally:
        job.kill()

    assert len(children) == (2 if workers == 8 else 0)
    wait_for(lambda: not any(map(is_running, children)))
    assert job.returncode != 0
    assert "Traceback" not in stderr
    assert [path.name for path in out.iterdir()] == ["_work"]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("room", [1, 3, 7])
def test_a_full_disk_is_named_and_the_job_resumes_once_there_is_room(src, out, monkeypatch, room):
    files, new_file = iter(range(room)), local.StreamingFile

    def with_little_room(path):
        if next(files, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return new_file(path)

    with monkeypatch.context() as patch:
        patch.setattr(local, "StreamingFile", with_little_room)
        with pytest.raises(StorageError, match=r"No space left on device\. Free some space"):
            shard_images(src, out, min_shards=2)
    assert manifest_of(out) is None

    shard_images(src, out, min_shards=2)
    assert contents_of(out) == unbroken(src, min_shards=2)


@pytest.mark.parametrize(
    ("change", "word", "workers"),
    [
        (os.remove, "vanished", 1),
        (lambda path: os.utime(path, (1, 1)), "changed", 1),
        (os.remove, "vanished", 8),
    ],
)
def test_a_file_that_changes_mid_run_fails_the_job(src, out, monkeypatch, change, word, workers):
    claim = Destination.claim

    def change_then_claim(*args, **options):
        change(src / "dogs/1.jpg")
        return claim(*args, **options)

    monkeypatch.setattr(Destination, "claim", change_then_claim)

    with pytest.raises(DataError, match=rf"dogs/1\.jpg: the file {word} while the job ran"):
        shard_images(src, out, min_shards=2, workers=workers)
    assert manifest_of(out) is None


@contextmanager
def paused(monkeypatch, method, call, job):
    """Runs `job` up to the nth call of a method of Destination, and on when the block ends."""
    original, calls = getattr(Destination, method), iter(range(1, call + 1))
    reached, resume = threading.Event(), threading.Event()

    def pause(*args, **options):
        if next(calls, None) == call:
            reached.set()
            resume.wait(120)
        return original(*args, **options)

    monkeypatch.setattr(Destination, method, pause)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
        try:
            assert reached.wait(120)
            yield future
        finally:
            resume.set()


# Before its shard is begun, while it is a temporary file, and before the commit.
MOMENTS = [("is_claimed_by", 1), ("is_claimed_by", 2), ("lock", 2)]


@pytest.mark.parametrize("moment", MOMENTS, ids=str)
def test_a_job_that_is_overtaken_by_another_stops(src, out, monkeypatch, moment):
    with paused(monkeypatch, *moment, lambda: shard_images(src, out, seed=1)) as first:
        with pytest.raises(DataError, match="is running here, or was left unfinished"):
            shard_images(src, out)
        shard_images(src, out, overwrite=True)

    with pytest.raises(DataError, match="another job has taken over"):
        first.result()
    assert contents_of(out) == unbroken(src)


@pytest.mark.parametrize("moment", MOMENTS, ids=str)
def test_the_same_job_run_twice_at_once_succeeds_twice(src, out, monkeypatch, moment):
    with paused(monkeypatch, *moment, lambda: shard_images(src, out)) as first:
        shard_images(src, out)

    assert (first.result().written, first.result().rejected_by_reason) == (8, {"empty": 1})
    assert contents_of(out) == unbroken(src)


def test_a_job_whose_shards_were_swept_publishes_nothing_though_its_claim_is_back(
    src, out, monkeypatch
):
    with paused(monkeypatch, "lock", 2, lambda: shard_images(src, out, seed=1)) as first:
        build = Destination(str(out)).current_claim().build
        shard_images(src, out, overwrite=True)
        Destination(str(out)).claim(Claim(build, 1), overwrite=True)

    with pytest.raises(DataError, match="a shard went missing"):
        first.result()
    assert (manifest_of(out).seed, len(stored(out))) == (0, 8)


@pytest.mark.parametrize("method", ["publish", "finish"])
def test_nobody_takes_over_in_the_middle_of_a_commit(src, out, monkeypatch, method):
    is_alone, turned_away = Lock._is_alone, threading.Event()
    monkeypatch.setattr(Lock, "_is_alone", lambda self: is_alone(self) or turned_away.set())

    with ThreadPoolExecutor(1) as pool:
        with paused(monkeypatch, method, 1, lambda: shard_images(src, out, seed=1)) as first:
            second = pool.submit(shard_images, src, out, overwrite=True)
            assert turned_away.wait(120)
        assert first.result().written == second.result().written == 8

    assert contents_of(out) == unbroken(src)


def test_racing_jobs_leave_one_whole_dataset(src, out):
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(shard_images, src, out, seed=n, overwrite=True) for n in range(4)]

    errors = [job.exception() for job in jobs]
    assert all(error is None or isinstance(error, DataError | StorageError) for error in errors)
    assert manifest_of(out).build in {job.result().build for job in jobs if not job.exception()}
    assert len(stored(out)) == 8


def test_the_lock_admits_one_holder_at_a_time(out):
    holders, crowds = [], []

    def hold(number):
        with Lock(str(out)):
            holders.append(number)
            time.sleep(0.002)
            crowds.append(len(holders))
            holders.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, range(40)))

    assert crowds == [1] * 40


def test_a_lock_left_by_another_machine_lapses_and_a_stalled_holder_knows_it(out, monkeypatch):
    abandoned = make_files(out, {"lock-elsewhere-1-a": b""}) / "lock-elsewhere-1-a"
    monkeypatch.setattr(lock, "_SECONDS_UNTIL_ABANDONED", 0.1)

    with Lock(str(out)) as held:
        assert not abandoned.exists()
        held.check()
        monkeypatch.setattr(lock, "_SECONDS_VALID", 0)
        with pytest.raises(StorageError, match="lost its lock"):
            held.check()
