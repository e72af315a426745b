"""A live run holds its folder, on a disk and in a bucket."""

import os
from time import monotonic
from types import SimpleNamespace

import pytest

from tests.support.cli import run
from tests.support.training import FLAGS, stored_state, train_tiny
from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage import join, lock, storage_for
from trainers.run.tracker import Tracker

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(params=["disk", "gcs", "s3"])
def out(request, tmp_path):
    on_disk = request.param == "disk"
    return str(tmp_path / "run") if on_disk else f"{request.getfixturevalue(request.param).url}/run"


def in_first_step(monkeypatch, action):
    after_call = Tracker._after_call

    def first(self, *figures):
        if self._state.step == 0:
            monkeypatch.setattr(Tracker, "_after_call", after_call)
            action()
        after_call(self, *figures)

    monkeypatch.setattr(Tracker, "_after_call", first)


def lock_files(out):
    return [entry.path for entry in storage_for(out).list_dir(join(out, ".tfrk-lock"))]


def test_a_second_run_exits_1_whatever_its_settings_and_names_the_first(data, out, monkeypatch):
    monkeypatch.setattr(lock, "_SECONDS_BETWEEN_RENEWALS", 0.05)
    results = []

    def start_others():
        for machine in lock._machine(), "elsewhere":
            monkeypatch.setattr(lock, "_machine", lambda machine=machine: machine)
            for flags in [], ["--overwrite"], ["--seed", 3]:
                results.append(run("train", "dense", data, "--out", out, *FLAGS, *flags))

    in_first_step(monkeypatch, start_others)

    assert train_tiny(data, out, epochs=1, val_split=())["steps"] == 5
    assert [result.exit_code for result in results] == [1] * 6
    for result in results:
        assert f"another run is training here (dense, in process {os.getpid()} on" in result.stderr
    assert lock_files(out) == []


def test_the_hold_of_a_run_killed_on_another_machine_lapses_and_the_run_resumes(
    data, finished, out, monkeypatch
):
    storage_for(out).write(
        join(out, "checkpoint.zip"), (finished[0] / "checkpoint.zip").read_bytes()
    )
    storage_for(out).write(join(out, ".tfrk-lock", "lock-elsewhere-7-1-a"), b"dense, on tpu-vm-1")
    monkeypatch.setattr(lock, "_SECONDS_UNTIL_ABANDONED", 0.1)

    result = run("train", "dense", data, "--out", out, *FLAGS, "--epochs", 3)

    assert result.exit_code == 0, result.stderr
    assert result.stderr.count("(dense, on tpu-vm-1). If it was killed") == 1
    assert "Resuming at step 10 of 15" in result.stderr
    assert lock_files(out) == []


def test_a_run_that_slept_goes_on_unless_another_took_its_folder(data, tmp_path, monkeypatch):
    def sleep():
        later = lock.time.time() + 3600
        monkeypatch.setattr(lock, "time", SimpleNamespace(time=lambda: later, monotonic=monotonic))

    def sleep_and_lose():
        sleep()
        os.remove(*lock_files(str(tmp_path / "lost")))

    monkeypatch.setattr(lock, "_SECONDS_BETWEEN_RENEWALS", 600)  # None while the clock jumps.
    in_first_step(monkeypatch, sleep)
    train_tiny(data, tmp_path / "kept", epochs=1, val_split=())
    in_first_step(monkeypatch, sleep_and_lose)
    with pytest.raises(StorageError, match="lost its lock"):
        train_tiny(data, tmp_path / "lost", epochs=1)

    assert stored_state(tmp_path / "kept")["step"] == 5
    assert not (tmp_path / "lost" / "checkpoint.zip").exists()


def test_a_refused_run_leaves_no_folder(data, tmp_path):
    with pytest.raises(OptionError, match="no augmentation"):
        train_tiny(data, tmp_path / "run", augment=["flop"])

    assert list(tmp_path.iterdir()) == []
