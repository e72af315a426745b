"""`tfrk shard webdataset` and `tfrk shard parquet`."""

from collections.abc import Callable
from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.sharding.options import SECTIONS, columns_option, shard_options
from tfrecord_kit.cli.sharding.start import run_job


def _field_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.argument("src"),
        click.argument("dest"),
        click.option(
            "--image-key", metavar="KEY", help="Which image to take, if there are several."
        ),
        click.option(
            "--label-key",
            metavar="KEY",
            multiple=True,
            help="The label's field, or '' for none. Repeat it for several tags or numbers.",
        ),
        click.option(
            "--group-column",
            metavar="KEY",
            help="Keep images that agree in this field in one split.",
        ),
        click.option("--split-column", metavar="KEY", help="The field of splits or fold numbers."),
        columns_option,
        shard_options,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(
    cls=SectionedCommand,
    sections=SECTIONS,
    epilog=examples("tfrk shard webdataset 'birds/train-{000..127}.tar' out/birds"),
)
@_field_options
def webdataset(**options: Any) -> None:
    """Write a dataset from the tars of a WebDataset.

    SRC is a tar, a folder of tars, or a quoted pattern such as 'train-{000..127}.tar', local or in
    a bucket. The TFRecord files go to the folder DEST. The splits come from the tars' names.
    A KEY is the ending of a sample's file, such as jpg or cls, or a key in its JSON.
    """
    run_job(lambda pipelines: pipelines.shard_webdataset, options, options["text_encoding"])


@click.command(
    cls=SectionedCommand,
    sections=SECTIONS,
    epilog=examples("tfrk shard parquet downloads/beans out/beans --short-side 256"),
)
@_field_options
def parquet(**options: Any) -> None:
    """Write a dataset from Parquet files, as on Hugging Face.

    SRC is a file, a folder or a quoted glob, local or in a bucket. The TFRecord files go to the
    folder DEST. The splits come from the files' names, and the class names from their metadata.
    A KEY is a column, with / for a nested one.
    """
    run_job(lambda pipelines: pipelines.shard_parquet, options, options.pop("text_encoding"))
