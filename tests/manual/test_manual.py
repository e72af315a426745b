"""The manual's examples run. tests/frameworks runs those for JAX and PyTorch."""

import re
import runpy
import shutil
import sys
from contextlib import contextmanager

import keras
import pytest

from pipelines import shard_images
from tests.manual.inputs import copy_the_readmes_dataset, write_inputs
from tests.manual.pages import (
    DOCS,
    FRAMEWORK_SCRIPTS,
    FRAMEWORKS_PAGE,
    README,
    ROOT,
    SCRIPTS,
    blocks_in,
    commands_in,
    needs_a_framework,
    run_python,
    what_it_needs,
)
from tests.support.cli import run
from tests.support.sharding import make_files, photo
from tests.support.training import leave_out_pictures, save_backbone
from tfrecord_kit.profiling.measuring.budget import Budget
from trainers.models import FROM_SCRATCH

# Appended to the commands that start with a match. The last of two equal flags counts.
MORE_FLAGS = {
    "shard": "--overwrite",  # A page may write its own dataset where the README put one.
    "profile": "--no-advice --seconds 900",
    "profile out/": "--batch-size 2",
    "train (?!.*--epochs)": "--epochs 1 --steps-per-epoch 1 --image-size 16",
    "bench": "--seconds 0.01 --batch-size 2 --image-size 16 --steps-per-execution 2",
}


def mean_colour(images):
    return keras.layers.GlobalAveragePooling2D()(keras.layers.Rescaling(1 / 255)(images))


@contextmanager
def working_in(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        # Compiling the real one, which the demo's test trains, would be most of these tests' time.
        patch.setitem(FROM_SCRATCH, "squeezenet", mean_colour)
        leave_out_pictures(patch.setattr)
        # The profiler's passes are as short as can be, and it never runs out of time.
        patch.setattr(Budget, "pass_seconds", lambda *_, **__: 0.01)
        patch.setattr(Budget, "left", 900.0)
        yield


def follow(page):
    """Runs the page's Python and its commands from top to bottom, and counts them."""
    names, count = {"__name__": "manual"}, 0
    for language, text, lines_before in blocks_in(page):
        if language == "python" and not needs_a_framework(text):
            run_python(page, text, lines_before, names)
            count += 1
        for words in commands_in(text) if language == "sh" else ():
            if not what_it_needs(words):
                run_command(words)
                count += 1
    return count


def run_command(words):
    line = " ".join(words)
    more = " ".join(flags for start, flags in MORE_FLAGS.items() if re.match(start, line))
    result = run(*(re.sub("^~", "home", word) for word in words), *more.split())
    assert result.exit_code == 0, f"tfrk {line}\n{result.output}"


def has_examples(page):
    return page != FRAMEWORKS_PAGE and any(
        language == "python" or not all(map(what_it_needs, commands_in(text)))
        for language, text, _ in blocks_in(page)
    )


@pytest.fixture(scope="module")
def after_the_readme(tmp_path_factory):
    """The other pages build on what the README's examples leave. Leave it unchanged."""
    folder = tmp_path_factory.mktemp("readme")
    write_inputs(folder)
    save_backbone(folder / "resnet18.keras")
    with working_in(folder):
        follow(README)
    copy_the_readmes_dataset(folder)
    return folder


def test_the_readme_leads_from_photos_to_a_model(after_the_readme):
    assert (after_the_readme / "out" / "run" / "model.keras").is_file()


@pytest.mark.parametrize("page", list(filter(has_examples, DOCS)), ids=lambda page: page.name)
def test_a_pages_examples_run_from_top_to_bottom(page, after_the_readme, tmp_path):
    with working_in(shutil.copytree(after_the_readme, tmp_path / "page")):
        assert follow(page), "Its commands must be in a block that is marked sh."


@pytest.mark.parametrize(
    ("line", "need"),
    [
        ("verify gs://bucket/flowers", "a bucket or a server"),
        ("shard mnist out --source https://example.com/mnist", "a bucket or a server"),
        ("shard images in out -- --runner=DaskRunner", "a cluster"),
        ("train dense data --out run --strategy multi-worker", "a cluster"),
        ("train dense data --out run --tpu my-pod", "a TPU"),
        ("doctor --strategy=tpu", "a TPU"),
        ("shard mnist out", "a download"),
        ("shard tfds cifar100 out", "a download"),
        ("train xception data --out run", "a download"),
        ("shard mnist out --source downloads", None),
        ("shard tfds ~/birds/1.0.0 out", None),
    ],
)
def test_only_commands_that_stay_on_this_machine_may_run(line, need):
    assert what_it_needs(line.split()) == need


@pytest.mark.parametrize(
    ("name", "expected"), [("own_keras_model.py", "val_accuracy"), ("numpy_batches.py", "ring: [")]
)
def test_an_example_script_runs(name, expected, after_the_readme, monkeypatch, capsys):
    """The Beam source's test is with those of sharding, and the profiled pipeline's likewise."""
    monkeypatch.setattr(sys, "argv", [name, str(after_the_readme / "out" / "flowers")])

    runpy.run_path(str(ROOT / "examples" / name))

    assert expected in capsys.readouterr().out


def test_the_example_reads_image_text_pairs_from_a_mixture(tmp_path, monkeypatch, capsys):
    tables = {
        "web": "0.jpg,web a\n1.jpg,web b",
        "clean": "0.jpg,clean a\n0.jpg,clean b\n1.jpg,clean c",
    }
    for number, (name, rows) in enumerate(tables.items()):
        photos = {f"{n}.jpg": photo(2 * number + n) for n in range(2)}
        make_files(tmp_path / name, photos | {"t.csv": f"image,caption\n{rows}".encode()})
        labels = tmp_path / name / "t.csv"
        shard_images(tmp_path / name, tmp_path / "out" / name, labels=labels, workers=1)
    monkeypatch.setattr(sys, "argv", ["", *(str(tmp_path / "out" / name) for name in tables)])

    runpy.run_path(str(ROOT / "examples" / "image_text_mixture.py"))

    printed = capsys.readouterr().out
    assert printed.count("images (10, 64, 64, 3), tokens (10, 32)") == 3
    assert (printed.count("\nweb "), printed.count("\nclean ")) == (24, 6)


@pytest.mark.parametrize("script", sorted({*SCRIPTS} - {*FRAMEWORK_SCRIPTS}), ids=lambda p: p.name)
def test_an_example_script_without_arguments_says_how_to_call_it(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name])

    with pytest.raises(SystemExit, match=f"python examples/{script.name}"):
        runpy.run_path(str(script), run_name="__main__")
