"""Tells a dataset with a manifest from an unfinished one and from other people's records."""

import os

from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import MAX_MANIFEST_BYTES, Manifest, find_manifest
from tfrecord_kit.storage import absolute, base_name, join, parent, storage_for


def own_manifest(path: str | os.PathLike[str]) -> tuple[str, Manifest] | None:
    """The folder and manifest of the dataset at `path`, or None if it has no manifest."""
    folder = absolute(path)
    if base_name(folder) == naming.MANIFEST:
        folder = parent(folder)
    if os.path.isfile(folder):
        return None
    try:
        if manifest := find_manifest(folder):
            return folder, manifest
    except DataError:
        if not _is_someone_elses(folder):
            raise
    if any(storage_for(folder).list_dir(join(folder, naming.WORK_FOLDER))):
        raise DataError(
            f"{folder}: the dataset is unfinished; run the same command again to finish it."
        )
    return None


def _is_someone_elses(folder: str) -> bool:
    """Whether another tool wrote manifest.json. Ours shows by its first key, or by its files."""
    storage = storage_for(folder)
    data = storage.read(join(folder, naming.MANIFEST), length=MAX_MANIFEST_BYTES)
    return b'"format_version"' not in data and not any(
        naming.build_of(base_name(entry.path)) for entry in storage.list_dir(folder)
    )
