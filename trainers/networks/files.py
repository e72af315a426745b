"""Keras's files on any storage. Keras itself reads and writes only local paths reliably."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import google_crc32c
import keras

from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import absolute, base_name, is_remote, storage_for
from trainers.errors import first_line
from trainers.networks.keras_internals import any_input_names
from trainers.networks.precision import in_float32

_CHUNK_BYTES = 1 << 20


def fingerprint(path: str) -> str:
    """Identifies a file by its contents, so that moving it doesn't make a run another."""
    checksum = 0
    with _open_existing(path) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = google_crc32c.extend(checksum, chunk)
    return f"crc32c:{checksum:08x}"


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    with _open_existing(path) as stream, tempfile.TemporaryDirectory() as folder:
        if not is_remote(path):
            yield absolute(path)
            return
        local = os.path.join(folder, base_name(path))
        with open(local, "wb") as copy:
            shutil.copyfileobj(stream, copy, _CHUNK_BYTES)
        yield local


def load_keras_file(path: str, *, fix: str | None = None) -> keras.Model:
    # Keras's safe mode doesn't cover the older HDF5 format in every release.
    if not path.endswith(".keras"):
        raise DataError(f'{path}: not a .keras file. Save the model with model.save("NAME.keras").')
    with local_copy(path) as local, any_input_names():
        try:
            return keras.saving.load_model(local, compile=False)
        except Exception as error:  # Keras, h5py and zipfile each have errors of their own.
            fix = fix or (
                "It must be whole, and hold only Keras's own layers, with no Python lambda. "
                "Save it again."
            )
            raise DataError(
                f"{path}: Keras can't load this model ({first_line(error)}). {fix}"
            ) from error


def save_keras_file(model: keras.Model, path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        local = os.path.join(folder, "model.keras")
        with in_float32(model):
            model.save(local)
        with open(local, "rb") as saved, storage_for(path).writer(path) as stream:
            shutil.copyfileobj(saved, stream, _CHUNK_BYTES)


def _open_existing(path: str) -> BinaryIO:
    storage = storage_for(path)
    entry = storage.stat(absolute(path))
    if entry is None or entry.is_dir or entry.is_broken_link:
        raise DataError(f"{path}: there is no such file. Check the path.")
    return storage.open(entry.path)
