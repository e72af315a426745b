import re
import shlex

import click
import pytest

from tests.support.cli import run
from tfrecord_kit.cli.main import tfrk


def commands_under(command, path=()):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands_under(command.get_command(None, name), (*path, name))


COMMANDS = dict(commands_under(tfrk))
each_command = pytest.mark.parametrize("path", COMMANDS, ids=lambda path: " ".join(("tfrk", *path)))


def flags_by_heading(page):
    sections = re.findall(r"^(\w.*:)\n((?:  .*\n)+)", page, re.MULTILINE)
    return {heading: re.findall(r"^  (-[\w-]+)", rows, re.MULTILINE) for heading, rows in sections}


@each_command
def test_help_ends_with_examples_that_parse(path):
    last_paragraph = run(*path, "--help").stdout.split("\n\n")[-1]
    heading, *examples = last_paragraph.replace("\\\n", "").splitlines()

    assert heading.strip() in ("Example:", "Examples:")
    assert max(map(len, last_paragraph.splitlines())) <= 80
    assert examples
    for example in examples:
        program, *words = shlex.split(example)
        assert [program, *words[: len(path)]] == ["tfrk", *path]
        named = max((known for known in COMMANDS if tuple(words[: len(known)]) == known), key=len)
        # This parses the words, and runs nothing.
        COMMANDS[named].make_context("tfrk", words[len(named) :], **tfrk.context_settings)


@each_command
def test_help_lists_each_flag_once_and_a_long_list_has_headings(path):
    sections = flags_by_heading(run(*path, "--help").stdout)
    flags = [option.opts[0] for option in COMMANDS[path].params if isinstance(option, click.Option)]

    assert sorted(flag for listed in sections.values() for flag in listed) == sorted([*flags, "-h"])
    assert max(map(len, sections.values())) <= 10
    assert set(sections.get("Other options:", ())) <= {"--json", "--debug", "-h"}


def test_every_flag_that_a_heading_names_exists():
    headings = [getattr(command, "sections", {}) for command in COMMANDS.values()]
    named = {flag for each in headings for flags in each.values() for flag in flags.split()}

    assert named - {p.opts[0] for command in COMMANDS.values() for p in command.params} == set()
