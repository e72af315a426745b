"""All that the manual names exists: pages, headings, commands, flags and public names."""

import importlib
import re
from itertools import takewhile

import click
import pytest

from tests.manual.pages import DOCS, README, ROOT, commands_in
from tfrecord_kit.cli.main import tfrk

CODE_FOLDERS = ("tfrecord_kit", "pipelines", "trainers", "benchmarks", "examples", "fuzz")
each_page = pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_in(page):
    return re.findall(r"\]\((?!http)([^)]+)\)", prose_of(page))


def leads_somewhere(link, start):
    """`start` is the file that holds the link. Anchors are made as GitHub makes them."""
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@each_page
def test_a_pages_links_lead_to_a_file_and_a_heading(page):
    assert [link for link in links_in(page) if not leads_somewhere(link, page)] == []


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in DOCS} - set(links_in(README)) == set()


def test_the_pages_that_the_code_names_exist():
    named = {
        link
        for folder in CODE_FOLDERS
        for path in (ROOT / folder).rglob("*.py")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }

    assert "docs/cloud.md" in named
    assert [link for link in named if not leads_somewhere(link, README)] == []


@each_page
def test_a_pages_commands_and_flags_exist(page):
    text = page.read_text()
    quoted = "\n".join(re.findall(r"`(tfrk [^`\n]*)`", text))
    for line in commands_in(f"{text}\n{quoted}"):
        command, words = tfrk, list(takewhile(lambda word: word != "--", line))
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
            assert command, line
        known = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
        flags = {word.split("=")[0] for word in words if word.startswith("--")}
        assert flags <= known | {"--help"}, line


@pytest.mark.parametrize(
    "package",
    ["tfrecord_kit", "tfrecord_kit.augment", "tfrecord_kit.frameworks", "pipelines", "trainers"],
)
def test_the_api_page_lists_the_public_names_and_no_others(package):
    section = (ROOT / "docs" / "api.md").read_text().split(f"## `{package}`")[1].split("\n## ")[0]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)
    listed = re.findall(r"^\| `(\w+)", table[0], re.M) if table else re.findall(r"`(\w+)`", section)
    module = importlib.import_module(package)

    assert sorted(listed) == sorted(module.__all__)
    assert all(getattr(module, name) for name in listed)
