"""`tfrk export`: the images as files again."""

import shlex
from dataclasses import asdict

import click

from tfrecord_kit.cli.checking.split_flag import split_option
from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.key_options import key_options
from tfrecord_kit.cli.output import json_option, show, show_json, show_table, warn
from tfrecord_kit.common.text import plural


@click.command(epilog=examples("tfrk export out/photos out/photo-files"))
@click.argument("data")
@click.argument("folder", metavar="DIR")
@split_option
@key_options
@json_option
def export(data: str, folder: str, as_json: bool, **choices: str | None) -> None:
    """Write a dataset's images as files, and its labels beside them.

    DATA is a dataset, or anybody's TFRecords. DIR is a new or empty folder, which gets a folder
    for each split and class. The other features go to a table, to COCO JSON or to mask files.
    """
    from tfrecord_kit.checking.export.exporting import export_dataset

    report = export_dataset(data, folder, progress=True, **choices)
    if as_json:
        show_json(asdict(report))
        return
    for warning in report.warnings:
        warn(warning)
    show_table(("split", "images"), report.splits.items())
    count = plural(sum(report.splits.values()), "image")
    show(f"Wrote {count} to {folder}, and listed them in {report.table}.")
    show(f"To make them a dataset again: tfrk shard {report.command} {shlex.quote(folder)} DEST")
