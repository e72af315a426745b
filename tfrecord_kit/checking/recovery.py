"""Finds out what a dataset was when its manifest is damaged or gone."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from tfrecord_kit.checking.publishing import describe_images
from tfrecord_kit.checking.schema import Schema, image_keys_error, schema_of
from tfrecord_kit.checking.survey import Survey
from tfrecord_kit.checking.target import ShardFile, Target, UnusableManifestError, foreign_target
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import FORMAT_VERSION, MAX_MANIFEST_BYTES, Counts, Manifest
from tfrecord_kit.format.tfds_folder import tfds_classes
from tfrecord_kit.storage import base_name, join, storage_for


def target_without_manifest(error: UnusableManifestError) -> Target:
    version = re.search(r'"format_version":\s*(\d{1,9})', _manifest_text(error.folder))
    if version and int(version[1]) > FORMAT_VERSION:
        raise error  # It isn't damaged, and its records may mean something else.
    try:
        return foreign_target(error.folder)
    except DataError as cause:
        raise DataError(
            f"{cause}\nIts manifest is damaged too. If `tfrk adopt --out` wrote it, delete it and "
            "adopt the records again."
        ) from None


def one_build(target: Target) -> Target | None:
    """The target with only our shards of one build, or None if none has a name of ours."""
    by_build: dict[str, list[ShardFile]] = {}
    for file in target.files:
        if build := naming.build_of(file.name):
            by_build.setdefault(build, []).append(file)
    if not by_build:
        return None
    text = _manifest_text(target.folder)

    def merit(build: str) -> tuple[bool, int]:
        newest = max(int(file.entry.version or 0) if file.entry else 0 for file in by_build[build])
        return build in text, newest

    return replace(target, files=tuple(by_build[max(by_build, key=merit)]))


def orphan_schema(target: Target) -> Schema:
    # No class list: the label file may be damaged too, and that shouldn't cost records.
    schema = replace(schema_of(target), classes=None, size_keys=("height", "width"))
    return schema if schema.is_raw else replace(schema, formats=("jpeg", "png"))


def recovered_manifest(survey: Survey) -> Manifest:
    target = survey.target
    if survey.schema.keys is None:
        raise image_keys_error(target)
    manifest = describe_images(
        survey,
        name=base_name(target.files[0].name).partition("-")[0],
        classes=remembered_classes(target.folder, max(survey.total().labels) + 1),
    )
    rejected = old_rejects(target).count(b"\n")
    if _was_grey(target.folder) and not survey.schema.is_raw:
        manifest = replace(manifest, channels=1)
    return replace(manifest, counts=Counts(found=0, written=0, rejected=rejected))


def old_rejects(target: Target) -> bytes:
    try:
        data = storage_for(target.folder).read(join(target.folder, naming.REJECTS))
    except FileNotFoundError:
        return b""
    return data[: data.rfind(b"\n") + 1]


def remembered_classes(folder: str, at_least: int) -> tuple[str, ...]:
    """From TFDS's label file, or from what is left of the manifest; numbers for the rest."""
    names = tfds_classes(folder, "label")
    if len(names) < at_least or names == tuple(map(str, range(len(names)))):
        names = max(_classes_in(_manifest_text(folder)), names, key=len)
    return (*names, *map(str, range(len(names), at_least)))


def _was_grey(folder: str) -> bool:
    return bool(re.search(r'"channels":\s*1\b', _manifest_text(folder)))


def _classes_in(text: str) -> tuple[str, ...]:
    if match := re.search(r'"classes":\s*(?=\[)', text):
        with suppress(ValueError, RecursionError):
            return tuple(map(str, json.JSONDecoder().raw_decode(text, match.end())[0]))
    return ()


def _manifest_text(folder: str) -> str:
    try:
        data = storage_for(folder).read(join(folder, naming.MANIFEST), length=MAX_MANIFEST_BYTES)
    except FileNotFoundError:
        return ""
    return data.decode(errors="replace")
