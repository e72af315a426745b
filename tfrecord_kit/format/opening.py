"""Tells a dataset with a manifest from an unfinished one and from other people's records."""

import os

from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import Manifest, find_manifest
from tfrecord_kit.storage import absolute, base_name, join, parent, storage_for


def own_manifest(path: str | os.PathLike[str]) -> tuple[str, Manifest] | None:
    """The folder and manifest of the dataset at `path`, or None if it has no manifest."""
    folder = absolute(path)
    if base_name(folder) == naming.MANIFEST:
        folder = parent(folder)
    if os.path.isfile(folder):
        return None
    if manifest := find_manifest(folder):
        return folder, manifest
    if any(storage_for(folder).list_dir(join(folder, naming.WORK_FOLDER))):
        raise DataError(
            f"{folder}: the dataset is unfinished; run the same command again to finish it."
        )
    return None
