"""`tfrk shard records`."""

from typing import Any

import click

from tfrecord_kit.cli.checking.split_flag import split_option
from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.key_options import key_options
from tfrecord_kit.cli.sharding.options import SECTIONS, comma_list, shard_options
from tfrecord_kit.cli.sharding.start import run_job

_CHOICES = {"Which examples": "--split --keep-classes --per-class --drop-ids --drop-similar"}


@click.command(
    cls=SectionedCommand,
    sections=_CHOICES | SECTIONS,
    epilog=examples(
        "tfrk shard records out/photos out/small --short-side 128 --per-class 100",
        "tfrk shard records 'theirs/*.tfrec' out/clean --drop-similar",
    ),
)
@click.argument("src")
@click.argument("dest")
@split_option
@click.option("--keep-classes", **comma_list("Keep only the examples of these classes."))
@click.option(
    "--per-class", type=int, metavar="K", help="Keep at most K training examples of each class."
)
@click.option("--drop-ids", metavar="FILE", help="Leave out the ids that this file's lines give.")
@click.option(
    "--drop-similar",
    is_flag=True,
    help="Keep one of each group of near copies, preferring the held-out one.",
)
@key_options
@click.option("--columns", **comma_list("Keep only these columns, or '' for none.  [default: all]"))
@shard_options
def records(**options: Any) -> None:
    """Write a dataset anew from TFRecords, ours or anybody's.

    SRC is a dataset, a TFDS folder, a file, a folder or a quoted glob, and is never changed. The
    new TFRecord files go to the folder DEST. Ids, splits, classes and all other features carry
    over, and an image that needs no change is copied.
    """
    run_job(lambda pipelines: pipelines.shard_records, options, options["text_encoding"])
