"""Normalises the first images on a spare core, during the second that Beam takes to start.

On a small machine that second is a third of a small job. The results are only a cache: the write
step still reads each file, and uses one only for the same path, size, version and options.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

from tfrecord_kit.machine import usable_cores
from tfrecord_kit.storage import absolute, storage_for

if TYPE_CHECKING:  # Importing them is the child's first job.
    from tfrecord_kit.images import ImageOptions, StoredImage

_MAX_SECONDS = 3.0
_MAX_BYTES = 32_000_000
_CORES = range(2, 5)  # One has none to spare, and on more a second of one core is little.

_running: list[tuple[int, IO[bytes]]] = []
_results: dict[tuple[str, int, str, ImageOptions], StoredImage] = {}


@contextmanager
def head_start(src: str, options: dict[str, Any]) -> Iterator[None]:
    """For a process that has yet to import Beam, and so has no threads that a fork would break."""
    cores = min(options["workers"] or usable_cores(), usable_cores())
    can_fork = sys.platform == "linux" and "apache_beam" not in sys.modules
    if can_fork and cores in _CORES and "://" not in src and not options["dry_run"]:
        with suppress(OSError):
            _start(absolute(src), options)
    try:
        yield
    finally:
        collect()
        _results.clear()


def collect() -> None:
    """Stops the child, whose core is now needed, and keeps what it has finished."""
    while _running:
        child, file = _running.pop()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        with file:
            _keep_results(file)


def _keep_results(file: IO[bytes]) -> None:
    file.seek(0)
    with suppress(EOFError, pickle.UnpicklingError):  # The last one may be cut off.
        while True:
            key, image = pickle.load(file)
            _results[key] = image


def take(key: tuple[str, int, str, ImageOptions], data: bytes) -> StoredImage | None:
    image = _results.pop(key, None) if _results else None
    return image and image._replace(data=image.data or data)


def _start(src: str, options: dict[str, Any]) -> None:
    file = tempfile.TemporaryFile()  # noqa: SIM115  `collect` closes it.
    if child := os.fork():
        _running.append((child, file))
        return
    try:
        _work_ahead(src, options, file)
    finally:
        os._exit(0)  # Whatever went wrong, the job itself will meet it and say so.


def _work_ahead(src: str, options: dict[str, Any], file: IO[bytes]) -> None:
    deadline = time.monotonic() + _MAX_SECONDS
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from pipelines.options import ShardOptions, image_options
    from tfrecord_kit.images import RejectedImage, has_image_extension, normalise

    storage, wanted = storage_for(src), image_options(ShardOptions(**options))
    for entry in storage.walk(src):
        if time.monotonic() > deadline or file.tell() > _MAX_BYTES:
            return
        fits = has_image_extension(entry.path) and entry.size < _MAX_BYTES
        if fits and (data := storage.read_unchanged(entry)):
            with suppress(RejectedImage):
                image = normalise(data, wanted)
                lean = image._replace(data=b"") if image.data == data else image
                pickle.dump(((entry.path, entry.size, entry.version, wanted), lean), file)
                file.flush()
