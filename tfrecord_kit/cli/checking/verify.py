"""`tfrk verify`: every problem of a dataset."""

import click

from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import json_option, show, show_json


@click.command(epilog=examples("tfrk verify out/photos --decode"))
@click.argument("path")
@click.option(
    "--quick", is_flag=True, help="Check only the files' sizes, and in a bucket their checksums."
)
@click.option("--decode", is_flag=True, help="Decode every image too.")
@json_option
def verify(path: str, quick: bool, decode: bool, as_json: bool) -> None:
    """Check every record, and list all damage.

    PATH is a dataset, a file, a folder or a quoted glob, local or on gs://. The exit status is 1
    if there is a problem; warnings leave it at 0.
    """
    if quick and decode:
        raise click.UsageError("--quick reads no shard, so it can't go with --decode.")
    from tfrecord_kit.checking.verify.verifying import verify_records

    report = verify_records(path, quick=quick, decode=decode, progress=True)
    if as_json:
        show_json(report.as_json())
    else:
        for warning in report.warnings:
            show(f"Warning: {warning}")
        for line in report.problems.lines():
            show(line)
        show(report.verdict(decode=decode))
    if report.problems.count:
        raise SystemExit(1)
