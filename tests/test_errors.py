import pytest

from pipelines import shard_images
from tests.support.cli import run
from tfrecord_kit.errors import OptionError, naming_flags, option


@pytest.mark.parametrize(
    ("given", "argument", "flag"),
    [
        (("val_fraction",), "val_fraction=", "--val-fraction"),
        (("task", "regression"), 'task="regression"', "--task regression"),
        (("split_column", ""), 'split_column=""', "--split-column ''"),
        (("first_label", 0), "first_label=0", "--first-label 0"),
        (("overwrite", True), "overwrite=True", "--overwrite"),
        (("xla", False), "xla=False", "--no-xla"),
    ],
)
def test_an_option_is_spelled_as_its_user_would_write_it(given, argument, flag):
    with naming_flags():
        assert option(*given) == flag
    assert option(*given) == argument


def test_one_error_names_the_flag_in_tfrk_and_the_argument_in_python(tmp_path):
    result = run("shard", "images", tmp_path, tmp_path / "out", "--resize", 8, "--short-side", 8)

    assert "--resize and --short-side both" in result.stderr
    with pytest.raises(OptionError, match="resize= and short_side= both"):
        shard_images(tmp_path, tmp_path / "out", resize=8, short_side=8)
