"""`--split`, for the commands that may take a part of a dataset."""

import click

split_option = click.option(
    "--split",
    metavar="NAME",
    help="Take only these splits or slices, such as 'train[:10%]+test'.  [default: all]",
)
