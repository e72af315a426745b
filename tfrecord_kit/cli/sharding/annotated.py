"""`tfrk shard coco`, `voc`, `yolo` and `masks`."""

from collections.abc import Callable
from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.sharding.options import SECTIONS, columns_option, shard_options
from tfrecord_kit.cli.sharding.start import run_job


def _command(example: str) -> Callable[[Callable[..., None]], click.Command]:
    decorators = (
        click.argument("src"),
        click.argument("dest"),
        click.option("--images", metavar="DIR", help="Where the images are, if SRC doesn't say."),
        click.option(
            "--annotations", metavar="PATH", help="Their file or folder, if SRC doesn't say."
        ),
        click.option(
            "--before-exif",
            is_flag=True,
            help="The annotations were drawn on images that EXIF hadn't turned upright.",
        ),
        shard_options,
    )

    def decorate(function: Callable[..., None]) -> click.Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        settings: dict[str, Any] = {"sections": SECTIONS, "epilog": examples(example)}
        return click.command(cls=SectionedCommand, **settings)(function)

    return decorate


@_command("tfrk shard coco downloads/coco out/coco --short-side 640")
@click.option(
    "--group-column", metavar="KEY", help="Keep images that agree in this field in one split."
)
@columns_option
def coco(**options: Any) -> None:
    """Write a dataset from COCO's JSON.

    SRC is the folder or archive as it was downloaded. Its boxes and captions go to the folder
    DEST. With --task segmentation, its polygons and RLE are painted into masks instead.
    """
    run_job(lambda pipelines: pipelines.shard_coco, options, options["text_encoding"])


@_command("tfrk shard voc VOCtrainval_11-May-2012.tar out/voc")
def voc(**options: Any) -> None:
    """Write a dataset from Pascal VOC's XML files.

    SRC is the folder or archive as it was downloaded. Its boxes go to the folder DEST or, with
    --task segmentation, the masks in SegmentationClass.
    """
    run_job(lambda pipelines: pipelines.shard_voc, options, options["text_encoding"])


@_command("tfrk shard yolo signs.zip out/signs --resize 640")
def yolo(**options: Any) -> None:
    """Write a dataset from YOLO's text files.

    SRC is the folder or archive as it was downloaded, and its boxes go to the folder DEST. The
    class names come from data.yaml, classes.txt or --classes.
    """
    run_job(lambda pipelines: pipelines.shard_yolo, options, options["text_encoding"])


@_command("tfrk shard masks downloads/roads out/roads --val-fraction 0.2")
def masks(**options: Any) -> None:
    """Write a dataset from images and their masks.

    SRC is a folder or archive in which a.jpg has a mask such as masks/a.png, a_mask.png or a.png.
    Both go to the folder DEST. In --classes, a line such as `1,road` or `road,128,64,128` names a
    value or a colour.
    """
    run_job(lambda pipelines: pipelines.shard_masks, options, options["text_encoding"])
