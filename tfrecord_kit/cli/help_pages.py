"""The layout of `--help`: flags under headings, and examples at the end."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

import click


def examples(*commands: str) -> str:
    """A command's `epilog`."""
    heading = "Example:" if len(commands) == 1 else "Examples:"
    # After \b, click leaves the lines as they are.
    return f"\b\n{heading}\n" + indent("\n".join(commands), "  ")


class SectionedCommand(click.Command):
    """A command whose flags are under headings. `sections` gives each one's, with spaces between.

    It may name flags that this command lacks, so that related commands can share it.
    """

    def __init__(self, *args: Any, sections: Mapping[str, str], **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        unlisted = {
            option.opts[0]: row
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx))
        }
        for heading, flags in self.sections.items():
            if rows := [unlisted.pop(flag) for flag in flags.split() if flag in unlisted]:
                with formatter.section(heading):
                    formatter.write_dl(rows)
        with formatter.section("Other options"):
            formatter.write_dl(list(unlisted.values()))
