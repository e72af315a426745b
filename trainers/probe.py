"""Finds out early whether a folder can be written to."""

import uuid

from tfrecord_kit.storage import join, storage_for


def check_writable(folder: str) -> None:
    storage, probe = storage_for(folder), join(folder, f".tfrk-probe-{uuid.uuid4().hex}")
    storage.write(probe, b"")
    storage.delete(probe)
