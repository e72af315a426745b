"""The folder that `tfrk repair` writes: never its input, and unfinished until the end."""

import os

from tfrecord_kit.dataset.model import Inventory
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.storage import absolute, is_remote, join, storage_for

_CLAIM = "repair"


def check_dest(dest: str, path: str, inventory: Inventory) -> None:
    entry = storage_for(path).stat(absolute(path))
    inputs = {inventory.root, inventory.shard_root} if inventory.manifest else set()
    inputs |= {absolute(path)} if entry and entry.is_dir else set()
    if any((_real(dest) + "/").startswith(_real(folder) + "/") for folder in inputs):
        raise DataError(
            f"{dest}: it is, or lies in, the folder to repair, which is never changed. Name a new "
            "folder elsewhere."
        )
    storage = storage_for(dest)
    found = storage.stat(dest)
    is_taken = found and (not found.is_dir or any(storage.list_dir(dest)))
    if is_taken and not storage.stat(join(dest, naming.WORK_FOLDER, _CLAIM)):
        raise DataError(f"{dest}: it exists, and isn't an empty folder. Name a new one.")


def claim(dest: str, build: str) -> None:
    """Marks DEST as unfinished. Only the same repair may carry on there."""
    path = join(dest, naming.WORK_FOLDER, _CLAIM)
    storage = storage_for(path)
    if not storage.create(path, build.encode()) and storage.read(path) != build.encode():
        raise DataError(
            f"{dest}: it holds an unfinished repair of other records. Delete it, or name a new one."
        )


def release(dest: str) -> None:
    storage_for(dest).delete_tree(join(dest, naming.WORK_FOLDER))


def _real(path: str) -> str:
    return path if is_remote(path) else os.path.realpath(path)
