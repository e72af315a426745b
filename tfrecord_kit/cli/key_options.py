"""The flags that name the features of other people's records."""

from typing import Any

import click


def key_options(command: Any) -> Any:
    for flag, what in (("--label-key", "the label, or '' for none"), ("--image-key", "the image")):
        text = f"The feature that holds {what}.  [default: found by its name]"
        command = click.option(flag, metavar="KEY", help=text)(command)
    return command
