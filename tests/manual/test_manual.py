"""The manual's examples run, its links lead somewhere, and its API page is complete."""

import importlib
import re
import runpy
import shlex
import shutil
import sys
from itertools import islice
from pathlib import Path

import click
import pytest

from pipelines import shard_images
from tfrecord_kit.cli.main import tfrk
from tfrecord_kit.images.shapes import draw_shapes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_in(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """Holds what the examples speak of."""
    folder = tmp_path_factory.mktemp("manual")
    for name, jpeg in islice(draw_shapes(), 0, None, 12):
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "photos" / name).write_bytes(jpeg)
    shard_images(folder / "photos", folder / "out" / "flowers", resize=96, val_fraction=0.2)
    shutil.copytree(folder / "out" / "flowers", folder / "data" / "flowers")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_in(p, "python")], ids=lambda p: p.name)
def test_a_pages_python_runs_from_top_to_bottom(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    script = workplace / f"{page.stem}_page.py"
    script.write_text("\n".join(blocks_in(page, "python")) + "\nreached_the_end = True\n")

    assert runpy.run_path(str(script))["reached_the_end"]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_a_pages_links_commands_and_flags_exist(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in re.findall(
        r"^(?:\$ )?tfrk (.*)", page.read_text().replace("\\\n", ""), re.MULTILINE
    ):
        command, words = tfrk, shlex.split(line.split(" -- ")[0], comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        known = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize(
    ("name", "expected"), [("own_keras_model.py", "val_accuracy"), ("numpy_batches.py", "ring: [")]
)
def test_an_example_script_runs(name, expected, workplace, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(workplace / "out" / "flowers")])

    runpy.run_path(str(ROOT / "examples" / name))

    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    "package", ["tfrecord_kit", "tfrecord_kit.augment", "pipelines", "trainers"]
)
def test_the_api_page_lists_every_public_name(package):
    section = (ROOT / "docs" / "api.md").read_text().split(f"## `{package}`")[1].split("\n## ")[0]
    module = importlib.import_module(package)

    for name in module.__all__:
        assert getattr(module, name)
        assert re.search(rf"`{name}\b", section), name
