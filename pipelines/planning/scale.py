"""Finds the scale of a dataset's deep images, by reading them before anything is written."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pipelines.job.context import NO_SOURCE_NAME, Job
from pipelines.planning.rows import Row, of_type
from pipelines.source_image import read_file
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import DataError, StorageError, option
from tfrecord_kit.images import SNIFF_BYTES, RejectedImage, may_be_deep
from tfrecord_kit.images.scale import Extent, NoScaleError, find_range, merged
from tfrecord_kit.storage import is_remote, storage_for

PARTITIONS_AT_ONCE = 64


class Survey(NamedTuple):
    """One partition's images that may be deep, or once they are read, their values."""

    rows: list[Row]
    extents: list[Extent]


def plan_survey(rows: list[Row], job: Job) -> Iterator[tuple[int, Survey]]:
    options = job.options
    if job.encoder.value_range != () or options.stretch or options.dry_run:
        return
    unread = [
        row
        for row in rows
        if not row.id.lower().endswith((".jpg", ".jpeg"))
        and not (row.ignored or row.rejected or row.origin)
    ]
    if unread:
        yield 0, Survey(unread, [])


def run_surveys(elements: list[tuple[int, Any]], *, job: Job) -> Iterator[tuple[int, Any]]:
    """Other elements pass through."""
    yield from (element for element in elements if not isinstance(element[1], Survey))
    if parts := [value.rows for _, value in elements if isinstance(value, Survey)]:
        threads = job.threads() + storage_for(parts[0][0].path).parallel_requests - 1
        for extents in ordered_map(partial(_extents, job=job), parts, threads=threads):
            if extents:
                yield 0, Survey([], extents)


def with_scale(job: Job, values: list[Any]) -> Job:
    """The job, with the range that suits the surveys among `values`."""
    extents = [e for survey in of_type(Survey, values) for e in survey.extents]
    if not extents:
        return job
    try:
        return replace(job, encoder=replace(job.encoder, value_range=find_range(extents)))
    except NoScaleError as error:
        raise DataError(
            f"{NO_SOURCE_NAME}: {error}. Give black and white with {option('value_range')}, or "
            f"scale each image by itself with {option('stretch', True)}."
        ) from None


def _extents(rows: list[Row], job: Job) -> list[Extent]:
    """Only a local file's header is cheap to read. Elsewhere the first image speaks for the rest.

    Partitions are random, so that is still a large sample. The writer checks every image.
    """
    encoder, extents = job.encoder, list[Extent]()
    are_files = encoder.loader.load is read_file
    for row in rows:
        job.monitor.check_running()
        with suppress(RejectedImage, OSError, StorageError):  # The writer will retry, or report it.
            if not are_files or may_be_deep(_first_bytes(row.path)):
                extents += filter(None, [encoder.deep_extent(row.image())])
            if not extents and (not are_files or is_remote(row.path)):
                break
    return merged(extents)


def _first_bytes(path: str) -> bytes:
    return storage_for(path).read(path, length=SNIFF_BYTES)
