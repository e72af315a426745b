"""The transforms that list a source as `SourceImage`s."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam

from pipelines.job.monitor import JobMonitor
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.label_file import LabelFile
from pipelines.options import ShardOptions, check_task
from pipelines.runners.results import hide_expected_tracebacks
from pipelines.runners.steps import Spread, apply, apply_to_batches, monitor_of, start
from pipelines.source_image import SourceImage
from pipelines.sources.folders import ImageFolder, ListingTask
from pipelines.sources.join import FILES_PER_BATCH, Join, partition_by_name
from pipelines.sources.label_tables import SourceTable, named_tables, own_tables
from pipelines.sources.layout import divide
from pipelines.sources.opened import OpenedSource, read_part
from pipelines.sources.other_commands import check_has_no_annotations
from pipelines.sources.packed.archives import ImageArchive, list_archive, open_archive
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.features import Task
from tfrecord_kit.storage import absolute, storage_for

_FOLDERS_PER_BATCH = 32


Table = LabelFile | str | os.PathLike[str]


def label_files(labels: Table | Sequence[Table] | None) -> list[LabelFile]:
    tables = [labels] if isinstance(labels, LabelFile | str | os.PathLike) else labels or ()
    return [table if isinstance(table, LabelFile) else LabelFile(table) for table in tables]


class ListImages(beam.PTransform):
    """Lists a folder as one `SourceImage` for each file, the ignored ones included.

    Labels come from `labels`, or else from the source's own tables, such as metadata.csv, or else
    from the sub-folders, which `labels=""` asks for. Name as `exclude` a folder that is no part
    of the source, such as the destination. `classes` lists the names that are classes whatever
    they look like, such as NA in a label file, or a folder called seg_train. `task` says how to
    read the label files, and must be that of the `ShardOptions`.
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
        files = [replace(f, path=f.path and absolute(f.path)) for f in label_files(labels)]
        # How to read the source's own tables. None where the user has named others, or none.
        self._choices = None if any(f.path is not None for f in files) else [*files, LabelFile()][0]
        self._named, self._tables = files, list[SourceTable]()

    def _lister(self, folder: ImageFolder) -> Callable[[list[ListingTask]], Iterable[Any]]:
        return folder.list_images

    def _files(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        storage = storage_for(self._src)
        entry = storage.stat(self._src)
        if entry is None or not entry.is_dir:
            cause = "this is no folder" if entry else "there is no such folder"
            cause = cause if storage.can_list else "a web server can't list a folder"
            raise DataError(f"{self._src}: {cause}. Give the folder that holds the images.")
        folder = ImageFolder(root=self._src, dest=self._exclude)
        if self._choices and not self._classes:
            check_has_no_annotations(folder)
        warnings: tuple[str, ...] = ()
        if self._choices:
            self._tables, warnings = own_tables(
                self._choices, self._task, src=self._src, folder=folder, has_file=storage.stat
            )
        return (
            start(root, folder)
            | "Divide"
            >> apply(
                _tasks,
                has_label_file=bool(self._tables),
                classes=self._classes,
                own_lists=self._choices and replace(self._choices, path=self._src),
                warnings=warnings,
            )
            | Spread()
            | "List" >> apply_to_batches(self._lister(folder), batch_size=_FOLDERS_PER_BATCH)
        )

    def _check_read_for(self, task: Task | None) -> None:
        listed, written = LABEL_KINDS[self._task].task, LABEL_KINDS[task].task
        if self._tables and listed != written:
            raise OptionError(
                f"{self._tables[0].path}: ListImages reads it for the task {listed!r}, but "
                f"ShardOptions has the task {written!r}. Give both the same task=."
            )

    def expand(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        hide_expected_tracebacks()
        self._tables = named_tables(self._named, self._task)  # Once the paths have been checked.
        images = self._files(root)
        if not self._tables:
            return images
        join = Join(self._src, self._tables, self._classes, self._task)
        rows = start(root, join, "StartLabels") | "ReadLabels" >> apply(Join.read_rows)
        return (
            (images, rows)
            | beam.Flatten()
            | "KeyByName" >> apply_to_batches(partition_by_name, batch_size=FILES_PER_BATCH)
            | "GroupByName" >> beam.GroupByKey()
            | "Join" >> apply(join.label_partition)
        )


class ListPages(ListImages):
    """As `ListImages`, but in `ImagePage`s where it can. Only `WriteImageShards` takes those."""

    def _lister(self, folder: ImageFolder) -> Callable[[list[ListingTask]], Iterable[Any]]:
        return folder.list_images if self._tables else folder.list_pages


class ListArchive(ListImages):
    """As `ListImages`, for a zip or a tar. One worker lists it, and the images need its loader."""

    def __init__(self, archive: ImageArchive, src: str, **options: Any) -> None:
        super().__init__(src, **options)
        self._archive = archive

    def _files(self, root: beam.pvalue.PBegin) -> beam.PCollection:
        return start(root, self._archive) | "List" >> apply(
            _archive_images,
            src=self._src,
            has_label_file=bool(self._tables),
            choices=self._choices,
            classes=self._classes,
            task=self._task,
            monitor=monitor_of(root.pipeline),
        )


def _tasks(
    folder: ImageFolder,
    *,
    has_label_file: bool,
    classes: Sequence[str] | None,
    own_lists: LabelFile | None,
    warnings: tuple[str, ...],
) -> Iterator[ListingTask]:
    for task in divide(folder, has_label_file=has_label_file, classes=classes, own_lists=own_lists):
        yield replace(task, warnings=task.warnings + warnings)


def _archive_images(
    archive: ImageArchive,
    *,
    src: str,
    has_label_file: bool,
    choices: LabelFile | None,
    classes: Sequence[str] | None,
    task: Task | None,
    monitor: JobMonitor,
) -> Iterator[SourceImage]:
    """Only its listing shows an archive's own tables, so they are joined here too."""
    folder, warnings = open_archive(archive, monitor)
    tables: list[SourceTable] = []
    if choices and not classes:
        check_has_no_annotations(folder)
    if choices:
        tables, more = own_tables(choices, task, src=src, folder=folder, has_file=folder.member_at)
        warnings += more
    tasks = divide(
        folder,
        has_label_file=has_label_file or bool(tables),
        classes=classes,
        own_lists=choices and replace(choices, path=src),
    )
    images = list_archive(archive, folder, tasks, warnings)
    return Join(src, tables, classes, task).label_all(images) if tables else images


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
