import json
import subprocess
import sys

import pytest

from tests.support.cli import run, run_process
from tests.support.datasets import write_dataset
from tfrecord_kit import TfrecordKitError
from tfrecord_kit.cli import loading
from tfrecord_kit.common.text import parse_bytes, parse_image_size, printable


def test_help_lists_the_commands_and_loads_nothing_heavy():
    script = (
        "import sys; from tfrecord_kit.cli.main import tfrk;"
        "tfrk(['--help'], standalone_mode=False);"
        "print({'tensorflow', 'apache_beam', 'numpy', 'PIL', 'logging'} & set(sys.modules))"
    )

    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()

    assert {"shard", "profile", "train"} <= {line.split()[0] for line in lines if line}
    assert lines[-1] == "set()"


def test_every_listed_command_has_a_help_page():
    section = run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    listed = [line.split()[0] for line in section.splitlines()]

    assert len(listed) >= 12
    for name in listed:
        assert f"tfrk {name} [OPTIONS]" in run(name, "--help").stdout


def test_an_expected_error_is_one_escaped_line_and_debug_adds_the_traceback(tmp_path):
    missing = tmp_path / "\x1b[2Jgone"

    plain, debug = run_process("inspect", missing), run_process("inspect", missing, "--debug")

    assert (plain.returncode, plain.stdout) == (1, "")
    assert plain.stderr.startswith(f"Error: {tmp_path}/\\x1b[2Jgone: no such file")
    assert plain.stderr.count("\n") == 1
    assert "Traceback" in debug.stderr


def test_running_out_of_memory_is_said_without_a_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrecord_kit.format.manifest.json.loads", lambda _: bytearray(2**60))

    result = run("inspect", write_dataset(tmp_path))

    assert result.exit_code == 1
    assert "Memory ran out" in result.stderr


def test_wrong_usage_exits_with_2(tmp_path):
    assert run("shard", "images", tmp_path, tmp_path / "out", "--resize", "big").exit_code == 2
    assert run("frobnicate").exit_code == 2


def test_a_folder_named_pipelines_on_the_path_does_not_get_in_the_way(tmp_path):
    from tfrecord_kit.images.shapes import draw_shapes

    (tmp_path / "pipelines").mkdir()
    (tmp_path / "pipelines" / "__init__.py").write_text("raise SystemExit('the wrong one')")
    (tmp_path / "photos" / "cross").mkdir(parents=True)
    name, jpeg = next(draw_shapes())
    (tmp_path / "photos" / name).write_bytes(jpeg)

    result = run_process(
        "shard", "images", "photos", "out", "--json", cwd=tmp_path, env={"PYTHONPATH": "."}
    )

    assert json.loads(result.stdout)["written"] == 1


def test_a_package_that_another_distribution_replaced_is_named(tmp_path, monkeypatch):
    (tmp_path / "trainers").mkdir()
    (tmp_path / "trainers" / "__init__.py").write_text('"""Somebody else\'s."""')
    monkeypatch.setattr("tfrecord_kit.__file__", str(tmp_path / "tfrecord_kit" / "__init__.py"))

    with pytest.raises(TfrecordKitError, match="another distribution has replaced"):
        loading.load_own_package("trainers")


def test_a_command_that_lacks_tensorflow_prints_the_line_that_mends_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)

    result = run("profile", write_dataset(tmp_path), "--engine", "graph")

    assert result.exit_code == 1
    assert 'pip install ".[tensorflow]"' in result.stderr


def test_sizes_are_read_as_people_write_them():
    assert [parse_bytes(text) for text in ("100MB", "1.5 GiB", "64k", "12")] == [
        10**8,
        3 * 2**29,
        64_000,
        12,
    ]
    assert [parse_image_size(size) for size in (8, "8", "8X6", (8, 6))] == [
        (8, 8),
        (8, 8),
        (8, 6),
        (8, 6),
    ]


def test_names_keep_their_letters_and_lose_their_controls():
    assert printable("rosé 花\n\x1b\u202e\udcff") == r"rosé 花\n\x1b\u202e\udcff"
