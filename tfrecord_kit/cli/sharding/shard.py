"""`tfrk shard`: one subcommand for each kind of source."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.sharding.annotated import coco, masks, voc, yolo
from tfrecord_kit.cli.sharding.options import SECTIONS, columns_option, shard_options
from tfrecord_kit.cli.sharding.packed import parquet, webdataset
from tfrecord_kit.cli.sharding.records import records
from tfrecord_kit.cli.sharding.sources import mnist, tfds
from tfrecord_kit.cli.sharding.start import run_job


@click.group(
    commands=[coco, masks, voc, yolo, mnist, parquet, records, tfds, webdataset],
    epilog=examples("tfrk shard images photos out/photos --resize 192 --val-fraction 0.2"),
)
def shard() -> None:
    """Turn images into a dataset of TFRecord files, which are called shards.

    There is a command for each kind of source. For a folder, a zip or a tar, use `images`.
    """


@shard.command(
    cls=SectionedCommand,
    sections=SECTIONS,
    epilog=examples(
        "tfrk shard images photos out/photos --resize 192 --val-fraction 0.2",
        "tfrk shard images contest.zip out/contest --labels train.csv \\\n"
        "    --group-column patient --folds 5 --stratify",
    ),
)
@click.argument("src")
@click.argument("dest")
@click.option(
    "--labels",
    metavar="TABLE",
    multiple=True,
    help="A table of labels, or '' to go by the folders. It may be repeated.  "
    "[default: SRC's metadata.csv, metadata.jsonl or _classes.csv]",
)
@click.option(
    "--path-column", metavar="NAME", help="The table's column of image paths, by heading or number."
)
@click.option(
    "--label-column",
    metavar="NAME",
    multiple=True,
    help="The table's column of labels. Repeat it for several 0/1 columns, or several numbers.",
)
@click.option(
    "--group-column",
    metavar="NAME",
    help="Keep rows that agree in this column, such as a patient's, in one split.",
)
@click.option(
    "--split-column", metavar="NAME", help="The table's column of splits or folds, or '' for none."
)
@columns_option
@shard_options
def images(labels: tuple[str, ...], **options: Any) -> None:
    """Write a dataset from a folder, zip or tar of images.

    The images in SRC are checked, and written to TFRecord files in the folder DEST. Either path
    may be local or in a bucket, and SRC may lead into an archive, as data.zip/train does.

    The classes are SRC's sub-folders, which may lie within train/, validation/ and test/. If the
    job is stopped, run the same command again. Options after -- go to Apache Beam.
    """
    choices = ("path_column", "label_column", "group_column", "split_column", "columns")
    columns = {key: options.pop(key) for key in choices}

    def with_tables(pipelines: ModuleType) -> Callable[..., Any]:
        tables = [pipelines.LabelFile(path, **columns) for path in labels or [None]]
        return partial(pipelines.shard_images, labels=tables)

    run_job(with_tables, options, options["text_encoding"])
