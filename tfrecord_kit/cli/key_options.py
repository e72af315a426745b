"""The flags that name the features of other people's records."""

from typing import Any

import click

from tfrecord_kit.errors import note_flag


def _noted(_context: click.Context, flag: click.Parameter, key: str | None) -> str | None:
    note_flag(flag.opts[0])
    return key


def key_options(command: Any) -> Any:
    for flag, what in (("--label-key", "the label, or '' for none"), ("--image-key", "the image")):
        text = f"The feature that holds {what}.  [default: found by its name]"
        command = click.option(flag, metavar="KEY", callback=_noted, help=text)(command)
    return command
