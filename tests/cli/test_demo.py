import json

from tests.support.cli import run_process
from tests.support.profiling import BRIEF
from tests.support.sharding import make_classes
from tests.support.waiting import running_first


def test_the_demo_goes_from_drawn_images_to_a_model_that_has_learnt(tmp_path):
    result = run_process("demo", cwd=tmp_path, env=running_first(tmp_path, BRIEF))

    assert result.returncode == 0, result.stderr
    commands = [line.split()[2] for line in result.stdout.splitlines() if line.startswith("$ ")]
    assert commands == ["shard", "inspect", "profile", "train"]
    run = tmp_path / "out" / "demo" / "run"
    assert str(run) in result.stdout.splitlines()[-1]
    assert json.loads((run / "metrics.json").read_text())["val_accuracy"] > 0.7


def test_without_tensorflow_the_demo_does_the_steps_that_it_can(tmp_path):
    photos = make_classes(tmp_path / "photos", cats=8, dogs=8)
    variables = running_first(tmp_path, f"import sys; sys.modules['tensorflow'] = None{BRIEF}")

    result = run_process("demo", photos, cwd=tmp_path, env=variables)

    assert result.returncode == 1
    assert (tmp_path / "out" / "demo" / "dataset" / "manifest.json").exists()
    assert "$ tfrk train" in result.stdout
    assert 'pip install ".[tensorflow]"' in result.stderr
