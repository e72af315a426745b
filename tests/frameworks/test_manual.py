"""The examples and scripts that need the frameworks, on datasets that `tfrk` made here."""

import re
import runpy
import sys

import pytest
from PIL import Image

from tests.manual.inputs import write_inputs
from tests.manual.pages import (
    DOCS,
    FRAMEWORK_SCRIPTS,
    FRAMEWORKS_PAGE,
    README,
    ROOT,
    blocks_in,
    commands_in,
    needs_a_framework,
    run_python,
)
from tests.support.cli import run_json
from tests.support.datasets import pixels_of

for framework in ("grain", "jax", "torch", "torchdata"):
    pytest.importorskip(framework)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("manual")
    for n in range(210):
        path = home / "flowers" / f"kind{n % 3}" / f"{n}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels_of(n, n % 3)).save(path)
    run_json("shard", "images", home / "flowers", home / "out/flowers", "--val-fraction", "0.2")
    return home


@pytest.fixture
def output_of(home, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, str(home / "out/flowers")])
        runpy.run_path(str(ROOT / "examples" / name))
        return capsys.readouterr().out

    return run


def test_sharding_and_checking_need_no_tensorflow(home):
    assert run_json("verify", home / "out/flowers")["num_problems"] == 0


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_the_pages_examples_run_from_top_to_bottom(home, monkeypatch):
    monkeypatch.chdir(home)
    names = {}

    for language, text, lines_before in blocks_in(FRAMEWORKS_PAGE):
        if language == "python":
            run_python(FRAMEWORKS_PAGE, text, lines_before, names)

    assert names["images"].shape == (32, 3, 64, 64)
    assert len(names["shuffled"]) == len(names["loader"]) > 0


@pytest.mark.parametrize(
    "page",
    [p for p in (README, *DOCS) if p != FRAMEWORKS_PAGE and needs_a_framework(p.read_text())],
    ids=lambda page: page.name,
)
def test_another_pages_examples_get_their_batches(page, tmp_path, monkeypatch):
    """Of the page's commands, it runs those that make the data."""
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    batch_sizes = []

    for language, text, lines_before in blocks_in(page):
        for words in commands_in(text) if language == "sh" else ():
            if words[0] in ("shard", "adopt"):
                run_json(*words)
        if needs_a_framework(text):
            run_python(page, text, lines_before, names := {})
            batch_sizes.append(len(names["images"]))

    assert set(batch_sizes) == {32}


@pytest.mark.parametrize("name", ["jax_loop.py", "torch_loop.py"])
def test_a_training_script_learns_the_colours(output_of, name):
    assert int(re.search(r"epoch 3: accuracy (\d+)%", output_of(name))[1]) > 90


def test_the_script_with_two_views_learns_to_match_them(output_of):
    losses = re.findall(r"loss (\S+)", output_of("torch_two_views.py"))

    assert float(losses[-1]) < 3.3 < float(losses[0]) + 0.5  # Guessing gives log(63), or 4.1.


def test_the_grain_script_resumes(output_of):
    lines = dict(line.split(": ") for line in output_of("grain_source.py").splitlines())

    assert lines["images"] == "(8, 64, 64, 3)"
    assert lines["resumed"] == lines["next"]


@pytest.mark.parametrize("script", FRAMEWORK_SCRIPTS, ids=lambda path: path.name)
def test_a_script_without_arguments_says_how_to_call_it(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name])

    with pytest.raises(SystemExit, match=f"python examples/{script.name}"):
        runpy.run_path(str(script))
