"""`tfrk verify`: every problem of a dataset."""

import click

from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import json_option, show, show_json
from tfrecord_kit.common.text import plural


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
    problems = report.problems
    if as_json:
        show_json(report.as_json())
    else:
        for warning in report.warnings:
            show(f"Warning: {warning}")
        for line in problems.lines():
            show(line)
        show(_conclusion(problems.count, report.records, report.shards, decode=decode))
    if problems.count:
        raise SystemExit(1)


def _conclusion(problems: int, records: int | None, shards: int, *, decode: bool) -> str:
    in_shards = plural(shards, "shard")
    if records is None:
        return (
            f"Found {plural(problems, 'problem')}." if problems else f"OK: {in_shards}, not read."
        )
    if not problems:
        return f"OK: {plural(records, 'record')} in {in_shards}."
    command = "tfrk repair --decode" if decode else "tfrk repair"
    fix = f" Restore the files, or run `{command}` to copy those." if records else ""
    return f"Found {plural(problems, 'problem')}, and {plural(records, 'good record')}.{fix}"
