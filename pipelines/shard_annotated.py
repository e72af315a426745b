"""A function for each format of boxes and masks, which writes a download as it came."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pipelines.labels.label_file import LabelFile
from pipelines.shard import job_settings, shard_opened
from pipelines.sources.annotated.box_table import import_box_tables
from pipelines.sources.annotated.coco import import_coco
from pipelines.sources.annotated.download import Download
from pipelines.sources.annotated.masks import import_masks
from pipelines.sources.annotated.opening import Path, open_download
from pipelines.sources.annotated.voc import import_voc
from pipelines.sources.annotated.yolo import import_yolo
from pipelines.sources.exported import finished_export
from pipelines.summary import ShardSummary
from tfrecord_kit.common.checks import wrong_option
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.storage import absolute, base_name

_BOXES, _MASKS = "detection", "segmentation"


def shard_coco(
    src: Path,
    dest: Path,
    *,
    group_column: str | None = None,
    columns: Sequence[str] = (),
    **options: Any,
) -> ShardSummary | None:
    """Writes COCO's boxes and captions or, with `task="segmentation"`, its polygons as masks.

    `group_column` and `columns` are fields of its images. `options` are as for `shard_masks`.
    """
    importer = partial(import_coco, group_column=group_column, columns=columns)
    return _shard(importer, (_BOXES, _MASKS), src, dest, **options)


def shard_voc(src: Path, dest: Path, **options: Any) -> ShardSummary | None:
    """Writes Pascal VOC's boxes or, with `task="segmentation"`, its masks. See `shard_masks`."""
    return _shard(import_voc, (_BOXES, _MASKS), src, dest, **options)


def shard_yolo(src: Path, dest: Path, **options: Any) -> ShardSummary | None:
    """Writes the boxes of YOLO's text files. `options` are as for `shard_masks`."""
    return _shard(import_yolo, (_BOXES,), src, dest, **options)


def shard_masks(src: Path, dest: Path, **options: Any) -> ShardSummary | None:
    """Writes the images of a folder or archive with their masks.

    `options` are `ShardOptions`' fields, `text_encoding`, `beam_args` and `progress`, and the
    paths `images` and `annotations` for a layout that doesn't say where those are.
    """
    return _shard(import_masks, (_MASKS,), src, dest, **options)


def shard_box_tables(
    src: str, dest: str, tables: Sequence[LabelFile], **options: Any
) -> ShardSummary | None:
    """What `shard_images` does for boxes."""
    if options["task"] != _BOXES or not all(table.path for table in tables):
        raise OptionError(
            f"{option('task', _BOXES)} needs {option('labels')}, a table with a row for each box. "
            "For other boxes and for masks, use `tfrk shard coco`, `voc`, `yolo` or `masks`."
        )
    located = [replace(table, path=absolute(str(table.path))) for table in tables]
    return _shard(partial(import_box_tables, tables=located), (_BOXES,), src, dest, **options)


def _shard(
    importer: Callable[[Download], None],
    tasks: Sequence[str],
    src: Path,
    dest: Path,
    *,
    images: Path | None = None,
    annotations: Path | None = None,
    text_encoding: str | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = False,
    **options: Any,
) -> ShardSummary | None:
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
        with download.scratch.reserved():
            return shard_opened(source, dest, beam_args, progress)
