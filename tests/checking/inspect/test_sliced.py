from tests.support.cli import run_json
from tests.support.datasets import write_dataset


def test_head_and_grid_show_just_a_slice(tmp_path):
    folder, grid = write_dataset(tmp_path / "data"), tmp_path / "grid.png"

    shown = run_json("inspect", folder, "--split", "train[18:21]", "--head", 9, "--grid", grid)

    assert [each["features"]["id"] for each in shown["records"]] == [
        [f"train/{n}"] for n in range(18, 21)
    ]
    assert [each["record"] for each in shown["records"]] == [18, 19, 0]
    assert grid.is_file()
