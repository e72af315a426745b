"""The transforms that list a source as `SourceImage`s."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam

from pipelines.labels.join import (
    LabelFile,
    join_partition,
    label_file_warning,
    partition_by_name,
    read_labels,
)
from pipelines.options import ShardOptions, check_task
from pipelines.runners.results import hide_expected_tracebacks
from pipelines.runners.steps import Spread, apply, apply_to_batches, monitor_of, start
from pipelines.sources.folders import ImageFolder
from pipelines.sources.layout import divide
from pipelines.sources.opened import OpenedSource, read_part
from pipelines.sources.packed.archives import ImageArchive, list_archive
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.manifest import Task
from tfrecord_kit.storage import absolute, storage_for

_FILES_PER_BATCH = 50_000
_FOLDERS_PER_BATCH = 32


Table = LabelFile | str | os.PathLike[str]


def label_files(labels: Table | Sequence[Table] | None) -> list[LabelFile]:
    tables = [labels] if isinstance(labels, LabelFile | str | os.PathLike) else labels or ()
    return [table if isinstance(table, LabelFile) else LabelFile(table) for table in tables]


class ListImages(beam.PTransform):
    """Lists a folder as one `SourceImage` for each file, the ignored ones included.

    Labels come from `labels`, or else from the sub-folders. Name as `exclude` a folder that is
    no part of the source, such as the destination. `classes` lists the names that are classes
    whatever they look like, such as NA in a label file, or a folder called seg_train. `task` says
    how to read the label file, and must be that of the `ShardOptions`.
    """

    def __init__(
        self,
        src: str | os.PathLike[str],
        *,
        labels: Table | Sequence[Table] | None = None,
        exclude: str | os.PathLike[str] | None = None,
        classes: Sequence[str] | None = None,
        task: Task | None = None,
    ) -> None:
        super().__init__()
        check_task(task)
        self._task = task
        self._src = absolute(src)
        self._exclude = None if exclude is None else absolute(exclude)
        self._classes = classes
        self._labels = [replace(table, path=absolute(table.path)) for table in label_files(labels)]

    def _files(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        entry = storage_for(self._src).stat(self._src)
        if entry is None or not entry.is_dir:
            cause = "this is no folder" if entry else "there is no such folder"
            raise DataError(f"{self._src}: {cause}. Give the folder that holds the images.")
        folder = ImageFolder(root=self._src, dest=self._exclude)
        return (
            start(root, folder)
            | "Divide" >> apply(divide, has_label_file=bool(self._labels), classes=self._classes)
            | Spread()
            | "List" >> apply_to_batches(folder.list_images, batch_size=_FOLDERS_PER_BATCH)
        )

    def _check_read_for(self, task: Task | None) -> None:
        listed, written = self._task or "classification", task or "classification"
        if self._labels and listed != written:
            raise OptionError(
                f"{self._labels[0].path}: ListImages reads it for the task {listed!r}, but "
                f"ShardOptions has the task {written!r}. Give both the same task=."
            )

    def expand(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        hide_expected_tracebacks()
        images = self._files(root)
        if not self._labels:
            return images
        tables = start(root, self._labels, "StartLabels") | "EachTable" >> apply(iter)
        rows = tables | "ReadLabels" >> apply(read_labels, classes=self._classes, task=self._task)
        return (
            (images, rows)
            | beam.Flatten()
            | "KeyByName" >> apply_to_batches(partition_by_name, batch_size=_FILES_PER_BATCH)
            | "GroupByName" >> beam.GroupByKey()
            | "Join"
            >> apply(
                join_partition,
                src=self._src,
                label_file=self._labels[0].path,
                warning=label_file_warning(self._labels[0], self._task),
            )
        )


class ListArchive(ListImages):
    """As `ListImages`, for a zip or a tar. One worker lists it, and the images need its loader."""

    def __init__(self, archive: ImageArchive, src: str, **options: Any) -> None:
        super().__init__(src, **options)
        self._archive = archive

    def _files(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        return start(root, self._archive) | "List" >> apply(
            list_archive,
            has_label_file=bool(self._labels),
            classes=self._classes,
            monitor=monitor_of(root.pipeline),
        )


class ListParts(beam.PTransform):
    """Lists any source but a folder, with its parts spread over the workers."""

    def __init__(self, source: OpenedSource) -> None:
        super().__init__()
        self._source = source

    def expand(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        parts = start(root, self._source.parts) | "Each" >> apply(iter) | Spread()
        return parts | "List" >> apply(
            read_part, list_part=self._source.list_part, monitor=monitor_of(root.pipeline)
        )


def check_same_task(images: beam.PCollection, options: ShardOptions) -> None:
    """Only of images that come straight from a listing: a step between may convert the labels."""
    step = images.producer
    while step and not isinstance(step.transform, ListImages):
        step = step.parent
    if step:
        step.transform._check_read_for(options.task)  # noqa: SLF001
