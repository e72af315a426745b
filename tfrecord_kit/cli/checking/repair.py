"""`tfrk repair`: a copy without the damage."""

import click

from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import json_option, show, show_json, warn
from tfrecord_kit.common.text import plural


@click.command(epilog=examples("tfrk repair out/photos out/photos-repaired"))
@click.argument("path")
@click.argument("dest")
@click.option("--decode", is_flag=True, help="Also leave out images that don't decode.")
@click.option(
    "--drop-misfits",
    is_flag=True,
    help="Also leave out intact records whose features are unlike most others'.",
)
@json_option
def repair(path: str, dest: str, decode: bool, drop_misfits: bool, as_json: bool) -> None:
    """Copy the intact records to a new dataset.

    PATH is a dataset, a file, a folder or a quoted glob, and is never changed. DEST is a new or
    empty folder.
    """
    from tfrecord_kit.checking.repair.repairing import repair_records

    report = repair_records(path, dest, decode=decode, drop_misfits=drop_misfits, progress=True)
    if as_json:
        show_json(report.as_json())
        return
    for warning in report.warnings:
        warn(warning)
    for line in report.losses.lines():
        show(line)
    lost = f"{report.lost:,}" + ("" if report.lost_is_exact else " that could be counted")
    show(f"Kept {plural(report.kept, 'record')} in {dest}, and lost {lost}.")
