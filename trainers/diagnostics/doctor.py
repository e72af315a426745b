"""The checks of `tfrk doctor`. One that fails doesn't stop those that can do without it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np

from tfrecord_kit.common.deadline import within
from tfrecord_kit.common.machine import available_memory, usable_cores
from tfrecord_kit.common.text import format_bytes, plural
from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.format.naming import MANIFEST
from tfrecord_kit.storage import absolute, is_remote, join, storage_for
from trainers.backends.choice import start_backend
from trainers.backends.interface import Backend
from trainers.diagnostics.versions import conflicts, installed_versions
from trainers.errors import DeviceError, first_line
from trainers.options import Hardware
from trainers.probe import check_writable

_STORAGE_SECONDS = 60
_FILES_TO_LOOK_AT = 100
# Small whole numbers, whose product is exact even in a TPU's bfloat16.
_LEFT = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
_RIGHT = _LEFT.reshape(3, 2)


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


def run_checks(
    path: str | None, hardware: Hardware, backend_name: str, load_backend: Callable[[], object]
) -> Iterator[Check]:
    problems = list(conflicts(installed_versions()))
    yield from (Check("versions", "failed", problem) for problem in problems)
    if not problems:
        yield Check("versions", "ok", "they fit together")
    cores, memory = plural(usable_cores(), "core"), format_bytes(available_memory())
    yield Check("machine", "ok", f"{cores}, {memory} of memory free")

    def imported() -> str:
        load_backend()
        return "it loads"

    loading = _attempt("JAX" if backend_name == "jax" else "TensorFlow", imported)
    yield loading
    with_tensorflow = loading.status == "ok" and backend_name == "tensorflow"
    backend = None
    if loading.status == "ok":
        backend = yield from _device_checks(hardware)
    if path is not None:
        path = absolute(path)
        if not (yield from _storage_checks(path, with_tensorflow=with_tensorflow)):
            path = None
    if backend is not None:
        yield from _training_checks(path, backend)


def _attempt(name: str, check: Callable[[], str], *, needed: bool = True) -> Check:
    try:
        return Check(name, "ok", check())
    except Exception as error:  # Whatever goes wrong is this command's finding.
        return Check(name, "failed" if needed else "warning", _detail_of(error))


def _detail_of(error: Exception) -> str:
    return str(error) if isinstance(error, TfrecordKitError) else first_line(error)


def _device_checks(hardware: Hardware) -> Generator[Check, None, Backend | None]:
    try:
        backend = start_backend(hardware)
    except (DeviceError, ImportError) as error:
        yield Check("strategy", "failed", _detail_of(error))
        return None
    devices, expected = backend.devices, _LEFT @ _RIGHT

    def on_one() -> str:
        if not np.array_equal(product := backend.product(_LEFT, _RIGHT), expected):
            raise DeviceError(f"{devices.kind}:0 computed {product.tolist()}, which is wrong.")
        return f"right on {devices.kind}:0"

    def on_all() -> str:
        products = backend.products(_LEFT, _RIGHT)
        for number in range(devices.replicas):
            if not np.array_equal(products[number], expected + number):
                raise DeviceError(f"Replica {number} computed {products[number].tolist()}: wrong.")
        return f"right on {plural(devices.replicas, 'replica')}"

    yield Check("devices", "ok", ", ".join(backend.device_names()))
    yield Check("strategy", "ok", devices.describe())
    yield _attempt("matrix product", on_one)
    yield _attempt("on every replica", on_all)
    return backend


def _training_checks(path: str | None, backend: Backend) -> Iterator[Check]:
    with ExitStack() as temporary:
        try:
            from trainers.diagnostics import dry_run

            data = within(_STORAGE_SECONDS, partial(dry_run.dataset_at, path)) if path else None
            if data:
                yield Check("dataset", "ok", f"{data.root}, with {', '.join(data.splits)}")
            elif backend.devices.is_remote:
                fix = "Give a dataset's gs:// path, which the TPU's workers can read."
                yield Check("dataset", "warning", f"There is none to try training on. {fix}")
                return
            else:
                data = temporary.enter_context(dry_run.synthetic_dataset(backend.devices.replicas))
                lack = f"{path} holds none" if path else "there is no path to read"
                yield Check("dataset", "warning" if path else "ok", f"made up, because {lack}")
            plan = dry_run.plan_one_step(data, backend)
        except Exception as error:
            yield Check("training set-up", "failed", _detail_of(error))
            return
        batch = _attempt("augmented batch", partial(dry_run.read_a_batch, plan))
        yield batch
        if batch.status == "ok":
            yield _attempt("training step", partial(dry_run.take_a_step, plan))


def _storage_checks(path: str, *, with_tensorflow: bool) -> Generator[Check, None, bool]:
    """Returns whether the path can be read."""
    storage = storage_for(path)
    readable: list[str] = []

    def read() -> str:
        entry = storage.stat(path)
        if not (entry or storage.can_list):
            storage.read(manifest := join(path, MANIFEST), length=1)
            return f"read {manifest}"
        entries = [entry] if entry and not entry.is_dir else storage.walk(path)
        readable.extend(each.path for each in islice(entries, _FILES_TO_LOOK_AT) if each.size)
        if not readable:
            if entry is None and not is_remote(path):
                raise DataError(f"{path}: there is no such file or folder. Check the path.")
            return f"listed {path}, which holds no file yet"
        storage.read(readable[0], length=1)
        return f"read {readable[0]}"

    def read_by_tensorflow() -> str:
        import tensorflow as tf

        storage.check_tensorflow_can_read(path)
        with tf.io.gfile.GFile(readable[0], "rb") as stream:
            stream.read(1)
        return f"read {readable[0]}"

    def write() -> str:
        folder = path.rpartition("/")[0] if readable == [path] else path
        check_writable(folder)
        return f"wrote and deleted a file in {folder}"

    def timed(check: Callable[[], str]) -> Callable[[], str]:
        return partial(within, _STORAGE_SECONDS, check)

    reading = _attempt("read access", timed(read))
    yield reading
    if reading.status == "ok" and readable and with_tensorflow and storage.is_known_to_tensorflow:
        yield _attempt("TensorFlow's access", timed(read_by_tensorflow))
    if reading.status == "ok" and storage.can_list:  # Data that is only read is fine without this.
        yield _attempt("write access", timed(write), needed=False)
    return reading.status == "ok"
