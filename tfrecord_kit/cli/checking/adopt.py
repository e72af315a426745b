"""`tfrk adopt`: a manifest and an index for other people's records."""

import math
import re
from contextlib import suppress
from typing import Any

import click

from tfrecord_kit.cli.checking.summary_text import show_summary
from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.key_options import key_options
from tfrecord_kit.cli.output import json_option, show_json, warn


def _shape(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...]:
    if text and not re.fullmatch(r"[1-9]\d{0,8}([x×,][1-9]\d{0,8}){1,2}", text.lower()):
        raise click.BadParameter(f"{text!r} is no shape. Write it like 32x32x3.")
    shape = tuple(map(int, re.findall(r"\d+", text or "")))
    if shape[2:] not in ((), (1,), (3,), (4,)):
        raise click.BadParameter("the channels come last, even with --channels-first: 1, 3 or 4.")
    return shape


def _pixel_range(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        black, white = map(float, text.split(","))
        if 0 < white - black < math.inf:
            return black, white
    raise click.BadParameter(f"{text!r} is no range. Write the lower value first, as in 0,4095.")


@click.command(
    cls=SectionedCommand,
    sections={
        "Images and labels": "--image-key --label-key --task --classes --first-label "
        "--text-encoding",
        "Pixels": "--shape --channels-first --pixel-range",
        "What is written": "--out --folds",
    },
    epilog=examples(
        "tfrk adopt records --classes names.txt",
        "tfrk adopt gs://public-bucket/flowers --out flowers-index",
    ),
)
@click.argument("path")
@key_options
@click.option(
    "--task",
    type=click.Choice(["multilabel"]),
    help="Read the labels as tags, even if the first records have only one each.",
)
@click.option(
    "--classes",
    metavar="FILE",
    help="A file with a class name on each line, in the order of the labels.",
)
@click.option(
    "--first-label",
    metavar="0|1",
    type=click.IntRange(0, 1),
    help="The label of that file's first name.  [default: found from the labels]",
)
@click.option("--text-encoding", metavar="NAME", help="The encoding of that file, such as cp1251.")
@click.option(
    "--shape",
    metavar="HxWxC",
    callback=_shape,
    help="The images' shape, if the records don't give it.",
)
@click.option(
    "--channels-first/--channels-last",
    default=None,
    help="The pixels are stored as CHW, or as HWC.  [default: found from the pixels]",
)
@click.option(
    "--pixel-range",
    metavar="BLACK,WHITE",
    callback=_pixel_range,
    help="The values of black and white, such as 0,4095.  [default: found from the pixels]",
)
@click.option(
    "--folds", metavar="K", type=click.IntRange(2), help="Deal the training files into K folds."
)
@click.option(
    "--out", metavar="DIR", help="Write the manifest and index here, and not beside the records."
)
@json_option
def adopt(
    path: str,
    task: str | None,
    classes: str | None,
    shape: tuple[int, ...],
    channels_first: bool | None,
    pixel_range: tuple[float, float] | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Index someone else's image records, where they are.

    This adds two files: a manifest with the counts and classes, and an index of where records
    start. With them the reader can shuffle fully and resume. The records aren't changed.

    PATH is a file, a folder or a quoted glob, local or in a bucket.
    """
    if options["first_label"] is not None and not classes:
        raise click.UsageError("--first-label says where a class list starts. Give --classes too.")
    from tfrecord_kit.checking.adopt import adopt_records
    from tfrecord_kit.checking.inspect.summary import summarise
    from tfrecord_kit.dataset.foreign.pixels import PixelHints
    from tfrecord_kit.format.text_file import encoding_warning
    from tfrecord_kit.storage import absolute

    hints = PixelHints(shape=shape, channels_first=channels_first, value_range=pixel_range)
    dataset, warnings = adopt_records(
        path, are_tags=bool(task), classes_file=classes, hints=hints, progress=True, **options
    )
    summary = summarise(dataset)
    warnings += summary["warnings"]
    if classes and not options["text_encoding"]:
        warnings += filter(None, [encoding_warning(absolute(classes), summary["classes"])])
    if summary["compression"]:
        warnings.append(
            "compressed shards can only stream. They now have counts, but no index, and so no "
            "block shuffle and no resuming. To get those, decompress them and adopt them again."
        )
    if summary["keys"]["label"] is None and options["label_key"] is None:
        warnings.append(
            "the records have none of the usual label keys. If they have labels, give --label-key."
        )
    (show_json if as_json else show_summary)(summary | {"warnings": warnings})
    for warning in warnings:
        warn(warning)
