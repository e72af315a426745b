"""Finds the examples in the manual's pages, and says which of them may be run."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
# These need the stack that has no TensorFlow, so tests/frameworks runs them.
FRAMEWORKS_PAGE = ROOT / "docs" / "frameworks.md"
FRAMEWORK_SCRIPTS = [path for path in SCRIPTS if path.name.startswith(("grain", "jax", "torch"))]

_OUT_OF_REACH = {
    "a bucket or a server": r"://",
    "a cluster": r" -- |multi-worker",
    "a TPU": r"--tpu\b|--strategy[ =]tpu",
    "JAX": r"--backend[ =]jax|--compile-for",
    "a download": (
        r"shard mnist (?!.*--source)|shard tfds (?![~./])|\bxception\b|--weights[ =]imagenet"
    ),
}


def what_it_needs(words):
    """Why a command must never be run by a test, or None."""
    line = " ".join(words)
    return next((need for need, sign in _OUT_OF_REACH.items() if re.search(sign, line)), None)


def needs_a_framework(python):
    """Whether a block runs on the JAX stack. It can't use the names of the page's other blocks."""
    return bool(re.search(r"^from tfrecord_kit.frameworks import", python, re.MULTILINE))


def blocks_in(page):
    """Each one's language, its text, and how many lines of the page come before that."""
    text = page.read_text()
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        yield block[1], block[2], text.count("\n", 0, block.start(2))


def run_python(page, text, lines_before, names):
    assert "://" not in re.sub("#.*", "", text), "A test must not reach a server."
    exec(compile("\n" * lines_before + text, str(page), "exec"), names)


def commands_in(text):
    """The words after `tfrk` of each line that starts with it."""
    lines = re.findall(r"^(?:\$ )?tfrk (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
