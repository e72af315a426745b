"""`tfrk verify`: every problem of a dataset."""

import click

from tfrecord_kit.cli.checking.grid_flag import png_name
from tfrecord_kit.cli.checking.split_flag import split_option
from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import json_option, remark, show, show_json


@click.command(
    epilog=examples(
        "tfrk verify out/photos --decode", "tfrk verify out/photos --similar --grid copies.png"
    )
)
@click.argument("path")
@click.option(
    "--quick", is_flag=True, help="Check only the files' sizes, and in a bucket their checksums."
)
@click.option("--decode", is_flag=True, help="Decode every image too.")
@click.option(
    "--similar",
    is_flag=True,
    help="Find images that were resized or saved again. In two splits, they are a problem.",
)
@click.option(
    "--grid", metavar="OUT.png", callback=png_name, help="Draw the groups that --similar finds."
)
@split_option
@json_option
def verify(
    path: str,
    quick: bool,
    decode: bool,
    similar: bool,
    grid: str | None,
    split: str | None,
    as_json: bool,
) -> None:
    """Check every record, and list all damage.

    PATH is a dataset, a file, a folder or a quoted glob, local or in a bucket. The exit status is 1
    if there is a problem; warnings leave it at 0.
    """
    if quick and (decode or similar):
        flag = "--decode" if decode else "--similar"
        raise click.UsageError(f"--quick reads no shard, so it can't go with {flag}.")
    if grid and not similar:
        raise click.UsageError("--grid draws the near copies, so it needs --similar.")
    from tfrecord_kit.checking.verify.verifying import verify_records

    report = verify_records(
        path, split=split, quick=quick, decode=decode, similar=similar, grid=grid, progress=True
    )
    if grid:
        remark(
            f"Drew the near copies in {grid}" if report.similar else f"Nothing to draw in {grid}"
        )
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
