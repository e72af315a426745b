"""A function for each format of boxes and masks, which writes a download as it came."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pipelines.shard import shard_download
from pipelines.sources.annotated.coco import import_coco
from pipelines.sources.annotated.masks import import_masks
from pipelines.sources.annotated.opening import Path
from pipelines.sources.annotated.voc import import_voc
from pipelines.sources.annotated.yolo import import_yolo
from pipelines.summary import ShardSummary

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
    return shard_download(importer, (_BOXES, _MASKS), src, dest, **options)


def shard_voc(src: Path, dest: Path, **options: Any) -> ShardSummary | None:
    """Writes Pascal VOC's boxes or, with `task="segmentation"`, its masks. See `shard_masks`."""
    return shard_download(import_voc, (_BOXES, _MASKS), src, dest, **options)


def shard_yolo(src: Path, dest: Path, **options: Any) -> ShardSummary | None:
    """Writes the boxes of YOLO's text files. `options` are as for `shard_masks`."""
    return shard_download(import_yolo, (_BOXES,), src, dest, **options)


def shard_masks(src: Path, dest: Path, **options: Any) -> ShardSummary | None:
    """Writes the images of a folder or archive with their masks.

    `options` are `ShardOptions`' fields, `text_encoding`, `beam_args` and `progress`, and the
    paths `images` and `annotations` for a layout that doesn't say where those are.
    """
    return shard_download(import_masks, (_MASKS,), src, dest, **options)
