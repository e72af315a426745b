"""Hostile and broken input gets a clear answer from every command, and nothing is written."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.support.checking import (
    damage_record,
    example,
    header_claiming,
    labelled,
    photo,
    verdict,
    write_records,
)
from tests.support.cli import run
from tests.support.datasets import write_dataset
from tfrecord_kit.format.records import frame
from tfrecord_kit.format.salvage import files

# One process runs them all, to pay for start-up once.
UNDER_A_CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
sys.modules["tensorflow"] = sys.modules["apache_beam"] = None
from tests.support.cli import run
results = [run(*command) for command in json.loads(sys.argv[1])]
print(json.dumps([[result.exit_code, result.output] for result in results]))
"""


def commands_on(path, dest):
    return [["inspect", path], ["verify", path], ["repair", path, dest], ["adopt", path]]


def hostile_files(folder):
    files = {
        "not a TFRecord": b"path,label\n" * 1000,
        "claims 9,223,372,036,854,775,808 bytes": header_claiming(2**63) + b"payload",
        "claims 1,073,741,825 bytes, over the limit of 1 GiB": header_claiming(2**30 + 1),
        "is cut off": header_claiming(2**30) + b"payload",
        "swells to over 250": gzip.compress(header_claiming(2**30))
        + gzip.compress(bytes(10**7)) * 2000,
        "250 times its size": gzip.compress(frame(example({"n": 1})) * 300_000) * 2000,
    }
    for number, (message, data) in enumerate(files.items()):
        path = folder / f"{number}.tfrecord"
        path.write_bytes(data)
        if "1 GiB" in message:
            with path.open("ab") as stream:
                stream.truncate(2**30 + 17)
        yield str(path), message


def test_hostile_files_get_clear_errors_under_2_gb_and_without_tensorflow(tmp_path, pytestconfig):
    dest, sound = str(tmp_path / "out"), write_records(tmp_path / "ok/a.tfrec", labelled(range(3)))
    cases = [
        (c, message) for path, message in hostile_files(tmp_path) for c in commands_on(path, dest)
    ]
    fine = [*commands_on(str(sound), f"{dest}2"), ["inspect", str(sound), "--grid", f"{dest}.png"]]

    process = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, json.dumps([command for command, _ in cases] + fine)],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )

    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    for (command, message), (status, output) in zip(cases, results, strict=False):
        assert (status, message in output) == (1, True), (command, output)
    assert [status for status, _ in results[len(cases) :]] == [0] * len(fine)
    assert not (tmp_path / "out").exists()


def test_a_lack_of_memory_is_an_error_and_not_taken_for_damage(tmp_path, monkeypatch):
    def refuse(_size):
        raise MemoryError

    monkeypatch.setattr(files, "bytes", refuse, raising=False)
    path = write_records(tmp_path / "a.tfrec", [b"\xff what protobuf refuses"])

    assert "too large for the memory" in run("verify", path).stderr


def renamed(name):
    return lambda text: text.replace("tiny-train.tfrecord-00000-of-00002-0123abcd", name)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "cut off"),
        (lambda text: text.replace('"class1"', '"tulip"'), "was edited"),
        (lambda text: text.replace('"format_version": ', '"format_version": 9'), "Upgrade"),
        (renamed("../secret"), "not a plain file name"),
        (renamed("/etc/passwd"), "not a plain file name"),
    ],
)
def test_a_bad_manifest_is_named_with_its_cause(tmp_path, edit, message):
    folder = write_dataset(tmp_path / "data")
    (folder / "manifest.json").write_text(edit((folder / "manifest.json").read_text()))

    inspected, (problem,) = run("inspect", folder), verdict(folder)["problems"]
    repaired = run("repair", folder, tmp_path / "out")

    assert (inspected.exit_code, message in inspected.stderr) == (1, True)
    assert (problem["shard"], message in problem["reason"]) == ("manifest.json", True)
    assert (repaired.exit_code, message in repaired.stderr) == (message == "Upgrade", True)


def test_a_path_that_does_not_exist_is_named(tmp_path):
    for command in commands_on(tmp_path / "nowhere", tmp_path / "out"):
        result = run(*command)
        assert (result.exit_code, "nowhere: no such file" in result.stderr) == (1, True)


def test_control_characters_and_markup_print_as_text(tmp_path):
    nasty = b"\x1b[2J\n<b>$x$\xe2\x80\xae"
    records = [
        {"image": photo(0), "class": n, "label": nasty + b"%d" % n, "id": nasty, nasty.decode(): 1}
        for n in (0, 1, 1)
    ]
    path = write_records(tmp_path / "in" / "\x1b[31m.tfrec", records)
    sound = [
        ("inspect",),
        ("inspect", "--head", 1),
        ("verify",),
        ("adopt", "--out", tmp_path / "a"),
    ]
    outputs = [run(command, path, *options).output for command, *options in sound]
    damage_record(path, 2)
    outputs += [run("verify", path).output, run("repair", path, tmp_path / "out").output]

    for output in outputs:
        assert "\\x1b[2J" in output
        assert "<b>$x$" in output
        assert not {"\x1b", "\u202e"} & set(output)
    assert run("inspect", path, "--grid", tmp_path / "grid.png").exit_code == 0
