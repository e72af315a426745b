import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipelines import shard_images
from tests.support.buckets import objects_in, whole_build
from tests.support.cli import TFRK, run_json, run_process
from tfrecord_kit.dataset.own_manifest import own_manifest
from tfrecord_kit.errors import DataError, TfrecordKitError


def record_states(gcs, prefix):
    """From now on, collects what a kill before each write or delete would leave behind."""

    def record(request):
        if request.kind in ("upload", "delete"):
            state = objects_in(gcs, prefix)
            if state not in states[-1:]:
                states.append(state)

    states = []
    gcs.server.intercept = record
    return states


@pytest.fixture
def source(photos):
    for name in photos.names()[::3] + photos.names()[1::3]:
        photos.delete(name)
    return photos.path("photos")


@pytest.mark.parametrize("overwrite", [False, True])
def test_wherever_a_job_ends_the_dataset_is_whole_or_absent_and_a_rerun_finishes_it(
    gcs, source, overwrite
):
    old = shard_images(source, gcs.path("set"), seed=1).build if overwrite else None
    states = record_states(gcs, "set")
    flags = ["--min-shards", 2, *["--overwrite"] * overwrite]
    # In a process that ends, so that the locks which it leaves are a dead job's.
    assert run_process("shard", "images", source, gcs.path("set"), *flags).returncode == 0
    gcs.server.reset()
    unbroken = objects_in(gcs, "set")

    assert len(states) > 15
    assert {whole_build(state) for state in states} == {old, whole_build(unbroken)}
    for number, state in enumerate(states):
        dest = f"killed{number}"
        for name, contents in state.items():
            gcs.put(f"{dest}/{name}", contents)
        if state and not whole_build(state):
            with pytest.raises(DataError, match="unfinished; run the same command again"):
                own_manifest(gcs.path(dest))
        replaces = overwrite and whole_build(state) == old
        summary = shard_images(source, gcs.path(dest), min_shards=2, overwrite=replaces)
        assert objects_in(gcs, dest) == unbroken, sorted(state)
        assert summary.shards_reused >= sum(".tfrecord-" in n and "/" in n for n in state)


def test_a_job_killed_during_an_upload_keeps_its_finished_shards(gcs, source):
    def kill_at_the_last_shard(request):
        if request.kind == "upload" and "-00001-of-" in request.name:
            receipt_stored.wait(60)
            job.kill()
            return "drop"
        if request.kind == "upload" and request.name.startswith("set/_work/"):
            response = gcs.server.emulator.answer(request)
            if "-00000-of-" in request.name:
                receipt_stored.set()
            return response
        return None

    receipt_stored = threading.Event()
    gcs.server.intercept = kill_at_the_last_shard
    arguments = ["shard", "images", source, gcs.path("set"), "--min-shards", "2"]
    with subprocess.Popen([TFRK, *arguments], stderr=subprocess.DEVNULL) as job:
        assert job.wait() == -signal.SIGKILL
    gcs.server.reset()

    assert run_json(*arguments)["shards_reused"] == 1
    shard_images(source, gcs.path("unbroken"), min_shards=2)
    assert objects_in(gcs, "set") == objects_in(gcs, "unbroken")


def outcome_of(source, dest, **options):
    try:
        return shard_images(source, dest, min_shards=2, **options).build
    except TfrecordKitError as error:
        return error


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_jobs_that_race_leave_one_whole_dataset(gcs, source, overwrite):
    states = record_states(gcs, "set")
    gcs.server.latency = 0.01

    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(outcome_of, source, gcs.path("set"), seed=seed, overwrite=overwrite)
            for seed in (1, 2)
        ]
    outcomes = [job.result() for job in jobs]

    assert "damaged" not in map(whole_build, states)
    assert whole_build(objects_in(gcs, "set")) in outcomes
    assert overwrite or sum(isinstance(outcome, DataError) for outcome in outcomes) == 1


@pytest.mark.parametrize(
    "moment", [r"read .*\.jpg", "upload set/photos-train", "upload set/_work/.*/photos-train"]
)
def test_a_job_that_is_overtaken_stops_and_spoils_nothing(gcs, source, moment):
    def let_the_rival_run(request):
        if re.match(moment, f"{request.kind} {request.name}") and once.acquire(blocking=False):
            rival.append(outcome_of(source, gcs.path("set"), seed=2, overwrite=True))

    rival, once = [], threading.Lock()
    gcs.server.intercept = let_the_rival_run

    outcome = outcome_of(source, gcs.path("set"), seed=1)

    assert "another job has taken over" in str(outcome)
    assert [whole_build(objects_in(gcs, "set"))] == rival
