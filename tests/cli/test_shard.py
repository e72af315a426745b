import json

import pytest

from tests.support.cli import run, run_json, run_process
from tests.support.sharding import make_classes, make_files, manifest_of, photo, stored


@pytest.fixture
def src(tmp_path):
    files = {"cats/old.bmp": photo(0, kind="bmp"), "cats/blank.jpg": b"", ".DS_Store": b"x"}
    return make_files(make_classes(tmp_path / "photos", cats=10, dogs=10), files)


def test_the_process_prints_one_json_object_and_no_noise(src, tmp_path):
    (tmp_path / "pipelines").mkdir()  # A common name, which must not hide our package.
    (tmp_path / "pipelines" / "__init__.py").write_text("raise SystemExit('the wrong package')")
    flags = ("--min-shards", 2, "--workers", 8, "--json")

    result = run_process(
        "shard", "images", "photos", "out", *flags, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}
    )

    assert result.returncode == 0
    phases = "Listing", "Writing"  # One that lasts long shows its progress.
    assert [line for line in result.stderr.splitlines() if not line.startswith(phases)] == []
    counts = {"written": 21, "rejected": 1, "ignored": 1, "shards": 2, "shards_reused": 0}
    assert json.loads(result.stdout).items() >= counts.items()


def test_the_summary_counts_rejects_and_conversions_by_kind(src, tmp_path):
    first, second = (run("shard", "images", src, tmp_path / "out").stdout for _ in range(2))

    assert "Wrote 21 images in 1 shard" in first
    assert "Found 23 files: 21 written, 1 rejected, 1 ignored" in first
    assert "Rejected: 1 empty (see rejects.jsonl)" in first
    assert "Converted: 1 bmp_to_png" in first
    assert "is up to date" in second


def test_a_dry_run_forecasts_the_job_and_writes_nothing(src, tmp_path):
    command = ("shard", "images", src, tmp_path / "out", "--val-fraction", 0.4)
    command += ("--shard-size", "4KB", "--resize", "16x20")

    text, forecast = run(*command, "--dry-run").stdout, run_json(*command, "--dry-run")
    assert not (tmp_path / "out").exists()
    real = run_json(*command)

    assert "Would write" in text
    assert "2 classes: cats, dogs" in text
    assert (forecast["build"], forecast["shards"]) == (real["build"], real["shards"])
    for name, split in real["splits"].items():
        assert forecast["splits"][name]["num_bytes"] == pytest.approx(split["num_bytes"], rel=0.1)


def test_the_flags_for_labels_reach_the_job(src, tmp_path):
    files = {"l.csv": b"a,b,c\ncats/0.jpg,x,p\ndogs/0.jpg,y,p\n", "classes.txt": b"y\nx\n"}
    make_files(tmp_path, files)
    flags = ("--labels", tmp_path / "l.csv", "--path-column", "a", "--label-column", "b")
    flags += ("--group-column", "c", "--classes", tmp_path / "classes.txt", "--name", "my pets")

    run_json("shard", "images", src, tmp_path / "out", *flags)

    assert stored(tmp_path / "out") == {"cats/0.jpg": ("train", "x"), "dogs/0.jpg": ("train", "y")}
    manifest = manifest_of(tmp_path / "out")
    assert (manifest.name, manifest.classes) == ("my_pets", ("y", "x"))


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--max-rejects", "0"], 1, "over the limit of 0"),
        (["--max-rejects", "1%"], 1, "over the limit of 0"),
        (["--max-rejects", "few"], 2, "neither a number of files nor a share"),
        (["--labels", "absent.csv"], 1, "absent.csv"),
        (["--group-column", "patient"], 2, "need --labels"),
        (["--shard-size", "big"], 2, "not a size"),
        (["stray"], 2, "one argument too many"),
        (["--", "--runner=Nowhere"], 2, "Unexpected pipeline runner"),
        (["--", "--direct_num_workers=many"], 2, "Beam refused"),
    ],
)
def test_a_failure_is_a_few_plain_lines(src, tmp_path, flags, status, message):
    result = run("shard", "images", src, tmp_path / "out", *flags)

    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "while running" not in result.stderr


def test_a_cyrillic_table_is_refused_until_its_encoding_is_named(src, tmp_path):
    texts = {"l.csv": "cats/0.jpg,cat\ndogs/0.jpg,пёс\n", "classes.txt": "пёс\ncat\n"}
    make_files(tmp_path, {name: text.encode("cp1251") for name, text in texts.items()})
    command = ("shard", "images", src, tmp_path / "out", "--dry-run")
    command += ("--labels", tmp_path / "l.csv", "--classes", tmp_path / "classes.txt")

    guessed, named = run(*command), run_json(*command, "--text-encoding", "cp1251")

    assert guessed.exit_code == 1
    assert all(part in guessed.stderr for part in ("'ï\xb8ñ'", "--text-encoding"))
    assert (named["classes"], named["warnings"]) == (["пёс", "cat"], [])
