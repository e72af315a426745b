"""Lets one job at a time write in a folder, on a disk or in a bucket.

A contender writes a file of its own, then lists the folder, and holds the lock only if it sees
no other. The holder keeps rewriting its file, so that the others can tell it from a dead one.
"""

import hashlib
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage import Entry, base_name, is_remote, join, storage_for

LOCK_PREFIX = "lock-"
_SECONDS_BETWEEN_RENEWALS = 5.0
_TRIES_IN_A_VANISHING_FOLDER = 5
_SECONDS_VALID = 30.0
_SECONDS_UNTIL_ABANDONED = 45.0


class Holder(NamedTuple):
    name: str
    is_alive: bool  # False while it may be either.


class Lock:
    """A lease on a folder. A named holder is shown to contenders' `on_held`, which may raise."""

    def __init__(
        self, folder: str, *, name: str = "", on_held: Callable[[Holder], None] | None = None
    ) -> None:
        self._folder, self._storage = folder, storage_for(folder)
        self._name, self._on_held = name.encode(errors="replace"), on_held
        started = _start_of(os.getpid()) if name else 0
        process = f"{_machine()}-{os.getpid()}-{started}"
        self._path = join(folder, f"{LOCK_PREFIX}{process}-{uuid.uuid4().hex}")
        self._named_versions: dict[str, str] = {}
        self._renewing, self._is_lost = threading.Lock(), False
        self._first_seen: dict[tuple[str, str], float] = {}
        self._renewed = 0.0
        self._tries_left = _TRIES_IN_A_VANISHING_FOLDER
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        _retry(self._try_to_take)
        if self._name:  # Only now, so that contenders don't take each other for the holder.
            self._storage.write(self._path, self._name)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        self._storage.delete(self._path)
        if not is_remote(self._folder):
            with suppress(OSError):  # It goes only if it is empty, as it does in a bucket.
                os.rmdir(self._folder)

    def wait_until_free(self) -> None:
        _retry(self._is_alone)

    def check(self) -> None:
        """Raises if the lock was lost, as by a suspended job. Call it before each change."""
        if not self._is_valid():
            self._renew()
        if not self._is_valid():
            raise StorageError(
                f"{self._folder}: this job stalled for so long that it lost its lock. "
                "Run the same command again."
            )

    def _is_valid(self) -> bool:
        # The wall clock, because the monotonic one stands still while a laptop sleeps.
        return time.time() - self._renewed < _SECONDS_VALID

    def _try_to_take(self) -> bool:
        self._renewed = time.time()
        try:
            self._storage.write(self._path, b"")
        except (StorageError, FileNotFoundError) as error:
            if (
                isinstance(error.__cause__ or error, FileNotFoundError | FileExistsError)
                and self._tries_left
            ):
                self._tries_left -= 1
                return False  # The holder swept the folder just now.
            raise
        alone = False
        try:
            alone = self._is_alone()
        finally:
            if not alone:
                self._storage.delete(self._path)
        return alone

    def _is_alone(self) -> bool:
        alone, now = True, time.monotonic()
        for entry in self._other_lock_files():
            name = base_name(entry.path)
            unchanged_for = now - self._first_seen.setdefault((name, entry.version), now)
            if unchanged_for > _SECONDS_UNTIL_ABANDONED or _holder_has_died(name):
                self._storage.delete(entry.path)
            else:
                alone = False
                self._report(entry)
        return alone

    def _report(self, entry: Entry) -> None:
        if self._on_held and entry.size:
            with suppress(FileNotFoundError):  # It has just let go.
                name = self._storage.read(entry.path).decode(errors="replace")
                renews = self._named_versions.setdefault(entry.path, entry.version) != entry.version
                self._on_held(Holder(name, renews or _holder_runs_here(base_name(entry.path))))

    def _keep_renewing(self) -> None:
        while not self._released.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(StorageError, FileNotFoundError):  # The next try may be in time.
                self._renew()

    def _renew(self) -> None:
        """Extends the lease. After a stall it is ours if our file is there: a taker deletes it."""
        with self._renewing:
            started = time.time()
            if self._is_valid():
                self._storage.write(self._path, self._name)
            elif self._is_lost or not self._rewrite_if_there():
                return
            if not self._is_valid():
                self._is_lost = bool(self._other_lock_files())
            if not self._is_lost:
                self._renewed = started

    def _rewrite_if_there(self) -> bool:
        seen = self._storage.stat(self._path)
        return seen is not None and self._storage.write_if_unchanged(self._path, self._name, seen)

    def _other_lock_files(self) -> list[Entry]:
        return [
            entry
            for entry in self._storage.list_dir(self._folder)
            if base_name(entry.path).startswith(LOCK_PREFIX) and entry.path != self._path
        ]


def _retry(succeeds: Callable[[], bool]) -> None:
    pause = 0.02
    while not succeeds():
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, 2.0)


def _machine() -> str:
    """An id that two processes share only if each can see the other's process id."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.blake2b(repr(marks).encode(), digest_size=8).hexdigest()


def _process_here(lock_name: str) -> tuple[int, str] | None:
    """The id and the start of a holder on this machine."""
    process_id, _, rest = lock_name.removeprefix(f"{LOCK_PREFIX}{_machine()}-").partition("-")
    return (int(process_id), rest.partition("-")[0]) if process_id.isdecimal() else None


def _holder_has_died(lock_name: str) -> bool:
    process = _process_here(lock_name)
    return process is not None and _start_of(process[0]) is None


def _holder_runs_here(lock_name: str) -> bool:
    """Whether the holder is running. Its start tells it from a later process with its id."""
    process = _process_here(lock_name)
    return process is not None and str(_start_of(process[0])) == process[1]


def _start_of(process_id: int) -> int | None:
    """When a process started, in milliseconds. None if it has ended, and -1 if it is hidden."""
    import psutil  # Late: a lock with no name needs it only when contended.

    try:
        process = psutil.Process(process_id)
        has_ended = process.status() == psutil.STATUS_ZOMBIE
        return None if has_ended else int(process.create_time() * 1000)
    except psutil.Error:
        return -1 if psutil.pid_exists(process_id) else None
