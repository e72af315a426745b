"""Runs `tfrk` as a user would, or in this process where start-up time isn't the point."""

import json
import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from tfrecord_kit.cli.main import tfrk

TFRK = str(Path(sys.executable).with_name("tfrk"))


def run_process(*args, env=None, **options):
    return subprocess.run(
        [TFRK, *map(str, args)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        **options,
    )


def run(*args):
    """The result has exit_code, stdout and stderr. An unexpected exception fails the test."""
    return CliRunner().invoke(tfrk, [str(arg) for arg in args], catch_exceptions=False)


def run_json(*args):
    result = run(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
