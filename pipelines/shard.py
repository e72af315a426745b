"""A function for each source, which runs it into `WriteImageShards` and waits for the job.

Each imports its source late, so that a folder of images starts without the others.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import apache_beam as beam

from pipelines.job.destination import Destination
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.label_file import LabelFile
from pipelines.listing import ListArchive, ListPages, ListParts, Table, label_files
from pipelines.options import ShardOptions
from pipelines.runners.beam_internals import shorten_sampler_waits
from pipelines.runners.beam_options import parse_beam_options, runner_name, runs_in_this_process
from pipelines.runners.results import plain_errors, run_and_fetch, watching_receipts
from pipelines.runners.steps import monitor_of
from pipelines.source_image import Loader
from pipelines.sources.exported import finished_export, with_export_defaults
from pipelines.sources.opened import OpenedSource
from pipelines.sources.packed.archives import find_archive
from pipelines.sources.packed.scratch import Scratch
from pipelines.summary import ShardSummary
from pipelines.transforms import WriteImageShards
from tfrecord_kit.common.checks import wrong_option
from tfrecord_kit.dataset.record_files import PathOrPaths
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.storage import absolute, base_name, parent

if TYPE_CHECKING:
    from pipelines.sources.annotated.download import Download


def shard_images(
    src: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    labels: Table | Sequence[Table] | None = None,
    columns: Sequence[str] = (),
    text_encoding: str | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """Turns `src`, a folder of images or a zip or tar of one, into a dataset in `dest`.

    `options` are `ShardOptions`' fields. Returns None only if `beam_args` ask for a job that isn't
    run or awaited, such as a template.
    """
    src, dest = absolute(src), absolute(dest)
    if src == dest:
        raise OptionError(f"{dest}: this is the source too. Choose a new folder for the dataset.")
    settings = job_settings(dest, options)
    scratch = Scratch(dest, settings)
    archive = find_archive(src, scratch, text_encoding)
    tables = [
        replace(
            table,
            path=archive.locate(table.path) if archive and table.path else table.path,
            columns=columns or table.columns,
            text_encoding=text_encoding or table.text_encoding,
        )
        for table in label_files(labels) or [LabelFile()]
    ]
    loader = archive.loader() if archive else None
    if notes := None if archive else finished_export(src, "images"):
        tables, settings = with_export_defaults(src, notes, tables, settings)
        loader = Loader(channels=3 if settings.encoding == "raw" else notes.channels)
    if columns and tables[0].path == "":
        raise OptionError(
            f"{option('columns')} come from a label file, so give {option('labels')} too."
        )
    if LABEL_KINDS[settings.task].is_spatial:
        options |= {"text_encoding": text_encoding, "beam_args": beam_args, "progress": progress}
        return _shard_box_tables(src, dest, tables, options)
    listing: dict[str, Any] = {"labels": tables, "exclude": dest}
    listing |= {"classes": settings.classes, "task": settings.task}
    with scratch.reserved():
        return run_sharding(
            ListArchive(archive, src, **listing) if archive else ListPages(src, **listing),
            dest,
            replace(settings, name=settings.name or (archive.name if archive else base_name(src))),
            loader=loader,
            reads=[src, *(absolute(table.path) for table in tables if table.path)],
            beam_args=beam_args,
            progress=progress,
        )


def shard_mnist(
    dest: str | os.PathLike[str],
    *,
    source: str | os.PathLike[str] | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """Writes the IDX files in the folder or at the URL `source`, or else downloads MNIST.

    `options` are `ShardOptions`' fields. `classes` names the labels 0, 1, 2 and so on.
    """
    from pipelines.sources.mnist import open_mnist

    settings = job_settings(dest, options)
    with open_mnist(source, settings) as digits:
        return shard_opened(digits, dest, beam_args, progress, is_benchmark=True)


def shard_tfds(
    dataset: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    data_dir: str | os.PathLike[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    columns: Sequence[str] = (),
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """`dataset` is a name such as "cifar10:3.*.*", or the folder of a prepared version.

    TFDS prepares it first if need be. `options` are `ShardOptions`' fields.
    """
    from pipelines.sources.tfds import open_tfds

    settings, dest = job_settings(dest, options), absolute(dest)
    source = open_tfds(
        dataset,
        settings,
        dest=dest,
        data_dir=data_dir,
        image_key=image_key,
        label_key=label_key,
        columns=columns,
    )
    return shard_opened(source, dest, beam_args, progress, is_benchmark=True)


def shard_records(
    src: PathOrPaths,
    dest: str | os.PathLike[str],
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    columns: Sequence[str] = (),
    split: str | Sequence[str] | None = None,
    keep_classes: Sequence[str] = (),
    per_class: int | None = None,
    drop_ids: str | os.PathLike[str] | Iterable[str] | None = None,
    drop_similar: bool = False,
    text_encoding: str | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """Writes anew what `open_dataset` opens as `src`, with its ids and all its features.

    `drop_ids` is a file of ids, or the ids themselves. `options` are `ShardOptions`' fields.
    """
    from pipelines.sources.records import open_records
    from pipelines.sources.selection import Selection
    from tfrecord_kit.dataset.opening import open_stored

    selection = Selection(
        split=split,
        keep_classes=keep_classes,
        per_class=per_class,
        drop_ids=drop_ids,
        drop_similar=drop_similar,
        text_encoding=text_encoding,
    )
    stored, dest = open_stored(src, image_key=image_key, label_key=label_key), absolute(dest)
    if dest in {stored.root, *(parent(shard.path) for shard in stored.shards)}:
        raise OptionError(f"{dest}: this is the source too. Choose a new folder for the dataset.")
    open_source = partial(open_records, stored, selection, columns, progress=progress)
    return _shard_packed(open_source, dest, options, beam_args, progress)


def shard_webdataset(
    src: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    image_key: str | None = None,
    label_key: str | Sequence[str] | None = None,
    columns: Sequence[str] = (),
    group_column: str | None = None,
    split_column: str | None = None,
    text_encoding: str | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """`src` is a tar, a folder of tars, a glob, or a range such as "train-{000..127}.tar".

    `options` are `ShardOptions`' fields.
    """
    from pipelines.sources.packed.fields import FieldChoices
    from pipelines.sources.packed.webdataset import open_webdataset

    choices = FieldChoices(image_key, label_key, columns, group_column, split_column)
    open_source = partial(open_webdataset, absolute(src), choices, encoding=text_encoding)
    return _shard_packed(open_source, absolute(dest), options, beam_args, progress)


def shard_parquet(
    src: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    image_key: str | None = None,
    label_key: str | Sequence[str] | None = None,
    columns: Sequence[str] = (),
    group_column: str | None = None,
    split_column: str | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """`src` is a Parquet file, a folder of them or a glob. `options` are `ShardOptions`' fields."""
    from pipelines.sources.packed.fields import FieldChoices
    from pipelines.sources.packed.parquet import open_parquet

    choices = FieldChoices(image_key, label_key, columns, group_column, split_column)
    open_source = partial(open_parquet, absolute(src), choices)
    return _shard_packed(open_source, absolute(dest), options, beam_args, progress)


def _shard_box_tables(
    src: str, dest: str, tables: Sequence[LabelFile], options: dict[str, Any]
) -> ShardSummary | None:
    from pipelines.sources.annotated.box_table import import_box_tables

    if LABEL_KINDS[options["task"]].has_masks or not all(table.path for table in tables):
        raise OptionError(
            f"{option('task', 'detection')} needs {option('labels')}, a table with a row for each "
            "box. For other boxes and for masks, use `tfrk shard coco`, `voc`, `yolo` or `masks`."
        )
    located = [replace(table, path=absolute(str(table.path))) for table in tables]
    importer = partial(import_box_tables, tables=located)
    return shard_download(importer, ["detection"], src, dest, **options)


def shard_download(
    importer: Callable[["Download"], None],
    tasks: Sequence[str],
    src: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    annotations: str | os.PathLike[str] | None = None,
    text_encoding: str | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
    """Runs an importer of boxes or masks. The first of its `tasks` is the default."""
    from pipelines.sources.annotated.opening import open_download

    src, dest, task = absolute(src), absolute(dest), options.get("task") or tasks[0]
    if task not in tasks:
        raise wrong_option("task", f"{' or '.join(tasks)} for this format", task)
    finished_export(src)
    settings = job_settings(dest, options | {"task": task})
    with open_download(
        src, dest, settings, images=images, annotations=annotations, encoding=text_encoding
    ) as download:
        importer(download)
        archive = download.whole.archive
        source = download.opened(archive.name if archive else base_name(download.whole.root))
    scratch = download.scratch
    del download  # Its listings take more memory than the whole job does.
    with scratch.reserved():
        return shard_opened(source, dest, beam_args, progress)


def _shard_packed(
    open_source: Callable[[ShardOptions, Scratch], OpenedSource],
    dest: str,
    options: dict[str, Any],
    beam_args: Sequence[str],
    progress: bool,
) -> ShardSummary | None:
    settings = job_settings(dest, options)
    scratch = Scratch(dest, settings)
    source = open_source(settings, scratch)
    with scratch.reserved():
        return shard_opened(source, dest, beam_args, progress)


def job_settings(dest: str | os.PathLike[str], options: dict[str, Any]) -> ShardOptions:
    """The job's options. An updated dataset keeps its name, whatever the source is called now."""
    settings = ShardOptions(**options)
    base = Destination(absolute(dest)).look().manifest  # Refuses a wrong folder before any reading.
    if base and settings.update:
        return replace(settings, name=settings.name or base.name)
    return settings


def shard_opened(
    source: OpenedSource,
    dest: str | os.PathLike[str],
    beam_args: Sequence[str],
    progress: bool,
    *,
    is_benchmark: bool = False,
) -> ShardSummary | None:
    return run_sharding(
        ListParts(source),
        dest,
        source.options,
        loader=source.loader,
        is_benchmark=is_benchmark,
        reads=source.reads,
        beam_args=beam_args,
        progress=progress,
    )


def run_sharding(
    source: beam.PTransform,
    dest: str | os.PathLike[str],
    options: ShardOptions,
    *,
    loader: Loader | None = None,
    is_benchmark: bool = False,
    reads: Sequence[str] = (),
    beam_args: Sequence[str] = (),
    progress: bool = False,
) -> ShardSummary | None:
    """`reads` are the paths that the workers must reach, the source itself first."""
    dest = absolute(dest)
    beam_options = parse_beam_options(beam_args)
    with ExitStack() as stack:
        if "dataflow" in runner_name(beam_options):
            from pipelines.runners.dataflow import prepared

            stack.enter_context(prepared(beam_options, [*reads, dest]))
        stack.enter_context(plain_errors(source=reads[0] if reads else dest))
        try:
            pipeline = beam.Pipeline(options=beam_options)
        except ValueError as error:
            raise OptionError(f"Beam refused the options after `--`: {error}") from error
        stack.callback(shutil.rmtree, pipeline.local_tempdir, ignore_errors=True)
        shorten_sampler_waits(pipeline)
        monitor = monitor_of(pipeline, show_progress=progress)
        stack.callback(monitor.stop)
        write = WriteImageShards(dest, options, loader=loader, is_benchmark=is_benchmark)
        summaries = pipeline | source | write
        if progress and not runs_in_this_process(pipeline):
            stack.enter_context(watching_receipts(Destination(dest)))
        return run_and_fetch(summaries)
